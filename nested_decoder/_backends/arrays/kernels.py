"""Numba kernels for batches of small problems, which NumPy would loop over.

Each innermost loop runs across the batch, so that it compiles to vector instructions.
"""

from __future__ import annotations

import numba
import numpy as np

_LANE_COUNT = 96
_compile = numba.njit(
    nogil=True, cache=True, fastmath={"contract"}, error_model="numpy"
)


@_compile
def _eliminate_row(system: np.ndarray, i: int) -> None:
    """Solve row ``i`` against the Cholesky factor in the rows above it.

    The factor's diagonal is stored inverted. A row below the matrix is a right-hand
    side, for which this is the forward substitution.
    """
    _, size, lane_count = system.shape
    for j in range(min(i + 1, size)):
        for k in range(0, j - 3, 4):
            for lane in range(lane_count):
                system[i, j, lane] -= (
                    system[i, k, lane] * system[j, k, lane]
                    + system[i, k + 1, lane] * system[j, k + 1, lane]
                    + system[i, k + 2, lane] * system[j, k + 2, lane]
                    + system[i, k + 3, lane] * system[j, k + 3, lane]
                )
        for k in range(j - j % 4, j):
            for lane in range(lane_count):
                system[i, j, lane] -= system[i, k, lane] * system[j, k, lane]
        if j < i:
            for lane in range(lane_count):
                system[i, j, lane] *= system[j, j, lane]
        else:
            for lane in range(lane_count):
                system[i, i, lane] = 1 / np.sqrt(system[i, i, lane])


@_compile
def _substitute_backward(system: np.ndarray) -> None:
    """Replace the last row, after its forward substitution, with the solution."""
    _, size, lane_count = system.shape
    for i in range(size - 1, -1, -1):
        for lane in range(lane_count):
            system[size, i, lane] *= system[i, i, lane]
        for j in range(i):
            for lane in range(lane_count):
                system[size, j, lane] -= system[i, j, lane] * system[size, i, lane]


@_compile
def solve_small_systems(
    values: np.ndarray,
    indices: np.ndarray,
    units: np.ndarray,
    shifts: np.ndarray,
    rhs: np.ndarray,
) -> np.ndarray:
    """See ``ArrayOps.solve_small_systems``."""
    matrix_count, size, rhs_count = rhs.shape
    shift_count = len(shifts)
    solutions = np.empty((matrix_count, rhs_count, size, shift_count))
    block_size = min(matrix_count, max(1, _LANE_COUNT // shift_count))
    system = np.empty((size + 1, size, block_size * shift_count))
    row = np.empty((size, block_size))
    for first in range(0, matrix_count, block_size):
        start = min(first, matrix_count - block_size)  # the last block may overlap
        for i in range(size):
            for m in range(block_size):
                for j in range(i + 1):
                    row[j, m] = values[np.uintp(indices[np.uintp(start + m), i, j])]
            for j in range(i + 1):
                for a in range(shift_count):
                    for m in range(block_size):
                        system[i, j, np.uintp(a * block_size + m)] = row[j, m]
            for m in range(block_size):
                for a in range(shift_count):
                    system[i, i, a * block_size + m] += shifts[a] * units[start + m, i]
            _eliminate_row(system, i)
        for r in range(rhs_count):
            for i in range(size):
                for m in range(block_size):
                    row[i, m] = rhs[np.uintp(start + m), i, r]
                for a in range(shift_count):
                    for m in range(block_size):
                        system[size, i, np.uintp(a * block_size + m)] = row[i, m]
            _eliminate_row(system, size)
            _substitute_backward(system)
            for m in range(block_size):
                for a in range(shift_count):
                    lane = np.uintp(a * block_size + m)
                    for i in range(size):
                        solutions[np.uintp(start + m), r, i, a] = system[size, i, lane]
    return solutions.transpose(0, 2, 3, 1)


@_compile
def sum_correct(
    decision: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """See ``ArrayOps.sum_correct``."""
    subset_count, row_count, candidate_count, output_count, lane_count = decision.shape
    sums = np.zeros((candidate_count, subset_count, lane_count))
    for s in range(subset_count):
        for row in range(row_count):
            for a in range(candidate_count):
                if output_count == 1 and lane_count > 1:
                    for lane in range(lane_count):
                        is_correct = (decision[s, row, a, 0, lane] > 0) == labels[
                            row, lane
                        ]
                        sums[a, s, lane] += weights[row, lane] if is_correct else 0.0
                    continue
                for lane in range(lane_count):
                    best_value = decision[s, row, a, 0, lane]
                    best = int((output_count == 1) & (best_value > 0))
                    for output in range(1, output_count):
                        if decision[s, row, a, output, lane] > best_value:
                            best, best_value = output, decision[s, row, a, output, lane]
                    sums[a, s, lane] += weights[row, lane] * (best == labels[row, lane])
    return sums


@_compile
def sum_concordance(decision: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """See ``ArrayOps.sum_concordance``."""
    subset_count, row_count, candidate_count, _, lane_count = decision.shape
    sums = np.zeros((candidate_count, subset_count, lane_count), decision.dtype)
    for s in range(subset_count):
        for i in range(row_count):
            for j in range(i):
                for a in range(candidate_count):
                    for lane in range(lane_count):
                        gap = decision[s, i, a, 0, lane] - decision[s, j, a, 0, lane]
                        step, total = (
                            labels[i, lane] - labels[j, lane],
                            sums[a, s, lane],
                        )
                        total = total + step if gap > 0 else total
                        sums[a, s, lane] = total - step if gap < 0 else total
    return sums
