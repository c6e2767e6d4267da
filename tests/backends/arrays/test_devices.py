"""The L2 solvers on PyTorch tensors, compared with the same code on NumPy arrays."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")

from nested_decoder import (
    NestedDecoder,
    NestedSearchCV,
    NestedSearchLight,
    load_estimator,
    permutation_test,
)
from nested_decoder._backends.arrays import torch_ops
from nested_decoder._backends.arrays.selection import uses_numpy
from nested_decoder._backends.linear.backend import LinearBackend
from nested_decoder.estimators import _matrix
from tests.support.maps import simulate_volumes
from tests.support.reference import make_data

FOLDS = {"outer_cv": 3, "inner_cv": 2}
MODELS = ["lda", "svc", "logistic", "ridge_classifier", "ridge"]


@pytest.fixture(params=["cpu:0", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("requires a CUDA device")
    original_run = LinearBackend._run_batch

    def run_strictly(self, jobs):
        # The NumPy path runs in threads, which would race to undo the patch.
        with nullcontext() if uses_numpy(self._device) else emulate_device_rules():
            return original_run(self, jobs)

    monkeypatch.setattr(LinearBackend, "_run_batch", run_strictly)
    return request.param


@contextmanager
def emulate_device_rules():
    """Fail on the CPU where a GPU would: on mixed arrays, or an omitted ``device``."""

    def refuse_conversion(*args, **kwargs):
        raise TypeError("A tensor was implicitly converted to a NumPy array.")

    with pytest.MonkeyPatch.context() as patch, torch.device("meta"):
        patch.setattr(torch.Tensor, "__array__", refuse_conversion)
        yield


def make_model_data(model, *args, **kwargs):
    X, y, groups = make_data(*args, **kwargs)
    if model == "ridge":
        y = np.unique(y, return_inverse=True)[1] + X[:, -1]
    return X, y, groups


def assert_same_fit(actual, expected, tolerance=1e-6):
    pd.testing.assert_frame_equal(
        actual.results_.validation_scores,
        expected.results_.validation_scores,
        atol=1e-6,
    )
    pd.testing.assert_frame_equal(
        actual.results_.predictions, expected.results_.predictions, atol=tolerance
    )
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=tolerance)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("per_class", "feature_count", "class_count"),
    [(4, 120, 2), (3, 90, 3), (70, 60, 2), (50, 700, 3)],
    ids=["small", "small_multiclass", "tall", "long_multiclass"],
)
def test_device_matches_numpy(device, model, per_class, feature_count, class_count):
    data = make_model_data(model, 6, per_class, feature_count, class_count)
    params = FOLDS | {"screening_percentile": [10, 100]}
    if model != "ridge":
        data = [array[np.arange(len(array)) % 7 > 0] for array in data]
        params["class_weight"] = "balanced"
    if per_class > 10:
        # Near-equal decision values can swap ranks, within the solver's tolerance.
        params["scoring"] = "r2" if model == "ridge" else "balanced_accuracy"
    actual = NestedSearchCV(model, device=device, **params).fit(*data)
    assert_same_fit(actual, NestedSearchCV(model, **params).fit(*data), 1e-3)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("free_bytes", [10**5, 10**9])
def test_device_permutations_match_numpy(device, monkeypatch, model, free_bytes):
    monkeypatch.setattr(torch_ops, "get_free_device_bytes", lambda _: free_bytes)
    monkeypatch.setattr(_matrix, "count_batched_labels", lambda *_: 4)
    data = make_model_data(model, 6, 4, 100)
    actual, expected = (
        permutation_test(
            NestedSearchCV(model, screening_percentile=[10, 100], device=name, **FOLDS),
            *data,
            scheme="samples",
            n_permutations=4,
            alpha=0.5,
        ).null_scores
        for name in (device, "cpu")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_device_ignores_reduced_precision_settings(device):
    X, y, groups = make_data(6, 4, 300)
    search, data = NestedSearchCV(device=device, **FOLDS), (X.astype("f4"), y, groups)
    expected = search.fit(*data).coef_
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device[:4].strip(":"), torch.bfloat16):
            np.testing.assert_array_equal(search.fit(*data).coef_, expected)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("model", ["svc", "ridge_classifier"])
def test_device_solves_singular_systems(device, model):
    X, y, groups = make_data(6, 4, 3)
    grid = {"C": [1e12]} if model == "svc" else {"alpha": [1e-18]}
    search = NestedSearchCV(
        model, grid, screening_percentile=100, device=device, **FOLDS
    )
    expected = search.fit(X, y, groups).decision_function(X)
    actual = search.fit(np.tile(X, 2), y, groups).decision_function(np.tile(X, 2))
    np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_decoder_on_device_supports_wrappers_and_saving(device, brain, tmp_path):
    data = brain.imgs, brain.labels, brain.groups
    confounds = np.random.default_rng(0).normal(size=(len(brain.labels), 2))
    params = {
        "mask": brain.mask,
        "smoothing_fwhm": [0, 5],
        "checkpoint": tmp_path / "cache",
    }
    actual, expected = (
        NestedDecoder(device=name, **params, **FOLDS).fit(*data, confounds=confounds)
        for name in (torch.device(device), "auto")
    )
    assert_same_fit(actual, expected, 1e-3)
    actual.save(tmp_path / "saved")
    assert load_estimator(tmp_path / "saved").device == device


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "meta", 3.5])
def test_fit_rejects_unusable_device(name):
    with pytest.raises(ValueError, match="device="):
        NestedSearchCV(device=name).fit(*make_data())


@pytest.mark.parametrize(
    ("model", "class_count", "radius", "params"),
    [
        ("lda", 2, 4.5, {}),
        ("lda", 2, 4.5, {"scoring": "roc_auc"}),
        ("lda", 3, 30, {"scoring": "balanced_accuracy", "standardize": False}),
        ("ridge_classifier", 3, 4.5, {"scoring": "roc_auc"}),
        ("ridge", 3, 4.5, {}),
    ],
)
def test_searchlight_on_device_matches_numpy(
    device, model, class_count, radius, params
):
    data = simulate_volumes(run_count=6, class_count=class_count)
    searchlight = NestedSearchLight(model, data.mask, radius=radius, **params)
    expected = permutation_test(searchlight, *data.args, n_permutations=50)
    with emulate_device_rules():
        searchlight.set_params(device=device)
        actual = permutation_test(searchlight, *data.args, n_permutations=50)
    np.testing.assert_allclose(
        actual.scores_img.get_fdata(), expected.scores_img.get_fdata(), atol=1e-9
    )
    np.testing.assert_allclose(actual.null_maxima, expected.null_maxima, atol=1e-5)
