"""Read one or several tables of cells as one, joined with their plate map."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from nested_decoder._utils.column_roles import has_identifier_name, is_measurement
from nested_decoder._utils.fast_tables import is_numeric_column
from nested_decoder._utils.paths import expand_paths
from nested_decoder._utils.table_numbers import parse_numbers
from nested_decoder._utils.text_tables import find_columns
from nested_decoder._utils.wells import find_well_keys
from nested_decoder.cells._plate_map import join_columns, join_plate_map
from nested_decoder.cli._sample_tables import parse_categories, read_sample_table

_FILE_COLUMN = "file"


class CellTable:
    """``rows`` is indexed by line number or, for several files, by "LINE (FILE)".

    ``names`` are the columns that match ``[*features, *columns]``.
    """

    def __init__(
        self,
        patterns: Sequence[str],
        columns: list[str],
        plate_map: Path | None,
        features: Sequence[str] = (),
    ) -> None:
        paths = [Path(path) for pattern in patterns for path in expand_paths(pattern)]
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError(f"The tables {list(patterns)} name a file more than once.")
        self.source = paths[0] if len(paths) == 1 else Path("the tables")
        self.annotation_columns: list[str] = []
        # The plate map, or the file name, may supply the requested columns.
        optional_columns = columns if plate_map else [_FILE_COLUMN] * (len(paths) > 1)
        contents = [
            read_sample_table(path, columns, features, optional_columns)
            for path in paths
        ]
        tables, requested_names = [table for table, _ in contents], contents[0][1]
        self.rows = (
            tables[0]
            if len(paths) == 1
            else _concatenate_tables(tables, paths, columns)
        )
        if plate_map is not None:
            self._join_plate_map(plate_map)
        names = find_columns(list(self.rows), requested_names)
        if names is None:
            raise ValueError(
                f"The columns {columns} must be in {self.source} or in {plate_map}."
            )
        self.names = names

    def _join_plate_map(self, plate_map: Path) -> None:
        keys = find_well_keys(self.rows)
        if not keys:
            raise ValueError(
                f"--plate-map requires a well column in {self.source}, such as "
                "Metadata_Well."
            )
        annotations = join_plate_map(self.rows, plate_map, keys).fillna("")
        for name in annotations:
            if shared := find_columns(list(self.rows), [name]):
                raise ValueError(
                    f"{self.source} and {plate_map} both have a column {shared[0]!r}. "
                    "Remove it from one of them."
                )
        self.annotation_columns, attrs = list(annotations), self.rows.attrs
        self.rows = pd.concat([self.rows, annotations], axis=1)
        self.rows.attrs = attrs

    def parse_keys(self, names: list[str]) -> np.ndarray:
        """Return the values of one column, or those of several joined by slashes."""
        columns = {
            name: parse_categories(self.rows[name].astype(str), self.source)
            for name in names
        }
        if len(names) == 1:
            return columns[names[0]]
        return join_columns(pd.DataFrame(columns)).to_numpy(str)

    def match_columns(self, patterns: list[str] | None, option_name: str) -> list[str]:
        """Return the columns that ``patterns`` name, with the wildcards * and ?."""
        names, matches = list(self.rows), []
        for pattern in patterns or []:
            # The columns of a table without a header are named "#1", "#2" and so on.
            found = (
                find_columns(names, [f"#{pattern}"])
                or find_columns(names, [pattern])
                or [
                    name for name in names if fnmatchcase(name.lower(), pattern.lower())
                ]
            )
            if not found:
                raise ValueError(
                    f"{option_name} {pattern!r} matches no column of {self.source}."
                )
            matches += found
        return list(dict.fromkeys(matches))


def _concatenate_tables(
    tables: list[pd.DataFrame], paths: list[Path], columns: list[str]
) -> pd.DataFrame:
    names, parts = list(tables[0]), []
    name_by_lowercase = {name.lower(): name for name in names}
    for table, path in zip(tables, paths, strict=True):
        if list(table) != names:
            table = table.rename(columns=lambda n: name_by_lowercase.get(n.lower(), n))
        # An absent measurement would be imputed, and so identify the file.
        for name in set(table).symmetric_difference(names):
            column = (table if name in table else tables[0])[name]
            if is_measurement(name) or (
                is_numeric_column(column) and not has_identifier_name(name)
            ):
                raise ValueError(
                    f"Only one of {paths[0]} and {path} has the column {name!r}. The "
                    "tables must have the same numeric columns."
                )
        parts.append(_parse_text_numbers(table, path, columns))
    text_columns = {
        name for part in parts for name in part if part[name].dtype.kind not in "iuf"
    }
    for part, path in zip(parts, paths, strict=True):
        for name in text_columns & set(part):
            part[name] = part[name].astype(object).fillna("").astype(str)
        part.index = pd.Index([f"{line} ({path})" for line in part.index])
    rows = pd.concat(parts).fillna(dict.fromkeys(text_columns, ""))
    if find_columns(list(rows), [_FILE_COLUMN]) is None:
        files = np.repeat(list(map(str, paths)), list(map(len, parts)))
        rows = pd.concat(
            [rows, pd.Series(files, rows.index, name=_FILE_COLUMN)], axis=1
        )
    rows.attrs = {"separator": ","}
    return rows


def _parse_text_numbers(
    table: pd.DataFrame, path: Path, text_columns: list[str]
) -> pd.DataFrame:
    """Parse the numbers of each file separately, because their formats may differ."""
    names = [
        name
        for name, column in table.items()
        if column.dtype.kind not in "iuf"
        and name.lower() not in map(str.lower, text_columns)
        and not has_identifier_name(name)
        and is_numeric_column(column)
    ]
    # An invalid number is reported later, unless its column is ignored.
    with suppress(ValueError):
        if names:
            numbers = parse_numbers(table[names], table.attrs["separator"], path)
            return table.assign(**numbers.set_axis(table.index))
    return table
