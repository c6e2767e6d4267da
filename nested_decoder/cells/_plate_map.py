"""Join a plate map to fields or table rows, by the columns that they share."""

from __future__ import annotations

import re
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nested_decoder._utils.table_numbers import AMBIGUOUS_NUMBER, check_no_error_values
from nested_decoder._utils.text_tables import MISSING_VALUES, read_table
from nested_decoder._utils.wells import (
    PLATE_COLUMN_PATTERN,
    WELL_COLUMN_PATTERN,
    find_column,
    normalize_well,
)

PlateMap: TypeAlias = str | PathLike[str] | pd.DataFrame


def join_plate_map(
    table: pd.DataFrame, plate_map: PlateMap, key_candidates: list[str]
) -> pd.DataFrame:
    """Return the plate map's other columns, with one row per row of ``table``.

    The keys are those of ``key_candidates`` that the plate map has too. Rows that it
    does not list get NaN. A file's values are text. ``attrs["unused"]`` lists the
    keys of the plate map that match no row.
    """
    column_by_key = {_normalize_name(name): name for name in key_candidates}
    # A well is required, because a title row may contain the word "plate".
    required_keys = {"well"} & set(column_by_key) or set(column_by_key)
    expected = f"one of the columns {[column_by_key[key] for key in required_keys]}"

    def is_header(names: list[str]) -> bool:
        return len(names) > 1 and bool(required_keys & set(map(_normalize_name, names)))

    if isinstance(plate_map, pd.DataFrame):
        source, layout = "plate_map", plate_map.rename(columns=str)
        if any(layout.index.names):
            layout = layout.reset_index()
        if not is_header(list(layout)):
            raise ValueError(
                f"plate_map must have {expected} and another one, got {list(layout)}."
            )
    else:
        source = str(path := Path(plate_map).expanduser())
        layout = read_table(path, is_header, expected)
        for name, column in layout.items():
            check_no_error_values(column, path)
            layout[name] = _convert_decimal_commas(column, layout.attrs["separator"])
    layout_keys = [name for name in layout if _normalize_name(name) in column_by_key]
    layout = layout[~find_blank_cells(layout[layout_keys]).all(axis=1)]
    layout_index = _make_join_index(layout[layout_keys])
    table_index = _make_join_index(
        table[[column_by_key[_normalize_name(name)] for name in layout_keys]]
    )
    names = join_columns(layout[layout_keys])
    if layout_index.has_duplicates:
        duplicates = names[layout_index == layout_index[layout_index.duplicated()][0]]
        raise ValueError(
            f"{source} lists {duplicates.iloc[0]} more than once, as "
            f"{duplicates.tolist()}. Each combination of {layout_keys} must be unique; "
            "for several plates, the images or rows need a plate too."
        )
    rows = layout_index.get_indexer(table_index)
    if (rows < 0).all():
        raise ValueError(
            f"No row of {source} matches the data in {layout_keys}: it has "
            f"{layout_index[0]}, for example, and the data have {table_index[0]}."
        )
    annotations = layout.drop(columns=layout_keys).reset_index(drop=True)
    annotations = annotations.reindex(rows).set_axis(table.index)
    if plate_column := find_column(annotations, PLATE_COLUMN_PATTERN):
        annotations = _fill_single_plate(annotations, layout[plate_column], source)
    annotations.attrs = {"unused": names[~layout_index.isin(table_index)].tolist()}
    return annotations


def _fill_single_plate(
    annotations: pd.DataFrame, plates: pd.Series, source: str
) -> pd.DataFrame:
    """Put data that name no plate on the map's only one, unlisted wells included."""
    names = plates[~find_blank_cells(plates)].unique().tolist()
    if len(names) > 1:
        raise ValueError(
            f"{source} lists several plates, such as {names[:2]}, but the images or "
            "rows name none. Capture the plate with pattern, or list only their plate."
        )
    if not names:
        return annotations.drop(columns=plates.name)
    return annotations.assign(**{str(plates.name): names[0]})


def _convert_decimal_commas(cells: pd.Series, separator: str) -> pd.Series:
    """Convert a column of numbers such as 0,5, unless each comma may group digits."""
    is_number = cells.str.fullmatch(r"-?\d+(,\d+)?([eE][-+]?\d+)?")
    is_decimal = cells.str.contains(",") & ~cells.str.fullmatch(AMBIGUOUS_NUMBER)
    if separator == "," or not (is_number | find_blank_cells(cells)).all():
        return cells
    return cells.str.replace(",", ".") if is_decimal.any() else cells


def find_blank_cells(cells: Any) -> Any:
    is_text_blank = cells.map(
        lambda cell: isinstance(cell, str) and cell.strip().lower() in MISSING_VALUES
    )
    return cells.isna() | is_text_blank.astype(bool)


def join_columns(table: pd.DataFrame) -> pd.Series:
    """Return one name per row, such as "plate_1/A01"."""
    first_column, *other_columns = (column.map(str) for _, column in table.items())
    return first_column.str.cat(other_columns, "/") if other_columns else first_column


def normalize_value(value: Any) -> str:
    """Return equal text for values that differ in case, padding or numeric type."""
    text = str(value).strip().casefold()
    match = re.fullmatch(r"0*(\d+)(\.0*)?", text)
    return match[1] if match else text


def _normalize_name(name: str) -> str:
    name = name.strip()
    if WELL_COLUMN_PATTERN.fullmatch(name):
        return "well"
    if PLATE_COLUMN_PATTERN.fullmatch(name):
        return "plate"
    return re.sub(".*metadata_", "", name.lower())


def _make_join_index(keys: pd.DataFrame) -> pd.MultiIndex:
    levels = []
    for name, column in keys.items():
        codes, values = column.factorize(use_na_sentinel=False)
        if _normalize_name(str(name)) == "well":
            values = map(normalize_well, values)
        levels.append(np.array(list(map(normalize_value, values)), object)[codes])
    return pd.MultiIndex.from_arrays(levels)
