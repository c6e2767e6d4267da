"""Rank features for nested screening, without a stable sort where possible."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def rank_features(relevance: np.ndarray, feature_counts: Sequence[int]) -> np.ndarray:
    """Return column indices whose first n are the n most relevant columns.

    This holds for each n in ``feature_counts``, which must be ascending. Between two
    counts the indices are sorted, which makes the columns faster to read.
    """
    order = np.argsort(-relevance)
    cutoffs = np.array(
        [count for count in feature_counts if count < len(order)], dtype=int
    )
    if np.any(relevance[order[cutoffs - 1]] == relevance[order[cutoffs]]):
        # Break ties at a cutoff by column index, so that all platforms agree.
        order = np.argsort(-relevance, kind="stable")
    segments = np.split(order[: feature_counts[-1]], feature_counts[:-1])
    return np.concatenate([np.sort(segment) for segment in segments])
