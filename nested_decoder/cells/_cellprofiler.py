"""Read CellProfiler tables and match their rows to images."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nested_decoder._utils.column_roles import is_measurement
from nested_decoder._utils.table_numbers import parse_numbers
from nested_decoder._utils.text_tables import read_table

_FILE_NAME_COLUMN_PATTERN = re.compile("^(image_)?file[_ ]?name|^path$", re.IGNORECASE)


def find_measurement_columns(table: pd.DataFrame) -> list[str]:
    names = [name for name in table.columns if is_measurement(str(name))]
    if not names:
        raise ValueError(
            "The table has no CellProfiler measurements (AreaShape_*, Intensity_*, "
            "Texture_* and so on). For other features, use NestedSearchCV."
        )
    return names


def read_cellprofiler_table(path: Path, image_paths: Sequence[Path]) -> pd.DataFrame:
    """Return one row of measurements per image, matched by file name."""
    table = read_table(
        path,
        lambda names: (
            len(names) > 1 and any(map(_FILE_NAME_COLUMN_PATTERN.search, names))
        ),
        "a file_name or FileName_* column",
        is_text_column=lambda name: not is_measurement(name),
    )
    image_names = pd.Index([image_path.name for image_path in image_paths])
    name_columns = [
        table[column].str.replace(r".*[\\/]", "", regex=True)
        for column in filter(_FILE_NAME_COLUMN_PATTERN.search, table.columns)
    ]
    row_names = max(name_columns, key=lambda column: image_names.isin(column).sum())
    matched_names = row_names[row_names.isin(image_names)]
    for problem, invalid_names in (
        ("have no row", image_names[~image_names.isin(matched_names)]),
        ("have several rows", matched_names[matched_names.duplicated()].to_numpy()),
        (
            "have duplicate file names, so they match no unique row",
            image_names[image_names.duplicated()],
        ),
    ):
        if len(invalid_names):
            raise ValueError(
                f"{len(invalid_names)} images, such as {invalid_names[0]}, "
                f"{problem} in {path}."
            )
    measurements = table.loc[matched_names.index, find_measurement_columns(table)]
    numbers = parse_numbers(measurements, table.attrs["separator"], path)
    return numbers.set_axis(matched_names).loc[image_names].reset_index(drop=True)
