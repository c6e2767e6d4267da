"""A weighted Gram matrix that is updated when few of its weights change."""

from __future__ import annotations

import numpy as np

from nested_decoder._utils.slices import make_slices

_ROW_BATCH_SIZE = 2048


class WeightedGram:
    def __init__(self, design: np.ndarray) -> None:
        self._design = design  # (features, samples)
        self._cached_weights = np.zeros(design.shape[1])
        self._cached_gram = np.zeros((len(design), len(design)))

    def compute(self, weights: np.ndarray) -> np.ndarray:
        """Return ``design @ diag(weights) @ design.T``.

        Successive ``weights`` often differ only by a factor and in a few samples, in
        which case the cached matrix is updated.
        """
        max_weight = weights.max() or 1.0
        weights = weights / max_weight
        change = weights - self._cached_weights
        has_changed = np.abs(change) > 1e-14 * weights
        increased_rows, decreased_rows = (
            np.flatnonzero(has_changed & (sign * change > 0)) for sign in (1, -1)
        )
        if len(increased_rows) + len(decreased_rows) < np.count_nonzero(weights) / 2:
            update = self._compute_gram(increased_rows, change)
            update -= self._compute_gram(decreased_rows, -change)
            self._cached_gram += update
        else:
            self._cached_gram = self._compute_gram(np.flatnonzero(weights), weights)
        self._cached_weights = weights
        return max_weight * self._cached_gram

    def _compute_gram(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        gram = np.zeros(self._cached_gram.shape)
        for row_slice in make_slices(0, len(rows), _ROW_BATCH_SIZE):
            batch_rows = rows[row_slice]
            block = self._design[:, batch_rows]
            block *= np.sqrt(weights[batch_rows])
            gram += block @ block.T
        return gram
