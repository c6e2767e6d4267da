"""Fast path that parses regular text tables with ``pandas.read_csv``."""

from __future__ import annotations

import csv
import gzip
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from nested_decoder._utils.table_numbers import ERROR_VALUE

# Also matches malformed numbers, so that they raise an error instead of turning a
# feature column into a text column.
NUMBER_LIKE = rf"[\W_]*\d[\W\d]*([eE][-+]?\d+)?|{ERROR_VALUE}"
SUMMARY_NAME = re.compile(
    r"(?i)((grand |sub)?totals?|sum|mean|average|median|sd|std|stdev|min|max|count):?"
)
_NA_VALUES = ["", "nan", "NaN", "NA", "n/a", "N/A"]


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    open_file = gzip.open if is_compressed(path) else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (EOFError, gzip.BadGzipFile, zlib.error, csv.Error) as error:
        raise ValueError(f"{path} is corrupt or truncated: {error}") from error


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether most values of ``column`` are finite or match ``NUMBER_LIKE``."""
    if column.dtype.kind in "iuf":
        return bool(2 * np.count_nonzero(np.isfinite(column.to_numpy())) > len(column))
    # With pyarrow strings, \W would match letters outside of ASCII.
    return bool(column.astype(object).str.fullmatch(NUMBER_LIKE).mean() > 0.5)


def read_regular_table(
    path: Path,
    header_line_count: int,
    separator: str,
    header: list[str],
    is_text_column: Callable[[str], bool],
) -> pd.DataFrame | None:
    """Parse the rows after the first ``header_line_count`` lines.

    Return None if the table is irregular. The caller then falls back to the row-by-row
    parser, which reports errors with line numbers.
    """
    column_names = {index: name for index, name in enumerate(header) if name}
    text_indices = [
        index for index in column_names if is_text_column(column_names[index])
    ]
    if len(set(column_names.values())) < len(column_names):
        return None
    try:
        with warnings.catch_warnings(action="error"):
            table = pd.read_csv(
                path,
                skiprows=header_line_count,
                compression="gzip" if is_compressed(path) else None,
                sep=separator,
                names=range(len(header)),
                index_col=False,
                dtype=dict.fromkeys(text_indices, str),
                keep_default_na=False,
                na_values={
                    index: _NA_VALUES
                    for index in column_names
                    if index not in text_indices
                },
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except (ValueError, Warning, EOFError, OSError, zlib.error):
        return None
    if table.empty:
        return None
    table = table[list(column_names)].set_axis(table.index + header_line_count + 1)
    for index, dtype in table.dtypes.items():
        if dtype.kind not in "iuf":
            cells = table[index].astype(str).where(table[index].notna(), "")
            table[index] = cells = _strip_cells(cells)
            unique_values = cells.drop_duplicates()
            if (
                unique_values.str.contains("\n").any()
                or (unique_values == column_names[index]).any()
            ):
                return None
            if index not in text_indices and is_numeric_column(unique_values):
                return None
            if any(map(SUMMARY_NAME.fullmatch, cells[cells != ""].tail(1))):
                return None
    # read_csv does not distinguish a truncated row from one with an empty last cell.
    is_truncated = _is_empty(table[max(column_names)])
    if is_truncated.any():
        is_blank = _is_empty(table[is_truncated]).all(axis=1)
        line_numbers = set(is_blank.index[~is_blank])
        table = table.drop(is_blank.index[is_blank])
        if table.empty or not _has_full_lines(
            path, line_numbers, separator, max(column_names) + 1
        ):
            return None
    return table.rename(columns=column_names)


def _has_full_lines(
    path: Path, line_numbers: set[int], separator: str, cell_count: int
) -> bool:
    if not line_numbers:
        return True
    with open_text(path) as file:
        lines = (line for number, line in enumerate(file, 1) if number in line_numbers)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return all(len(row) >= cell_count for row in rows)


def _strip_cells(cells: pd.Series) -> pd.Series:
    codes, unique_values = cells.factorize()
    return pd.Series(unique_values.str.strip()[codes], cells.index)


def _is_empty(cells: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    return cells.isna() | (cells == "")
