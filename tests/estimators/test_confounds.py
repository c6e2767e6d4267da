"""Confound regression, and the confound-only baseline."""

import numpy as np
import pandas as pd
import pytest
from nilearn.masking import apply_mask
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import StratifiedKFold

from nested_decoder import NestedSearchCV
from nested_decoder.datasets import simulate_fmri
from tests.support import reference
from tests.support.reference import CONVERGED_ESTIMATORS, make_data

SMALL_SEARCH = {"screening_percentile": [20, 100], "inner_cv": 2, "outer_cv": 3}


def make_confounded_data(seed, effect=0):
    """Simulate motion that correlates with the class and affects every feature."""
    X, y, groups = make_data(12, 6, 80, effect=effect, seed=seed)
    rng = np.random.default_rng(seed + 99)
    motion = pd.DataFrame(
        {
            "shift": 2.0 * (y == "b") + rng.normal(size=len(y)),
            "tilt": 1e-4 * rng.normal(size=len(y)),
        }
    )
    return X + motion[["shift"]].to_numpy() * rng.normal(size=80), y, groups, motion


@pytest.mark.parametrize(
    "estimator", ["svc", CONVERGED_ESTIMATORS["svc"]], ids=["fast", "sklearn"]
)
def test_confound_regression_uses_only_training_samples(estimator):
    X, y, groups, motion = make_confounded_data(0, effect=0.5)
    search = NestedSearchCV(
        estimator,
        {"C": [0.1]},
        standardize=True,
        **SMALL_SEARCH | {"screening_percentile": 20},
    )
    search.fit(X, y, groups, confounds=motion, holdout_groups=11)

    def compute_expected_decision(is_train):
        decisions = []
        for split_index in range(3):
            is_excluded = np.isin(groups, np.unique(groups[is_train])[split_index::3])
            is_fitted = is_train & ~is_excluded
            fit_regression, excluded_regression = (
                LinearRegression().fit(motion[rows], X[rows])
                for rows in (is_fitted, is_excluded)
            )
            model = reference.make_reference_pipeline(
                clone(CONVERGED_ESTIMATORS["svc"])
            ).set_params(screen__percentile=20, model__C=0.1)
            model.fit(
                X[is_fitted] - fit_regression.predict(motion[is_fitted]), y[is_fitted]
            )
            motion_effect = (
                motion - motion[is_fitted].mean()
            ).to_numpy() @ excluded_regression.coef_.T
            decisions.append(
                model.decision_function(X - X[is_fitted].mean(axis=0) - motion_effect)
            )
        return np.mean(decisions, axis=0)

    table = search.results_.predictions.query("outer_fold == 1")
    is_train = ~np.isin(groups, [*table["group"], 11])
    np.testing.assert_allclose(
        table["decision"],
        compute_expected_decision(is_train)[table["sample"]],
        atol=1e-5,
    )
    np.testing.assert_allclose(
        search.decision_function(X, confounds=motion),
        compute_expected_decision(groups != 11),
        atol=1e-5,
    )
    with pytest.raises(ValueError, match="Pass confounds="):
        search.predict(X)
    with pytest.raises(ValueError, match="Expected the confounds"):
        search.predict(X, confounds=motion.iloc[:, ::-1])


def test_confound_regression_reduces_confounded_score_to_chance():
    raw_scores, deconfounded_scores, baseline_scores = [], [], []
    for seed in range(20):
        *data, motion = make_confounded_data(seed)
        raw_scores.append(NestedSearchCV(**SMALL_SEARCH).fit(*data).results_.mean_score)
        results = NestedSearchCV(**SMALL_SEARCH).fit(*data, confounds=motion).results_
        deconfounded_scores.append(results.mean_score)
        baseline_scores.append(results.confound_scores["roc_auc"].mean())
    assert min(np.mean(raw_scores), np.mean(baseline_scores)) > 0.85
    assert np.mean(deconfounded_scores) == pytest.approx(0.5, abs=0.03)
    assert "The confounds alone score" in str(results)


def test_confound_regression_scores_at_chance_with_autocorrelated_noise():
    # Without cross-fitting of the confound slopes, the mean score is 0.41.
    scores = []
    for seed in range(16):
        data = simulate_fmri(effect=0, random_state=seed)
        rng = np.random.default_rng(seed + 100)
        motion = 1.5 * (data.labels == "face") + rng.normal(size=len(data.labels))
        X = apply_mask(data.imgs, data.mask)
        X += np.outer(motion, rng.normal(0, 3, X.shape[1]))
        search = NestedSearchCV("svc", {"C": [0.01, 1]}, **SMALL_SEARCH).fit(
            X, data.labels, data.groups, confounds=motion
        )
        scores.append(search.results_.mean_score)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("design", ["three groups", "subjects", "no groups"])
def test_confound_regression_preserves_unrelated_effect(design):
    X, y, groups = make_data(3, 20, effect=2)
    groups = {"three groups": groups, "subjects": np.arange(len(y))}.get(design)
    splitters = (
        {}
        if groups is not None
        else dict.fromkeys(("inner_cv", "outer_cv"), StratifiedKFold(3))
    )
    confound = np.random.default_rng(1).normal(size=len(y))
    search = NestedSearchCV(**splitters).fit(
        X + 10 * confound[:, None], y, groups, confounds=confound
    )
    assert search.results_.mean_score > 0.9


def test_confound_scores_match_nested_search_on_confounds():
    *data, motion = make_confounded_data(0)
    actual = (
        NestedSearchCV(**SMALL_SEARCH)
        .fit(*data, confounds=motion)
        .results_.confound_scores
    )
    expected = NestedSearchCV(
        "logistic", **SMALL_SEARCH | {"screening_percentile": None}
    ).fit(motion, *data[1:])
    pd.testing.assert_frame_equal(actual, expected.results_.test_scores)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_confound_regression_removes_fully_explained_features(dtype):
    _, y, groups, motion = make_confounded_data(0)
    X = (motion[["shift"]].to_numpy() * [1, 3.7, 0] + 0.1).astype(dtype)
    motion = motion.assign(constant=0.3, collinear=2 * motion["shift"])
    assert (
        NestedSearchCV(**SMALL_SEARCH)
        .fit(X, y, groups, confounds=motion)
        .results_.mean_score
        == 0.5
    )


@pytest.mark.parametrize(
    ("corrupt_confounds", "message"),
    [
        (lambda table: table[1:], "a row for each"),
        (lambda table: table.assign(site=None), "'site' has missing values"),
        (
            lambda table: table.assign(speed=table["shift"].diff()),
            r"\['speed'\] contain NaN",
        ),
    ],
)
def test_fit_rejects_invalid_confounds(corrupt_confounds, message):
    *data, motion = make_confounded_data(0)
    with pytest.raises(ValueError, match=message):
        NestedSearchCV().fit(*data, confounds=corrupt_confounds(motion))
