"""Solve a batch of L2 problems along their regularization paths, with warm starts."""

from __future__ import annotations

import numpy as np

from nested_decoder._backends.arrays.base import Array
from nested_decoder._backends.linear.losses import Loss
from nested_decoder._backends.linear.newton import NewtonSolver
from nested_decoder._backends.linear.problem import (
    LinearProblem,
    make_one_vs_rest_signs,
    make_one_vs_rest_weights,
)
from nested_decoder._backends.linear.spaces import Iterate, Space, solve_ridge_path


def solve_l2_path(
    space: Space,
    problem: LinearProblem,
    labels: np.ndarray,
    sample_weights: np.ndarray,
    costs: np.ndarray,
    max_iter: int,
) -> tuple[Array, np.ndarray]:
    """Return (M, costs, outputs, space.size) coefficients and (M, costs) convergence.

    ``labels``, ``sample_weights`` and the ascending ``costs`` have one row per matrix.
    """
    ops, signs = space.ops, make_one_vs_rest_signs(labels)
    weights = sample_weights[:, None]
    if problem.loss == "squared":
        coefs = solve_ridge_path(space, *map(ops.asarray, (weights, signs, 1 / costs)))
        return coefs, np.ones(costs.shape, dtype=bool)

    loss_name: str = problem.loss
    if loss_name == "logistic" and signs.shape[1] > 1:
        loss_name = "multinomial"
    else:
        weights = make_one_vs_rest_weights(signs, weights)
    signs, weights = ops.asarray(signs), ops.asarray(weights)
    solution = change = Iterate(
        ops.make_zeros(*signs.shape[:2], space.size), ops.make_zeros(*signs.shape)
    )
    solver, path, converged = NewtonSolver(space), [], []
    xp, factor = ops.xp, 0.0
    for cost in ops.asarray(costs.T[..., None, None]):
        loss, previous = Loss(ops, loss_name, signs, cost * weights), solution
        solution, has_converged = solver.minimize_objective(
            loss, solution.add_scaled(factor, change), max_iter
        )
        if problem.loss == "logistic":
            # Margins grow linearly with log(cost) if the classes are separable, and
            # level off otherwise. So expect the next change to shrink like the last.
            previous_norm = loss.dot(change.decision, change.decision)
            change = solution.subtract(previous)
            ratio = loss.dot(change.decision, change.decision) / (previous_norm + 1e-30)
            factor = xp.sqrt(xp.clip(ratio, None, 1)) * (previous_norm > 0)
        path.append(solution.coef)
        converged.append(has_converged)
    return ops.xp.stack(path, axis=1), ops.to_numpy(ops.xp.stack(converged, axis=1))
