"""Shrinkage LDA: agreement with references, probabilities and degenerate input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from nested_decoder import NestedSearchCV
from nested_decoder.estimators._lda import ShrinkageLDA
from tests.support.lda_reference import compute_log_posteriors
from tests.support.reference import make_data

FOLDS = {"outer_cv": 3, "inner_cv": 2}


@given(
    class_count=st.integers(2, 5),
    feature_count=st.sampled_from([8, 40, 300]),
    kept_fraction=st.sampled_from([0.5, 1]),
    shrinkage=st.sampled_from([0.01, 0.5, 0.99]),
    exponent=st.sampled_from([0, 0.5, 1]),
    class_weight=st.sampled_from([None, "balanced"]),
    rows_per_cell=st.sampled_from([2, 7]),
    seed=st.integers(0, 100),
)
def test_lda_matches_plain_reference(
    class_count,
    feature_count,
    kept_fraction,
    shrinkage,
    exponent,
    class_weight,
    rows_per_cell,
    seed,
):
    X, y, groups = make_data(7, rows_per_cell, feature_count, class_count, seed=seed)
    rng = np.random.default_rng(seed)
    X += rng.normal(size=(7, feature_count))[groups]
    # Unbalanced classes, and one group with a single class.
    is_kept = np.where(groups == 0, y == "a", (np.arange(len(y)) % 3 > 0) | (y == "a"))
    X, y, groups = X[is_kept], y[is_kept], groups[is_kept]
    kept_count = max(class_count, int(kept_fraction * feature_count))
    search = NestedSearchCV(
        "lda",
        estimator_args={"shrinkage": shrinkage, "feature_weighting": exponent},
        screening_n_features=kept_count,
        class_weight=class_weight,
        **FOLDS,
    ).fit(X, y, groups)
    X_test = X[:9] + rng.normal(size=(9, feature_count))
    expected = compute_log_posteriors(
        X,
        np.unique(y, return_inverse=True)[1],
        groups,
        X_test,
        feature_count=kept_count,
        shrinkage=shrinkage,
        exponent=exponent,
        priors=class_weight and np.ones(class_count),
    )
    np.testing.assert_allclose(
        search.predict_proba(X_test), softmax(expected, axis=1), atol=1e-4
    )
    np.testing.assert_allclose(
        search.decision_function(X_test),
        np.squeeze(X_test @ search.coef_.T + search.intercept_),
    )


def test_lda_validation_scores_match_plain_reference():
    X, y, groups = make_data(6, 4, 200, 3)
    labels = np.unique(y, return_inverse=True)[1]
    grid = {"shrinkage": [0.1, 0.9], "feature_weighting": [0, 0.5]}
    search = NestedSearchCV(
        "lda", grid, screening_n_features=[10, 200], inner_cv=3, outer_cv=3
    )
    table = search.fit(X, y, groups).results_.final_validation_scores
    assert len(table) == 24
    splits = list(GroupKFold(3).split(X, y, groups))
    for row in table.itertuples():
        train, test = splits[row.inner_fold]
        logits = compute_log_posteriors(
            X[train],
            labels[train],
            groups[train],
            X[test],
            feature_count=row.screening_n_features,
            shrinkage=row.shrinkage,
            exponent=row.feature_weighting,
        )
        expected = roc_auc_score(np.eye(3)[labels[test]], log_softmax(logits, axis=1))
        assert row.score == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [2, 4])
def test_lda_approaches_sklearn_with_many_samples(class_count):
    X, y, groups = make_data(6, 400, 6, class_count)
    model = ShrinkageLDA(shrinkage=0).fit(X, y, groups)
    expected = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    assert np.abs(model.predict_proba(X) - expected).mean() < 0.005


@pytest.mark.parametrize("feature_count", [40, 3000])
@pytest.mark.parametrize("frequencies", [(1, 1), (3, 1), (1, 1, 1, 1)])
def test_lda_probabilities_stay_near_priors_on_noise(feature_count, frequencies):
    rng = np.random.default_rng(0)
    y = np.resize(np.repeat(range(len(frequencies)), frequencies), 1320)
    X = rng.normal(size=(len(y), feature_count))
    search = NestedSearchCV(**FOLDS).fit(X[:120], y[:120], np.arange(120) // 12)
    prior_loss = log_loss(
        y, np.tile(np.divide(frequencies, sum(frequencies)), (len(y), 1))
    )
    assert log_loss(y[120:], search.predict_proba(X[120:])) < 1.15 * prior_loss


def test_lda_probabilities_match_accuracy_on_wide_data():
    rng = np.random.default_rng(0)
    y = np.arange(3180) % 3
    X = rng.normal(size=(len(y), 1000)) + 0.12 * rng.normal(size=(3, 1000))[y]
    search = NestedSearchCV(**FOLDS).fit(X[:180], y[:180], np.arange(180) // 18)
    accuracy = np.mean(search.predict(X[180:]) == y[180:])
    assert 0.6 < accuracy < 0.95
    confidence = search.predict_proba(X[180:]).max(axis=1).mean()
    assert confidence == pytest.approx(accuracy, abs=0.08)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shrinkage", [0, 0.5, 1])
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "case", ["constant", "label", "copies", "one_feature", "three_groups"]
)
def test_lda_is_finite_on_degenerate_data(case, class_count, shrinkage):
    X, y, groups = make_data(
        *((3, 1) if case == "three_groups" else (4, 3)), 30, class_count
    )
    labels = np.unique(y, return_inverse=True)[1]
    if case == "constant":
        X[:, 1:] = 7
    elif case == "label":
        X[:, 0] = labels
    elif case == "copies":
        X[:] = X[:, :1]
    elif case == "one_feature":
        X = X[:, :1]
    search = NestedSearchCV("lda", {"shrinkage": [shrinkage]}).fit(X, y, groups)
    probabilities = search.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (search.classes_[probabilities.argmax(axis=1)] == search.predict(X)).all()
    if case == "label":
        assert search.results_.mean_score == 1


@pytest.mark.parametrize("name", ["shrinkage", "feature_weighting"])
@pytest.mark.parametrize("value", [-0.1, 1.5, "auto", None])
def test_lda_rejects_parameter_outside_unit_interval(name, value):
    with pytest.raises(ValueError, match=f"{name} must be a number from 0 to 1"):
        NestedSearchCV("lda", {name: [value]}).fit(*make_data())


@parametrize_with_checks([ShrinkageLDA()])
def test_shrinkage_lda_passes_estimator_checks(estimator, check):
    check(estimator)
