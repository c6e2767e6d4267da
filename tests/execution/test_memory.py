"""Tests of peak memory use and of the free-memory check."""

import pickle
import tracemalloc
from functools import partial
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.image import copy_img, index_img
from nilearn.maskers import NiftiMasker
from threadpoolctl import threadpool_limits

from nested_decoder import NestedDecoder, NestedSearchCV, load_runs
from nested_decoder._execution import memory
from nested_decoder.fmri._masking import lazy
from nested_decoder.fmri._masking.volumes import extract_volumes
from tests.support.reference import make_data


def test_extract_volumes_streams_compressed_run(tmp_path):
    data = np.random.default_rng(0).integers(9, size=(16, 16, 16, 1500)).astype("f4")
    image = nibabel.Nifti1Image(data, np.eye(4))
    image.to_filename(tmp_path / "run.nii.gz")
    mask = np.zeros(data.shape[:3], "uint8")
    mask[3:6, 3:6, 3:6] = 1
    masker = NiftiMasker(nibabel.Nifti1Image(mask, np.eye(4))).fit()
    tracemalloc.start()
    (X,) = extract_volumes(
        [nibabel.load(tmp_path / "run.nii.gz")], masker, [0], np.ones(1500, bool), 1
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(X, data[mask > 0].T)
    assert peak_bytes < data.nbytes / 3


def test_fit_raises_memory_error_with_remedy(brain, monkeypatch):
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=1000)
    )
    with pytest.raises(MemoryError, match=r"72 volumes of .* smaller mask"):
        NestedDecoder(mask=brain.mask).fit(brain.imgs, brain.labels, brain.groups)
    with pytest.raises(MemoryError, match="Screen to fewer features"):
        NestedSearchCV().fit(*make_data())


def test_get_free_memory_respects_cgroup_limit(tmp_path, monkeypatch):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    limit_bytes = psutil.Process().memory_info().rss + 10**8
    (tmp_path / "job" / "memory.max").write_text(f"{limit_bytes}\n")
    monkeypatch.setattr(memory, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_free_memory() == pytest.approx(10**8, rel=0.2)


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


@pytest.mark.parametrize(
    ("name", "confound_count"),
    [("svc", 0), ("logistic_l1", 0), ("ridge_classifier", 2)],
)
def test_fit_allocates_less_than_twice_input_size(name, confound_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60_000, 240), np.float32).T
    confounds = rng.normal(size=(240, confound_count)) if confound_count else None
    search = NestedSearchCV(name, inner_cv=2, outer_cv=2)
    y, groups = np.arange(240) % 2, np.arange(240) // 40
    with threadpool_limits(1):
        peak_bytes = measure_peak_bytes(
            lambda: search.fit(X, y, groups, confounds=confounds)
        )
    assert peak_bytes < 2 * X.nbytes


@given(volume_mask=st.lists(st.booleans(), min_size=9, max_size=9).filter(any))
def test_lazy_images_match_in_memory_images(volume_mask):
    data = np.random.default_rng(0).normal(size=(3, 4, 2, 9)).astype("f4")
    source, expected = nibabel.Nifti1Image(data, np.eye(4)), data[..., volume_mask]
    rows = np.ascontiguousarray(expected.reshape(24, -1, order="F").T)
    for image in (
        lazy.select_volumes(source, np.array(volume_mask)),
        lazy.spool_volumes(np.array_split(rows, 3), source),
    ):
        for key in [np.s_[..., -1], np.s_[..., 1:4], np.s_[..., ::2], np.s_[1, :2]]:
            np.testing.assert_array_equal(image.dataobj[key], expected[key])
        for variant in (image, pickle.loads(pickle.dumps(image)), copy_img(image)):
            np.testing.assert_array_equal(variant.get_fdata(), expected)
        np.testing.assert_array_equal(index_img(image, 0).dataobj, expected[..., 0])


def test_load_runs_limits_peak_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "_MAX_BYTES_IN_MEMORY", 1000)
    paths = [tmp_path / f"run{index}.nii" for index in range(40)]
    for seed, path in enumerate(paths):
        data = np.random.default_rng(seed).normal(size=(20, 20, 20, 30)).astype("f4")
        nibabel.Nifti1Image(data, np.eye(4)).to_filename(path)
    events = pd.DataFrame({"onset": [0, 15], "duration": 15, "trial_type": ["a", "b"]})
    load_without_lag = partial(load_runs, t_r=1, lag=0)
    last_run_data, loaded_runs = load_without_lag([path], [events]).imgs.get_fdata(), []
    peak_bytes = measure_peak_bytes(
        lambda: loaded_runs.append(load_without_lag(paths, [events] * 40))
    )
    assert peak_bytes < 40 * data.nbytes / 3
    np.testing.assert_array_equal(loaded_runs[0].imgs.dataobj[..., -30:], last_run_data)
