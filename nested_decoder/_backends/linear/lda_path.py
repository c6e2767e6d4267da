"""Shrinkage linear discriminant analysis, with class means corrected for their noise.

The discriminants span the same subspace as a ridge regression on class contrasts, so
they are computed from one, in either form. In high dimensions the training classes are
farther apart than new samples of them are. Refits without a part of the groups measure
that optimism in each discriminant direction, and the decision rule discounts it.

Axis 0 of each array is the space's matrix, and axis 1 is usually the shrinkage.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nested_decoder._backends.arrays.base import Array
from nested_decoder._backends.linear.spaces import Space, solve_ridge_path

# The ridge system is singular at a shrinkage of 0, and has no data term at 1.
_SHRINKAGE_MARGIN = 1e-6
# The weight of a direction whose separation equals its optimism. Lower values discard
# weak directions that do generalize.
_NEUTRAL_DIRECTION_WEIGHT = 0.15
_MIN_RELATIVE_VARIANCE = 1e-12
_MIN_VARIANCE = 1e-30


@dataclass(frozen=True)
class LDAProblem:
    """The inputs of ``solve_lda_path`` that do not depend on the shrinkage."""

    labels: np.ndarray
    sample_weights: np.ndarray  # they determine the class priors
    folds: np.ndarray  # the refit that holds each row out, or -1
    mean_eigenvalue: Array  # of the within-class covariance
    selection_bias: Array  # the factor by which held-out rows understate the optimism


def solve_lda_path(space: Space, problem: LDAProblem, shrinkages: np.ndarray) -> Array:
    """Return (M, shrinkages, outputs, space.size) coefficients of log posteriors.

    With two classes, the only output is the log odds of the second class.
    """
    ops, xp, labels = space.ops, space.ops.xp, problem.labels
    penalties = problem.mean_eigenvalue[:, None] * ops.asarray(
        convert_shrinkages(shrinkages)
    )
    indicators = labels[:, None] == np.arange(labels.max() + 1)[:, None]
    class_weights = indicators @ problem.sample_weights[..., None]
    priors = class_weights / class_weights.sum(axis=1, keepdims=True)
    contrasts = _make_class_contrasts(indicators.mean(axis=2, keepdims=True))
    codes = ops.asarray(contrasts.mT @ indicators)
    coefs, _, separation = _fit_discriminants(
        space, codes, np.ones(labels.shape, dtype=bool), penalties
    )
    variances, rotation = xp.linalg.eigh(separation)
    floor = _MIN_RELATIVE_VARIANCE * xp.abs(variances[..., -1:]) + _MIN_VARIANCE
    variances = xp.maximum(variances, floor)
    # In direction j, class k has the mean variances[j] * class_codes[k, j].
    class_codes = ops.asarray(contrasts[:, None]) @ rotation
    optimism, dispersion = _cross_validate(
        space, problem.folds, codes, penalties, rotation, variances
    )

    weights = _soften_clip(xp, 1 - optimism / variances, _NEUTRAL_DIRECTION_WEIGHT)
    expected_variances = variances * _soften_clip(
        xp,
        1 - problem.selection_bias[:, None, None] * optimism / variances,
        xp.sqrt(dispersion / variances / space.n_rows),  # the standard error
    )
    # The scale that makes the weighted directions into log likelihood ratios.
    scales = xp.vecdot(weights, expected_variances) / xp.vecdot(
        weights**2, dispersion * variances
    )
    weighted_codes = class_codes * (scales[..., None] * weights)[:, :, None]
    coefs = weighted_codes @ rotation.mT @ coefs
    coefs[..., 0] += ops.asarray(np.log(priors).mT) - 0.5 * xp.vecdot(
        weighted_codes, class_codes * expected_variances[:, :, None]
    )
    return coefs[:, :, 1:] - coefs[:, :, :1] if coefs.shape[2] == 2 else coefs


def convert_shrinkages(shrinkages: np.ndarray) -> np.ndarray:
    """Return the equivalent ridge penalties, relative to the mean eigenvalue."""
    clipped = np.clip(shrinkages, _SHRINKAGE_MARGIN, 1 - _SHRINKAGE_MARGIN)
    return np.asarray(clipped / (1 - clipped))


def _make_class_contrasts(frequencies: np.ndarray) -> np.ndarray:
    """Return (M, classes, classes - 1) codes that are centered and white over rows."""
    roots = np.sqrt(frequencies)
    return np.linalg.qr(roots, mode="complete")[0][..., 1:] / roots


def _fit_discriminants(
    space: Space, codes: Array, row_mask: np.ndarray, penalties: Array
) -> tuple[Array, Array, Array]:
    """Fit the rows in ``row_mask``, for each of ``penalties`` on the covariance.

    Returns the coefficients of the discriminant scores; the training mean score of each
    row's class, minus the row's score; and the Mahalanobis products of the contrasts.
    """
    xp, weights = space.ops.xp, space.ops.asarray(row_mask[:, None].astype(float))
    n_rows = weights.sum(axis=2, keepdims=True)
    targets = codes - codes @ weights.mT / n_rows
    coefs = solve_ridge_path(space, weights, targets, n_rows[:, 0] * penalties)
    fitted = space.make_iterate(coefs.reshape(len(coefs), -1, space.size)).decision
    fitted, targets = fitted.reshape(*coefs.shape[:3], -1), targets[:, None]
    train_targets = (targets * weights[:, None]).mT
    total, explained = targets @ train_targets, fitted @ train_targets
    # By the Woodbury identity, this replaces the total with the within-class scatter.
    mixing = n_rows[:, None] * xp.linalg.inv(total - explained)
    separation = mixing @ explained @ xp.linalg.inv(total)
    return mixing @ coefs, separation @ targets - mixing @ fitted, separation


def _cross_validate(
    space: Space,
    folds: np.ndarray,
    codes: Array,
    penalties: Array,
    rotation: Array,
    variances: Array,
) -> tuple[Array, Array]:
    """Return the optimism of ``variances``, and the dispersion of held-out scores.

    The dispersion is the ratio of their variance to the one that the model assumes.
    """
    ops, xp = space.ops, space.ops.xp
    errors = ops.make_zeros(*variances.shape, space.n_rows)
    # Optimism is inversely proportional to the number of training rows.
    size_ratios = np.zeros(folds.shape)
    for fold in range(folds.max() + 1):
        is_held_out = folds == fold
        fold_errors = _fit_discriminants(space, codes, ~is_held_out, penalties)[1]
        errors += fold_errors * ops.asarray(is_held_out[:, None, None])
        size_ratios += is_held_out * (1 - is_held_out.mean(axis=1, keepdims=True))
    is_held_out = ops.asarray((folds >= 0)[:, None, None].astype(float))
    errors, codes = rotation.mT @ errors, rotation.mT @ (codes[:, None] * is_held_out)
    squared_norms = xp.clip(xp.vecdot(codes, codes), 1, None)
    residuals = errors - (xp.vecdot(errors, codes) / squared_norms)[..., None] * codes
    optimism = xp.vecdot(errors * ops.asarray(size_ratios[:, None, None]), codes)
    n_held_out = is_held_out.sum(axis=3)
    dispersion = xp.vecdot(residuals, residuals).sum(axis=2, keepdims=True) / (
        xp.clip(n_held_out, 1, None) * variances.sum(axis=2, keepdims=True)
    )
    return (
        xp.clip(optimism / squared_norms, 0, None),
        xp.where(n_held_out > 0, dispersion + _MIN_RELATIVE_VARIANCE, 1.0),
    )


def _soften_clip(xp: Any, values: Array, width: Array) -> Array:
    """Clip to (0, 1], with a smooth lower bound that maps 0 to ``width``."""
    root = xp.sqrt(values**2 + 4 * width**2)
    # The second form avoids cancellation.
    softened = xp.where(
        values > 0, (values + root) / 2, 2 * width**2 / (root + xp.abs(values))
    )
    return xp.clip(softened, None, 1)
