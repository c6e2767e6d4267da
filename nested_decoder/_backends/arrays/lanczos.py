"""Solve systems that differ only by a multiple of the identity.

They have the same Krylov subspace. For large systems, one block Lanczos run is far
cheaper than one factorization per shift.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# A factorization costs about as much as size / _COEFS_PER_STEP matrix-vector products.
_COEFS_PER_STEP = 20
_RELATIVE_TOLERANCE = 1e-7
_MIN_NORM = 1e-100


def solve_shifted_systems(
    matrix: np.ndarray, rhs: np.ndarray, shifts: Sequence[float]
) -> dict[float, np.ndarray]:
    """Solve ``(matrix + shift * I) x = rhs`` by block Lanczos iteration.

    Returns the solutions of the shifts that converged. Convergence is checked at
    intervals that cost about one factorization, and the iteration stops after an
    interval in which no shift converged.
    """
    size, n_rhs = rhs.shape
    steps_per_check = int(size / (_COEFS_PER_STEP * np.sqrt(n_rhs))) + 1
    basis = products = np.empty((0, size))
    block, n_vectors = rhs.T, 0
    solutions: dict[float, np.ndarray] = {}
    while (
        pending_shifts := set(shifts) - set(solutions)
    ) and n_vectors + steps_per_check * n_rhs < size / 2:
        padding = np.empty((steps_per_check * n_rhs, size))
        basis, products = np.vstack([basis, padding]), np.vstack([products, padding])
        for start in range(n_vectors, len(basis), n_rhs):
            n_vectors = start + n_rhs
            basis[start:n_vectors] = _orthonormalize_rows(block, basis[:start])
            block = products[start:n_vectors] = (matrix @ basis[start:n_vectors].T).T
        eigenvalues, eigenvectors = np.linalg.eigh(basis @ products.T)
        projected_rhs = eigenvectors.T @ (basis @ rhs)
        for shift in pending_shifts:
            coordinates = eigenvectors @ (
                projected_rhs / (np.maximum(eigenvalues, 0) + shift)[:, None]
            )
            solution = basis.T @ coordinates
            residual = rhs - products.T @ coordinates - shift * solution
            # No eigenvalue of the shifted matrix is below shift, so this bounds the
            # squared energy norm of the error.
            error_bound = (residual**2).sum(axis=0) / shift
            squared_energy_norm = (rhs * solution).sum(axis=0)
            if np.all(error_bound <= _RELATIVE_TOLERANCE**2 * squared_energy_norm):
                solutions[shift] = solution
        if pending_shifts.isdisjoint(solutions):
            break
    return solutions


def _orthonormalize_rows(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    # For rows in the span of basis, the first pass returns only rounding error.
    for _ in range(2):
        rows = rows - rows @ basis.T @ basis
        norm = np.linalg.norm(rows) if len(rows) == 1 else 0
        rows = rows / norm if norm > _MIN_NORM else np.linalg.qr(rows.T)[0].T
    return rows
