"""Tests of the vectorized metrics and of scorers, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from nested_decoder import NestedSearchCV
from nested_decoder._backends.predictions import Predictions
from nested_decoder._engine.metrics import compute_metric
from tests.support import reference
from tests.support.reference import CONVERGED_ESTIMATORS, make_data


@given(
    class_count=st.integers(2, 4),
    positive_index=st.sampled_from([None, 0, 1]),
    seed=st.integers(0, 1000),
)
def test_compute_metric_matches_sklearn_with_ties(class_count, positive_index, seed):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(class_count), rng.integers(class_count, size=15)]
    decision = rng.integers(-2, 3, (2, len(y), 1 if class_count == 2 else class_count))
    predictions = Predictions.from_decision(decision.astype(float), None)
    scored_classes = (
        list(range(class_count)) if positive_index is None else [positive_index]
    )
    macro_options = {"labels": scored_classes, "average": "macro", "zero_division": 0}
    one_hot = y[:, None] == np.arange(class_count)
    for candidate_index, y_pred in enumerate(predictions.labels):
        scores = predictions.scores[candidate_index]
        expected = {
            "accuracy": sklearn_metrics.accuracy_score(y, y_pred),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y, y_pred),
            "precision": sklearn_metrics.precision_score(y, y_pred, **macro_options),
            "recall": sklearn_metrics.recall_score(y, y_pred, **macro_options),
            "f1": sklearn_metrics.f1_score(y, y_pred, **macro_options),
            "roc_auc": sklearn_metrics.roc_auc_score(one_hot, scores),
            "average_precision": sklearn_metrics.average_precision_score(
                one_hot[:, scored_classes], scores[:, scored_classes]
            ),
        }
        for name, expected_value in expected.items():
            actual = compute_metric(name, y, predictions, class_count, positive_index)
            assert actual[candidate_index] == pytest.approx(expected_value), name


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_log_loss",
        "roc_auc_ovr",
        "f1_macro",
        sklearn_metrics.make_scorer(sklearn_metrics.cohen_kappa_score),
        reference.score_macro_auc,
    ],
)
def test_scoring_matches_grid_search(scoring):
    data, grid = make_data(n_classes=3), {"C": [0.01, 1]}
    search = NestedSearchCV(
        "logistic",
        grid,
        screening_percentile=50,
        scoring=scoring,
        inner_cv=3,
        outer_cv=3,
    )
    expected = reference.compute_validation_scores(
        CONVERGED_ESTIMATORS["logistic"], grid, [50], *data, scoring
    )
    assert reference.compute_max_difference(search.fit(*data).results_, expected) < 1e-6
    assert search.results_.test_scores.columns[-1] == (
        scoring if isinstance(scoring, str) else "score"
    )


@pytest.mark.parametrize(
    ("class_names", "pos_label", "scored_classes"),
    [
        (["a", "b"], None, ["a", "b"]),
        (["a", "b"], "a", ["a"]),
        ([0, 1], None, [1]),
        ([False, True], None, [True]),
        ([1, 2], None, [1, 2]),
    ],
)
def test_pos_label_selects_scored_classes(class_names, pos_label, scored_classes):
    X, y, groups = make_data(effect=0.4)
    y = np.array(class_names)[(y == "b").astype(int)]
    results = NestedSearchCV(pos_label=pos_label).fit(X, y, groups).results_
    for fold, table in results.predictions.groupby("outer_fold"):
        expected = sklearn_metrics.recall_score(
            table.y_true, table.y_pred, labels=scored_classes, average="macro"
        )
        assert results.test_scores["recall"][fold] == pytest.approx(expected)
