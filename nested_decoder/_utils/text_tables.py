"""Read tables, detecting the separator and the header row."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nested_decoder._utils.binary_tables import (
    TYPED_SUFFIXES,
    WORKBOOK_SUFFIXES,
    read_sheets,
    read_typed_table,
)
from nested_decoder._utils.fast_tables import (
    NUMBER_LIKE,
    SUMMARY_NAME,
    open_text,
    read_regular_table,
)
from nested_decoder._utils.table_numbers import AMBIGUOUS_NUMBER

MISSING_VALUES = ("", "n/a")  # "NA" and "None" are valid labels
_SEPARATORS = "\t,;| "
_HEADER_SEARCH_LINE_COUNT = 20
_SHARED_COLUMN = re.compile("(Metadata|FileName|PathName)_|ImageNumber", re.IGNORECASE)

_Rows = list[tuple[int, list[str]]]  # (line number, cells)


class _Layout(NamedTuple):
    header_line_count: int  # all lines above the data, including titles
    separator: str
    header: list[str]


def read_table(
    path: Path,
    is_header: Callable[[list[str]], bool],
    expected: str,
    *,
    is_text_column: Callable[[str], bool] | None = None,
) -> pd.DataFrame:
    """Return the cells as stripped text, indexed by line number.

    The header is the first row for which ``is_header`` is True, with any separator.
    ``expected`` describes that row in the error message. ``attrs["separator"]`` holds
    the detected separator. Columns for which ``is_text_column(name)`` is False may be
    returned as numbers. Workbooks, Parquet and SQLite files are read too.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _read_workbook(path, is_header, expected, is_text_column)
    if path.suffix.lower() in TYPED_SUFFIXES:
        table = read_typed_table(path, is_text_column)
        if not is_header(list(table)):
            raise ValueError(f"{path} does not have {expected}.")
        return table
    first_lines = _read_first_lines(path)
    for separator, rows, index in _enumerate_rows(first_lines):
        line_number, cells = rows[index]
        previous_row = rows[index - 1][1] if index else []
        for header in (_join_object_names(previous_row, cells), cells):
            if is_header(header):
                return _read_body(
                    path,
                    first_lines,
                    _Layout(line_number, separator, header),
                    is_text_column,
                )
    raise ValueError(f"{path} has no header row with {expected}.")


def _read_workbook(
    path: Path,
    is_header: Callable[[list[str]], bool],
    expected: str,
    is_text_column: Callable[[str], bool] | None,
) -> pd.DataFrame:
    tables = {}
    for name, rows in read_sheets(path).items():
        for index, (_, cells) in enumerate(rows[:_HEADER_SEARCH_LINE_COUNT]):
            header = _join_object_names(rows[index - 1][1] if index else [], cells)
            if header := next(filter(is_header, (header, cells)), []):
                body = _drop_summary_rows(rows[index + 1 :])
                tables[name] = _build_table(header, body, path)
                break
    if len(tables) != 1:
        raise ValueError(
            f"{path} must have one sheet with {expected}, but has {len(tables)}: "
            f"{list(tables)}."
        )
    (table,) = tables.values()
    for name, cells in table.items():
        if is_text_column and not is_text_column(name):
            with suppress(ValueError):  # the column has text
                table[name] = pd.to_numeric(cells)
    table.attrs["separator"] = ","
    return table


