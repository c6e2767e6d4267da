"""Solve one positive definite system with LAPACK."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from nested_decoder._utils.slices import make_slices

_MAX_INVERSE_RESIDUAL = 1e-9
_ROW_BATCH_SIZE = 128
# SciPy's Cholesky factorization is faster than NumPy's, but it holds the GIL.
_MIN_NUMPY_CHOLESKY_SIZE = 400


class ActiveSetSolver:
    """Solves ``(gram + 1 + diag(1 / weights)) x = rhs`` on the nonzero weights."""

    def __init__(self, gram: np.ndarray) -> None:
        self._gram = gram
        # A sample weight, and the inverse of the system matrix for that weight.
        self._cached_inverse: tuple[float, np.ndarray] | None = None

    def solve(
        self,
        weights: np.ndarray,
        rhs: np.ndarray,
        out: np.ndarray,
        shares_inverse: bool,
    ) -> None:
        """Write the solution for each row of ``rhs`` to ``out``, which holds zeros."""
        if shares_inverse and len(rhs) == 1:
            solution = self._solve_with_inverse(weights, rhs[0])
            if solution is not None:
                out[0] = solution
                return
        active = weights.nonzero()[0]
        if len(active) == len(weights):
            matrix = np.add(self._gram, 1, order="C")
        else:
            matrix = take_submatrix(self._gram, active)
            matrix += 1
        matrix.ravel()[:: len(active) + 1] += 1 / weights[active]
        out.T[active] = solve_positive_definite(matrix, rhs.T[active])

    def _solve_with_inverse(
        self, weights: np.ndarray, rhs: np.ndarray
    ) -> np.ndarray | None:
        """Solve with the inverse for all samples, corrected for those of weight zero.

        The inverse is reused for every class and Newton step with the same weight.
        Returns None unless at least half of ``weights`` have one value and the others
        are zero, or if the solution is inaccurate.
        """
        weight, inactive = weights.max(), np.flatnonzero(weights == 0)
        if 2 * len(inactive) > len(weights) or (weights < weight).sum() > len(inactive):
            return None
        if self._cached_inverse is None or self._cached_inverse[0] != weight:
            matrix = self._gram + 1
            matrix.flat[:: len(matrix) + 1] += 1 / weight
            self._cached_inverse = weight, _invert_positive_definite(matrix)
        inverse = self._cached_inverse[1]
        solution, inactive_rows = inverse @ rhs, inverse[inactive]
        solution -= (
            solve_positive_definite(inactive_rows[:, inactive], solution[inactive])
            @ inactive_rows
        )
        solution[inactive] = 0
        errors = rhs - self._gram @ solution - solution.sum()
        max_residual = np.abs(weights * errors - solution).max() / weight
        return solution if max_residual < _MAX_INVERSE_RESIDUAL else None


def take_submatrix(matrix: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return ``matrix[np.ix_(indices, indices)]``, several times faster."""
    submatrix = np.empty((len(indices), len(indices)))
    for rows in make_slices(0, len(indices), _ROW_BATCH_SIZE):
        matrix[indices[rows]].take(indices, axis=1, out=submatrix[rows], mode="clip")
    return submatrix


def _invert_positive_definite(matrix: np.ndarray) -> np.ndarray:
    """Invert ``matrix``, overwriting it.

    The result is invalid if ``matrix`` is singular, so the caller must verify it.
    """
    factor = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)[0]
    lower_triangle = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = lower_triangle.T + lower_triangle
    inverse.flat[:: len(inverse) + 1] /= 2
    return np.ascontiguousarray(inverse)


def solve_positive_definite(matrix: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Solve ``matrix @ x = rhs`` by Cholesky, or by least squares if that fails."""
    if not len(matrix):
        return rhs
    if len(matrix) < _MIN_NUMPY_CHOLESKY_SIZE:
        _, solution, error_code = lapack.dposv(matrix.T, rhs, lower=True)
        return np.linalg.lstsq(matrix, rhs)[0] if error_code else solution
    try:
        factor = np.linalg.cholesky(matrix.T)
    except np.linalg.LinAlgError:
        # The matrix is numerically singular if the penalty is below rounding error.
        return np.linalg.lstsq(matrix, rhs)[0]
    return lapack.dpotrs(factor.T, rhs)[0]
