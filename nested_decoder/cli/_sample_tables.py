"""Read labels, groups and features from tables with one row per sample."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nested_decoder._utils.column_roles import (
    find_identifier_columns,
    has_identifier_name,
    is_measurement,
)
from nested_decoder._utils.fast_tables import is_numeric_column
from nested_decoder._utils.metadata import join_metadata
from nested_decoder._utils.table_numbers import check_no_error_values, parse_numbers
from nested_decoder._utils.text_tables import (
    MISSING_VALUES,
    check_name_collisions,
    convert_numeric_columns,
    find_columns,
    read_positional_table,
    read_table,
)
from nested_decoder._utils.wells import find_well_keys

_MIN_SORTED_ROW_COUNT = 20


def read_sample_table(
    path: Path,
    columns: list[str],
    features: Sequence[str] = (),
    optional_columns: Sequence[str] = (),
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table and the column names that match ``[*features, *columns]``.

    ``columns`` are read as text. If they are all digits and are not in the header,
    they are 1-based column indices, as are ``features`` named "#1", "#2" and so on.
    Those of ``columns`` that are in ``optional_columns`` may be absent.
    """
    optional_columns = [name for name in columns if name in optional_columns]
    required_columns = [*features, *(n for n in columns if n not in optional_columns)]
    if (
        not optional_columns
        and all(name[:1] == "#" and name[1:].isdigit() for name in features)
        and all(column.isdigit() for column in columns)
    ):
        positional_names = [f"#{int(name.lstrip('#'))}" for name in required_columns]
        column_count = max(int(name[1:]) for name in positional_names)
        table = read_positional_table(
            path,
            lambda row: len(row) >= column_count,
            f"{column_count} columns",
            is_text_column=lambda name: name in positional_names[len(features) :],
        )
        if not set(positional_names) <= set(table) | {"#0"}:
            raise ValueError(f"{path} has no row with {column_count} columns.")
        header = table.attrs["header"]
        if not header or features:
            if "#0" in positional_names:
                raise ValueError(
                    f"{path} has no header, so column indices start at 1; got 0."
                )
            return table, positional_names
        if find_columns(header, columns) is None:
            columns = required_columns = [
                header[int(name[1:]) - 1] for name in positional_names
            ]
    text_columns = {column.lower() for column in columns}

    def is_header(row: list[str]) -> bool:
        if not required_columns:
            return bool(find_well_keys(row))
        return find_columns(row, required_columns) is not None

    table = read_table(
        path,
        is_header,
        f"the columns {required_columns[:12] or ['Well']}"
        f"{' and more' * (len(required_columns) > 12)}",
        is_text_column=lambda name: name.lower() in text_columns,
    )
    names = find_columns(list(table), required_columns) or []
    name_by_request = dict(zip(required_columns, names, strict=True))
    return table, [name_by_request.get(name, name) for name in [*features, *columns]]


def parse_categories(column: pd.Series, path: Path) -> np.ndarray:
    """Parse labels or groups as integers if possible, and otherwise as strings.

    Integers then sort numerically, as they do in the Python API.
    """
    is_missing = column.isin(MISSING_VALUES)
    if is_missing.any():
        raise ValueError(f"Line {is_missing.idxmax()} of {path} has no {column.name}.")
    check_no_error_values(column, path)
    check_name_collisions(column, str(column.name))
    is_integer = column.str.fullmatch(r"(0|-?[1-9][0-9]{0,14})(\.0)?")
    if is_integer.all():
        return np.array(column.tolist(), dtype=float).astype(np.int64)
    if (is_integer == column.duplicated(keep=False)).all() and is_integer.mean() > 0.9:
        # A mistyped number would form a new group, separate from its run.
        line = is_integer.idxmin()
        raise ValueError(
            f"Line {line} of {path} has {column[line]!r} in {column.name}; expected "
            "an integer, as in the other rows."
        )
    return np.array(column.tolist(), dtype=str)


def select_features(
    table: pd.DataFrame,
    path: Path,
    y: np.ndarray,
    groups: np.ndarray,
    included: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the measurements in ``table``, and the ``included`` columns."""
    names = [
        name
        for name in table
        if not has_identifier_name(name) and is_numeric_column(table[name])
    ]
    measurement_names = list(filter(is_measurement, names))
    if 2 * len(measurement_names) >= len(names):
        # In a CellProfiler table, the other numeric columns are annotations.
        names = measurement_names
    names = table.columns[table.columns.isin([*names, *included])].tolist()
    features = parse_numeric_columns(table, names, path)
    excluded = set(find_identifier_columns(features, groups)) - set(included)
    features = features.drop(columns=list(excluded))
    if features.columns.empty:
        raise ValueError(
            f"None of the columns {list(table)} is a numeric feature. Select the "
            "feature columns with --include."
        )
    for name in features.columns.drop(list(included)):
        values = features[name].to_numpy()
        is_finite = np.isfinite(values)
        _check_is_measurement(values[is_finite], y[is_finite], name)
    return features


def _check_is_measurement(values: np.ndarray, y: np.ndarray, name: str) -> None:
    """Raise ValueError if ``values`` is sorted or is constant within each label."""
    head_differences = np.diff(values[:_MIN_SORTED_ROW_COUNT])
    is_irregular = len(set(head_differences)) == len(head_differences) and (
        head_differences.min(initial=0) < 0 < head_differences.max(initial=0)
    )
    if is_irregular or len(values) < _MIN_SORTED_ROW_COUNT:
        return  # fast path: the first rows suffice for most measurements
    differences, distinct_count = np.diff(values), len(np.unique(values))
    if 1 < distinct_count <= len(values) / 2 and (
        pd.Series(values).groupby(y).nunique().max() == 1
    ):
        reason = "has one value per label, so it may encode the label"
    elif distinct_count > 2 and ((differences >= 0).all() or (differences <= 0).all()):
        reason = "is sorted, so it may be a timestamp or a counter"
    else:
        return
    raise ValueError(
        f"The column {name!r} {reason}. Exclude it with --ignore or, if it is a "
        "measurement, keep it with --include."
    )


def parse_numeric_columns(
    table: pd.DataFrame, columns: list[str], path: Path
) -> pd.DataFrame:
    return parse_numbers(table[columns], table.attrs["separator"], path)


def make_row_metadata(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` with a leading column of line numbers in the source file."""
    lines = table.index
    if lines.dtype.kind not in "iu":
        lines = [int(name.partition(" ")[0]) for name in lines]  # "LINE (FILE)"
    line_numbers = pd.DataFrame({"line": lines})
    return join_metadata(line_numbers, convert_numeric_columns(table))
