"""Means, scales and F scores of every training set, from one pass over the data.

Rows that belong to the same training sets, with the same labels, form a cell, as in an
analysis of variance. With grouped splits, a cell holds one class's rows in some groups.
The statistics of a training set are pooled from its cells only, so other rows cannot
affect them, even through rounding error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.arrays.numpy_ops import NUMPY_OPS
from nested_decoder._backends.predictions import is_continuous
from nested_decoder._backends.protocol import TrainingSet
from nested_decoder._execution.workers import map_in_threads
from nested_decoder._utils.slices import make_slices

_MIN_BLOCK_COLUMNS = 16
# With fewer rows per cell, the cell moments would need more memory than X.
_MIN_ROWS_PER_CELL = 4


class FeatureStatistics(NamedTuple):
    """In a batch, the last two fields have one row per label vector."""

    mean: Array
    scale: Array  # 1 for a constant feature
    relevance: Array  # increases with the F score; -1 for a constant feature
    # The fraction of variance that is due to offsets of groups with several classes.
    offset_fraction: Array

    def select_labels(self, ops: ArrayOps, index: int) -> FeatureStatistics:
        """Return the statistics of one label vector of a batch, as NumPy arrays."""
        fields = (
            self.mean,
            self.scale,
            self.relevance[index],
            self.offset_fraction[index],
        )
        return FeatureStatistics(*map(ops.to_numpy, fields))


class _CellMoments(NamedTuple):
    means: Array  # (cells, features)
    variances: Array | None  # None if each cell is one row


class Moments:
    """Statistics of the columns of ``X`` for any of ``training_sets``.

    Without ``groups``, ``offset_fraction`` is zero.
    """

    def __init__(
        self,
        X: np.ndarray,
        training_sets: Sequence[TrainingSet],
        n_threads: int = 1,
        groups: np.ndarray | None = None,
    ) -> None:
        self._X, self._groups = X, groups
        self._cell_moments: _CellMoments | None = None
        self._row_cells = _assign_cells(len(X), training_sets, groups)
        if (self._row_cells.max() + 1) * _MIN_ROWS_PER_CELL <= len(X):
            rows = np.flatnonzero(self._row_cells >= 0)
            self._cell_moments = _compute_cell_moments(
                X, rows, self._row_cells[rows], n_threads
            )
        else:
            self._row_cells = np.arange(len(X))

    def compute_statistics(self, train: TrainingSet) -> FeatureStatistics:
        stats = self.compute_batch_statistics(
            NUMPY_OPS, self._X, train.rows, train.labels[None]
        )
        return stats.select_labels(NUMPY_OPS, 0)

    def compute_batch_statistics(
        self, ops: ArrayOps, X: Array, rows: np.ndarray, labels: np.ndarray
    ) -> FeatureStatistics:
        """``labels`` has one row per label vector, and ``X`` is on the device."""
        cells, first_indices, cell_sizes = np.unique(
            self._row_cells[rows], return_index=True, return_counts=True
        )
        moments = _CellMoments(X, None)
        if self._cell_moments is not None:
            moments = _CellMoments(*map(ops.asarray, self._cell_moments))
        cell_labels = labels[:, first_indices]
        if is_continuous(labels):
            cell_labels = np.zeros((1, len(cells)), dtype=np.intp)
        cell_groups = (
            None if self._groups is None else self._groups[rows[first_indices]]
        )
        stats = _pool_cells(ops, moments, cells, cell_sizes, cell_labels, cell_groups)
        if is_continuous(labels):
            return stats._replace(
                relevance=_compute_squared_correlations(ops, X, rows, labels, stats)
            )
        return stats


def _collapse_regression_targets(train: TrainingSet) -> TrainingSet:
    """Replace regression targets with a single class; keep class labels."""
    if is_continuous(train.labels):
        return train._replace(labels=np.zeros(len(train.rows), dtype=np.intp))
    return train


def _compute_squared_correlations(
    ops: ArrayOps,
    X: Array,
    rows: np.ndarray,
    labels: np.ndarray,
    stats: FeatureStatistics,
) -> Array:
    scales = labels.std(axis=1, keepdims=True)
    targets = (labels - labels.mean(axis=1, keepdims=True)) / np.where(
        scales, scales, 1
    )
    targets, rows = ops.asarray(targets), ops.asarray(rows)
    products = [
        targets @ (X[rows, columns] - stats.mean[columns])
        for columns in _make_column_slices(ops, len(rows), X.shape[1])
    ]
    correlations = ops.xp.concat(products, axis=1) / stats.scale / len(rows)
    return ops.xp.where(stats.relevance < 0, -1.0, correlations**2)


def _assign_cells(
    n_rows: int, training_sets: Sequence[TrainingSet], groups: np.ndarray | None
) -> np.ndarray:
    """Return the cell index of each row, or -1 for a row in no training set."""
    cells = np.zeros(n_rows, dtype=np.intp) if groups is None else groups
    is_used, row_sets = np.zeros(n_rows, dtype=bool), set()
    for rows, labels in map(_collapse_regression_targets, training_sets):
        keys = np.zeros(n_rows, dtype=np.intp)
        keys[rows] = labels + 1
        if rows.tobytes() not in row_sets:
            row_sets.add(rows.tobytes())
            is_used[rows] = True
            keys += np.bincount(rows, minlength=n_rows) * (keys.max() + 1)
        cells = np.unique(cells * (keys.max() + 1) + keys, return_inverse=True)[1]
    cells[is_used] = np.unique(cells[is_used], return_inverse=True)[1]
    cells[~is_used] = -1
    return cells


def _compute_cell_moments(
    X: np.ndarray, rows: np.ndarray, cells: np.ndarray, n_threads: int
) -> _CellMoments:
    _, first_indices, cell_sizes = np.unique(
        cells, return_index=True, return_counts=True
    )
    indicator = sparse.csr_array((np.ones(len(rows)), (cells, np.arange(len(rows)))))
    shape = (len(cell_sizes), X.shape[1])
    means, variances = np.empty(shape), np.empty(shape)

    def fill_columns(columns: slice) -> None:
        block = np.asarray(X[rows, columns], dtype=np.float64, order="C")
        # Shifting each cell by its first row avoids cancellation if the mean is large.
        shifts = block[first_indices]
        block -= shifts[cells]
        shifted_means = indicator @ block / cell_sizes[:, None]
        means[:, columns] = shifts + shifted_means
        mean_squares = indicator @ np.square(block, out=block) / cell_sizes[:, None]
        variances[:, columns] = mean_squares - shifted_means**2

    column_slices = _make_column_slices(NUMPY_OPS, len(rows), X.shape[1])
    if n_threads > 1:
        list(map_in_threads(fill_columns, column_slices, n_threads))
    else:
        for columns in column_slices:
            fill_columns(columns)
    return _CellMoments(means, variances)


def _make_column_slices(ops: ArrayOps, n_rows: int, n_columns: int) -> list[slice]:
    block_size = max(_MIN_BLOCK_COLUMNS, ops.get_block_elements() // n_rows)
    return make_slices(0, n_columns, block_size)


def _make_offset_function(
    ops: ArrayOps, cell_groups: np.ndarray, class_fractions: np.ndarray
) -> Callable[[Array, Array], Array]:
    """Return the map from cell means and class means to the variance of group offsets.

    ``class_fractions`` is each cell's fraction of the rows, if it is in that class. The
    mean of a group with one class is not an offset, because it affects contrasts.
    """
    codes = np.unique(cell_groups, return_inverse=True)[1]
    indicator = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    cell_fractions = class_fractions[0].sum(axis=0)
    group_fractions = indicator @ cell_fractions
    flat_fractions = indicator @ class_fractions.reshape(-1, len(codes)).T
    mixes = (
        flat_fractions.T.reshape(*class_fractions.shape[:2], -1).mT
        / group_fractions[:, None]
    )
    weights = ops.asarray((group_fractions * ((mixes > 0).sum(axis=2) > 1))[:, None])
    averaging = ops.as_operator(
        sparse.csr_array(
            (cell_fractions / group_fractions[codes], (codes, np.arange(len(codes))))
        )
    )
    mixes = ops.asarray(mixes)
    return lambda cell_means, class_means: (
        weights @ (averaging @ cell_means - mixes @ class_means) ** 2
    )[:, 0]


def _pool_cells(
    ops: ArrayOps,
    moments: _CellMoments,
    cells: np.ndarray,
    cell_sizes: np.ndarray,
    cell_labels: np.ndarray,
    cell_groups: np.ndarray | None,
) -> FeatureStatistics:
    xp, n_rows, n_features = ops.xp, int(cell_sizes.sum()), moments.means.shape[1]
    is_in_class = cell_labels[:, None] == np.arange(cell_labels.max() + 1)[:, None]
    class_fractions = is_in_class * (cell_sizes / n_rows)
    class_weights = class_fractions.sum(axis=2, keepdims=True)
    compute_offsets = None
    if cell_groups is not None:
        compute_offsets = _make_offset_function(ops, cell_groups, class_fractions)
    averaging = ops.asarray((class_fractions / class_weights).reshape(-1, len(cells)))
    cell_weights, cells, class_weights = map(
        ops.asarray, (cell_sizes / n_rows, cells, class_weights.mT)
    )
    mean, variance = ops.make_zeros(2, n_features)
    explained, offsets = ops.make_zeros(2, len(cell_labels), n_features)
    n_group_means = 0 if cell_groups is None else len(set(cell_groups.tolist()))
    n_block_rows = max(len(cells), len(averaging), len(cell_labels) * n_group_means)
    for columns in _make_column_slices(ops, n_block_rows, n_features):
        deviations = ops.astype(moments.means[cells, columns], xp.float64)
        shift = 1 * deviations[0]  # a copy: the next line changes the row
        deviations -= shift
        shifted_mean = cell_weights @ deviations
        deviations -= shifted_mean
        mean[columns] = shift + shifted_mean
        class_means = (averaging @ deviations).reshape(*is_in_class.shape[:2], -1)
        explained[:, columns] = (class_weights @ class_means**2)[:, 0]
        if compute_offsets is not None:
            offsets[:, columns] = compute_offsets(deviations, class_means)
        deviations *= deviations
        if moments.variances is not None:
            deviations += moments.variances[cells, columns]
        variance[columns] = cell_weights @ deviations

    is_constant = variance <= (n_rows * float(np.finfo(float).eps) * mean) ** 2
    variance = xp.where(is_constant, 1.0, variance)
    # The explained variance ratio ranks features as the F score does, but is finite.
    relevance = xp.where(is_constant, -1.0, explained / variance)
    return FeatureStatistics(mean, xp.sqrt(variance), relevance, offsets / variance)
