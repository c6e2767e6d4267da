"""An orthant-wise Newton method for an L1 penalty.

Within an orthant, where no coefficient changes sign, the penalty is linear. So each
step stays in its orthant, and a coefficient that would change sign is set to zero. The
Hessian is damped, because it is nearly singular when the active set has almost as many
features as there are samples.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from nested_decoder._backends.arrays.cholesky import solve_positive_definite
from nested_decoder._backends.arrays.weighted_gram import WeightedGram

# Maps margins to the first and second derivatives of the loss.
Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# A problem with this many samples per coefficient is tall. Its log-curvatures are
# rounded to multiples of _LOG_CURVATURE_RESOLUTION. Few then change between iterations,
# so the Hessian is updated instead of recomputed. The quantization errors average out,
# and the gradient stays exact.
_MIN_TALL_RATIO = 10
_LOG_CURVATURE_RESOLUTION = 0.25
# The tolerance of the optimality conditions, relative to the penalty's slope of 1.
KKT_TOLERANCE = 1e-6
_ROUNDING_ERROR = 1e-13
_INITIAL_DAMPING, _INITIAL_TALL_DAMPING = 0.1, 1e-4


def is_tall(n_samples: int, n_coefs: int) -> bool:
    return n_samples >= _MIN_TALL_RATIO * n_coefs


def _quantize_curvature(curvature: np.ndarray) -> np.ndarray:
    if curvature.max() >= 1:
        return curvature  # a quadratic loss has at most two distinct curvatures
    with np.errstate(divide="ignore"):
        return np.exp(
            np.round(np.log(curvature) / _LOG_CURVATURE_RESOLUTION)
            * _LOG_CURVATURE_RESOLUTION
        )


def _find_step_length(derivative: Callable[[float], float]) -> float:
    """Return a step in [0, 1] that approximately minimizes a convex objective.

    ``derivative`` is that of the objective along the Newton direction.
    """
    initial_derivative, final_derivative = derivative(0), derivative(1)
    if initial_derivative >= 0 or final_derivative <= -0.1 * initial_derivative:
        return 1.0
    return float(brentq(derivative, 0, 1, xtol=1e-14, rtol=0.05, disp=False))


class L1NewtonSolver:
    """Minimizes ``|w|₁ + |b| + sum(costs * loss(signs * (X @ w + b)))``."""

    def __init__(self, X: np.ndarray) -> None:
        self._design, self._tall_gram = np.vstack([X.T, np.ones(len(X))]), None
        if is_tall(*X.shape):
            # Updates gather samples, which is faster in column-major order.
            self._design = np.asfortranarray(self._design)
            self._tall_gram = WeightedGram(self._design)
        self._squared_norms = np.einsum("ij,ij->i", self._design, self._design)

    def minimize_objective(
        self,
        loss: Loss,
        signs: np.ndarray,
        costs: np.ndarray,
        coef: np.ndarray,
        max_iter: int,
    ) -> tuple[np.ndarray, bool]:
        """Return the solution, starting at ``coef``, and whether it converged."""
        design, signed_costs = self._design, signs * costs
        margins = signs * (coef @ design)
        damping = _INITIAL_TALL_DAMPING if self._tall_gram else _INITIAL_DAMPING
        tolerances = KKT_TOLERANCE + _ROUNDING_ERROR * np.sqrt(
            self._squared_norms * (costs @ costs)
        )
        for _ in range(max_iter + 1):
            loss_derivatives, curvature = loss(margins)
            gradient = design @ (signed_costs * loss_derivatives)
            active = np.flatnonzero((coef != 0) | (np.abs(gradient) > 1))
            active_coef = coef[active]
            orthant = np.sign(np.where(active_coef, active_coef, -gradient[active]))
            negative_gradient = -gradient[active] - orthant
            violations = np.abs(negative_gradient)
            if (violations <= tolerances[active]).all():
                return coef, True
            weights = costs * (
                _quantize_curvature(curvature) if self._tall_gram else curvature
            )
            hessian = self._compute_hessian(weights, active)
            hessian.flat[:: len(active) + 1] += self._squared_norms[active] * (
                (weights.mean() or costs.mean())
                * (damping * min(violations.max(), 1) + _ROUNDING_ERROR)
            )
            direction = np.zeros_like(coef)
            direction[active] = _compute_orthant_direction(
                hessian, negative_gradient, active_coef, orthant
            )
            margin_changes, step = signs * (direction @ design), 0.0
            if (initial_derivative := -negative_gradient @ direction[active]) < 0:
                step = _run_line_search(
                    loss,
                    costs,
                    margins,
                    margin_changes,
                    initial_derivative,
                    orthant @ direction[active],
                )
            coef, margins = coef + step * direction, margins + step * margin_changes
            damping = damping * 0.4 if step == 1 else max(damping, 1e-6) * 3
        return coef, False

    def _compute_hessian(self, weights: np.ndarray, active: np.ndarray) -> np.ndarray:
        if self._tall_gram:
            gram = self._tall_gram.compute(weights)
            return gram[np.ix_(active, active)]
        samples = np.flatnonzero(weights)
        block = self._design[active].take(samples, axis=1) * np.sqrt(weights[samples])
        return np.asarray(block @ block.T)


def _compute_orthant_direction(
    hessian: np.ndarray,
    negative_gradient: np.ndarray,
    coef: np.ndarray,
    orthant: np.ndarray,
) -> np.ndarray:
    """Return a Newton direction whose full step keeps ``coef`` in ``orthant``.

    Coefficients that would change sign are fixed at zero, and the system is solved
    once more for the others.
    """
    direction = solve_positive_definite(hessian, negative_gradient)
    changes_sign = (coef + direction) * orthant < 0
    if changes_sign.any():
        free, direction = np.flatnonzero(~changes_sign), -coef * changes_sign
        free_rows = hessian.take(free, axis=0)
        direction[free] = solve_positive_definite(
            free_rows.take(free, axis=1),
            negative_gradient[free] - free_rows @ direction,
        )
    return np.where((coef + direction) * orthant < 0, -coef, direction)


def _run_line_search(
    loss: Loss,
    costs: np.ndarray,
    margins: np.ndarray,
    margin_changes: np.ndarray,
    initial_derivative: float,
    penalty_derivative: float,
) -> float:
    def compute_derivative(step: float) -> float:
        if not step:
            return initial_derivative
        return penalty_derivative + float(
            loss(margins + step * margin_changes)[0] @ (costs * margin_changes)
        )

    return _find_step_length(compute_derivative)
