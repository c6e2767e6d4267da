"""Read, detrend and z-score one run, and map its volumes to samples."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from nested_decoder._execution.memory import check_free_memory
from nested_decoder._utils.duplicates import select_probe_columns
from nested_decoder.fmri._masking.images import stream_volumes
from nested_decoder.fmri._runs.design import RunDesign

_VALUES_PER_BATCH = 2**16
_BACKGROUND_FRACTION = 0.1


class CleanedRun(NamedTuple):
    """The result of ``clean_run``. Voxels are in Fortran order, as in the file."""

    samples: np.ndarray  # (n_samples, n_voxels), float32
    is_finite: np.ndarray
    is_brain: np.ndarray
    probe_voxels: np.ndarray
    probe: np.ndarray  # (n_retained_volumes, n_probe_voxels), to detect duplicates


def clean_run(run: RunDesign, probe_voxels: np.ndarray | None) -> CleanedRun:
    """Clean a run. ``probe_voxels`` defaults to a subset of its brain voxels."""
    volume_count, voxel_count = run.image.shape[3], int(np.prod(run.image.shape[:3]))
    sample_count = len(run.metadata)
    check_free_memory(
        4 * (volume_count + sample_count) * voxel_count,
        f"A run of {volume_count} volumes of {voxel_count} voxels",
        "Crop the runs, or resample them to a coarser grid.",
    )
    series = np.empty((volume_count, voxel_count), np.float32)
    for data, volume_slice in stream_volumes(run.image):
        series[volume_slice] = data.reshape(voxel_count, -1, order="F").T
    if run.confounds.is_censored.any():
        # Compact in place, because a copy would double the memory.
        retained_indices = np.flatnonzero(~run.confounds.is_censored)
        for target_index, source_index in enumerate(retained_indices):
            series[target_index] = series[source_index]
        series = series[: len(retained_indices)]
    is_finite = np.asarray(np.isfinite(series).all(axis=0))
    series[:, ~is_finite] = 0
    is_varying = (series != series[0]).any(axis=0)
    # A voxel with any non-finite value stays NaN, so that the decoder detects it.
    fill_values = np.where(is_finite, 0, np.nan).astype(np.float32)
    samples = np.tile(fill_values, (sample_count, 1))
    varying_voxels = np.flatnonzero(is_varying)
    if sample_count and len(varying_voxels):
        batch_size = max(1, _VALUES_PER_BATCH // volume_count)
        for batch in gen_batches(len(varying_voxels), batch_size):
            cleaned = _clean_series(
                series[:, varying_voxels[batch]], run.nuisance_basis
            )
            samples[:, varying_voxels[batch]] = run.operator @ cleaned
    is_brain = is_varying & _compute_foreground_mask(series.mean(axis=0, dtype=float))
    if probe_voxels is None:
        probe_voxels = select_probe_columns(np.flatnonzero(is_brain))
    probe = _clean_series(series[:, probe_voxels], run.nuisance_basis)
    return CleanedRun(
        samples, is_finite, is_brain, probe_voxels, probe.astype(np.float32)
    )


def _clean_series(series: np.ndarray, nuisance_basis: np.ndarray) -> np.ndarray:
    """Return the z-scored residuals, or 0 where they are only rounding error."""
    values = np.subtract(series, series[0], dtype=float)
    total_energy = np.einsum("ij,ij->j", values, values)
    values -= nuisance_basis @ (nuisance_basis.T @ values)
    residual_energy = np.einsum("ij,ij->j", values, values)
    values /= np.sqrt(
        np.where(residual_energy > 1e-12 * total_energy, residual_energy, np.inf)
        / (len(values) - 1)
    )
    return np.asarray(values)


def _compute_foreground_mask(mean: np.ndarray) -> np.ndarray:
    """Return the mask of the voxels whose ``mean`` is above the background.

    All voxels are selected if the run has no dark background or no positive baseline.
    """
    low, high = np.percentile(mean, [2, 98])
    if low > high / 2 or low <= -_BACKGROUND_FRACTION * high:
        return np.ones(len(mean), dtype=bool)
    return np.asarray(mean > low + _BACKGROUND_FRACTION * (high - low))
