"""Aggregate the predictions of cells by well, or by any other metadata key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._backends.predictions import Predictions, decode_labels
from nested_decoder._engine.metrics import (
    REGRESSION_METRICS,
    REPORTED_METRICS,
    compute_metric,
)
from nested_decoder._utils.text_tables import find_columns
from nested_decoder._utils.wells import (
    WELL_COLUMN_PATTERN,
    find_well_keys,
    normalize_well,
)
from nested_decoder.results._tables import (
    ResultTables,
    get_class_evidence,
    get_decision_columns,
)

Keys = str | Sequence[str] | None


def aggregate_predictions(
    results: ResultTables, by: Keys = None, *, holdout: bool = False
) -> pd.DataFrame:
    """Aggregate the test predictions by well, or by other columns.

    Parameters
    ----------
    by : str or list of str, optional
        Columns of ``predictions``, which include those of ``sample_metadata``. By
        default the plate and the well. All cells of a key must have one class.
    holdout : bool, default=False
        Whether ``holdout_predictions`` are aggregated instead.

    Returns
    -------
    DataFrame
        One row per key, with ``y_true``, the mean decision values, ``y_pred`` (the
        class with the highest mean), ``cell_count``, the ``fraction_<class>`` of
        cells predicted as each class, and the columns that are constant within keys.
        In regression, ``y_true`` and ``y_pred`` are means.
    """
    table = results.holdout_predictions if holdout else results.predictions
    if table is None:
        raise ValueError("holdout=True requires a fit with holdout_groups.")
    return aggregate_table(table, by, results.classes)


def score_aggregated_predictions(
    results: ResultTables, by: Keys = None, *, holdout: bool = False
) -> pd.Series:
    """Score the rows of ``aggregate_predictions``, pooled over the outer folds.

    Parameters
    ----------
    by, holdout
        As in ``aggregate_predictions``.

    Returns
    -------
    Series
        The metrics of ``test_scores``, with one well or key as one sample.
    """
    table = aggregate_predictions(results, by, holdout=holdout)
    classes = pd.Index(results.classes)
    labels, predicted = (table[name].to_numpy() for name in ("y_true", "y_pred"))
    names: Sequence[str] = list(REGRESSION_METRICS)
    evidence = None
    if results.classes:
        labels, predicted = map(classes.get_indexer, (labels, predicted))
        names = REPORTED_METRICS
        evidence = get_class_evidence(table, results.classes)[None]
    predictions = Predictions(predicted[None], evidence)
    positive = None if results.pos_label is None else classes.get_loc(results.pos_label)
    return pd.Series(
        {
            name: compute_metric(name, labels, predictions, len(classes), positive)[0]
            for name in names
        }
    )


def tabulate_predictions(predictions: Predictions, classes: list[Any]) -> pd.DataFrame:
    """Return ``y_pred`` and the decision values of a final model's predictions."""
    table = pd.DataFrame(
        {"y_pred": decode_labels(predictions.labels[0], np.array(classes))}
    )
    if classes:
        table[get_decision_columns(classes)] = predictions.decision_values[0]
    return table


def find_keys(columns: list[str], by: Keys) -> list[str]:
    keys = (
        find_well_keys(columns)
        if by is None
        else find_columns(columns, np.ravel(by).tolist())
    )
    if not keys:
        raise ValueError(
            f"Cannot aggregate by {by or 'well'!r}, which is not among the columns "
            f"{columns}. They come from sample_metadata."
        )
    return keys


def encode_keys(table: pd.DataFrame, keys: list[str]) -> np.ndarray:
    """Return the index of each row's key, in sorted order. "A1" and "A01" are equal."""
    columns = []
    for name in keys:
        column = table[name]
        if WELL_COLUMN_PATTERN.fullmatch(name):
            column = column.map({well: normalize_well(well) for well in set(column)})
        columns.append(column)
    return np.asarray(table.groupby(columns, dropna=False).ngroup())


def find_mixed_key(table: pd.DataFrame, keys: list[str]) -> dict[str, Any] | None:
    """Return the first key whose rows have several values of ``y_true``."""
    label_counts = (
        table["y_true"].groupby(encode_keys(table, keys)).transform("nunique")
    )
    mixed_keys = table.loc[label_counts > 1, keys].head(1).to_dict("records")
    return mixed_keys[0] if mixed_keys else None


def check_one_class_per_key(table: pd.DataFrame, keys: list[str]) -> None:
    if key := find_mixed_key(table, keys):
        raise ValueError(
            f"Cannot aggregate by {keys}: {key} has several classes. Add a column "
            "that separates them, such as the plate or y_true."
        )


def aggregate_table(table: pd.DataFrame, by: Keys, classes: list[Any]) -> pd.DataFrame:
    """Aggregate a table of predictions, in which ``y_true`` is optional."""
    keys = find_keys(list(table), by)
    if classes and "y_true" in table:
        check_one_class_per_key(table, keys)
    codes = encode_keys(table, keys)
    grouped = table.groupby(codes)
    first_rows = table.iloc[np.unique(codes, return_index=True)[1]]
    first_rows = first_rows.reset_index(drop=True)
    result = first_rows.filter([*keys, *["y_true"] * ("y_true" not in keys)]).copy()
    if classes:
        decisions = grouped[get_decision_columns(classes)].mean()
        centered = decisions - _get_decision_threshold(table, classes)
        winners = get_class_evidence(centered, classes).argmax(axis=1)
        result["y_pred"] = np.array(classes)[winners]
        result[list(decisions)] = decisions
    else:
        means = grouped[list(table.filter(["y_true", "y_pred"]))].mean()
        result[list(means)] = means
    # A repeated splitter tests a sample more than once.
    result["cell_count"] = (
        grouped["sample"].nunique() if "sample" in table else grouped.size()
    )
    for label in classes:
        result[f"fraction_{label}"] = (table["y_pred"] == label).groupby(codes).mean()
    other_columns = [name for name in table if name not in [*result, "sample"]]
    is_constant = grouped[other_columns].nunique(dropna=False).max() == 1
    return result.join(first_rows[is_constant.index[is_constant]])


def _get_decision_threshold(table: pd.DataFrame, classes: list[Any]) -> float:
    """Return 0.5 for a two-class model whose decision values are probabilities."""
    if len(classes) > 2:
        return 0
    decisions = table["decision"]
    agrees = (decisions > 0.5) == (table["y_pred"] == classes[1])
    return 0.5 if (agrees & decisions.between(0, 1)).all() else 0
