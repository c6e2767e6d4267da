"""Newton's method for a batch of L2-penalized classifiers."""

from __future__ import annotations

from functools import cached_property

from nested_decoder._backends.arrays.base import Array
from nested_decoder._backends.linear.conjugate_gradient import (
    SpectralPreconditioner,
    solve_newton_system,
)
from nested_decoder._backends.linear.losses import Derivatives, Loss
from nested_decoder._backends.linear.spaces import Iterate, KernelSpace, Space

# Convergence is quadratic, so the error after a step of this size is about its square.
_STEP_TOLERANCE = 1e-3
_HINGE_STEP_TOLERANCE = 1e-8
# Full steps find the active set of the hinge loss fastest, but they can cycle.
_MAX_UNDAMPED_HINGE_STEPS = 8
# Up to these sizes, a factorization is cheaper than conjugate gradients.
_MAX_DIRECT_KERNEL_SIZE = 200
_MAX_DIRECT_HESSIAN_COST = 4_000_000  # in multiplications
_MAX_DIRECT_HINGE_SIZE = 700  # its systems have few samples, and change little
# A factorization costs about as much as space.size / _COEFS_PER_CG_STEP iterations.
_COEFS_PER_CG_STEP = 25
_MIN_CG_STEPS, _MAX_COUPLED_CG_STEPS = 20, 500
_CG_TOLERANCES = 0.02, 0.2
_MAX_LINE_SEARCH_STEPS = 30


class NewtonSolver:
    """Minimizes the L2 penalty of ``space`` plus a loss."""

    def __init__(self, space: Space) -> None:
        self._space, self._xp = space, space.ops.xp
        self._is_small = (
            space.size <= _MAX_DIRECT_KERNEL_SIZE
            if isinstance(space, KernelSpace)
            else space.n_rows * space.size**2 <= _MAX_DIRECT_HESSIAN_COST
        )

    @cached_property
    def _preconditioner(self) -> SpectralPreconditioner:
        return SpectralPreconditioner(self._space)

    def minimize_objective(
        self, loss: Loss, iterate: Iterate, max_iter: int
    ) -> tuple[Iterate, Array]:
        """Start at ``iterate``; return the solutions and which matrices converged."""
        xp = self._xp
        change = xp.ones_like(loss.dot(iterate.coef, iterate.coef))
        is_pending, derivatives = change > 0, None
        for iteration in range(max_iter):
            derivatives = derivatives or loss.compute_derivatives(iterate.decision)
            direction = self._compute_direction(
                loss, derivatives, iterate, is_pending, change
            )
            is_exact_hinge = loss.name == "squared_hinge" and self._is_direct(loss)
            tolerance = _HINGE_STEP_TOLERANCE if is_exact_hinge else _STEP_TOLERANCE
            change = xp.max(
                xp.abs(direction.decision),
                axis=(1, 2) if loss.is_coupled else 2,
                keepdims=True,
            )
            step = self._space.ops.astype(is_pending, change.dtype)
            is_pending = is_pending & (change >= tolerance)
            trial = iterate.add_scaled(step, direction)
            if is_exact_hinge:
                # This loss is quadratic while its active set is unchanged.
                has_moved = (loss.signs * trial.decision < 1) != (
                    derivatives.curvature > 0
                )
                is_pending &= xp.any(has_moved, axis=2, keepdims=True)
            if not is_pending.any():
                iterate = trial
                break
            if is_exact_hinge and iteration < _MAX_UNDAMPED_HINGE_STEPS:
                iterate, derivatives = trial, None
            else:
                step, derivatives = self._run_line_search(
                    loss, derivatives, iterate, direction, step, is_pending
                )
                iterate = iterate.add_scaled(step, direction)
        return iterate, ~xp.any(is_pending, axis=(1, 2))

    def _is_direct(self, loss: Loss) -> bool:
        if loss.is_coupled:
            return False  # its Hessian is too large to factorize
        if loss.name == "squared_hinge" and self._space.size <= _MAX_DIRECT_HINGE_SIZE:
            return True
        return self._is_small or self._space.is_ill_conditioned

    def _compute_direction(
        self,
        loss: Loss,
        derivatives: Derivatives,
        iterate: Iterate,
        is_pending: Array,
        previous_change: Array,
    ) -> Iterate:
        space, targets = self._space, loss.signs
        max_steps = max(_MIN_CG_STEPS, space.size // _COEFS_PER_CG_STEP)
        while not self._is_direct(loss):
            direction, is_accurate = solve_newton_system(
                space,
                self._preconditioner,
                loss,
                derivatives,
                iterate.coef,
                is_pending,
                self._xp.clip(previous_change, *_CG_TOLERANCES),
                _MAX_COUPLED_CG_STEPS if loss.is_coupled else max_steps,
            )
            if is_accurate or space.is_ill_conditioned:
                return direction
            # Costs increase along a path, so later systems are no better conditioned.
            space.is_ill_conditioned = True
        if loss.name != "squared_hinge":
            targets = iterate.decision - derivatives.gradient / derivatives.curvature
        trial = space.solve_ridge(derivatives.curvature, targets, is_pending[..., 0])
        return trial.subtract(iterate)

    def _run_line_search(
        self,
        loss: Loss,
        derivatives: Derivatives,
        iterate: Iterate,
        direction: Iterate,
        step: Array,
        is_pending: Array,
    ) -> tuple[Array, Derivatives]:
        """Shorten ``step`` where it overshoots; return it and the derivatives there."""
        space, xp = self._space, self._xp
        penalty_products = space.penalty * space.get_dual(direction)
        penalty_slope = loss.dot(penalty_products, iterate.coef)
        penalty_curvature = loss.dot(penalty_products, direction.coef)
        low_slope = penalty_slope + loss.dot(derivatives.gradient, direction.decision)
        max_slope, is_pending = -0.1 * low_slope, is_pending & (low_slope < 0)
        low, high, high_slope = xp.zeros_like(step), step, xp.ones_like(step)
        for index in range(_MAX_LINE_SEARCH_STEPS):
            if index:
                # The secant, kept off the ends so that the bracket shrinks.
                fraction = low_slope / xp.where(is_pending, low_slope - high_slope, 1.0)
                step = xp.where(
                    is_pending, low + (high - low) * xp.clip(fraction, 0.1, 0.9), step
                )
            derivatives = loss.compute_derivatives(
                iterate.decision + step * direction.decision
            )
            slope = penalty_slope + step * penalty_curvature
            slope += loss.dot(derivatives.gradient, direction.decision)
            is_short = (slope < -max_slope) & (step < 0.8 * high)
            is_pending = is_pending & (is_short | (slope > max_slope))
            if not is_pending.any():
                break
            low, low_slope = (
                xp.where(is_short, step, low),
                xp.where(is_short, slope, low_slope),
            )
            high, high_slope = (
                xp.where(is_short, high, step),
                xp.where(is_short, high_slope, slope),
            )
        return step, derivatives
