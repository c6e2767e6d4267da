"""Classification and regression metrics, vectorized over candidates."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nested_decoder._backends.predictions import Predictions
from nested_decoder._utils.ranks import compute_ranks

REPORTED_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "roc_auc",
    "average_precision",
)


def _compute_roc_auc(y_true: np.ndarray, scores: np.ndarray) -> np.ndarray:
    positive_count, negative_count = y_true.sum(), (~y_true).sum()
    rank_sum = compute_ranks(scores) @ y_true
    u_statistic = rank_sum - positive_count * (positive_count + 1) / 2
    return u_statistic / (positive_count * negative_count)


def _compute_average_precision(y_true: np.ndarray, scores: np.ndarray) -> np.ndarray:
    predicted_positives = compute_ranks(-scores, "max")[:, y_true]
    true_positives = compute_ranks(-scores[:, y_true], "max")
    return (true_positives / predicted_positives).mean(axis=-1)


def _compute_precision(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return y_pred[:, y_true].sum(axis=-1) / np.maximum(y_pred.sum(axis=-1), 1)


def _compute_recall(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return y_pred[:, y_true].mean(axis=-1)


def _compute_f1(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return 2 * y_pred[:, y_true].sum(axis=-1) / (y_pred.sum(axis=-1) + y_true.sum())


def _compute_jaccard(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return y_pred[:, y_true].sum(axis=-1) / (y_pred | y_true).sum(axis=-1)


_OneVsRestMetric = Callable[[np.ndarray, np.ndarray], np.ndarray]
_RANKING_METRICS: dict[str, _OneVsRestMetric] = {
    "roc_auc": _compute_roc_auc,
    "average_precision": _compute_average_precision,
}
_LABEL_METRICS: dict[str, _OneVsRestMetric] = {
    "precision": _compute_precision,
    "recall": _compute_recall,
    "f1": _compute_f1,
    "jaccard": _compute_jaccard,
}
PER_CLASS_METRICS = (*_RANKING_METRICS, *_LABEL_METRICS)
CLASSIFICATION_METRICS = ("accuracy", "balanced_accuracy", *PER_CLASS_METRICS)


def _compute_r2(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    variance = y_true.var() if np.ptp(y_true) else np.nan
    return 1 - ((y_pred - y_true) ** 2).mean(axis=-1) / variance


def _compute_correlation(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Compute Pearson's r, which is defined as 0 for a constant prediction."""
    centered = y_pred - y_pred.mean(axis=-1, keepdims=True)
    prediction_norms = np.where(
        np.ptp(y_pred, axis=-1), np.linalg.norm(centered, axis=-1), np.inf
    )
    target_norm = y_true.std() * np.sqrt(len(y_true)) if np.ptp(y_true) else np.nan
    return centered @ (y_true - y_true.mean()) / prediction_norms / target_norm


def _compute_neg_mae(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return -abs(y_pred - y_true).mean(axis=-1)


def _compute_neg_mse(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return -((y_pred - y_true) ** 2).mean(axis=-1)


REGRESSION_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "r2": _compute_r2,
    "correlation": _compute_correlation,
    "neg_mean_absolute_error": _compute_neg_mae,
    "neg_mean_squared_error": _compute_neg_mse,
}


def select_scored_classes(
    name: str, labels: np.ndarray, class_count: int, positive_index: int | None
) -> list[int]:
    """Return the classes that metric ``name`` averages; empty if it is undefined."""
    present_classes: list[int] = np.bincount(labels).nonzero()[0].tolist()
    if name == "balanced_accuracy":
        return present_classes
    if len(present_classes) < 2:
        return []
    if name == "roc_auc":
        return [1] if class_count == 2 else present_classes
    if positive_index is None:
        return present_classes
    return [positive_index] if positive_index in present_classes else []


def compute_class_metric(
    name: str, labels: np.ndarray, predictions: Predictions, class_index: int
) -> np.ndarray:
    """Compute the one-vs-rest metric of class ``class_index`` for each candidate."""
    y_true = labels == class_index
    if name in _RANKING_METRICS:
        return _RANKING_METRICS[name](y_true, predictions.scores[..., class_index])
    return _LABEL_METRICS[name](y_true, predictions.labels == class_index)


def compute_metric(
    name: str,
    labels: np.ndarray,
    predictions: Predictions,
    class_count: int,
    positive_index: int | None,
) -> np.ndarray:
    """Compute metric ``name`` for each candidate, or NaN if it is undefined.

    Per-class metrics are averaged over the classes from ``select_scored_classes``.
    """
    if name in REGRESSION_METRICS:
        return REGRESSION_METRICS[name](labels, predictions.labels)
    if name == "accuracy":
        return (predictions.labels == labels).mean(axis=-1)
    scored_classes = select_scored_classes(name, labels, class_count, positive_index)
    if not scored_classes:
        return np.full(len(predictions.labels), np.nan)
    name = "recall" if name == "balanced_accuracy" else name
    return np.mean(
        [
            compute_class_metric(name, labels, predictions, class_index)
            for class_index in scored_classes
        ],
        axis=0,
    )
