"""Solve an L1 problem along a regularization path, on a working set of features.

Each fit is warm-started from the solutions for the previous cost and the previous
feature count. The working set grows until no other feature can decrease the objective,
so the solution equals that of a fit on all features.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from nested_decoder._backends.arrays.numpy_ops import NUMPY_OPS
from nested_decoder._backends.linear.l1_newton import (
    KKT_TOLERANCE,
    L1NewtonSolver,
    Loss,
    is_tall,
)
from nested_decoder._backends.linear.losses import MARGIN_LOSSES
from nested_decoder._backends.linear.problem import (
    LinearProblem,
    make_one_vs_rest_signs,
    make_one_vs_rest_weights,
)

# A feature becomes active when its absolute gradient exceeds the penalty's slope of 1.
# Above this threshold it probably will in the next solve, so it is added in advance.
_WORKING_SET_THRESHOLD = 0.95


class L1PathSolver:
    """Solves paths on an increasing number of the leading columns of ``X``."""

    def __init__(
        self,
        X: np.ndarray,
        problem: LinearProblem,
        labels: np.ndarray,
        sample_weights: np.ndarray,
        max_iter: int,
    ) -> None:
        self._X = X
        self._signs = make_one_vs_rest_signs(labels)
        self._weights = make_one_vs_rest_weights(self._signs, sample_weights)
        self._max_iter = max_iter
        self._target_mean = 0.0
        if problem.loss == "squared":
            # The lasso averages its loss. On centered X, its intercept is the mean.
            self._target_mean, ones = labels.mean(), np.ones(len(labels))
            targets = labels - self._target_mean
            self._loss: Loss = lambda decision: (decision - targets, ones)
            self._signs, self._weights = ones[None], ones[None] / len(labels)
        else:
            self._loss = partial(MARGIN_LOSSES[problem.loss], NUMPY_OPS)
        # The latest coefficients and convergence flag for each (output, cost).
        self._solutions: dict[tuple[int, float], tuple[np.ndarray, bool]] = {}

    def solve_path(
        self, n_features: int, costs: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (costs, features + 1, outputs) coefficients and convergence flags."""
        coefs = np.zeros((len(costs), n_features + 1, len(self._signs)))
        converged = np.ones(len(costs), dtype=bool)
        # With few features, updating one Hessian is faster than using a working set.
        uses_all_features = is_tall(len(self._X), n_features)
        solver = L1NewtonSolver(self._X[:, :n_features]) if uses_all_features else None
        for output, signs in enumerate(self._signs):
            coef = np.zeros(n_features + 1)
            for cost_index, cost in enumerate(costs):
                if solver is None:
                    coef, has_converged = self._solve_on_working_set(output, cost, coef)
                else:
                    sample_costs = cost * self._weights[output]
                    coef, has_converged = solver.minimize_objective(
                        self._loss, signs, sample_costs, coef, self._max_iter
                    )
                self._solutions[output, cost] = coef, has_converged
                coefs[cost_index, :, output] = coef
                converged[cost_index] &= has_converged
        coefs[:, -1] += self._target_mean
        return coefs, converged

    def _solve_on_working_set(
        self, output: int, cost: float, previous_coef: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Solve for ``cost``; ``previous_coef`` is the previous cost's solution."""
        X = self._X[:, : len(previous_coef) - 1]
        signs, costs = self._signs[output], cost * self._weights[output]
        coef, has_converged = previous_coef, True
        # If has_solution is true, coef is optimal for the features in solved_mask.
        solved_mask = np.zeros(X.shape[1], dtype=bool)
        has_solution = (output, cost) in self._solutions
        if has_solution:
            cached_coef, has_converged = self._solutions[output, cost]
            coef = np.zeros_like(previous_coef)
            coef[: len(cached_coef) - 1], coef[-1] = cached_coef[:-1], cached_coef[-1]
            solved_mask[: len(cached_coef) - 1] = True

        working_mask = (coef[:-1] != 0) | (previous_coef[:-1] != 0)
        while True:
            active = np.flatnonzero(coef[:-1])
            margins = signs * (X[:, active] @ coef[active] + coef[-1])
            loss_derivatives = signs * self._loss(margins)[0]
            abs_gradient = np.abs((costs * loss_derivatives).astype(X.dtype) @ X)
            if (
                has_solution
                and not (abs_gradient[~solved_mask] > 1 + KKT_TOLERANCE).any()
            ):
                return coef, has_converged
            abs_gradient[working_mask] = 0
            entering = np.flatnonzero(abs_gradient > _WORKING_SET_THRESHOLD)
            # A solution has no more nonzero coefficients than there are samples.
            entering = entering[np.argsort(-abs_gradient[entering])[: len(signs)]]
            working_mask[entering] = True
            coef_mask, coef = np.append(working_mask, True), coef.copy()
            solver = L1NewtonSolver(X[:, working_mask])
            coef[coef_mask], has_converged = solver.minimize_objective(
                self._loss, signs, costs, coef[coef_mask], self._max_iter
            )
            solved_mask, has_solution = working_mask.copy(), True
