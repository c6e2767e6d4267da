"""Detect tuned parameters whose best values lie at the edge of their grid."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from nested_decoder.results._tables import ResultTables

# Gains are fractions of the score's scale.
_MAX_EDGE_GAIN = 0.03
# An L2 model changes slowly with its strength, so a smaller gain counts, unless it is a
# small fraction of the gain of the step before.
_MAX_L2_EDGE_GAIN = 0.004
_MAX_PLATEAU_RATIO = 0.25
_STRENGTH_NAMES = ("C", "alpha", "shrinkage")
_L1_MODELS = ("svc_l1", "logistic_l1", "lasso", "lasso_regressor")
_VALUE_RANGES = {
    "screening_percentile": (0, 100),
    "shrinkage": (0, 1),
    "feature_weighting": (0, 1),
    "smoothing_fwhm": (0,),
}


class GridEdge(NamedTuple):
    name: str
    direction: str  # "smaller" or "larger"
    value: float
    gain: float  # of the edge over its neighbor, in validation score


def find_grid_edges(
    results: ResultTables, means: pd.DataFrame, score_scale: float
) -> Iterator[GridEdge]:
    """Yield the edges that most folds chose, and beyond which the score may rise.

    ``means`` has the mean validation score of each outer fold and candidate.
    """
    for name in results.best_params:
        if means[name].dtype.kind not in "if":
            continue
        is_strength = name.rpartition("__")[2] in _STRENGTH_NAMES
        curves = list(_iter_curves(results, means, name, is_strength))
        if min(map(len, curves)) < 3:
            continue
        bounds = _VALUE_RANGES.get(name, ())
        if name == "screening_n_features":
            bounds = (1, results.settings.get("n_features") or 0)
        for direction, step in (("smaller", 1), ("larger", -1)):
            values = np.array([curve.index[::step][0] for curve in curves])
            scores = np.array([curve.to_numpy()[::step][:3] for curve in curves])
            is_chosen = np.isclose(
                results.best_params[name].to_numpy(float), values, atol=0
            )
            is_chosen &= ~np.isin(values, bounds)
            if is_chosen.mean() <= 0.5:
                continue
            mean_scores = scores[is_chosen].mean(axis=0)
            gain, previous_gain = -np.diff(mean_scores) / score_scale
            is_rising = gain >= previous_gain or gain > max(
                _MAX_L2_EDGE_GAIN, _MAX_PLATEAU_RATIO * previous_gain
            )
            is_l2 = is_strength and results.settings.get("model") not in _L1_MODELS
            if gain > _MAX_EDGE_GAIN or (is_l2 and is_rising and mean_scores[0] != 1):
                value = np.quantile(values[is_chosen], 0.5, method="lower")
                yield GridEdge(name, direction, float(value), float(gain * score_scale))


def _iter_curves(
    results: ResultTables, means: pd.DataFrame, name: str, is_strength: bool
) -> Iterator[pd.Series]:
    """Yield each outer fold's best score per value of ``name``, in ascending order."""
    for outer_fold, rows in means.groupby("outer_fold"):
        for column in results.best_params:
            # Default strengths depend on the number of features that screening keeps.
            if is_strength and column.startswith("screening_"):
                rows = rows[rows[column] == results.best_params[column][outer_fold]]
        yield rows.groupby(name)["score"].max()
