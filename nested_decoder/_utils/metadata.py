"""Validate ``sample_metadata``, and join it to a table of predictions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def check_metadata(metadata: Any, sample_count: int) -> pd.DataFrame | None:
    """Convert ``metadata`` to a DataFrame of numbers and text with a RangeIndex."""
    if metadata is None:
        return None
    if not isinstance(metadata, pd.DataFrame | pd.Series | Mapping):
        raise TypeError(
            "sample_metadata must be a DataFrame or a dict of columns, got "
            f"{type(metadata).__name__}."
        )
    table = pd.DataFrame(metadata).rename(columns=str).reset_index(drop=True)
    if len(table) != sample_count:
        raise ValueError(
            f"X has {sample_count} samples but sample_metadata has {len(table)} rows."
        )
    if table.columns.has_duplicates:
        duplicate_names = table.columns[table.columns.duplicated()].tolist()
        raise ValueError(
            f"sample_metadata must have unique column names, got duplicates of "
            f"{duplicate_names}."
        )
    return pd.DataFrame(
        {name: _convert_column(column) for name, column in table.items()}, table.index
    )


def _convert_column(column: pd.Series) -> pd.Series:
    """Convert ``column`` to a dtype that is unchanged by saving and loading."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column
    values = column.astype(object).where(column.notna(), np.nan).infer_objects()
    if values.dtype.kind in "biuf":
        return values
    return values.map(str).where(column.notna(), "n/a").astype(str)


def join_metadata(predictions: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
    """Append the columns of ``metadata``, whose rows match by position.

    A column with the same name and values as a column of ``predictions`` is omitted.
    A column with the same name but different values gets the prefix "metadata_".
    """
    columns = dict(predictions.items())
    for name, column in metadata.set_axis(predictions.index).items():
        if name in predictions and column.tolist() == predictions[name].tolist():
            continue
        while name in columns:
            name = f"metadata_{name}"
        columns[name] = column
    return pd.DataFrame(columns)
