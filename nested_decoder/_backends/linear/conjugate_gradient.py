"""Solve large Newton systems by preconditioned conjugate gradients.

A Newton step may be inexact, and a few matrix-vector products cost far less than a
Hessian and its factorization.
"""

from __future__ import annotations

import numpy as np

from nested_decoder._backends.arrays.base import Array
from nested_decoder._backends.linear.losses import Derivatives, Loss
from nested_decoder._backends.linear.spaces import Iterate, KernelSpace, Space

_MAX_EXACT_SPECTRUM_SIZE = 400
_SKETCH_RANK = 48
_MIN_RELATIVE_EIGENVALUE = 1e-6  # above the rounding error of float32


class SpectralPreconditioner:
    """The inverse of the Hessian that equal curvatures would give.

    It depends on the curvature through one number, so a space needs only one. It is
    exact in the leading eigenvectors of the features' scatter, which are few in smooth
    images and correlated tables, and treats the other eigenvalues as equal.
    """

    def __init__(self, space: Space) -> None:
        ops, xp, matrices = space.ops, space.ops.xp, space.fast_matrices
        is_kernel = isinstance(space, KernelSpace)
        features = matrices if is_kernel else matrices[:, 1:]

        def multiply_scatter(rows: Array) -> Array:
            products = ops.astype(rows, features.dtype) @ features
            return ops.astype(
                products if is_kernel else products @ features.mT, rows.dtype
            )

        if not is_kernel and space.size <= _MAX_EXACT_SPECTRUM_SIZE:
            eigenvalues, eigenvectors = xp.linalg.eigh(
                ops.astype(features @ features.mT, xp.float64)
            )
            basis = eigenvectors.mT
        else:
            shape = min(_SKETCH_RANK, space.size - 1), space.size - 1
            sketch = ops.asarray(np.random.default_rng(0).standard_normal(shape))
            basis = xp.linalg.qr(multiply_scatter(sketch).mT)[0].mT
            products = multiply_scatter(basis)
            eigenvalues, eigenvectors = xp.linalg.eigh(products @ basis.mT)
            basis, products = eigenvectors.mT @ basis, eigenvectors.mT @ products
        floor = _MIN_RELATIVE_EIGENVALUE * (1 + eigenvalues[:, -1:])
        self._eigenvalues = xp.maximum(eigenvalues, floor)[:, None]
        self._basis = basis
        self._dual_basis = products.mT / self._eigenvalues if is_kernel else basis.mT
        self._space = space

    def apply(self, residual: Array, curvature: Array) -> Array:
        """``curvature`` is the mean over the samples."""
        space, slopes = self._space, residual[..., 1:]
        factors = 1 / (1 + curvature * self._eigenvalues)
        corrections = (slopes @ self._dual_basis) * (factors - factors[..., :1])
        result = residual / (space.penalty + space.n_rows * curvature)
        result[..., 1:] = factors[..., :1] * slopes + corrections @ self._basis
        return result


def solve_newton_system(
    space: Space,
    preconditioner: SpectralPreconditioner,
    loss: Loss,
    derivatives: Derivatives,
    coef: Array,
    is_pending: Array,
    tolerance: Array,
    max_steps: int,
) -> tuple[Iterate, bool]:
    """Return the Newton step from ``coef``, and whether it reached ``tolerance``."""
    xp, is_fast = space.ops.xp, not space.is_ill_conditioned
    curvature = derivatives.curvature
    if derivatives.probabilities is not None:
        # One value for all classes keeps the sum of their coefficients at zero.
        curvature = xp.mean(
            curvature * (1 - derivatives.probabilities), axis=1, keepdims=True
        )
    curvature = curvature.sum(axis=-1, keepdims=True) / space.n_rows + 1e-30
    # Only the initial residual must be exact; its updates use the fast precision.
    residual = -space.backproject(derivatives.gradient) - space.penalty * coef
    solution = Iterate(xp.zeros_like(coef), xp.zeros_like(derivatives.gradient))
    is_kernel, direction = isinstance(space, KernelSpace), None
    threshold = previous_norm = None
    for _ in range(max_steps):
        preconditioned = Iterate(preconditioner.apply(residual, curvature), None)
        if is_kernel:  # the primal form needs decision values only if it continues
            preconditioned = space.make_iterate(preconditioned.coef, is_fast)
        squared_norm = loss.dot(space.get_dual(preconditioned), residual)
        threshold = tolerance**2 * squared_norm if threshold is None else threshold
        if is_fast and (is_pending & (squared_norm < 0)).any():
            break  # rounding error dominates
        is_pending = is_pending & (squared_norm > threshold) & (squared_norm > 0)
        if not is_pending.any():
            # Dual coefficients cancel, which amplifies the rounding of their products.
            return space.make_iterate(solution.coef) if is_kernel else solution, True
        if not is_kernel:
            preconditioned = space.make_iterate(preconditioned.coef, is_fast)
        squared_norm = xp.where(is_pending, squared_norm, 1.0)
        direction = (
            preconditioned
            if direction is None
            else preconditioned.add_scaled(
                is_pending * squared_norm / previous_norm, direction
            )
        )
        previous_norm = squared_norm
        changes = derivatives.multiply_hessian(direction.decision)
        penalty_changes = space.penalty * direction.coef
        curvature_along = loss.dot(space.get_dual(direction), penalty_changes)
        curvature_along += loss.dot(direction.decision, changes)
        step = is_pending * squared_norm / xp.where(is_pending, curvature_along, 1.0)
        solution = solution.add_scaled(step, direction)
        residual -= step * (space.backproject(changes, is_fast) + penalty_changes)
    return space.make_iterate(solution.coef), False
