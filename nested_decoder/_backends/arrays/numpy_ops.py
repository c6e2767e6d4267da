"""The NumPy primitives. They loop over a batch, to exploit each problem's structure."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import expit

from nested_decoder._backends.arrays.base import ArrayOps, GramBuilder, KernelSolver
from nested_decoder._backends.arrays.cholesky import (
    ActiveSetSolver,
    solve_positive_definite,
    take_submatrix,
)
from nested_decoder._backends.arrays.lanczos import solve_shifted_systems
from nested_decoder._backends.arrays.ranking import rank_features
from nested_decoder._backends.arrays.weighted_gram import WeightedGram

_MIN_LANCZOS_SIZE = 700
_MIN_LANCZOS_SHIFTS = 3
_MAX_COMPILED_SIZE = 160  # LAPACK is faster on larger matrices
# In multiplications. A smaller Gram matrix is cheaper to recompute than to update.
_MIN_CACHED_GRAM_COST = 2_000_000


class NumpyOps(ArrayOps):
    xp, device, fast_dtype = np, "cpu", np.float32

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        return array

    def get_block_elements(self) -> int:
        return 2**16  # fits the CPU cache

    def get_batch_bytes(self) -> int:
        return 2**26

    def as_operator(self, matrix: sparse.csr_array) -> sparse.csr_array:
        return matrix

    def take(self, array: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
        return array.take(indices, axis=axis)

    def expit(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(expit(values))

    def rank_features(
        self, relevance: np.ndarray, feature_counts: Sequence[int]
    ) -> np.ndarray:
        return np.array([rank_features(row, feature_counts) for row in relevance])

    def solve_shifted(
        self,
        matrices: np.ndarray,
        shifts: np.ndarray,
        rhs: np.ndarray,
        is_active: np.ndarray | None = None,
    ) -> np.ndarray:
        solutions = np.zeros((*shifts.shape, *rhs.shape[1:]))
        for index, matrix in enumerate(matrices):
            active: np.ndarray | slice = slice(None)
            if is_active is not None and not is_active[index].all():
                active = is_active[index].nonzero()[0]
                matrix = take_submatrix(matrix, active)
            solutions[index][..., active] = _solve_shifts(
                matrix, shifts[index].tolist(), rhs[index][:, active].T
            )
        return solutions

    def solve_small_systems(
        self,
        values: np.ndarray,
        indices: np.ndarray,
        units: np.ndarray,
        shifts: np.ndarray,
        rhs: np.ndarray,
    ) -> np.ndarray:
        # Imported lazily: Numba is slow to import, and only a searchlight needs it.
        from nested_decoder._backends.arrays import kernels

        solve = super().solve_small_systems
        if units.shape[1] <= _MAX_COMPILED_SIZE:
            solve = kernels.solve_small_systems
        return np.asarray(
            solve(values, indices, units, shifts, np.array(rhs, order="C"))
        )

    def sum_correct(
        self, decision: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        from nested_decoder._backends.arrays import kernels

        return np.asarray(kernels.sum_correct(decision, labels, weights))

    def sum_concordance(self, decision: np.ndarray, labels: np.ndarray) -> np.ndarray:
        from nested_decoder._backends.arrays import kernels

        sums = kernels.sum_concordance(decision, labels.astype(decision.dtype))
        return np.asarray(sums, float)

    def make_kernel_solver(self, grams: np.ndarray) -> KernelSolver:
        solvers = list(map(ActiveSetSolver, grams))

        def solve(weights: np.ndarray, rhs: np.ndarray, mask: np.ndarray) -> np.ndarray:
            solutions, shares_inverse = np.zeros(rhs.shape), mask.shape[1] > 1
            for index in zip(*mask.nonzero(), strict=True):
                solvers[index[0]].solve(
                    weights[index], rhs[index], solutions[index], shares_inverse
                )
            return solutions

        return solve

    def make_gram_builder(self, designs: np.ndarray) -> GramBuilder:
        if designs[0].size * designs.shape[1] < _MIN_CACHED_GRAM_COST:
            return super().make_gram_builder(designs)
        grams: dict[tuple[int, ...], WeightedGram] = {}

        def build_grams(weights: np.ndarray, mask: np.ndarray) -> np.ndarray:
            indices = list(zip(*mask.nonzero(), strict=True))
            for index in set(indices) - set(grams):
                grams[index] = WeightedGram(designs[index[0]])
            return np.array([grams[index].compute(weights[index]) for index in indices])

        return build_grams


def _solve_shifts(
    matrix: np.ndarray, shifts: list[float], rhs: np.ndarray
) -> list[np.ndarray]:
    solutions = {}
    if len(matrix) >= _MIN_LANCZOS_SIZE and len(set(shifts)) >= _MIN_LANCZOS_SHIFTS:
        solutions = solve_shifted_systems(matrix, rhs, shifts)
    diagonal_view, diagonal = np.einsum("ii->i", matrix), matrix.diagonal().copy()
    for shift in set(shifts) - set(solutions):
        np.add(diagonal, shift, out=diagonal_view)
        solutions[shift] = solve_positive_definite(matrix, rhs)
    return [solutions[shift].T for shift in shifts]


NUMPY_OPS = NumpyOps()
