"""The pattern, weight and selection maps of NestedDecoder."""

import numpy as np
import pytest
from matplotlib import pyplot
from nilearn.masking import apply_mask, unmask
from sklearn.feature_selection import SelectPercentile
from sklearn.linear_model import LinearRegression

from nested_decoder import NestedDecoder
from tests.support.surfaces import make_surface


@pytest.mark.parametrize("has_confounds", [False, True])
def test_pattern_and_selection_maps_match_sklearn(brain, has_confounds):
    confounds = (
        brain.X[:, :2] + np.arange(len(brain.X))[:, None] if has_confounds else None
    )
    decoder = NestedDecoder(mask=brain.mask, screening_percentile=[5, 30], outer_cv=3)
    decoder.fit(
        brain.imgs, brain.labels, brain.groups, holdout_groups=5, confounds=confounds
    )

    def deconfound_rows(rows):
        X = brain.X[rows].astype(float)
        return (
            X - LinearRegression().fit(confounds[rows], X).predict(confounds[rows])
            if has_confounds
            else X
        )

    X = deconfound_rows(brain.groups != 5)
    expected_pattern = LinearRegression().fit(X @ decoder.coef_.T, X).coef_[:, 0]
    np.testing.assert_allclose(
        apply_mask(decoder.pattern_img_["house"], brain.mask),
        expected_pattern,
        atol=1e-3,
    )
    support_masks = []
    for (train, _), percentile in zip(
        decoder.cv_, decoder.results_.best_params["screening_percentile"], strict=True
    ):
        runs = brain.groups[train]
        cross_fit_rows = [
            train[~np.isin(runs, np.unique(runs)[split_index::3])]
            for split_index in range(3)
        ]
        for rows in cross_fit_rows if has_confounds else [train]:
            selector = SelectPercentile(percentile=percentile)
            support_masks.append(
                selector.fit(deconfound_rows(rows), brain.labels[rows]).get_support()
            )
    np.testing.assert_allclose(
        apply_mask(decoder.selection_img_, brain.mask), np.mean(support_masks, axis=0)
    )


def test_suppressor_voxel_has_large_weight_and_small_pattern(brain):
    X = brain.X.copy()
    common_noise = 100 * np.random.default_rng(0).normal(size=len(brain.X))
    X[:, 0] += common_noise + 200 * (brain.labels == "house")
    X[:, 1] += common_noise
    mask = unmask((np.arange(X.shape[1]) < 2) * 1.0, brain.mask)
    decoder = NestedDecoder(
        "ridge_classifier", mask, param_grid={"alpha": [0.01]}, screening_percentile=100
    )
    decoder.fit(unmask(X, brain.mask), brain.labels, brain.groups)
    weights, pattern = np.abs(decoder.coef_[0]), np.abs(decoder.patterns_[0])
    assert weights[1] > 0.9 * weights[0]
    assert pattern[1] < 0.25 * pattern[0]


@pytest.mark.parametrize("kind", ["pattern", "weights", "selection"])
@pytest.mark.parametrize("is_surface", [False, True])
def test_plot_map_draws_on_provided_axes(brain, kind, is_surface):
    imgs = make_surface(brain.X) if is_surface else brain.imgs
    decoder = NestedDecoder(outer_cv=2).fit(
        imgs, np.char.add(brain.labels, r"$\oops$"), brain.groups
    )
    figure, ax = pyplot.subplots(subplot_kw={"projection": "3d"} if is_surface else {})
    assert decoder.plot_map(kind, ax=ax) is ax
    figure.canvas.draw()
    assert any(axes.images or axes.collections for axes in figure.axes)
