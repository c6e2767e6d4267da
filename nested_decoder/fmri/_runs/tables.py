"""Read the events of a run from a file or a DataFrame."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._utils.fast_tables import NUMBER_LIKE
from nested_decoder._utils.table_numbers import check_no_error_values, parse_numbers
from nested_decoder._utils.text_tables import (
    MISSING_VALUES,
    convert_numeric_columns,
    find_columns,
    read_table,
)

_TIME_COLUMNS = ["onset", "duration"]


def read_events(source: Any, label_column: str = "trial_type") -> pd.DataFrame:
    """Return all columns, sorted by onset. A missing label or trial type is NaN.

    Rows that have neither are dropped.
    """
    required_columns = list(dict.fromkeys([*_TIME_COLUMNS, label_column]))
    is_file = not isinstance(source, pd.DataFrame)
    table = (
        read_table(
            Path(source),
            lambda row: find_columns(row, required_columns) is not None,
            f"the columns {required_columns}",
            is_text_column=lambda name: name.lower() not in _TIME_COLUMNS,
        )
        if is_file
        else source.rename(columns=str)
    )
    if find_columns(list(table), required_columns) is None:
        raise ValueError(
            f"Events need the columns {required_columns}, got {list(source)}."
        )
    for name in (*required_columns, "trial_type"):
        table = table.rename(
            columns=dict.fromkeys(find_columns(list(table), [name]) or [], name)
        )
    label_columns = [
        name for name in dict.fromkeys(["trial_type", label_column]) if name in table
    ]
    labels = table[label_columns].astype(object)
    labels = labels.mask(labels.isna() | labels.isin(MISSING_VALUES))
    other_columns = table.drop(columns=[*_TIME_COLUMNS, *label_columns])
    if is_file:
        path, separator = Path(source), table.attrs["separator"]
        for name in label_columns:
            check_no_error_values(table[name], path)
        times = parse_numbers(table[_TIME_COLUMNS], separator, path)
        if label_column != "trial_type" and _is_numeric_text(labels[label_column]):
            numbers = parse_numbers(table[[label_column]], separator, path)
            labels[label_column] = numbers.to_numpy()
        other_columns = convert_numeric_columns(other_columns)
    else:
        times = table[_TIME_COLUMNS].replace("n/a", np.nan).astype(float)
    parts = (
        times.fillna({"duration": 0}),
        labels.drop(columns=_TIME_COLUMNS, errors="ignore"),
        other_columns,
    )
    events = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    events = events.dropna(how="all", subset=label_columns)
    if events.empty:
        raise ValueError(
            f"No row of {source if is_file else 'the events'} has a {label_column}."
        )
    return events.sort_values("onset", kind="stable").reset_index(drop=True)


def _is_numeric_text(cells: pd.Series) -> bool:
    """Return whether ``cells`` are numbers, and not zero-padded identifiers."""
    text = cells.dropna().astype(str)
    is_number = text.str.fullmatch(NUMBER_LIKE) & ~text.str.match(r"0\d")
    return bool((is_number | text.str.lower().isin(["nan", "na"])).all())
