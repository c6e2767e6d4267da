"""Results do not depend on units, bit depth, hot pixels or one oversized crop."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel import Nifti1Image

from nested_decoder import (
    NestedImageClassifier,
    NestedSearchCV,
    QualityFilter,
    load_runs,
    permutation_test,
)
from nested_decoder.cells._canvas import Canvas, check_images
from tests.support.cells import make_cells
from tests.support.reference import make_data

SEARCH_PARAMS = {"inner_cv": 2, "outer_cv": 3, "screening_percentile": [30, 100]}
SCALE_FACTORS = st.floats(-9, 9).map(lambda exponent: 10**exponent)


def make_regression_data():
    X, _, groups = make_data(n_features=12)
    return X, X[:, :3].sum(axis=1) + np.random.default_rng(0).normal(size=48), groups


@settings(max_examples=5)
@given(SCALE_FACTORS, SCALE_FACTORS)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("estimator", ["ridge", "lasso", "svr"])
def test_regression_is_invariant_to_units(estimator, standardize, x_factor, y_factor):
    X, y, groups = make_regression_data()
    search = NestedSearchCV(
        estimator,
        standardize=standardize,
        scoring="neg_mean_squared_error",
        **SEARCH_PARAMS,
    )
    expected = (
        search.fit(X, y, groups).results_.predictions["y_pred"],
        search.predict(X),
    )
    search.fit(x_factor * X, y_factor * y, groups)
    actual = search.results_.predictions["y_pred"], search.predict(x_factor * X)
    np.testing.assert_allclose(np.divide(actual, y_factor), expected, atol=1e-3)
    linear_predictions = x_factor * X @ search.coef_[0] + search.intercept_
    np.testing.assert_allclose(linear_predictions / y_factor, expected[1], atol=1e-3)


@settings(max_examples=4)
@given(SCALE_FACTORS)
@pytest.mark.parametrize("standardize", [True, False, "group"])
@pytest.mark.parametrize("estimator", ["svc", "logistic", "ridge_classifier", "svc_l1"])
def test_classification_is_invariant_to_units(estimator, standardize, factor):
    X, y, groups = make_data()
    search = NestedSearchCV(estimator, standardize=standardize, **SEARCH_PARAMS)
    expected = search.fit(X, y, groups).results_.predictions
    actual = search.fit(factor * X, y, groups).results_.predictions
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


@settings(max_examples=5)
@given(SCALE_FACTORS)
def test_pvalue_is_invariant_to_target_units(factor):
    X, y, groups = make_regression_data()
    search = NestedSearchCV("svr", scoring="neg_mean_squared_error", **SEARCH_PARAMS)
    result = permutation_test(
        search, X, factor * y, groups, n_permutations=4, alpha=0.5
    )
    assert result.pvalue == 0.2


def test_plot_heatmap_aligns_lasso_grids_across_folds():
    search = NestedSearchCV("lasso", **SEARCH_PARAMS).fit(*make_regression_data())
    assert search.results_.validation_scores["alpha"].nunique() == 15
    assert search.plot_heatmap("alpha").images[0].get_array().shape[1] <= 6


@settings(max_examples=10)
@given(SCALE_FACTORS)
def test_load_runs_is_invariant_to_units(factor):
    data = np.random.default_rng(0).normal(50, 1, (3, 3, 3, 30))
    events = pd.DataFrame({"onset": [4, 30], "duration": 8, "trial_type": ["a", "b"]})
    actual, expected = (
        load_runs(Nifti1Image(values, np.eye(4)), events, t_r=2).imgs.get_fdata()
        for values in (factor * data, data)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def transform_images(images):
    images = check_images(images)
    return Canvas.fit(images, None, None).transform(images)


@given(st.sampled_from([16, 257, 1 / 255, 1e-9]), st.integers(0, 99))
def test_canvas_is_invariant_to_bit_depth(factor, seed):
    images = make_cells(seed=seed)[0]
    actual = transform_images([image * float(factor) for image in images])
    np.testing.assert_allclose(actual, transform_images(images), atol=1e-6)


@given(st.sets(st.integers(0, 47), min_size=1), st.integers(0, 11), st.integers(0, 11))
def test_canvas_is_invariant_to_hot_pixels(indices, row, column):
    images = [image.astype(np.uint16) for image in make_cells()[0]]
    expected = transform_images(images)
    for index in indices:
        images[index][row, column] = 65535
    # The true value is lost; the median of the neighboring pixels only approximates it.
    errors = np.abs(transform_images(images) - expected).reshape(48, -1)
    assert errors.max() < 0.3
    assert np.sort(errors)[:, -2].max() < 0.05


@given(st.integers(0, 47), st.integers(3, 12))
def test_canvas_downscales_oversized_image_without_cropping(index, zoom):
    images = make_cells()[0]
    expected = transform_images(images)
    images[index] = np.pad(
        images[index].repeat(zoom, 0).repeat(zoom, 1), zoom, constant_values=120
    )
    actual = transform_images(images)
    np.testing.assert_allclose(
        np.delete(actual, index, 0), np.delete(expected, index, 0), atol=0.05
    )
    crop = actual[index, 0]
    rows, columns = np.nonzero(crop)
    assert crop[rows.min(), columns.min()] > 0.5  # the bright border is preserved


def test_canvas_size_covers_holdout_images():
    pytest.importorskip("timm")
    images, y, groups = make_cells()
    images[36:] = [np.pad(image, 5, "edge") for image in images[36:]]
    classifier = NestedImageClassifier("logistic_size_intensity")
    classifier.fit(images, y, groups, holdout_groups=3)
    assert classifier.canvas_.size == max(max(image.shape) for image in images)


def test_methods_reports_hot_pixels_only_if_replaced():
    pytest.importorskip("timm")
    classifier = NestedImageClassifier("frequency", intensity_range=(0, 255))
    for width, expected in ((2, False), (1, True)):
        images, y, groups = make_cells()
        images = [image.astype(np.uint16) for image in images]
        images[0][5, 5 : 5 + width] = 9000
        methods = classifier.fit(images, y, groups).results_.methods()
        assert ("hot pixels" in methods) == expected


def test_quality_filter_is_invariant_to_bit_depth():
    image = (np.arange(100) % 20).reshape(10, 10).astype(np.uint8)
    variants = image, image * np.uint16(257), image / 255
    assert list(map(QualityFilter(), variants)) == ["dim"] * 3
