"""An array namespace and device, with the primitives that the array API lacks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Array: TypeAlias = Any  # a NumPy array or a PyTorch tensor
KernelSolver = Callable[[Array, Array, Array], Array]
GramBuilder = Callable[[Array, Array], Array]


class ArrayOps(ABC):
    """In shapes, ``M`` counts matrices, and ``R`` the problems that share one."""

    xp: Any
    device: Any
    fast_dtype: Any  # for products whose rounding error is checked or corrected

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def astype(self, array: Array, dtype: Any) -> Array:
        return self.xp.astype(array, dtype, copy=False)

    def make_zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.device)

    @abstractmethod
    def to_numpy(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def get_block_elements(self) -> int:
        """Return the number of elements that one elementwise pass should cover."""

    @abstractmethod
    def get_batch_bytes(self) -> int:
        """Return the memory that the arrays of one batch of jobs may take."""

    @abstractmethod
    def as_operator(self, matrix: sparse.csr_array) -> Any:
        """Return ``matrix`` in a form that multiplies this namespace's arrays."""

    @abstractmethod
    def take(self, array: Array, indices: Array, axis: int) -> Array:
        """Replace ``axis``, which is 0 or -1, with the axes of ``indices``."""

    @abstractmethod
    def expit(self, values: Array) -> Array: ...

    @abstractmethod
    def rank_features(self, relevance: Array, feature_counts: Sequence[int]) -> Array:
        """Apply ``ranking.rank_features`` to each row of ``relevance``."""

    @abstractmethod
    def solve_shifted(
        self, matrices: Array, shifts: Array, rhs: Array, is_active: Array | None = None
    ) -> Array:
        """Solve positive definite systems ``(matrix + shift * I) x = rhs``.

        The shapes are (M, n, n), (M, R) and (M, k, n), and (M, R, k, n) for the result.
        Unknowns where the (M, n) ``is_active`` is False are left out, and are zero.
        ``matrices`` may be overwritten.
        """

    def solve_small_systems(
        self, values: Array, indices: Array, units: Array, shifts: Array, rhs: Array
    ) -> Array:
        """Solve positive definite systems ``(matrix + shift * diag(units)) x = rhs``.

        The matrices are ``values[indices]``. The shapes are (M, n, n) for ``indices``,
        (M, n), (R,) and (M, n, k) for the others, and (M, n, R, k) for the result.
        """
        xp, (count, size) = self.xp, units.shape
        matrices = xp.stack([self.take(values, indices, 0)] * len(shifts), axis=1)
        diagonal = xp.arange(size, device=self.device)
        matrices[..., diagonal, diagonal] += shifts[:, None] * units[:, None]
        solutions = self.solve_shifted(
            matrices.reshape(-1, size, size),
            self.make_zeros(count * len(shifts), 1),
            xp.stack([rhs.mT] * len(shifts), axis=1).reshape(-1, rhs.shape[2], size),
        )
        return xp.moveaxis(solutions.reshape(count, len(shifts), -1, size), 3, 1)

    def sum_correct(
        self, decision: Array, labels: np.ndarray, weights: np.ndarray
    ) -> Array:
        """Sum the ``weights`` of the rows whose predicted class is their label.

        ``decision`` has the shape (M, rows, R, outputs, lanes), ``labels`` and
        ``weights`` (rows, lanes), and the result (R, M, lanes).
        """
        xp, is_binary = self.xp, decision.shape[3] == 1
        predicted = (
            decision[:, :, :, 0] > 0 if is_binary else xp.argmax(decision, axis=3)
        )
        is_correct = predicted == self.asarray(labels[:, None])
        return xp.moveaxis(
            (is_correct * self.asarray(weights[:, None])).sum(axis=1), 1, 0
        )

    def sum_concordance(self, decision: Array, labels: np.ndarray) -> Array:
        """Count the pairs of rows that are ranked like their labels, minus the reverse.

        The labels are 0 or 1, and the shapes are those of ``sum_correct``.
        """
        xp, values, codes = self.xp, decision[:, :, :, 0], self.asarray(labels[:, None])
        total = sum(
            (
                xp.sign(values[:, i : i + 1] - values[:, :i]) * (codes[i] - codes[:i])
            ).sum(axis=1)
            for i in range(len(labels))
        )
        return xp.moveaxis(self.astype(total, xp.float64), 1, 0)

    @abstractmethod
    def make_kernel_solver(self, grams: Array) -> KernelSolver:
        """Return a solver of ``(gram + 1 + diag(1 / weights)) x = rhs``.

        It takes (M, R, n) weights, (M, R, k, n) right-hand sides, and an (M, R) mask of
        the problems to solve. The other solutions are zero, as is x where a weight is.
        """

    def make_gram_builder(self, designs: Array) -> GramBuilder:
        """Return a function that computes ``design @ diag(weights) @ design.T``.

        It takes (M, R, n) weights and an (M, R) mask, and stacks the masked results.
        """

        def build_grams(weights: Array, mask: Array) -> Array:
            selected = (
                designs if len(designs) == 1 else designs[self.xp.nonzero(mask)[0]]
            )
            scaled = selected * self.xp.sqrt(weights[mask])[:, None]
            return scaled @ scaled.mT

        return build_grams
