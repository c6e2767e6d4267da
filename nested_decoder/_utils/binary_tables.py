"""Read Excel workbooks, Parquet files and SQLite databases."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from nested_decoder._utils.cellprofiler_database import read_database
from nested_decoder._utils.extras import require_extra

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_PARQUET_SUFFIXES = (".parquet", ".pq")
TYPED_SUFFIXES = (*_PARQUET_SUFFIXES, ".sqlite", ".sqlite3", ".db")


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # the type depends on the library
        raise ValueError(f"Cannot read the table {path}: {error}") from error


def read_sheets(path: Path) -> dict[str, list[tuple[int, list[str]]]]:
    """Return the non-empty rows of each sheet, as (row number, cells as text)."""
    require_extra("tables", "openpyxl")
    import openpyxl

    # pandas would turn errors such as #DIV/0! into missing values.
    with _name_file_in_errors(path), path.open("rb") as file:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {}
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs store wrong ones
            rows = [
                ["" if value is None else str(value).strip() for value in row]
                for row in sheet.values
            ]
            width = max(map(len, rows), default=0)
            sheets[sheet.title] = [
                (number, cells + [""] * (width - len(cells)))
                for number, cells in enumerate(rows, 1)
                if any(cells)
            ]
    return sheets


def read_typed_table(
    path: Path, is_text_column: Callable[[str], bool] | None
) -> pd.DataFrame:
    """Read Parquet or SQLite in the form of ``read_table``; rows count from 1."""
    is_parquet = path.suffix.lower() in _PARQUET_SUFFIXES
    if is_parquet:
        require_extra("tables", "pyarrow")
    with _name_file_in_errors(path):
        table = pd.read_parquet(path) if is_parquet else read_database(path)
    if table.empty:
        raise ValueError(f"{path} has no rows.")
    table = table.reset_index(drop=not any(table.index.names))
    columns = {}
    for name, column in table.rename(columns=lambda name: str(name).strip()).items():
        if column.dtype.kind in "iuf" and is_text_column and not is_text_column(name):
            is_numpy = isinstance(column.dtype, np.dtype)
            columns[name] = column if is_numpy else column.astype(float)
        else:
            columns[name] = _convert_to_text(column)
    table = pd.DataFrame(columns).set_axis(table.index + 1)
    table.attrs["separator"] = ","
    return table


def _convert_to_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all():
        column = column.astype("Int64")  # integers become floats if some are missing
    text = column.astype(object).map(str).str.strip()
    return text.where(column.notna(), "").astype(str)
