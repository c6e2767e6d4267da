"""The ridge systems of many small subsets of the features.

In shapes, S counts the subsets, K the features of a subset, A the penalties, O the
outputs and P the label vectors. The features are never rescaled: standardizing one is
equivalent to multiplying its penalty by its variance.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps

# With more cells, summing their Gram matrices is slower than a new product.
_MAX_CELL_COUNT = 12
_MIN_RELATIVE_VARIANCE = 1e-13  # below it, a feature is constant up to rounding
_CONSTANT_FEATURE_PENALTY = 1e12
# Above this condition number, products in single precision would change predictions.
_MAX_FAST_CONDITION = 1e4


class SubsetFeatures:
    """The samples, with one row per feature, and the features of each subset.

    ``members`` has the columns of ``X`` for each subset, padded with -1. Two features
    are appended: ones, which are the last member of every subset, and zeros as padding.
    """

    def __init__(self, ops: ArrayOps, X: np.ndarray, members: np.ndarray) -> None:
        self.ops = ops
        self.X = ops.make_zeros(X.shape[1] + 2, len(X))
        # The intercept absorbs this shift, which only limits rounding errors.
        self.X[:-2] = ops.asarray(
            X.T - np.median(X.T, axis=1, keepdims=True).astype(float)
        )
        self.X[-2] = 1
        members = np.pad(members, ((0, 0), (0, 1)), constant_values=-2) % len(self.X)
        self.members = ops.asarray(members)
        self._cell_rows: list[np.ndarray] = []

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The flat indices of the Gram entries in use, and (S, K, K) ones into them."""
        xp, device, size = self.ops.xp, self.ops.device, len(self.X)
        flat_indices = self.members[:, :, None] * size + self.members[:, None]
        lookup = xp.zeros(size**2, dtype=xp.int64, device=device)
        lookup[flat_indices.reshape(-1)] = 1
        entries = xp.nonzero(lookup)[0]
        lookup[entries] = xp.arange(len(entries), device=device)
        return entries, self.ops.take(lookup, flat_indices, 0)

    def find_cells(self, row_sets: Sequence[np.ndarray]) -> None:
        """Partition the rows into cells, of which each of ``row_sets`` is a union."""
        counts = np.array(
            [np.bincount(rows, minlength=self.X.shape[1]) for rows in row_sets]
        )
        patterns, cells = np.unique(counts.T, axis=0, return_inverse=True)
        if len(patterns) <= _MAX_CELL_COUNT < 3 * len(row_sets):
            self._cell_rows = [
                np.flatnonzero(cells.ravel() == cell) for cell in range(len(patterns))
            ]

    @cached_property
    def _cell_grams(self) -> Array:
        return self.ops.xp.stack(list(map(self._multiply_rows, self._cell_rows)))

    def _multiply_rows(self, rows: np.ndarray) -> Array:
        X = self.select_rows(rows)
        return self.ops.take((X @ X.T).reshape(-1), self.pairs[0], 0)

    def select_rows(self, rows: np.ndarray) -> Array:
        return self.ops.take(self.X, self.ops.asarray(rows), -1)

    def compute_gram(self, rows: np.ndarray) -> Array:
        """Return the entries in use of the Gram matrix on ``rows``."""
        if not self._cell_rows:
            return self._multiply_rows(rows)
        counts = np.bincount(rows, minlength=self.X.shape[1]).astype(float)
        weights = counts[[cell_rows[0] for cell_rows in self._cell_rows]]
        return self.ops.asarray(weights) @ self._cell_grams


