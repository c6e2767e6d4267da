"""Weight features by their F score, and estimate the bias that this introduces."""

from __future__ import annotations

import math

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.moments import FeatureStatistics

# The degrees of freedom with which the residual variance and the F score of a feature
# are shrunk toward their means over features. Both are noisy with few classes or rows.
_PRIOR_RESIDUAL_DOF = 10
_PRIOR_EFFECT_DOF = 5
# The half-width, in log F, of the interval that estimates the density at a cutoff.
_CUTOFF_BANDWIDTH = 0.1


class FeatureWeights:
    """Scales each feature by its moderated F score to the power of ``exponent``.

    The arrays have one row per job. ``columns`` ranks the features that are used, and
    ``scale`` divides each feature before it is weighted.
    """

    def __init__(
        self,
        ops: ArrayOps,
        stats: FeatureStatistics,
        scale: Array,
        columns: Array,
        shape: tuple[int, int],
        exponent: float,
    ) -> None:
        """``shape`` is the number of training rows and the number of classes."""
        xp, (n_rows, n_classes) = ops.xp, shape
        self._xp, self._n_rows, self._effect_dof = xp, n_rows, n_classes - 1
        is_variable = ops.astype(stats.relevance[0] >= 0, xp.float64)

        def average_over_features(values: Array) -> Array:
            """Return the mean over the features that vary, or 1 if that is zero."""
            means = (values @ is_variable / xp.clip(is_variable.sum(), 1, None))[
                :, None
            ]
            return xp.where(means > 0, means, 1.0)

        row_starts = ops.asarray(np.arange(len(columns))[:, None] * len(is_variable))
        flat_columns = columns + row_starts

        def select_columns(values: Array) -> Array:
            return ops.take(values.reshape(-1), flat_columns, 0)

        explained = stats.relevance * is_variable
        unexplained = xp.clip(1 - explained, 1 / n_rows, None)
        residual = xp.clip(unexplained - stats.offset_fraction, 1 / n_rows, None)
        f_scores = explained / (
            (n_rows - n_classes) * residual
            + _PRIOR_RESIDUAL_DOF * average_over_features(residual)
        )
        evidence = f_scores * (self._effect_dof / average_over_features(f_scores))
        moderated = evidence + _PRIOR_EFFECT_DOF
        self._squared_weights = (
            moderated / (_PRIOR_EFFECT_DOF + self._effect_dof)
        ) ** (2 * exponent)
        self._odds = explained / unexplained
        self._ranked_odds = select_columns(self._odds)
        self._ranked_squares = select_columns(self._squared_weights)
        self.weights = xp.sqrt(self._ranked_squares)
        # The derivative of the log squared weight with respect to log F.
        self._elasticities = 2 * exponent * select_columns(evidence / moderated)
        self._variances = select_columns(
            unexplained * (is_variable * (stats.scale / scale) ** 2)
        )

    def _sum_weighted(self, values: Array, n_features: int) -> Array:
        return self._xp.vecdot(
            self._ranked_squares[:, :n_features], values[:, :n_features]
        )

    def compute_mean_eigenvalue(self, n_features: int) -> Array:
        """Return the within-class variance per dimension that the rows can span."""
        traces = self._sum_weighted(self._variances, n_features)
        return self._xp.where(traces > 0, traces / min(self._n_rows, n_features), 1.0)

    def estimate_selection_bias(self, n_features: int) -> Array:
        """Return the factor by which weighting and screening inflate noise.

        Noise in the class means raises a feature's weight, which cross-validation with
        fixed weights does not reveal. By Stein's lemma, the factor follows from the
        derivative of the squared weights with respect to log F. Screening to
        ``n_features`` adds a step at its cutoff.
        """
        xp, odds = self._xp, self._odds
        derivative = self._sum_weighted(self._elasticities, n_features)
        if n_features < odds.shape[1]:
            last_kept = xp.min(self._ranked_odds[:, :n_features], axis=1, keepdims=True)
            first_dropped = xp.max(odds * (odds < last_kept), axis=1, keepdims=True)
            cutoff, ratio = (
                xp.sqrt(last_kept * first_dropped),
                math.exp(_CUTOFF_BANDWIDTH),
            )
            is_near_cutoff = (cutoff / ratio < odds) & (odds < cutoff * ratio)
            derivative += (self._squared_weights * is_near_cutoff).sum(axis=1) / (
                2 * _CUTOFF_BANDWIDTH
            )
        total = self._ranked_squares[:, :n_features].sum(axis=1)
        return 1 + 2 * derivative / total / self._effect_dof
