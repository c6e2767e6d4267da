"""Detect exact and near duplicates of samples across groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import euclidean_distances

_MAX_PROBE_SIZE, _PROBE_COLUMN_COUNTS = 2**21, (48, 512)
# With fewer columns, independent rows can be equal or close by chance.
_MIN_EXACT_COLUMN_COUNT, _MIN_NEAR_COLUMN_COUNT = 5, 16
_MIN_IDENTITY_BITS = 40
_QUERY_COUNT = 8
_MAX_DISTANCE_COUNT = 2**24
# Upper bounds on the distance to a duplicate, relative to the second nearest sample.
MAX_RECONSTRUCTION_RATIO, MAX_ROUNDING_RATIO = 0.7, 0.1


def select_probe_columns(columns: np.ndarray, row_count: int = 1) -> np.ndarray:
    """Return an evenly spaced subset of ``columns``, enough to compare samples."""
    column_count = np.clip(_MAX_PROBE_SIZE // row_count, *_PROBE_COLUMN_COUNTS)
    return columns[:: max(1, -(-len(columns) // column_count))]


def check_groups_are_distinct(
    X: np.ndarray, groups: np.ndarray, group_names: Sequence[Any], max_ratio: float
) -> None:
    """Raise ValueError if most rows of one group duplicate rows of another.

    ``groups`` holds one index into ``group_names`` per row of ``X``.
    """
    columns = select_probe_columns(np.arange(X.shape[1]), len(X))
    values = X if len(columns) == X.shape[1] else X[:, columns]
    is_usable = np.isfinite(values).all(axis=0) & (values != values[0]).any(axis=0)
    if not is_usable.all():
        values = values[:, is_usable]
    exact_pair = _find_exact_duplicate_groups(values, groups)
    group_pair = exact_pair or _find_near_duplicate_groups(values, groups, max_ratio)
    if group_pair:
        first_name, second_name = (group_names[group] for group in sorted(group_pair))
        raise ValueError(
            f"The same data are in {first_name} and in {second_name}, so samples "
            "would be in both the training set and the test set. Remove the duplicate."
        )


def _find_exact_duplicate_groups(
    values: np.ndarray, groups: np.ndarray
) -> tuple[int, int] | None:
    if values.shape[1] < _MIN_EXACT_COLUMN_COUNT:
        return None
    keys = np.ascontiguousarray(values[:, :: -(-values.shape[1] // 32)])
    _, first_rows, inverse = np.unique(
        keys.view(f"V{keys[0].nbytes}").ravel(), return_index=True, return_inverse=True
    )
    original_rows = first_rows[inverse]
    rows = np.flatnonzero(groups != groups[original_rows])
    rows = rows[np.ptp(values[rows], axis=1) > 0]
    group_sizes = np.bincount(groups)
    pair_counts = Counter(zip(groups[rows], groups[original_rows[rows]], strict=True))
    distinct_rows = values[first_rows] if pair_counts else values
    for (group, other_group), match_count in pair_counts.items():
        if 2 * match_count > min(group_sizes[group], group_sizes[other_group]):
            query_rows = rows[groups[rows] == group][:_QUERY_COUNT]
            # Rows with few discrete values are equal by chance, so require a minimum
            # information content.
            information_bits = [
                -np.log2((distinct_rows == values[row]).mean(axis=0)).sum()
                for row in query_rows
            ]
            min_bits = min(_MIN_IDENTITY_BITS, 5 * len(keys.T))
            is_equal = (values[query_rows] == values[original_rows[query_rows]]).all()
            if is_equal and np.median(information_bits) > min_bits:
                return group, other_group
    return None


def _find_near_duplicate_groups(
    values: np.ndarray, groups: np.ndarray, max_ratio: float
) -> tuple[int, int] | None:
    """Compare z-scored rows, so that a rescaled duplicate is also detected."""
    group_sizes = np.bincount(groups)
    large_groups = np.flatnonzero(group_sizes >= _QUERY_COUNT)
    if values.shape[1] < _MIN_NEAR_COLUMN_COUNT or len(large_groups) < 2:
        return None
    order = np.argsort(groups, kind="stable")
    rows_by_group = np.split(order, np.cumsum(group_sizes)[:-1])
    row_groups = large_groups.repeat(group_sizes[large_groups])
    zscores = np.empty((len(row_groups), values.shape[1]), np.float32)
    blocks = np.split(zscores, np.cumsum(group_sizes[large_groups])[:-1])
    for group, block in zip(large_groups, blocks, strict=True):
        block[:] = _zscore_columns(values[rows_by_group[group]])
    squared_norms = np.einsum("ij,ij->i", zscores, zscores)
    group_stride = -(-len(blocks) * _QUERY_COUNT * len(zscores) // _MAX_DISTANCE_COUNT)
    for group, block in zip(
        large_groups[::group_stride], blocks[::group_stride], strict=True
    ):
        queries = block[np.linspace(0, len(block) - 1, _QUERY_COUNT).astype(int)]
        distances = (
            (queries**2).sum(axis=1)[:, None] + squared_norms - 2 * queries @ zscores.T
        )
        distances[:, row_groups == group] = np.inf
        nearest_rows, is_duplicate = _find_nearest_neighbors(
            distances, max_ratio, queries.shape[1]
        )
        match_counts = np.bincount(row_groups[nearest_rows[is_duplicate]], minlength=1)
        if match_counts.max() >= _QUERY_COUNT - 1:
            return group, int(match_counts.argmax())
    return None


def find_near_duplicates(
    vectors: np.ndarray, max_ratio: float
) -> list[tuple[int, int]]:
    """Return the index pairs (row, nearest row) of near duplicates in ``vectors``.

    The distance within a pair is below ``max_ratio`` times the distance to the second
    nearest row.
    """
    zscores = _zscore_columns(vectors.T).T
    pairs = []
    for start in range(0, len(zscores), 256):
        distances = euclidean_distances(
            zscores[start : start + 256], zscores, squared=True
        )
        np.fill_diagonal(distances[:, start:], np.inf)
        nearest_rows, is_duplicate = _find_nearest_neighbors(
            distances, max_ratio, zscores.shape[1]
        )
        pairs += [
            (start + row, nearest_rows[row])
            for row in np.flatnonzero(is_duplicate).tolist()
        ]
    return pairs


def _find_nearest_neighbors(
    squared_distances: np.ndarray, max_ratio: float, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest neighbor, and whether it is a near duplicate."""
    smallest_distances = np.partition(squared_distances, 1, axis=1)[:, :2]
    first_distances, second_distances = smallest_distances.T
    # Uncorrelated z-scores have a squared distance of 2 per column. Less than 1e-4 per
    # column is rounding error.
    second_distances = np.minimum(second_distances, 2 * column_count)
    is_duplicate = (first_distances < max_ratio**2 * second_distances) & (
        second_distances > 1e-4 * column_count
    )
    return squared_distances.argmin(axis=1), is_duplicate


def _zscore_columns(values: np.ndarray) -> np.ndarray:
    centered = values - values.mean(axis=0, dtype=float)
    scale = np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(values))
    centered /= np.where(np.ptp(values, axis=0) > 0, scale, np.inf)
    return np.asarray(centered, np.float32)
