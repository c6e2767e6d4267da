"""Regression with NestedSearchCV and NestedDecoderRegressor."""

import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.decoding import DecoderRegressor
from scipy.stats import pearsonr
from sklearn import metrics
from sklearn.base import clone, is_regressor
from sklearn.feature_selection import SelectPercentile, f_regression
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from nested_decoder import (
    NestedDecoder,
    NestedDecoderRegressor,
    NestedResults,
    NestedSearchCV,
)
from tests.support.reference import make_data

CV_PARAMS = {"inner_cv": 3, "outer_cv": 3}


def make_regression_data(n_features=120):
    X, _, groups = make_data(n_features=n_features, effect=0)
    y = 100 + X[:, :3].sum(axis=1) + np.random.default_rng(1).normal(size=len(X))
    return X, y, groups


@pytest.mark.parametrize("uses_haxby", [False, True])
@pytest.mark.parametrize(
    ("name", "estimator", "grid", "scoring"),
    [
        ("ridge", Ridge(), {"alpha": [0.1, 1e3]}, "r2"),
        ("ridge", Ridge(), {"alpha": [10]}, "explained_variance"),
        (
            "lasso",
            Lasso(max_iter=10**6, tol=1e-9),
            {"alpha": [0.1, 1]},
            "neg_mean_absolute_error",
        ),
        (
            "svr",
            SVR(kernel="linear", tol=1e-6),
            {"C": [0.01, 1]},
            "neg_mean_squared_error",
        ),
        (None, KNeighborsRegressor(), {"n_neighbors": [3]}, "r2"),
    ],
)
def test_regression_matches_grid_search(
    request, uses_haxby, name, estimator, grid, scoring
):
    X, y, groups = make_regression_data()
    if uses_haxby:
        data = request.getfixturevalue("haxby")("face", "house")
        X, y, groups = data.X[:, 1:], data.X[:, 0] / data.X[:, 0].std(), data.groups
    search = NestedSearchCV(
        name or estimator,
        grid,
        screening_percentile=[5, 100],
        standardize=True,
        scoring=scoring,
        **CV_PARAMS,
    )
    results = search.fit(X, y, groups).results_
    pipeline = make_pipeline(
        StandardScaler(), SelectPercentile(f_regression), estimator
    )
    ((param_name, param_values),) = grid.items()
    pipeline_grid = {
        "selectpercentile__percentile": [5, 100],
        f"{pipeline.steps[-1][0]}__{param_name}": param_values,
    }
    for fold, (train, test) in enumerate(GroupKFold(3).split(X, y, groups)):
        grid_search = GridSearchCV(
            pipeline, pipeline_grid, cv=GroupKFold(3), scoring=scoring
        ).fit(X[train], y[train], groups=groups[train])
        table = results.validation_scores.query(f"outer_fold == {fold}")
        for inner_fold in range(3):
            expected = np.sort(grid_search.cv_results_[f"split{inner_fold}_test_score"])
            np.testing.assert_allclose(
                np.sort(table["score"][table["inner_fold"] == inner_fold]),
                expected,
                atol=1e-3,
            )
        y_pred = grid_search.predict(X[test])
        expected = [
            metrics.r2_score(y[test], y_pred),
            -metrics.mean_absolute_error(y[test], y_pred),
        ]
        np.testing.assert_allclose(
            results.test_scores.loc[fold, ["r2", "neg_mean_absolute_error"]],
            expected,
            atol=1e-3,
        )


def test_correlation_scorer_matches_pearsonr():
    results = (
        NestedSearchCV("ridge", scoring="correlation")
        .fit(*make_regression_data())
        .results_
    )
    for fold, table in results.predictions.groupby("outer_fold"):
        assert results.test_scores["correlation"][fold] == pytest.approx(
            pearsonr(table.y_true, table.y_pred)[0]
        )
    dummy_search = NestedSearchCV("dummy_regressor", scoring="correlation")
    assert dummy_search.fit(*make_regression_data()).results_.mean_score == 0


def test_lasso_default_grid_scales_with_target():
    X, y, groups = make_regression_data()
    unscaled_search, scaled_search = (
        NestedSearchCV("lasso", screening_percentile=10, **CV_PARAMS).fit(
            X, y * target_scale, groups
        )
        for target_scale in (1, 1000)
    )
    assert scaled_search.best_params_["alpha"] == pytest.approx(
        1000 * unscaled_search.best_params_["alpha"]
    )
    assert unscaled_search.results_.mean_score > 0.5


