"""Chance level: the test score of a predictor that ignores X."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._backends.predictions import Predictions
from nested_decoder._engine import metrics
from nested_decoder.results._tables import ResultTables

# In these metrics, a random guess scores higher than a constant predictor.
_RANDOM_GUESS_METRICS = ("precision", "f1")


def compute_chance(results: ResultTables, metric: str) -> float:
    """Return the mean fold score of the best constant predictor; NaN if unknown."""
    return compute_chance_level(
        results.predictions, results.classes, results.pos_label, metric
    )


def compute_chance_level(
    table: pd.DataFrame, classes: list[Any], pos_label: Any, metric: str
) -> float:
    """``table`` has the columns ``outer_fold``, ``y_true`` and possibly ``y_pred``."""
    if metric.startswith("roc_auc"):
        return 0.5
    if metric not in (
        metrics.CLASSIFICATION_METRICS if classes else metrics.REGRESSION_METRICS
    ):
        return np.nan
    y, positive_index = table["y_true"].to_numpy(), None
    if classes:
        y, constant_predictions = (
            pd.Index(classes).get_indexer(y),
            np.arange(len(classes)),
        )
        if pos_label is not None:
            positive_index = classes.index(pos_label)
    else:
        constant_predictions = np.array([y.mean(), np.median(y)])
    fold_indices = table.groupby("outer_fold").indices.values()
    if metric == "recall" and positive_index is not None:
        if "y_pred" not in table:
            return np.nan
        # The recall of a random guess equals its positive rate, so use the model's.
        is_predicted_positive = (table["y_pred"] == pos_label).to_numpy()
        return float(
            np.mean(
                [
                    is_predicted_positive[test_indices].mean()
                    for test_indices in fold_indices
                ]
            )
        )
    scores = []
    for test_indices in fold_indices:
        shape = (len(constant_predictions), len(test_indices))
        predictions = Predictions(
            np.broadcast_to(constant_predictions[:, None], shape),
            np.broadcast_to(0.0, (*shape, len(classes))),
        )
        fold_scores = metrics.compute_metric(
            metric, y[test_indices], predictions, len(classes), positive_index
        )
        if metric in _RANDOM_GUESS_METRICS:
            # Sampling from the class frequencies gives precision = F1 = prevalence.
            prevalence = metrics.compute_metric(
                "average_precision",
                y[test_indices],
                predictions,
                len(classes),
                positive_index,
            )
            fold_scores = np.append(fold_scores, prevalence[0])
        scores.append(fold_scores)
    return float(pd.DataFrame(scores).mean().max())
