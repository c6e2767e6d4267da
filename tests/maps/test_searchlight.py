import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nilearn.decoding import SearchLight
from nilearn.image import get_data, index_img
from nilearn.maskers.nifti_spheres_masker import apply_mask_and_get_affinity
from scipy.sparse.csgraph import dijkstra
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nested_decoder import NestedSearchCV, NestedSearchLight, datasets, permutation_test
from nested_decoder._backends.arrays.base import ArrayOps
from nested_decoder._backends.arrays.numpy_ops import NUMPY_OPS
from nested_decoder.fmri._regions.geometry import (
    flatten_image,
    get_coordinates,
    make_adjacency,
)
from nested_decoder.fmri._regions.spheres import find_spheres
from tests.support.maps import (
    make_reference_lda,
    make_strip_surface,
    make_volume,
    simulate_volumes,
)
from tests.support.surfaces import make_surface

CHECKED_CENTERS = [0, 17, 59]
PROCESS_MASK = make_volume(np.isin(np.arange(60), CHECKED_CENTERS).reshape(5, 4, 3))


def read_spheres(data, radius):
    """Return the samples of each sphere in ``CHECKED_CENTERS``."""
    X = data.data.reshape(-1, len(data.y)).T
    spheres = find_spheres(data.mask, np.array(CHECKED_CENTERS), radius).toarray()
    return [X[:, members] for members in spheres]


def get_checked_scores(searchlight):
    return flatten_image(searchlight.scores_img_)[CHECKED_CENTERS]


def compute_nested_score(model, grid, X, y, groups, scoring):
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        grid,
        cv=LeaveOneGroupOut(),
        scoring=scoring,
    )
    return np.mean(
        [
            search.fit(X[train], y[train], groups=groups[train]).score(X[test], y[test])
            for train, test in LeaveOneGroupOut().split(X, y, groups)
        ]
    )


# A radius of 30 mm gives more features than samples, and so the kernel form.
@pytest.mark.parametrize(
    ("class_count", "radius", "scoring"),
    [
        (2, 4.5, "accuracy"),
        (2, 30, "roc_auc"),
        (3, 4.5, "neg_log_loss"),
        (3, 30, "balanced_accuracy"),
    ],
)
def test_searchlight_lda_matches_a_nested_search(class_count, radius, scoring):
    data = simulate_volumes(run_count=4, class_count=class_count)
    data.y[::5] = 0  # unequal priors
    searchlight = NestedSearchLight(
        "lda", data.mask, PROCESS_MASK, radius, scoring=scoring
    )
    grid = {
        "lineardiscriminantanalysis__covariance_estimator__shrinkage": [0.9, 0.5, 0.1]
    }
    expected = [
        compute_nested_score(
            make_reference_lda(), grid, X, data.y, data.groups, scoring
        )
        for X in read_spheres(data, radius)
    ]
    np.testing.assert_allclose(
        get_checked_scores(searchlight.fit(*data.args)), expected, atol=1e-8
    )


@pytest.mark.parametrize(
    ("name", "radius", "params"),
    [
        ("ridge_classifier", 4.5, {"scoring": "accuracy"}),
        ("ridge_classifier", 30, {"scoring": "roc_auc", "standardize": False}),
        ("ridge_classifier", 4.5, {"scoring": "f1_macro", "standardize": "group"}),
        ("ridge", 4.5, {"scoring": "r2"}),
        ("ridge", 30, {"scoring": "neg_mean_squared_error"}),
        ("ridge", 4.5, {"scoring": "correlation", "outer_cv": 2}),
    ],
)
@pytest.mark.parametrize("extra", [None, "confounds", "cross_decoding"])
def test_searchlight_ridge_matches_the_linear_backend(name, radius, params, extra):
    data = simulate_volumes(class_count=3)
    rng = np.random.default_rng(0)
    y = data.y + 1000 + rng.normal(size=len(data.y)) if name == "ridge" else data.y
    is_even = np.arange(len(y)) % 2 == 0
    arguments = {
        "confounds": {"confounds": rng.normal(size=(len(y), 2))},
        "cross_decoding": {"train_samples": is_even, "test_samples": ~is_even},
    }.get(extra, {})
    params = params | {"param_grid": {"alpha": [1.0, 30.0, 1000.0]}}
    searchlight = NestedSearchLight(name, data.mask, PROCESS_MASK, radius, **params)
    search = NestedSearchCV(name, screening_percentile=None, **params)
    expected = [
        search.fit(X, y, data.groups, **arguments).results_.mean_score
        for X in read_spheres(data, radius)
    ]
    searchlight.fit(data.X, y, data.groups, **arguments)
    np.testing.assert_allclose(get_checked_scores(searchlight), expected, atol=1e-5)