def test_validation_scores_ignore_test_targets():
    X, y, groups = make_regression_data()
    original_results = NestedSearchCV("ridge", **CV_PARAMS).fit(X, y, groups).results_
    y[original_results.predictions.query("outer_fold == 0")["sample"]] *= -50
    perturbed_results = NestedSearchCV("ridge", **CV_PARAMS).fit(X, y, groups).results_
    assert original_results.validation_scores.query("outer_fold == 0").equals(
        perturbed_results.validation_scores.query("outer_fold == 0")
    )


def test_regressor_implements_nilearn_interface(brain, tmp_path):
    expected_names = list(inspect.signature(DecoderRegressor).parameters)
    actual_names = list(inspect.signature(NestedDecoderRegressor).parameters)
    assert actual_names[: len(expected_names)] == expected_names
    y = brain.X[:, :2].sum(axis=1).astype(float)
    decoder = clone(
        NestedDecoderRegressor(
            mask=brain.mask, cv=2, screening_n_features=[2, 5], **CV_PARAMS
        )
    )
    decoder.fit(brain.imgs, y, brain.groups, holdout_groups=5)
    assert isinstance(decoder, DecoderRegressor)
    assert is_regressor(decoder)
    y_pred = pickle.loads(pickle.dumps(decoder)).predict(brain.imgs)
    np.testing.assert_allclose(y_pred, brain.X @ decoder.coef_[0] + decoder.intercept_)
    assert decoder.score(brain.imgs, y) == pytest.approx(metrics.r2_score(y, y_pred))
    assert decoder.coef_img_["beta"].shape == brain.mask.shape
    decoder.results_.save(tmp_path)
    results = NestedResults.load(tmp_path)
    points = np.vstack(
        [
            collection.get_offsets()
            for collection in results.plot_predictions().collections
        ]
    )
    np.testing.assert_allclose(
        points, decoder.results_.predictions[["y_true", "y_pred"]]
    )
    for plot in (
        results.plot_test_scores,
        results.plot_validation_curves,
        results.plot_scheme,
    ):
        assert plot().has_data()
    with pytest.raises(ValueError, match="requires classification"):
        results.plot_roc_curves()


def test_regression_rejects_invalid_input(brain):
    X, y, _ = make_regression_data()
    with pytest.raises(ValueError, match=r"r2 is undefined.*neg_mean_absolute_error"):
        NestedSearchCV("ridge", outer_cv=LeaveOneOut()).fit(X, y, np.arange(len(y)))
    with pytest.raises(ValueError, match="nothing to predict"):
        NestedSearchCV("ridge").fit(X, y * 0, np.arange(len(y)))
    with pytest.raises(ValueError, match="use NestedDecoderRegressor"):
        NestedDecoder("ridge").fit(brain.imgs, brain.labels, brain.groups)
    with pytest.raises(ValueError, match="no regressor"):
        NestedDecoderRegressor("svc").fit(brain.imgs, brain.labels, brain.groups)


# The optimal SVR intercept can be an interval, in which libsvm may return another
# point. The seed is fixed so that editing this function does not change the examples.
@pytest.mark.parametrize("name", ["svr", "lasso"])
@given(
    n_features=st.sampled_from([1, 5, 40, 70, 500]),
    strength=st.sampled_from([0.001, 0.03, 1.0]),
    target_scale=st.sampled_from([0.03, 1, 30]),
    standardize=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_svr_and_lasso_predictions_match_sklearn(
    name, n_features, strength, target_scale, standardize, seed
):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 1, (60, n_features)) + rng.normal(size=(60, 1))
    y = target_scale * (5 + X[:, 0] + rng.normal(size=60))
    if name == "svr":
        grid, model = {"C": [strength]}, SVR(kernel="linear", C=strength, tol=1e-8)
    else:
        grid = {"alpha": [strength * target_scale]}
        model = Lasso(strength * target_scale, tol=1e-10, max_iter=10**7)
    search = NestedSearchCV(
        name, grid, screening_percentile=None, standardize=standardize, **CV_PARAMS
    ).fit(X, y, np.arange(60) % 6)
    scaler = StandardScaler(with_mean=standardize, with_std=standardize)
    X_test = rng.normal(1, 1, (20, n_features))
    reference = make_pipeline(scaler, model).fit(X, y)
    expected = reference.predict(X_test)
    if name == "svr":
        # The optimal intercept can be an interval, so compare its loss instead.
        actual_loss, expected_loss = (
            np.maximum(abs(fitted.predict(X) - y) - model.epsilon, 0).mean()
            for fitted in (search, reference)
        )
        assert actual_loss == pytest.approx(expected_loss, abs=1e-5 * target_scale)
        expected += np.mean(search.predict(X) - reference.predict(X))
    np.testing.assert_allclose(
        search.predict(X_test), expected, atol=1e-3 * target_scale
    )
