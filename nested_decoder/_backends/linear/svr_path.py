"""Solve linear support vector regression along a regularization path.

libsvm converges quickly on the precomputed Gram matrix if there are far more features
than samples. Otherwise it converges slowly, and the fallback is a primal-dual
interior-point method, each step of which is a weighted ridge regression.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn import config_context
from sklearn.svm import SVR

from nested_decoder._backends.linear.spaces import (
    Iterate,
    KernelSpace,
    PrimalSpace,
    Space,
)

_EPSILON = 0.1  # scikit-learn's default; other values use SklearnBackend
_LIBSVM_TOLERANCE = 1e-6
_LIBSVM_STEPS_PER_SAMPLE = 30
_GAP_TOLERANCE = 1e-10
_FRACTION_TO_BOUNDARY = 0.995
_CONSTRAINT_SIGNS = np.array([[1.0], [-1.0]])  # above and below the epsilon-tube


@contextmanager
def suppress_libsvm_warnings() -> Iterator[None]:
    """Ignore libsvm's ``max_iter`` warning, because a fallback solver then runs."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solver terminated early")
        yield


def solve_svr_path(
    space: Space, targets: np.ndarray, costs: np.ndarray, max_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (M, costs, 1, space.size) coefficients and (M, costs) convergence."""
    make_space = KernelSpace if isinstance(space, KernelSpace) else PrimalSpace
    paths = [
        _solve_single_path(
            make_space(space.ops, matrix[None], penalize_intercept=False),
            target_row,
            cost_row,
            max_iter,
        )
        for matrix, target_row, cost_row in zip(
            space.matrices, targets, costs, strict=True
        )
    ]
    coefs, converged = map(np.array, zip(*paths, strict=True))
    return coefs, converged


def _solve_single_path(
    space: Space, targets: np.ndarray, costs: np.ndarray, max_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    coefs = np.empty((len(costs), 1, space.size))
    converged = np.ones(len(costs), dtype=bool)
    gram = space.matrices[0] if isinstance(space, KernelSpace) else None
    max_dual_coef = np.inf
    for index, cost in enumerate(costs):
        # If no dual coefficient is at its bound, a higher cost has the same solution.
        if index and max_dual_coef < 0.99 * costs[index - 1]:
            coefs[index], converged[index] = coefs[index - 1], converged[index - 1]
            continue
        solution = None if gram is None else _solve_with_libsvm(gram, targets, cost)
        if solution is None:
            gram = None
            solution, converged[index] = _solve_with_interior_point(
                space, targets, cost, max_iter
            )
        if isinstance(space, KernelSpace):
            max_dual_coef = np.abs(solution.coef[1:]).max()
        # If an interval of intercepts is optimal, use its midpoint, as libsvm does.
        intercept_shift = np.median(
            targets - solution.decision + _EPSILON * _CONSTRAINT_SIGNS
        )
        coefs[index, 0] = solution.coef
        coefs[index, 0, 0] += intercept_shift
    return coefs, converged


def _solve_with_libsvm(
    gram: np.ndarray, targets: np.ndarray, cost: float
) -> Iterate | None:
    """Return the solution with a zero intercept, or None if it did not converge."""
    model = SVR(
        kernel="precomputed",
        C=cost,
        epsilon=_EPSILON,
        tol=_LIBSVM_TOLERANCE,
        max_iter=_LIBSVM_STEPS_PER_SAMPLE * len(targets),
    )
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(gram, targets)
    if model.fit_status_:
        return None
    coef = np.zeros(len(targets) + 1)
    coef[1 + model.support_] = model.dual_coef_[0]
    return Iterate(coef, gram @ coef[1:])


def _solve_with_interior_point(
    space: Space, targets: np.ndarray, cost: float, max_iter: int
) -> tuple[Iterate, bool]:
    """Return the solution and whether it converged.

    ``duals`` and ``slacks`` are positive and have shape (2, tube sides, samples).
    ``duals[0]`` is the multiplier of the tube constraint, and ``slacks[0]`` its slack.
    ``duals[1]`` is ``cost - duals[0]``, and ``slacks[1]`` the error beyond the tube.
    At the optimum, ``duals * slacks`` is 0 (complementary slackness).
    """
    target_scale = max(float(targets.std()), _EPSILON)
    iterate = Iterate(np.zeros(space.size), np.zeros(len(targets)))
    violations = _CONSTRAINT_SIGNS * targets - _EPSILON
    duals = np.full((2, *violations.shape), cost / 2)
    slacks = np.maximum([-violations, violations], 0) + target_scale
    centering = 0.1
    for _ in range(max_iter):
        duality_gap = np.vdot(duals, slacks) / duals.size
        dual_coef = duals[0, 0] - duals[0, 1]
        dual_scale = max(np.abs(dual_coef).mean(), _GAP_TOLERANCE * cost)
        if duality_gap <= _GAP_TOLERANCE * target_scale * dual_scale:
            return iterate, True
        target_slacks, slack_ratios = centering * duality_gap / duals, slacks / duals
        side_weights = 1 / (slack_ratios[0] + slack_ratios[1])
        side_offsets = target_slacks[0] - target_slacks[1] - _EPSILON
        weights = side_weights[0] + side_weights[1]
        dual_offsets = side_weights * side_offsets
        trial_targets = (
            targets + (dual_coef + dual_offsets[0] - dual_offsets[1]) / weights
        )
        batch = space.solve_ridge(
            weights[None, None], trial_targets[None, None], np.array([[True]])
        )
        trial = Iterate(batch.coef[0, 0], batch.decision[0, 0])
        dual_change = dual_offsets + side_weights * _CONSTRAINT_SIGNS * (
            targets - trial.decision
        )
        dual_direction = np.array([dual_change, -dual_change])
        slack_direction = target_slacks - slacks - slack_ratios * dual_direction
        max_relative_decrease = -min(
            (dual_direction / duals).min(), (slack_direction / slacks).min()
        )
        step = _FRACTION_TO_BOUNDARY / max(max_relative_decrease, _FRACTION_TO_BOUNDARY)
        duals, slacks = duals + step * dual_direction, slacks + step * slack_direction
        iterate = iterate.add_scaled(step, trial.subtract(iterate))
        centering = float(np.clip((1 - step) ** 2, 0.02, 0.5))
    return iterate, False
