"""Per-subject fitting with ``fit_cohort``."""

from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from nested_decoder import NestedDecoder, datasets, fit_cohort
from tests.support.analyses import FOLDS, assert_results_close


def make_subject(seed):
    data = datasets.simulate_fmri((8, 8, 7 + seed), n_runs=6, random_state=seed)
    return {"X": data.imgs, "y": data.labels, "groups": data.groups, "mask": data.mask}


def test_fit_cohort_matches_separate_fits_with_subject_masks():
    cohort = fit_cohort(
        NestedDecoder(**FOLDS), {0: make_subject(0), 1: partial(make_subject, 1)}
    )
    for seed, results in cohort.results.items():
        data = make_subject(seed)
        expected = NestedDecoder(mask=data.pop("mask"), **FOLDS).fit(**data)
        assert_results_close(results, expected.results_)


def test_fit_cohort_permutes_subjects_independently():
    identical_subjects = dict.fromkeys("ab", make_subject(0))
    cohort = fit_cohort(NestedDecoder(**FOLDS), identical_subjects, n_permutations=19)
    first, second = (result.null_scores for result in cohort.subjects.values())
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    "invalid_arguments",
    [{"y": [0, 1]}, {"X": "missing.nii"}, {"maks": None}, {"groups": None}],
)
def test_fit_cohort_validates_all_subjects_before_fitting(
    invalid_arguments, monkeypatch
):
    monkeypatch.setattr(NestedDecoder, "fit", lambda *_, **__: pytest.fail("fitted"))
    with pytest.raises((ValueError, OSError), match="concerns subject 'b'"):
        fit_cohort(
            NestedDecoder(),
            {"a": make_subject(0), "b": make_subject(1) | invalid_arguments},
        )


def test_fit_cohort_prefixes_warnings_with_subject_name():
    decoder = NestedDecoder(estimator_args={"max_iter": 1}, **FOLDS)
    with pytest.warns(ConvergenceWarning, match="Subject '[ab]'"):
        fit_cohort(decoder, {"a": make_subject(0), "b": make_subject(1)}, n_jobs=2)
