"""Estimate the variance that is due to group offsets and to within-group drift."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from nested_decoder._engine.samples import Samples
from nested_decoder.results._tables import AnalysisSettings

_MAX_FEATURE_COUNT = 64
_MIN_WITHIN_GROUP_DOF = 5
# Z-scoring a group also removes the part of the signal that lies between groups.
_MAX_BETWEEN_GROUP_LABEL_FRACTION = 0.1


def estimate_nuisance_variance(X: Any, samples: Samples) -> AnalysisSettings:
    """Estimate the fractions of variance that offsets and linear drift explain.

    Each is a median over evenly spaced features, corrected for chance. Class means are
    subtracted first. The result is empty if any group has only one label.
    """
    rows = np.flatnonzero(~samples.holdout_mask)
    is_numeric = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f"
    if (
        not is_numeric
        or samples.groups is None
        or samples.find_single_label_groups(rows).any()
    ):
        return {}
    values = X[:, :: -(-X.shape[1] // _MAX_FEATURE_COUNT)][rows].astype(float)
    values = values[:, np.isfinite(values).all(axis=0)]
    values = values[:, np.ptp(values, axis=0) > 0]
    groups = np.unique(samples.groups[rows], return_inverse=True)[1]
    group_count, row_count = groups.max() + 1, len(rows)
    if not values.size or row_count < 2 * group_count:
        return {}
    labels = (
        np.zeros(row_count, dtype=int)
        if samples.is_regression
        else samples.labels[rows]
    )
    values = _center_by_code(values, labels)
    residuals = _center_by_code(values, groups)
    time = _center_by_code(rows[:, None].astype(float), groups)
    # Sums of squares: of each group's linear trend, in total, and within groups.
    trend_ss = _sum_by_code(time * residuals, groups) ** 2 / _sum_by_code(
        time**2, groups
    )
    total_ss, within_ss = (
        np.maximum((array**2).sum(axis=0), 1e-300) for array in (values, residuals)
    )
    # Subtracting the class means used one degree of freedom per class.
    within_dof = row_count - group_count - labels.max()
    if within_dof < _MIN_WITHIN_GROUP_DOF:
        return {}
    total_dof = within_dof + group_count - 1
    offset_fractions = 1 - within_ss / total_ss * total_dof / within_dof
    drift_fractions = trend_ss.sum(axis=0) / within_ss - group_count / within_dof
    return {
        "offset_share": float(np.median(offset_fractions)),
        # A line explains most of the variance of up to three samples by chance.
        "drift_share": float(
            np.median(drift_fractions) * (row_count > 3 * group_count)
        ),
        "balanced_groups": _has_balanced_groups(samples, rows, groups),
    }


def _has_balanced_groups(
    samples: Samples, rows: np.ndarray, groups: np.ndarray
) -> bool:
    """Return True if every group has every class, and a similar distribution of y."""
    targets = samples.labels[rows, None]
    if not samples.is_regression:
        targets = (targets == np.arange(len(samples.classes))).astype(float)
        if not _sum_by_code(targets, groups).all():
            return False
    between_fraction = 1 - _center_by_code(targets, groups).var(axis=0) / targets.var(
        axis=0
    )
    return bool(between_fraction.max() <= _MAX_BETWEEN_GROUP_LABEL_FRACTION)


def _sum_by_code(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    indicator = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return np.asarray(indicator @ values)


def _center_by_code(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return values - (_sum_by_code(values, codes) / np.bincount(codes)[:, None])[codes]
