"""The points of ROC and precision-recall curves.

They equal those of ``sklearn.metrics``, which takes longer to import than a report
takes to render. ``is_positive`` must contain both True and False.
"""

from __future__ import annotations

import numpy as np


def compute_roc_points(
    is_positive: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rates, in ascending order."""
    counts = np.array(_count_positives(is_positive, scores))
    # A point midway between its neighbors does not change the curve.
    is_kept = np.ones(counts.shape[1], dtype=bool)
    is_kept[1:-1] = np.diff(counts, 2).any(axis=0)
    false_rates, true_rates = counts[:, is_kept] / counts[:, -1:]
    return np.r_[0, false_rates], np.r_[0, true_rates]


def compute_pr_points(
    is_positive: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the precisions and the recalls, in descending order of recall."""
    false_positives, true_positives = _count_positives(is_positive, scores)
    precisions = true_positives / (true_positives + false_positives)
    recalls = true_positives / true_positives[-1]
    return np.r_[precisions[::-1], 1], np.r_[recalls[::-1], 0]


def _count_positives(
    is_positive: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count false and true positives at each distinct score, from the highest."""
    if not np.isfinite(scores).all():
        raise ValueError("A curve requires finite scores, got NaN or infinity.")
    thresholds, threshold_indices = np.unique(-scores, return_inverse=True)
    false_positives, true_positives = (
        np.bincount(threshold_indices[row_mask], minlength=len(thresholds)).cumsum()
        for row_mask in (~is_positive, is_positive)
    )
    return false_positives, true_positives
