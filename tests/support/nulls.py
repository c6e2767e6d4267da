"""Simulated designs with dependent noise; ``effect=0`` gives null data.

Each function in ``DESIGNS`` returns an estimator and the keyword arguments of
``permutation_test``. benchmarks/calibration.py also uses them.
"""

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy.signal import lfilter

from nested_decoder import NestedImageClassifier, NestedSearchCV, load_runs

N_FEATURES = 40


def _make_search(scoring="roc_auc"):
    grid = {"alpha": [1, 100]}
    return NestedSearchCV(
        "ridge_classifier",
        grid,
        screening_percentile=[25, 100],
        inner_cv=2,
        outer_cv=4,
        scoring=scoring,
    )


def _simulate_time_series(rng, y, groups, effect, autocorrelation):
    innovations = rng.normal(size=(len(y), N_FEATURES)) * np.sqrt(
        1 - autocorrelation**2
    )
    X = lfilter([1], [1, -autocorrelation], innovations, axis=0)
    X += 0.5 * rng.normal(size=(groups.max() + 1, N_FEATURES))[groups]
    X[:, :8] += effect * y[:, None]
    return _make_search(), {"X": X, "y": y, "groups": groups}


def simulate_block_design(rng, effect):
    """Simulate 8 runs of four 8-volume blocks in random order; AR(1) noise of 0.7."""
    y = np.concatenate([rng.permutation([0, 0, 1, 1]) for _ in range(8)]).repeat(8)
    return _simulate_time_series(rng, y, np.arange(len(y)) // 32, 0.6 * effect, 0.7)


def simulate_event_related(rng, effect):
    """Simulate 8 runs of 20 trials in random order; AR(1) noise of 0.4."""
    y = np.concatenate([rng.permutation(20) % 2 for _ in range(8)])
    return _simulate_time_series(rng, y, np.arange(len(y)) // 20, 0.5 * effect, 0.4)


def simulate_one_label_per_subject(rng, effect):
    """Simulate 16 subjects with 3 scans each and a random offset per subject."""
    groups = np.arange(16).repeat(3)
    y = rng.permutation(16)[groups] % 2
    X = rng.normal(size=(16, N_FEATURES))[groups] + rng.normal(
        size=(len(y), N_FEATURES)
    )
    X[:, :8] += 1.5 * effect * y[:, None]
    return _make_search(), {"X": X, "y": y, "groups": groups}


def simulate_cells_in_fields(rng, effect):
    """Simulate 4 donors with 6 fields of 5 cells and a brightness offset per field."""
    fields = np.arange(24).repeat(5)
    y = fields % 2
    brightness = (
        10 + rng.normal(size=24)[fields] + rng.normal(size=len(y)) + 1.5 * effect * y
    )
    spot = np.pad(np.ones((4, 4)), 2)
    images = brightness[:, None, None] * spot + rng.uniform(0, 1, (len(y), 8, 8))
    classifier = NestedImageClassifier(
        "logistic_size_intensity", {"C": [0.1, 10]}, inner_cv=2, scoring="roc_auc"
    )
    return classifier, {"X": images, "y": y, "groups": fields // 6, "blocks": fields}


def simulate_imbalanced_trials(rng, effect):
    """Simulate 8 runs of 40 trials, 6 of them positive; score by accuracy."""
    y = np.concatenate([rng.permutation(40) < 6 for _ in range(8)]).astype(int)
    _, data = _simulate_time_series(rng, y, np.arange(len(y)) // 40, 0.9 * effect, 0.4)
    return _make_search("accuracy"), data


def simulate_unequal_blocks(rng, effect):
    """Simulate 8 runs of 4 blocks, with 12 volumes in class 0 and 4 in class 1."""
    labels = np.concatenate([rng.permutation([0, 0, 1, 1]) for _ in range(8)])
    y = labels.repeat(np.where(labels, 4, 12))
    _, data = _simulate_time_series(rng, y, np.arange(len(y)) // 32, 0.9 * effect, 0.7)
    return _make_search("accuracy"), data


def _simulate_wells(rng, effect, labels, well_sizes, scoring):
    wells = rng.permutation(np.arange(len(labels)).repeat(well_sizes))
    X = rng.normal(size=(len(labels), N_FEATURES))[wells]
    X += rng.normal(size=X.shape)
    X[:, :8] += effect * labels[wells, None]
    data = {"X": X, "y": labels[wells], "groups": wells // 6, "blocks": wells}
    return _make_search(scoring), data


def simulate_unequal_wells(rng, effect):
    """Simulate 8 plates of 6 wells with 2 to 20 cells, in unsorted rows."""
    labels, well_sizes = np.arange(48) % 2, rng.integers(2, 21, 48)
    return _simulate_wells(rng, effect, labels, well_sizes, "roc_auc")


def simulate_wells_sized_by_class(rng, effect):
    """Simulate 48 wells, with a third as many cells in class 1; score by accuracy."""
    labels = np.arange(48) % 2
    well_sizes = 1 + rng.poisson(np.where(labels, 4, 14))
    return _simulate_wells(rng, 1.3 * effect, labels, well_sizes, "accuracy")


def simulate_one_row_per_stimulus(rng, effect):
    """Simulate 8 runs of 4 blocks with 6 events each; read them with load_runs."""
    images, event_tables = [], []
    volume_indices = (4 + 12 * np.arange(4)[:, None] + np.arange(6)).ravel()
    for _ in range(8):
        labels = rng.permutation([0, 0, 1, 1]).repeat(6)
        series = lfilter([0.71], [1, -0.7], rng.normal(size=(N_FEATURES, 52)))
        series[:8, volume_indices] += 0.7 * effect * labels
        images.append(Nifti1Image(series[:, None, None], np.eye(4)))
        event_tables.append(
            pd.DataFrame(
                {"onset": 2 * volume_indices, "duration": 1, "trial_type": labels}
            )
        )
    runs = load_runs(images, event_tables, t_r=2, lag=0)
    X = runs.imgs.get_fdata()[:, 0, 0].T
    data = {"X": X, "y": runs.labels, "groups": runs.groups, "blocks": runs.blocks}
    return _make_search(), data


def simulate_few_subjects(rng, effect):
    """Simulate 24 subjects with one map each; use the default ``outer_cv``."""
    y = rng.permutation(24) % 2
    X = rng.normal(size=(24, N_FEATURES))
    X[:, :8] += 1.1 * effect * y[:, None]
    search = _make_search().set_params(outer_cv=None)
    return search, {"X": X, "y": y, "groups": np.arange(24)}


def simulate_subjects_in_sites(rng, effect):
    """Simulate 40 subjects in 2 sites that differ in offset and class proportions."""
    sites = np.arange(40) // 20
    y = np.concatenate([rng.permutation(20) < count for count in (5, 15)]).astype(int)
    X = rng.normal(size=(40, N_FEATURES)) + rng.normal(size=(2, N_FEATURES))[sites]
    X[:, :8] += 1.3 * effect * y[:, None]
    return _make_search(), {"X": X, "y": y, "groups": np.arange(40), "strata": sites}


DESIGNS = [
    simulate_block_design,
    simulate_event_related,
    simulate_one_label_per_subject,
    simulate_cells_in_fields,
    simulate_imbalanced_trials,
    simulate_unequal_blocks,
    simulate_unequal_wells,
    simulate_wells_sized_by_class,
    simulate_one_row_per_stimulus,
    simulate_few_subjects,
    simulate_subjects_in_sites,
]
