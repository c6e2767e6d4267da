"""Batched permutations, compared with one ordinary fit per permuted label vector."""

import numpy as np
import pytest
from sklearn.base import clone

from nested_decoder import NestedSearchCV, permutation_test
from nested_decoder.inference._relabeling import Relabeler
from tests.support.reference import make_data


@pytest.mark.parametrize(
    "model", ["lda", "svc", "logistic", "ridge_classifier", "ridge"]
)
@pytest.mark.parametrize("design", ["blocks", "multiclass", "subjects", "many_rows"])
def test_null_scores_match_separate_fits(monkeypatch, model, design):
    class_count, per_class = {"multiclass": (3, 3), "many_rows": (2, 70)}.get(
        design, (2, 4)
    )
    X, y, groups = make_data(8, per_class, 150, class_count)
    if design == "subjects":
        groups = np.arange(len(y)) // 4
    if model == "ridge":
        y = np.unique(y, return_inverse=True)[1] + (groups % 3) / 4
    labelings, draw = [], Relabeler.draw

    def record_labeling(self, index):
        labelings.append(draw(self, index))
        return labelings[-1]

    monkeypatch.setattr(Relabeler, "draw", record_labeling)
    search = NestedSearchCV(model, screening_percentile=[10, 100], outer_cv=4)
    scheme = "groups" if design == "subjects" else "samples"
    result = permutation_test(
        search, X, y, groups, scheme=scheme, n_permutations=4, alpha=0.5
    )
    expected = [
        clone(search).fit(X, labeling.labels, groups).results_.mean_score
        for labeling in labelings[:4]
    ]
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(result.null_scores, expected, atol=1e-6)
