"""Feature screening and scaling, fitted on one training set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nested_decoder._backends.moments import FeatureStatistics
from nested_decoder._backends.protocol import Weights
from nested_decoder._utils.slices import make_slices

# True scales each feature separately, "common" all by one factor, and False none.
Scaling = bool | Literal["common"]
FEATURE_BLOCK_SIZE = 1024
_MAX_BLOCK_ELEMENTS = 2**18


@dataclass(frozen=True)
class FeatureTransform:
    """The transform ``(X[:, columns] - shift) / scale``."""

    columns: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    n_columns: int  # before screening

    @classmethod
    def from_statistics(
        cls,
        stats: FeatureStatistics,
        columns: np.ndarray,
        *,
        center: bool,
        scale: Scaling,
    ) -> FeatureTransform:
        scales = stats.scale[columns] if scale else np.ones(len(columns))
        if scale == "common" and (is_nonconstant := stats.relevance >= 0).any():
            scales[:] = np.sqrt(np.mean(stats.scale[is_nonconstant] ** 2))
        return cls(
            columns,
            stats.mean[columns] if center else np.zeros(len(columns)),
            scales,
            len(stats.mean),
        )

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: slice | np.ndarray) -> FeatureTransform:
        return FeatureTransform(
            self.columns[index], self.shift[index], self.scale[index], self.n_columns
        )

    def transform_rows(
        self, X: np.ndarray, rows: np.ndarray, dtype: type = np.float64
    ) -> np.ndarray:
        """Return the transformed ``X[rows]``. Fastest on a column-major ``X``."""
        if X.flags.f_contiguous:
            block = X.T.take(self.columns, axis=0).T[rows]
        else:
            block = X[np.ix_(rows, self.columns)]
        block = block.astype(np.promote_types(X.dtype, dtype), copy=False)
        block -= self.shift.astype(block.dtype)
        block *= (1 / self.scale).astype(block.dtype)
        return block.astype(dtype, copy=False)

    def transform_rows_in_blocks(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the transformed ``X[rows]`` as ``X.dtype``, without a second copy."""
        transformed = np.empty((len(rows), len(self)), X.dtype, "F")
        block_size = max(16, _MAX_BLOCK_ELEMENTS // len(X))
        for column_slice in make_slices(0, len(self), block_size):
            transformed[:, column_slice] = self[column_slice].transform_rows(X, rows)
        return transformed

    def unscale_weights(self, coef: np.ndarray, intercept: np.ndarray) -> Weights:
        """Convert weights of the transformed features to those of the input columns."""
        coef = coef / self.scale
        full_coef = np.zeros((len(coef), self.n_columns))
        full_coef[:, self.columns] = coef
        return Weights(full_coef, intercept - coef @ self.shift)
