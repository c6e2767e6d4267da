"""Write a table as TSV, and read it back with the same values and types."""

from __future__ import annotations

import csv
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

# A spreadsheet evaluates text with these prefixes as a formula, or strips the leading
# apostrophe. The empty string is escaped too, to distinguish it from an empty row.
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", "'", "")


def write_table(path: Path, table: pd.DataFrame) -> dict[str, Any]:
    index_name = table.index.name or "row"
    # A table without columns still needs a cell per row.
    keep_index = table.index.name is not None or table.columns.empty
    flat_table = table.reset_index(names=index_name) if keep_index else table
    column_types = {
        name: _infer_column_type(flat_table[name]) for name in flat_table.columns
    }
    columns = [
        [_format_cell(value, column_types[name]) for value in flat_table[name].tolist()]
        for name in column_types
    ]
    rows = [_make_header(column_types), *map(list, zip(*columns, strict=True))]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, dialect="excel-tab").writerows(rows)
    return {
        "columns": column_types,
        "index": index_name if keep_index else None,
        "sha256": _hash_rows(rows),
    }


def read_saved_table(path: Path, layout: dict[str, Any]) -> pd.DataFrame:
    column_types = layout["columns"]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.reader(file, dialect="excel-tab") if any(row)]
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} is not tab-separated UTF-8 text: {error}") from error
    if rows[:1] != [_make_header(column_types)]:
        raise ValueError(
            f"{path} must start with the tab-separated columns "
            f"{list(column_types)}, got {rows[0] if rows else 'an empty file'}. "
            "Restore the saved file."
        )
    if _hash_rows(rows) != layout["sha256"]:
        raise ValueError(
            f"{path} is truncated, or its values were edited or reformatted after it "
            "was saved: they do not match the stored sha256. Restore the saved file."
        )
    table = pd.DataFrame(
        {
            name: _parse_cells([row[column_index] for row in rows[1:]], column_type)
            for column_index, (name, column_type) in enumerate(column_types.items())
        }
    )
    if layout["index"] is None:
        return table
    index_name = None if layout["index"] == "row" else layout["index"]
    return table.set_index(layout["index"]).rename_axis(index_name)


def _make_header(names: Iterable[str]) -> list[str]:
    return [_format_cell(name, "text") for name in names]


def _hash_rows(rows: list[list[str]]) -> str:
    """Hash the cells, not the bytes, so that line endings and quoting may change."""
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _infer_column_type(column: pd.Series) -> str:
    if column.dtype.kind in "biuf":
        return str(column.dtype)
    return "text" if all(isinstance(value, str) for value in column) else "json"


def _format_cell(value: Any, column_type: str) -> str:
    if column_type == "json":
        return json.dumps(value, ensure_ascii=False)
    if column_type == "text":
        return f"'{value}" if value[:1] in _ESCAPED_PREFIXES else str(value)
    return repr(value)


def _parse_cells(cells: list[str], column_type: str) -> pd.Series:
    if column_type == "json":
        return pd.Series(list(map(json.loads, cells)), dtype=object)
    if column_type == "text":
        return pd.Series([cell.removeprefix("'") for cell in cells])
    if column_type == "bool":
        return pd.Series([cell == "True" for cell in cells])
    return pd.Series(
        list(map(float if "float" in column_type else int, cells)), dtype=column_type
    )
