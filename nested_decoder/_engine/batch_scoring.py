"""Score the decision values of many subsets and label vectors at once."""

from __future__ import annotations

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.predictions import Link, Predictions
from nested_decoder._engine.scoring import Scoring

# Counting pairs is quadratic, and beats ranking only when vectorized over labels.
_MAX_PAIRED_ROWS = 500
_PAIRED_ROWS_PER_LANE = 10


def score_decision_batch(
    scoring: Scoring,
    labels: np.ndarray,
    decision: Array,
    link: Link | None,
    ops: ArrayOps,
) -> Array:
    """Return (candidates, subsets, label vectors) scores.

    ``labels`` has the shape (rows, label vectors), and ``decision`` the shape (subsets,
    rows, candidates, outputs, label vectors). The common scores are computed on
    the device, and any other on the host, one label vector at a time.
    """
    if scoring.name == "accuracy":
        return ops.sum_correct(decision, labels, np.full(labels.shape, 1 / len(labels)))
    if scoring.name == "balanced_accuracy":
        counts = (labels[:, None] == np.arange(len(scoring.classes))[:, None]).sum(
            axis=0
        )
        class_sizes = np.take_along_axis(counts, labels, axis=0)
        return ops.sum_correct(
            decision, labels, 1 / class_sizes / (counts > 0).sum(axis=0)
        )
    row_count, label_count = labels.shape
    is_binary_auc = scoring.name == "roc_auc" and len(scoring.classes) == 2
    if is_binary_auc and row_count <= min(
        _MAX_PAIRED_ROWS, _PAIRED_ROWS_PER_LANE * label_count
    ):
        pair_counts = labels.sum(axis=0) * (1 - labels).sum(axis=0)
        return 0.5 + ops.sum_concordance(decision, labels) / ops.asarray(
            2.0 * pair_counts
        )
    if scoring.name in ("r2", "neg_mean_squared_error"):
        errors = decision[:, :, :, 0] - ops.asarray(labels[:, None])
        scores = ops.xp.einsum("srap,srap->asp", errors, errors) / -len(labels)
        return (
            1 + scores / ops.asarray(labels.var(axis=0))
            if scoring.name == "r2"
            else scores
        )
    values = ops.to_numpy(decision).transpose(4, 2, 0, 1, 3)
    columns = []
    for test_labels, lane in zip(labels.T, values, strict=True):
        flat_values = lane.reshape(-1, *lane.shape[2:]).astype(float)
        predictions = (
            Predictions.from_values(flat_values)
            if scoring.is_regression
            else Predictions.from_decision(flat_values, link)
        )
        columns.append(scoring(test_labels, predictions).reshape(lane.shape[:2]))
    return ops.asarray(np.stack(columns, axis=-1))