def read_positional_table(
    path: Path,
    is_data_row: Callable[[list[str]], bool],
    expected: str,
    *,
    is_text_column: Callable[[str], bool] | None = None,
) -> pd.DataFrame:
    """Read a table that may have no header, with the options of ``read_table``.

    The columns are named "#1", "#2" and so on. ``attrs["header"]`` holds the column
    names in the file, or None.
    """
    first_lines = _read_first_lines(path)
    for separator, rows, index in _enumerate_rows(first_lines):
        line_number, cells = rows[index]
        # A title's cell count differs from that of most rows below it.
        cell_counts = [len(row) for _, row in rows[index:]]
        is_title = 2 * cell_counts.count(len(cells)) <= len(cell_counts)
        if not is_data_row(cells) or is_title:
            continue
        header_line_count, header = line_number - 1, None
        if index + 1 < len(rows) and _is_header_row(cells, rows[index + 1][1]):
            header_line_count, header = line_number, cells
        elif index and len(rows[index - 1][1]) == len(cells):
            header = rows[index - 1][1]
        names = [f"#{i + 1}" for i in range(len(cells) - (cells[-1] == ""))]
        table = _read_body(
            path,
            first_lines,
            _Layout(header_line_count, separator, names),
            is_text_column,
        )
        table.attrs["header"] = header and header[: len(names)]
        return table
    raise ValueError(f"{path} has no row with {expected}.")


def _is_header_row(cells: list[str], next_row: list[str]) -> bool:
    names = list(filter(None, cells))
    index_sequences = ([str(base + i) for i in range(len(names))] for base in (0, 1))
    if len(names) > 2 and names in index_sequences:
        return True
    return any(map(_is_number, next_row)) and not any(map(_is_number, names))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_LIKE, cell))


def _join_object_names(previous_row: list[str], header: list[str]) -> list[str]:
    """Join CellProfiler's two header rows into names such as Cells_AreaShape_Area."""
    is_object_row = (
        len(previous_row) == len(header)
        and 1 < len(set(previous_row)) < len(previous_row)
        and all(name.isidentifier() for name in previous_row)
    )
    if not is_object_row:
        return header
    return [
        name
        if index == header.index(name)
        and (object_name == "Image" or "_" not in name or _SHARED_COLUMN.match(name))
        else f"{object_name}_{name}"
        for index, (object_name, name) in enumerate(
            zip(previous_row, header, strict=True)
        )
    ]


def _read_first_lines(path: Path) -> list[str]:
    with open_text(path) as file:
        return list(islice(file, _HEADER_SEARCH_LINE_COUNT))


def _enumerate_rows(first_lines: list[str]) -> Iterator[tuple[str, _Rows, int]]:
    """Yield (separator, rows, row index) for each line and candidate separator."""
    rows_by_separator = {
        separator: [
            row
            for line_offset, line in enumerate(first_lines)
            for row in _parse_rows([line], separator, line_offset)
        ]
        for separator in _SEPARATORS
    }
    for line_number in range(1, len(first_lines) + 1):
        for separator, rows in rows_by_separator.items():
            yield from (
                (separator, rows, index)
                for index, row in enumerate(rows)
                if row[0] == line_number
            )


def _read_body(
    path: Path,
    first_lines: list[str],
    layout: _Layout,
    is_text_column: Callable[[str], bool] | None,
) -> pd.DataFrame:
    header_line_count, separator, header = layout
    numbers_with_point = [
        cell
        for _, cells in _parse_rows(first_lines[header_line_count:], separator)
        for cell in cells
        if "." in cell and _is_number(cell)
    ]
    is_ambiguous = numbers_with_point and all(
        re.fullmatch(AMBIGUOUS_NUMBER, cell) for cell in numbers_with_point
    )
    table = None
    # After an unbalanced quote in a title, pandas would also skip the following lines.
    has_unbalanced_quote = any(
        line.count('"') % 2 for line in first_lines[:header_line_count]
    )
    if (
        is_text_column
        and not has_unbalanced_quote
        and not (is_ambiguous and separator != ",")
    ):
        table = read_regular_table(
            path, header_line_count, separator, header, is_text_column
        )
    if table is None:
        with open_text(path) as file:
            body = _parse_rows(
                islice(file, header_line_count, None), separator, header_line_count
            )
        table = _build_table(header, _drop_summary_rows(body), path)
    table.attrs["separator"] = separator
    return table


def _parse_rows(lines: Iterable[str], separator: str, line_offset: int = 0) -> _Rows:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (
        (line_offset + reader.line_num, [cell.strip() for cell in row])
        for row in reader
    )
    return [(line_number, cells) for line_number, cells in rows if any(cells)]