def test_searchlight_class_weight_sets_the_priors():
    data = simulate_volumes(run_count=4)
    data.y[::3] = 0
    params = {"scoring": "neg_log_loss", "estimator_args": {"shrinkage": 0.5}}
    scores = [
        get_checked_scores(
            NestedSearchLight(
                "lda", data.mask, PROCESS_MASK, class_weight=weight, **params
            ).fit(*data.args)
        )
        for weight in (None, {0: 3, 1: 3}, {1: 50}, "balanced")
    ]
    np.testing.assert_allclose(scores[0], scores[1])
    assert (scores[2] < scores[0]).all()
    assert not np.allclose(scores[3], scores[0])


@pytest.mark.parametrize("estimator", ["svc", GaussianNB()])
def test_searchlight_runs_other_estimators_through_their_backend(estimator):
    data = simulate_volumes()
    searchlight = NestedSearchLight(estimator, data.mask, PROCESS_MASK, 4.5)
    search = NestedSearchCV(
        estimator, screening_percentile=None, scoring="accuracy", standardize=True
    )
    expected = [
        search.fit(X, data.y, data.groups).results_.mean_score
        for X in read_spheres(data, 4.5)
    ]
    np.testing.assert_allclose(
        get_checked_scores(searchlight.fit(*data.args)), expected
    )
    assert not get_data(searchlight.scores_img_)[get_data(PROCESS_MASK) == 0].any()