class RidgeSystems:
    """The systems of one training set, for each subset and each of ``penalties``.

    The penalties are relative to each feature's variance if ``standardize``, otherwise
    to the subset's mean variance if ``is_relative``, and otherwise absolute.
    """

    def __init__(
        self,
        features: SubsetFeatures,
        rows: np.ndarray,
        penalties: np.ndarray,
        *,
        standardize: bool,
        is_relative: bool,
        allows_fast_dtype: bool,
    ) -> None:
        ops, xp, members = features.ops, features.ops.xp, features.members
        self._features, self._rows, self._X = features, rows, features.select_rows(rows)
        self._means = self._X @ ops.asarray(np.full(len(rows), 1 / len(rows)))
        squares = xp.vecdot(self._X, self._X) / len(rows)
        variances = squares - self._means**2
        is_variable = variances > _MIN_RELATIVE_VARIANCE * squares
        squares, variances, is_variable = (
            ops.take(values, members, 0) for values in (squares, variances, is_variable)
        )
        units = variances if standardize else xp.ones_like(variances)
        if is_relative and not standardize:
            counts = xp.clip(is_variable.sum(axis=1, keepdims=True), 1, None)
            units *= (variances * is_variable).sum(axis=1, keepdims=True) / counts
        self._units = xp.where(
            is_variable, units, _CONSTANT_FEATURE_PENALTY * (1 + squares)
        )
        self._penalties = ops.asarray(penalties)
        self.dtype = xp.float64
        if allows_fast_dtype:
            max_trace = len(rows) * float(xp.max((squares / self._units).sum(axis=1)))
            if max_trace < _MAX_FAST_CONDITION * penalties.min():
                self.dtype = ops.fast_dtype
        self._units[:, -1] = 0  # the intercept is not penalized
        self._uses_kernel = members.shape[1] > len(rows)
        self._operator: Array | None = None  # maps right-hand sides to weights

    def solve(self, targets: np.ndarray) -> tuple[Array, Array]:
        """Regress the centered (rows, O, P) ``targets`` on each subset.

        Returns the (S, K, A, O, P) weights, and the (S, K, O, P) products of the
        features and the targets.
        """
        ops, members = self._features.ops, self._features.members
        columns = ops.asarray(targets.reshape(len(targets), -1))
        products = ops.take(ops.astype(self._X @ columns, self.dtype), members, 0)
        rhs = ops.astype(columns, self.dtype)[None] if self._uses_kernel else products
        size, rhs_count = rhs.shape[1:]
        if self._operator is None and rhs_count > size:
            identity = ops.xp.eye(size, dtype=ops.xp.float64, device=ops.device)
            self._operator = self._solve_directly(identity[None]).reshape(
                len(members), -1, size
            )
        weights = (
            self._solve_directly(rhs)
            if self._operator is None
            else self._operator @ rhs
        )
        return (
            weights.reshape(*members.shape, -1, *targets.shape[1:]),
            products.reshape(*members.shape, *targets.shape[1:]),
        )

    def _solve_directly(self, rhs: Array) -> Array:
        features, ops, xp = self._features, self._features.ops, self._features.ops.xp
        members = features.members
        rhs = xp.broadcast_to(
            ops.astype(rhs, xp.float64), (len(members), *rhs.shape[1:])
        )
        if not self._uses_kernel:
            gram = features.compute_gram(self._rows)
            weights = ops.solve_small_systems(
                gram, features.pairs[1], self._units, self._penalties, rhs
            )
            return ops.astype(weights, self.dtype)
        X = ops.take(self._X - self._means[:, None], members[:, :-1], 0)
        weighted = X / self._units[:, :-1, None]
        kernels = X.mT @ weighted
        indices = xp.arange(len(members) * rhs.shape[1] ** 2, device=ops.device)
        dual = ops.solve_small_systems(
            kernels.reshape(-1),
            indices.reshape(kernels.shape),
            xp.ones_like(kernels[:, 0]),
            self._penalties,
            rhs,
        )
        weights = weighted @ dual.reshape(*rhs.shape[:2], -1)
        intercepts = -ops.take(self._means, members[:, :-1], 0)[:, None] @ weights
        return ops.astype(xp.concat([weights, intercepts], axis=1), self.dtype)
