"""The regularization-path solvers, compared with scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC, l1_min_c

from nested_decoder import NestedSearchCV
from tests.support import reference
from tests.support.reference import (
    CONVERGED_ESTIMATORS,
    L2_ESTIMATOR_NAMES,
    get_strength_name,
    make_data,
)

CV_PARAMS = {"inner_cv": 3, "outer_cv": 3}
PERCENTILES = [2, 4, 8, 16, 32, 64, 100]


def fit_single_candidate(estimator_name, strength, X, y, groups, **params):
    params = {"screening_percentile": None, "inner_cv": 2, "outer_cv": 2} | params
    return NestedSearchCV(
        estimator_name, {get_strength_name(estimator_name): [strength]}, **params
    ).fit(X, y, groups)


@pytest.mark.parametrize("estimator_name", CONVERGED_ESTIMATORS)
def test_validation_scores_match_grid_search_on_haxby(haxby, estimator_name):
    data = haxby("shoe", "bottle")
    # For C >= 3, liblinear does not reach the optimum, so it is not a valid reference.
    strengths = [0.03, 0.3, 1] if estimator_name.endswith("l1") else [0.001, 0.1, 10]
    grid = {get_strength_name(estimator_name): strengths}
    search = NestedSearchCV(estimator_name, grid, **CV_PARAMS).fit(**data)
    expected = reference.compute_validation_scores(
        CONVERGED_ESTIMATORS[estimator_name], grid, PERCENTILES, **data
    )
    assert reference.compute_max_difference(search.results_, expected) <= 0.003


@pytest.mark.parametrize("estimator_name", L2_ESTIMATOR_NAMES)
def test_multiclass_scores_match_grid_search_on_haxby(haxby, estimator_name):
    data, grid = haxby(), {get_strength_name(estimator_name): [0.001, 0.1]}
    search = NestedSearchCV(
        estimator_name, grid, screening_percentile=[4, 80], **CV_PARAMS
    ).fit(**data)
    estimator = clone(CONVERGED_ESTIMATORS[estimator_name]).set_params(tol=1e-6)
    expected = reference.compute_validation_scores(estimator, grid, [4, 80], **data)
    assert reference.compute_max_difference(search.results_, expected) <= 0.003


@pytest.mark.parametrize("estimator_name", L2_ESTIMATOR_NAMES)
@given(
    n_features=st.sampled_from([1, 6, 35, 60, 400]),
    n_classes=st.integers(2, 4),
    strength=st.sampled_from([0.001, 0.1, 5.0]),
    class_weight=st.sampled_from([None, "balanced", {"a": 3.0}]),
    standardize=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_l2_solvers_match_sklearn(
    estimator_name, n_features, n_classes, strength, class_weight, standardize, seed
):
    X, y, groups = make_data(6, 4, n_features, n_classes, seed=seed)
    row_mask = (y != "a") | (np.arange(len(y)) % 2 == 0)
    X, y, groups = X[row_mask], y[row_mask], groups[row_mask]
    search = fit_single_candidate(
        estimator_name,
        strength,
        X,
        y,
        groups,
        class_weight=class_weight,
        standardize=standardize,
    )
    scaler = StandardScaler(with_mean=standardize, with_std=standardize).fit(X)
    model = clone(CONVERGED_ESTIMATORS[estimator_name]).set_params(
        class_weight=class_weight
    )
    model.set_params(**{get_strength_name(estimator_name): strength}).fit(
        scaler.transform(X), y
    )
    X_test = np.random.default_rng(seed).normal(size=(20, n_features))
    np.testing.assert_allclose(
        search.decision_function(X_test),
        model.decision_function(scaler.transform(X_test)),
        atol=2e-4,
    )
    if estimator_name == "logistic":
        expected = model.predict_proba(scaler.transform(X_test))
        np.testing.assert_allclose(search.predict_proba(X_test), expected, atol=1e-4)


@pytest.mark.parametrize("estimator_name", ["svc_l1", "logistic_l1"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_features", [8, 600])
def test_l1_working_set_matches_full_solution(estimator_name, n_classes, n_features):
    X, y, groups = make_data(n_features=n_features, n_classes=n_classes)
    search = fit_single_candidate(estimator_name, 0.3, X, y, groups)
    X_scaled = StandardScaler().fit_transform(X)
    model = OneVsRestClassifier(
        clone(CONVERGED_ESTIMATORS[estimator_name]).set_params(C=0.3)
    ).fit(X_scaled, y)
    expected = model.decision_function(X_scaled)
    np.testing.assert_allclose(search.decision_function(X), expected, atol=2e-3)
    assert 0 < np.count_nonzero(search.coef_[0]) < len(y)


@given(cost=st.sampled_from([0.01, 3, 1000]), seed=st.integers(0, 1000))
def test_l1_hinge_satisfies_kkt_conditions(cost, seed):
    X, y, groups = make_data(n_features=150, seed=seed)
    search = fit_single_candidate("svc_l1", cost, X, y, groups, standardize=False)
    signed_design = np.where(y == "b", 1, -1)[:, None] * np.c_[X, np.ones(len(y))]
    weights = np.append(search.coef_, search.intercept_)
    negative_gradient = (
        2 * cost * np.maximum(1 - signed_design @ weights, 0) @ signed_design
    )
    assert np.abs(negative_gradient).max() < 1 + 1e-5
    np.testing.assert_allclose(
        negative_gradient[weights != 0], np.sign(weights[weights != 0]), atol=1e-5
    )


@pytest.mark.parametrize("estimator_name", ["svc_l1", "logistic_l1"])
def test_l1_default_grid_starts_above_l1_min_c_per_fold(estimator_name):
    X, y, groups = make_data()
    results = (
        NestedSearchCV(estimator_name, screening_percentile=None, **CV_PARAMS)
        .fit(X, y, groups)
        .results_
    )
    loss = "log" if estimator_name == "logistic_l1" else "squared_hinge"
    for fold, table in results.validation_scores.groupby("outer_fold"):
        test = results.predictions.query(f"outer_fold == {fold}")["sample"]
        train = np.setdiff1d(np.arange(len(y)), test)
        min_cost = l1_min_c(
            StandardScaler().fit_transform(X[train]), y[train], loss=loss
        )
        assert min_cost < table["C"].min() < 5 * min_cost
        assert table["C"].max() == pytest.approx(100 * table["C"].min())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [None, 5])
def test_kernel_ridge_matches_sklearn_with_large_offset_or_low_rank(dtype, rank):
    X, y, groups = make_data(n_features=3000)
    if rank:
        X = X[:, :rank] @ np.random.default_rng(0).normal(size=(rank, 3000))
    X = (X + (0 if rank else 1e4)).astype(dtype)
    search = fit_single_candidate("ridge_classifier", 1e-3, X, y, groups)
    for _, table in search.results_.predictions.groupby("outer_fold"):
        test = np.isin(np.arange(len(y)), table["sample"])
        model = reference.make_reference_pipeline(
            clone(CONVERGED_ESTIMATORS["ridge_classifier"])
        )
        model.set_params(screen="passthrough", model__alpha=1e-3)
        model.fit(X[~test].astype(float), y[~test])
        expected = model.decision_function(X[test].astype(float))
        np.testing.assert_allclose(table["decision"], expected, atol=1e-4)


@pytest.mark.parametrize("estimator_name", L2_ESTIMATOR_NAMES)
def test_l2_solvers_allocate_no_kernel_matrix_for_tall_data(estimator_name):
    X, y, groups = make_data(n_groups=10, per_class=500, n_features=20)
    tracemalloc.start()
    fit_single_candidate(estimator_name, 1.0, X, y, groups)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    min_train_size = len(y) // 5
    assert peak_bytes < 8 * min_train_size**2 / 2


@pytest.mark.parametrize("estimator_name", CONVERGED_ESTIMATORS)
def test_solvers_ignore_constant_features(estimator_name):
    X, y, groups = make_data()
    X_padded = np.hstack([np.zeros((len(y), 40)), X, np.full((len(y), 40), 0.1)])
    unpadded_search, search = (
        fit_single_candidate(estimator_name, 1.0, features, y, groups)
        for features in (X, X_padded)
    )
    expected = unpadded_search.decision_function(X)
    np.testing.assert_allclose(search.decision_function(X_padded), expected, atol=1e-3)
    assert not search.coef_[:, :40].any()
    constant_search = fit_single_candidate(
        estimator_name, 1.0, np.ones_like(X_padded), y, groups
    )
    assert constant_search.results_.mean_score == 0.5


@pytest.mark.parametrize("estimator_name", ["svc", "logistic"])
@pytest.mark.parametrize("n_features", [12, 40, 200])
def test_l2_solvers_converge_with_large_cost_and_duplicate_samples(
    estimator_name, n_features
):
    X, y, groups = make_data(n_features=n_features, effect=3)
    X[1::2] = X[::2]
    search = fit_single_candidate(estimator_name, 1e6, X, y, groups)
    assert (search.predict(X) == y).all()


@pytest.mark.parametrize("estimator", ["svc", "logistic", "svc_l1", LinearSVC()])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_solver_warns_at_max_iter(estimator, n_jobs):
    search = NestedSearchCV(
        estimator, estimator_args={"max_iter": 1}, n_jobs=n_jobs, **CV_PARAMS
    )
    with pytest.warns(ConvergenceWarning, match="converge"):
        search.fit(*make_data())
    assert "converge" in str(search.results_)


def test_estimator_args_fit_intercept_matches_sklearn():
    X, y, groups = make_data()
    search = fit_single_candidate(
        "svc",
        0.1,
        X,
        y,
        groups,
        estimator_args={"fit_intercept": False},
        standardize=False,
    )
    expected = LinearSVC(C=0.1, fit_intercept=False, random_state=0).fit(X, y)
    np.testing.assert_allclose(search.coef_, expected.coef_)
    assert search.intercept_ == 0


def test_class_weight_grid_matches_grid_search():
    X, y, groups = make_data()
    grid = {"C": [0.01, 1], "class_weight": [None, "balanced"]}
    row_mask = (y == "a") | (np.arange(len(y)) % 4 == 0)
    data = X[row_mask], y[row_mask], groups[row_mask]
    search = NestedSearchCV(
        "logistic",
        grid,
        screening_percentile=50,
        scoring="balanced_accuracy",
        **CV_PARAMS,
    )
    expected = reference.compute_validation_scores(
        CONVERGED_ESTIMATORS["logistic"], grid, [50], *data, "balanced_accuracy"
    )
    assert (
        reference.compute_max_difference(search.fit(*data).results_, expected) < 1e-12
    )


@pytest.mark.parametrize("estimator_name", ["svc_l1", "logistic_l1"])
@given(
    n_features=st.sampled_from([3, 40, 300]),
    cost=st.sampled_from([0.01, 1, 100]),
    seed=st.integers(0, 1000),
)
def test_l1_solvers_satisfy_kkt_conditions_on_unscaled_collinear_features(
    estimator_name, n_features, cost, seed
):
    X, y, groups = make_data(n_features=n_features, seed=seed)
    rng = np.random.default_rng(seed)
    X = (X + 3 * X[:, :1] + 10) * 10 ** rng.uniform(-2, 3, n_features)
    X = np.hstack([X, X[:, :2]])
    search = fit_single_candidate(estimator_name, cost, X, y, groups, standardize=False)
    signed_design = np.where(y == "b", 1, -1)[:, None] * np.c_[X, np.ones(len(y))]
    weights = np.append(search.coef_, search.intercept_)
    margins = signed_design @ weights
    negative_derivatives = (
        2 * np.maximum(1 - margins, 0)
        if estimator_name == "svc_l1"
        else expit(-margins)
    )
    negative_gradient, is_nonzero = (
        cost * negative_derivatives @ signed_design,
        weights != 0,
    )
    assert np.abs(negative_gradient).max() < 1 + 1e-3
    np.testing.assert_allclose(
        negative_gradient[is_nonzero], np.sign(weights[is_nonzero]), atol=1e-3
    )


@pytest.mark.parametrize("shape", [(1500, 600), (600, 620), (600, 3000)])
@pytest.mark.parametrize("n_factors", [0, 30])
@pytest.mark.parametrize("cost", [0.001, 10])
def test_logistic_solver_matches_sklearn_on_large_problems(shape, n_factors, cost):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    X += rng.normal(size=(len(X), n_factors)) @ rng.normal(size=(n_factors, shape[1]))
    y = X[:, :5].sum(axis=1) + rng.normal(size=len(X)) > 1
    search = fit_single_candidate("logistic", cost, X, y, np.arange(len(X)) % 4)
    scaler = StandardScaler().fit(X)
    model = (
        clone(CONVERGED_ESTIMATORS["logistic"])
        .set_params(C=cost)
        .fit(scaler.transform(X), y)
    )
    X_test = X[:50] + rng.normal(size=(50, shape[1]))
    expected = model.decision_function(scaler.transform(X_test))
    np.testing.assert_allclose(search.decision_function(X_test), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("estimator_name", "n_classes", "shape"),
    [
        ("logistic", 2, (3000, 80)),
        ("logistic", 4, (3000, 40)),
        ("logistic", 4, (300, 400)),
        ("svc", 2, (760, 900)),
    ],
)
@pytest.mark.parametrize("noise", [0, 1e-3, 1])
@pytest.mark.parametrize("cost", [0.01, 10])
def test_iterative_solvers_reach_zero_gradient_on_collinear_features(
    estimator_name, n_classes, shape, noise, cost
):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(shape[0], 12))
    X = factors @ rng.normal(size=(12, shape[1])) + noise * rng.normal(size=shape)
    y = np.argmax(factors[:, :n_classes] + rng.normal(size=(len(X), n_classes)), axis=1)
    search = fit_single_candidate(estimator_name, cost, X, y, np.arange(len(X)) % 4)
    design = np.column_stack([StandardScaler().fit_transform(X), np.ones(len(X))])
    # The optimum is unique, so one exact Newton step from it changes no decision value.
    decision = search.decision_function(X).reshape(len(X), -1)
    coef = np.column_stack([search.coef_ * X.std(axis=0), decision.mean(axis=0)])
    penalty = np.r_[np.ones(shape[1]), estimator_name == "svc"]
    if estimator_name == "svc":
        errors = decision - (2 * y[:, None] - 1)
        curvature = 2.0 * (errors * (2 * y[:, None] - 1) < 0)
        errors *= curvature
    else:
        probabilities = search.predict_proba(X)[:, -len(coef) :]
        errors = probabilities - np.eye(n_classes)[y][:, -len(coef) :]
        curvature = probabilities * (1 - probabilities)
    for gradient, weights in zip(
        penalty * coef + cost * errors.T @ design, curvature.T, strict=True
    ):
        hessian = np.diag(penalty) + cost * (design.T * weights) @ design
        assert np.abs(design @ np.linalg.solve(hessian, gradient)).max() < 1e-3


@pytest.mark.parametrize("n_classes", [2, 3])
def test_hinge_solver_converges_in_few_steps_on_float32_kernels(n_classes):
    """Margins are within rounding of 1, so an asymmetric kernel makes them cycle."""
    X, y, groups = make_data(6, 10, 8000, n_classes)
    search = NestedSearchCV(
        "svc",
        {"C": [0.1, 10, 1000]},
        estimator_args={"max_iter": 15},
        outer_cv=3,
        inner_cv=2,
    )
    assert not search.fit(X.astype(np.float32), y, groups).results_.notes