def _drop_summary_rows(body: _Rows) -> _Rows:
    """Drop trailing summary rows, such as "Total".

    All text cells of such a row match ``SUMMARY_NAME``. It has several of them, or
    fewer non-empty cells than the first row.
    """

    def get_text_cells(cells: list[str]) -> list[str]:
        return [cell for cell in cells if cell and not _is_number(cell)]

    while len(body) > 1:
        first_row, last_row = body[0][1], body[-1][1]
        text_cells = get_text_cells(last_row)
        is_incomplete = (
            sum(map(bool, last_row)) < sum(map(bool, first_row)) or len(text_cells) > 1
        )
        if not (
            text_cells
            and is_incomplete
            and all(map(SUMMARY_NAME.fullmatch, text_cells))
        ):
            break
        body = body[:-1]
    return body


def _build_table(header: list[str], body: _Rows, path: Path) -> pd.DataFrame:
    body = [(line_number, cells) for line_number, cells in body if cells != header]
    named_indices = [index for index, name in enumerate(header) if name]
    if not body:
        raise ValueError(f"{path} has a header but no rows.")
    for line_number, cells in body:
        if len(cells) <= named_indices[-1] or any(cells[len(header) :]):
            raise ValueError(
                f"Line {line_number} of {path} has {len(cells)} cells, but the header "
                f"has {len(header)}. Check whether the file is truncated or that line "
                "is a comment."
            )
    table = pd.DataFrame(
        [[cells[index] for index in named_indices] for _, cells in body],
        index=[line_number for line_number, _ in body],
        columns=[header[index] for index in named_indices],
    )
    # CellProfiler can write a metadata column twice, with the same values.
    is_duplicate = table.columns.duplicated()
    for name in table.columns[is_duplicate]:
        if (table[name].nunique(axis=1) > 1).any():
            raise ValueError(f"{path} has more than one column named {name!r}.")
    return table.loc[:, ~is_duplicate]


def find_columns(names: list[str], requested_columns: list[str]) -> list[str] | None:
    """Return the item of ``names`` that matches each of ``requested_columns``.

    An exact match takes precedence over a case-insensitive one. Return None if any
    requested column is missing.
    """
    name_by_lowercase = {name.strip().lower(): name for name in names}
    matches = [
        column if column in names else name_by_lowercase.get(column.lower())
        for column in requested_columns
    ]
    return None if None in matches else [name for name in matches if name is not None]


def read_columns(path: Path, required_columns: list[str]) -> pd.DataFrame:
    """Read a table; matched columns take the spelling of ``required_columns``."""
    table = read_table(
        path,
        lambda row: find_columns(row, required_columns) is not None,
        f"the columns {required_columns}",
    )
    matches = find_columns(list(table), required_columns) or []
    return table.rename(columns=dict(zip(matches, required_columns, strict=True)))


def convert_numeric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the text columns that hold only numbers to a numeric dtype.

    Zero-padded values and values of 16 or more digits are identifiers, and stay text.
    """
    table = table.copy()
    for name, cells in table.items():
        if cells.dtype.kind == "O" and all(isinstance(cell, str) for cell in cells):
            numbers = pd.to_numeric(cells, errors="coerce")
            is_number = numbers.notna() & ~cells.str.match(r"0\d|\d{16}")
            if (is_number | cells.isin(MISSING_VALUES)).all():
                table[name] = numbers
    return table


def check_name_collisions(values: pd.Series, description: str) -> None:
    """Raise ValueError if distinct ``values`` are equal after normalization."""
    names = values.drop_duplicates().astype(str)
    colliding_names = names[
        names.str.normalize("NFKC").str.casefold().str.strip().duplicated(keep=False)
    ]
    if len(colliding_names):
        raise ValueError(
            f"The {description} values {sorted(colliding_names)} differ only in letter "
            "case, spaces or Unicode form. Use identical spellings or distinct names."
        )
