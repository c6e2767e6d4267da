"""Per-class metrics of the pooled test predictions."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nested_decoder._backends.predictions import Predictions
from nested_decoder._engine.metrics import compute_class_metric
from nested_decoder.results._tables import ResultTables, get_class_evidence

_METRICS = ("precision", "recall", "f1", "roc_auc")


def compute_class_scores(results: ResultTables) -> pd.DataFrame | None:
    """Return one row per class, NaN if it has no test sample; None in regression."""
    table, classes = results.predictions, results.classes
    if not classes:
        return None
    class_index = pd.Index(classes, name="class")
    labels = class_index.get_indexer(table["y_true"])
    predictions = Predictions(
        class_index.get_indexer(table["y_pred"])[None],
        get_class_evidence(table, classes)[None],
    )
    class_counts = np.bincount(labels, minlength=len(classes))
    scores = pd.DataFrame(np.nan, class_index, list(_METRICS))
    for class_code in np.flatnonzero(
        (class_counts > 0) & (class_counts < len(labels))
    ).tolist():
        scores.iloc[class_code] = [
            compute_class_metric(metric, labels, predictions, class_code).item()
            for metric in _METRICS
        ]
    return scores.assign(support=class_counts)
