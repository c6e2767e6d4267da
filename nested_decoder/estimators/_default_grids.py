"""The default regularization strengths of the named estimators, scaled to the data."""

from __future__ import annotations

import math

import numpy as np
from sklearn.utils import gen_batches

from nested_decoder._backends.features import (
    FEATURE_BLOCK_SIZE,
    FeatureTransform,
    Scaling,
)
from nested_decoder._backends.linear.problem import (
    LinearProblem,
    make_one_vs_rest_signs,
)
from nested_decoder._backends.moments import Moments
from nested_decoder._backends.protocol import TrainingSet

_L1_GRID_SIZE = 5
# Inner training sets are smaller, so they need a larger C for any nonzero coefficient.
_L1_MARGIN_FACTOR = 1.5
_SHRINKAGES = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 1.0)


def make_l2_grid(
    problem: LinearProblem, row_count: int, feature_count: int
) -> list[float]:
    """Return values of the strength parameter, the central one first.

    A decision value sums ``feature_count`` standardized features, so the useful penalty
    is proportional to that count. Ties go to the first value, and so to the center.
    """
    decade = round(math.log10(feature_count))
    # With many rows per feature, the useful range is wider.
    excess = max(0, round(math.log10(row_count / feature_count)))
    if problem.loss == "lda":
        values = list(_SHRINKAGES[2 - min(excess, 2) :])[::-1]
    elif problem.loss == "squared":
        values = [float(f"1e{decade - step}") for step in range(-3, 4)]
    else:
        # The logistic loss has an eighth of the curvature of the squared hinge.
        center = (problem.loss == "logistic") - decade
        steps = range(-2 - min(excess, 1), 3)
        values = [float(f"1e{center + step}") for step in steps]
    return sorted(values, key=lambda value: abs(values.index(value) - len(values) // 2))


def compute_l1_grid(
    X: np.ndarray, train: TrainingSet, problem: LinearProblem, *, standardize: Scaling
) -> list[float]:
    """Compute values of ``C`` or ``alpha``, from the first nonzero coefficient on.

    The values are half-decades, so that the grids of different folds align. For
    ``alpha``, they are in units of the target's standard deviation.
    """
    statistics = Moments(X, [train]).compute_statistics(train)
    features = FeatureTransform.from_statistics(
        statistics, np.arange(X.shape[1]), center=True, scale=standardize
    )
    signs = make_one_vs_rest_signs(train.labels)
    max_gradient = max(
        np.abs(signs @ features[column_slice].transform_rows(X, train.rows)).max()
        for column_slice in gen_batches(len(features), FEATURE_BLOCK_SIZE)
    )
    if problem.loss == "squared":
        target_std = float(train.labels.std()) or 1.0
        max_alpha = max_gradient / len(train.rows) / target_std if max_gradient else 1.0
        last_step = math.floor(2 * math.log10(max_alpha / _L1_MARGIN_FACTOR))
        alphas = _make_half_decades(last_step + 1 - _L1_GRID_SIZE)
        return [target_std * alpha for alpha in reversed(alphas)]
    slope_at_zero = 0.5 if problem.loss == "logistic" else 2.0
    min_c = 1 / (slope_at_zero * max_gradient) if max_gradient else 1.0
    return _make_half_decades(math.ceil(2 * math.log10(_L1_MARGIN_FACTOR * min_c)))


def _make_half_decades(first_step: int) -> list[float]:
    """Return consecutive values of ..., 0.3, 1, 3, 10, ..., where step 0 is 1."""
    steps = range(first_step, first_step + _L1_GRID_SIZE)
    return [float(f"{3 if step % 2 else 1}e{step // 2}") for step in steps]
