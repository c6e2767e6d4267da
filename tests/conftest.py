import os

import matplotlib
import numpy as np
import pytest
from hypothesis import settings
from nilearn.masking import apply_mask
from sklearn.utils import Bunch

from nested_decoder import datasets

matplotlib.use("Agg")
# Tolerances assume float32, so hide a CPU's bfloat16, also from child processes. The
# tests of that precision force it.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    """The directory of the real data sets. Tests never download into it."""
    directory = datasets.data_folder()
    dataset_names = ("fingers", "haxby-slice", "haxby-runs", "tcells")
    if not all((directory / name).is_dir() for name in dataset_names):
        if os.environ.get("NESTED_DECODER_DATA"):
            pytest.fail(f"NESTED_DECODER_DATA is set, but {directory} lacks the data")
        pytest.skip("requires the real data: see doc/development.md")
    return directory


@pytest.fixture(scope="session")
def haxby(real_data):
    """A function that returns the Haxby samples of the requested categories."""
    data = datasets.fetch_haxby_slice(real_data)
    X = apply_mask(data.imgs, data.mask).astype(float)

    def select_categories(*categories):
        row_mask = (
            np.isin(data.labels, categories) if categories else data.labels != "rest"
        )
        return Bunch(
            X=X[row_mask], y=data.labels[row_mask], groups=data.groups[row_mask]
        )

    return select_categories


@pytest.fixture(scope="session")
def brain():
    """A small simulated fMRI data set, with its masked data as ``X``."""
    data = datasets.simulate_fmri((10, 11, 9), n_runs=6, block_length=6, effect=1.0)
    data.X = apply_mask(data.imgs, data.mask)
    return data
