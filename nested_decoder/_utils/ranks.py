"""Rank values as ``scipy.stats.rankdata`` does, which is slow to import."""

from __future__ import annotations

from typing import Literal

import numpy as np


def compute_ranks(
    values: np.ndarray, ties: Literal["average", "max"] = "average"
) -> np.ndarray:
    """Return ranks from 1 along the last axis; NaN throughout a row that has NaN."""
    order = np.argsort(values, axis=-1)
    sorted_values = np.take_along_axis(values, order, axis=-1)
    is_tie_start = np.ones(values.shape, dtype=bool)
    is_tie_start[..., 1:] = sorted_values[..., 1:] != sorted_values[..., :-1]
    start_indices = np.flatnonzero(is_tie_start)
    tie_counts = np.diff(start_indices, append=values.size)
    offsets = tie_counts if ties == "max" else (tie_counts + 1) / 2
    sorted_ranks = np.repeat(start_indices % values.shape[-1] + offsets, tie_counts)
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, sorted_ranks.reshape(values.shape), axis=-1)
    ranks[np.isnan(values).any(axis=-1)] = np.nan
    return ranks
