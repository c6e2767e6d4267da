"""Read the screened and scaled features of jobs that have the same rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.features import FeatureTransform
from nested_decoder._utils.slices import make_slices

_MIN_BLOCK_SIZE = 16
_MAX_UNSPLIT_BLOCKS = 4  # beyond this, cache misses cost more than one more copy


class ScaledRows:
    """The scaled features of the training rows, followed by the test rows."""

    def __init__(
        self, ops: ArrayOps, X: Array, rows: np.ndarray, transform: FeatureTransform
    ) -> None:
        """``X`` is column-major, and ``transform`` keeps all of its columns."""
        self.ops, self.transform, self.n_rows = ops, transform, len(rows)
        self._features, self._rows = X.T, ops.asarray(rows)
        self._shifts = ops.asarray(transform.shift[:, None])
        self._factors = ops.asarray(1 / transform.scale[:, None])
        self._cache = None

    def cache_features(self) -> None:
        """Scale all features once. That does not depend on the labels."""
        ops, dtype = self.ops, self._features.dtype
        columns = ops.asarray(self.transform.columns)
        cache = ops.xp.empty(
            (len(columns), self.n_rows), dtype=dtype, device=ops.device
        )
        for block in make_slices(0, len(columns), self.count_block_features(1)):
            cache[block] = self.read(columns[block], None, ops.xp.float64)
        self._cache = cache

    def count_block_features(self, job_count: int) -> int:
        size = self.ops.get_block_elements() * 4 // (job_count * self.n_rows)
        return max(_MIN_BLOCK_SIZE, size)

    def read(
        self,
        columns: Array,
        weights: Array | None,
        dtype: Any,
        n_rows: int | None = None,
    ) -> Array:
        """Return an array of shape (*columns.shape, n_rows), scaled by ``weights``."""
        ops, factors = self.ops, None if weights is None else weights[..., None]
        if self._cache is None:
            block = ops.take(
                ops.take(self._features, columns, 0), self._rows[:n_rows], -1
            )
            block = ops.astype(block, ops.xp.result_type(block.dtype, dtype))
            block -= ops.astype(self._shifts[columns], block.dtype)
            factors = self._factors[columns] * (1 if factors is None else factors)
        else:
            block = ops.astype(ops.take(self._cache, columns, 0)[..., :n_rows], dtype)
        if factors is not None:
            block *= ops.astype(factors, block.dtype)
        return ops.astype(block, dtype)


class RankedFeatures:
    """The features of a batch of jobs, each in its own order of relevance."""

    def __init__(
        self, rows: ScaledRows, n_train: int, columns: Array, weights: Array | None
    ) -> None:
        """``columns`` and their ``weights`` have one row per job."""
        self.ops, self.job_count = rows.ops, len(columns)
        self.n_train, self.n_test = n_train, rows.n_rows - n_train
        self._rows, self._columns, self._weights = rows, columns, weights

    def make_blocks(self, start: int, stop: int, min_size: int = 1) -> list[slice]:
        """Split ranks into slices that fit the cache, if ``min_size`` does."""
        size = max(min_size, self._rows.count_block_features(self.job_count))
        return make_slices(start, stop, size)

    def read(
        self, ranks: slice, dtype: Any, includes_test: bool = True
    ) -> tuple[Array, Array]:
        """Return the (jobs, features, rows) values of the training and test rows."""
        n_rows = self.n_train + includes_test * self.n_test

        def read_block(block: slice) -> Array:
            weights = None if self._weights is None else self._weights[:, block]
            return self._rows.read(self._columns[:, block], weights, dtype, n_rows)

        if (
            len(blocks := self.make_blocks(ranks.start, ranks.stop))
            <= _MAX_UNSPLIT_BLOCKS
        ):
            values = read_block(ranks)
        else:
            shape = self.job_count, ranks.stop - ranks.start, n_rows
            values = self.ops.xp.empty(shape, dtype=dtype, device=self.ops.device)
            for block in blocks:
                values[:, block.start - ranks.start : block.stop - ranks.start] = (
                    read_block(block)
                )
        return values[..., : self.n_train], values[..., self.n_train :]

    def read_designs(self, n_features: int) -> tuple[Array, Array]:
        """Return what ``read`` does for the leading features, after a constant of 1."""
        designs = tuple(
            self.ops.make_zeros(self.job_count, 1 + n_features, n_rows)
            for n_rows in (self.n_train, self.n_test)
        )
        for ranks in self.make_blocks(0, n_features):
            for design, block in zip(
                designs, self.read(ranks, designs[0].dtype), strict=True
            ):
                design[:, 1 + ranks.start : 1 + ranks.stop] = block
        for design in designs:
            design[:, 0] = 1
        return designs[0], designs[1]

    def get_transform(self, job_index: int) -> FeatureTransform:
        transform = self._rows.transform[self.ops.to_numpy(self._columns[job_index])]
        if self._weights is None:
            return transform
        return replace(
            transform,
            scale=transform.scale / self.ops.to_numpy(self._weights[job_index]),
        )