@pytest.mark.parametrize(
    ("name", "reference", "settings", "categories"),
    [
        (
            "ridge_classifier",
            RidgeClassifier(10.0),
            {"alpha": 10.0},
            ["shoe", "bottle"],
        ),
        ("lda", make_reference_lda(0.3), {"shrinkage": 0.3}, ["face", "cat", "house"]),
        ("ridge", Ridge(100.0), {"alpha": 100.0}, ["face", "house"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Use a custom estimator")
def test_searchlight_equals_nilearn_on_haxby(
    real_data, name, reference, settings, categories
):
    haxby = datasets.fetch_haxby_slice(real_data)
    rows = np.isin(haxby.labels, categories)
    y = np.unique(haxby.labels[rows], return_inverse=True)[1]
    arguments = (
        index_img(haxby.imgs, rows),
        y * 1.0 if name == "ridge" else y,
        haxby.groups[rows],
    )
    mask = (
        NestedSearchLight(mask=haxby.mask).fit(arguments[0], y, arguments[2]).mask_img_
    )
    centers = get_data(mask) * (np.arange(800).reshape(mask.shape) % 7 == 0)
    centers = make_volume(centers, mask.affine)
    expected = SearchLight(
        mask, centers, 7.5, make_pipeline(StandardScaler(), reference), cv=GroupKFold(3)
    ).fit(make_volume(get_data(arguments[0]), mask.affine), *arguments[1:])
    searchlight = NestedSearchLight(
        name, mask, centers, 7.5, estimator_args=settings, outer_cv=3
    )
    actual = searchlight.fit(*arguments).scores_img_
    np.testing.assert_allclose(get_data(actual), expected.scores_, atol=1e-8)


@pytest.mark.parametrize("name", ["lda", "ridge_classifier"])
@pytest.mark.parametrize("standardize", [True, False])
def test_searchlight_is_invariant_to_units_and_constant_voxels(name, standardize):
    data = simulate_volumes()
    searchlight = NestedSearchLight(name, data.mask, standardize=standardize)
    mask = np.ones((5, 4, 3))
    mask[3] = 0
    searchlight.set_params(mask=make_volume(mask), process_mask=data.mask)
    expected = get_data(searchlight.fit(*data.args).scores_img_)
    values = 1e-9 * data.data * mask[..., None] + 3e-7
    searchlight.set_params(mask=data.mask).fit(make_volume(values), data.y, data.groups)
    np.testing.assert_allclose(get_data(searchlight.scores_img_), expected)


@given(st.integers(0, 1000), st.sampled_from([2.0, 3.1, 6.2, 7.5]))
@settings(max_examples=10)
def test_find_spheres_matches_nilearn(seed, radius):
    rng = np.random.default_rng(seed)
    affine = np.diag([-3.1, 3.75, 3.1, 1]).astype(np.float32).astype(float)
    affine[:3, 3] = rng.uniform(-20, 20, 3)
    mask = make_volume(rng.random((6, 5, 4)) < 0.7, affine)
    centers = np.flatnonzero(flatten_image(mask))
    image = make_volume(np.zeros((6, 5, 4, 1)), affine)
    _, expected = apply_mask_and_get_affinity(
        get_coordinates(mask, centers), image, radius, True, mask
    )
    np.testing.assert_array_equal(
        find_spheres(mask, centers, radius).toarray(), expected.toarray()
    )


def test_find_spheres_measures_distance_along_the_mesh():
    mask = make_surface(np.arange(80) % 9 > 0)
    vertices, centers = np.arange(80), np.flatnonzero(flatten_image(mask))
    positions = get_coordinates(mask, vertices)
    lengths = np.linalg.norm(positions[:, None] - positions, axis=2)
    distances = dijkstra(make_adjacency(mask, vertices).toarray() * lengths)
    spheres = find_spheres(mask, centers, 12).toarray()
    np.testing.assert_array_equal(spheres, distances[np.ix_(centers, centers)] <= 12)
    assert spheres.sum() < (lengths[np.ix_(centers, centers)] <= 12).sum() / 2


def test_searchlight_keeps_an_effect_on_its_hemisphere():
    data = simulate_volumes(effect=0)
    values = data.data.reshape(60, -1)
    values[:2] += 10 * data.y
    searchlight = NestedSearchLight(radius=2.1).fit(
        make_strip_surface(values), data.y, data.groups
    )
    scores = searchlight.scores_img_.data.parts
    assert np.flatnonzero(scores["left"] > 0.9).tolist() == [0, 1, 2, 3]
    assert scores["right"].max() < 0.9


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 4), st.integers(1, 3))
def test_numba_kernels_match_the_array_api(count, size, shift_count, width):
    rng = np.random.default_rng(size)
    factors = rng.normal(size=(count, size, size))
    values, indices = (
        (factors @ factors.mT).ravel(),
        np.arange(factors.size).reshape(factors.shape),
    )
    arguments = (
        values,
        indices,
        rng.random((count, size)) + 0.1,
        rng.random(shift_count) + 0.1,
        rng.normal(size=(count, size, width)),
    )
    np.testing.assert_allclose(
        NUMPY_OPS.solve_small_systems(*arguments),
        ArrayOps.solve_small_systems(NUMPY_OPS, *arguments),
        atol=1e-9,
    )
    decision = rng.normal(size=(3, size, shift_count, width, count))
    arguments = (
        decision,
        rng.integers(max(2, width), size=(size, count)),
        rng.random((size, count)),
    )
    np.testing.assert_allclose(
        NUMPY_OPS.sum_correct(*arguments), ArrayOps.sum_correct(NUMPY_OPS, *arguments)
    )


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"radius": 0}, {}, "radius must be a positive"),
        ({"smoothing_fwhm": [2, 4]}, {}, "does not tune smoothing_fwhm"),
        (
            {"process_mask": make_volume(np.zeros((5, 4, 3)))},
            {},
            "process_mask is empty",
        ),
        (
            {
                "mask": make_volume(np.indices((5, 4, 3))[0] == 0),
                "process_mask": make_volume(np.ones((5, 4, 3))),
            },
            {},
            r"24 of 60 spheres are empty, the first at \[9.0, 0.0, 0.0\]",
        ),
        ({}, {"holdout_groups": 1}, "does not have"),
        ({"estimator": "ridge", "class_weight": "balanced"}, {}, "None in regression"),
    ],
)
def test_searchlight_rejects_invalid_input(params, arguments, message):
    data = simulate_volumes()
    with pytest.raises(ValueError, match=message):
        NestedSearchLight(**{"mask": data.mask} | params).fit(*data.args, **arguments)


def test_searchlight_warns_about_a_radius_in_voxels():
    data = simulate_volumes()
    with pytest.warns(UserWarning, match="is in millimeters"):
        NestedSearchLight(mask=data.mask, radius=2).fit(*data.args)


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
@pytest.mark.parametrize("name", ["lda", "ridge_classifier"])
def test_searchlight_scores_constant_spheres_at_chance(name, scoring):
    data = simulate_volumes(run_count=6)
    data.data[2:] = 7
    searchlight = NestedSearchLight(name, data.mask, radius=3, scoring=scoring)
    X = make_volume(data.data)
    result = permutation_test(searchlight, X, data.y, data.groups, n_permutations=19)
    np.testing.assert_allclose(get_data(result.scores_img)[3:], 0.5)
    np.testing.assert_allclose(result._data.test.null_maps[:, 36:], 0.5)
