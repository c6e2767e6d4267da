"""Annotate fields with their plate map, labels, groups and blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._utils.metadata import join_metadata
from nested_decoder._utils.text_tables import (
    check_name_collisions,
    convert_numeric_columns,
    find_columns,
)
from nested_decoder._utils.validation import format_values, suggest_closest_match
from nested_decoder._utils.wells import (
    PLATE_COLUMN_PATTERN,
    find_column,
    find_well_keys,
    format_plate_row,
    normalize_well,
    parse_well,
)
from nested_decoder.cells._notes import make_count_note
from nested_decoder.cells._patterns import get_identifying_groups
from nested_decoder.cells._plate_map import (
    PlateMap,
    find_blank_cells,
    join_columns,
    join_plate_map,
    normalize_value,
)


class FieldTable:
    """One row per field. ``notes`` counts what was left out."""

    def __init__(self, fields: pd.DataFrame, plate_map: PlateMap | None) -> None:
        """``fields`` has the column ``path`` and the named groups of the pattern."""
        self.notes: list[str] = []
        self.labels: pd.Series | None = None
        self._name_columns = get_identifying_groups(list(fields))
        self.table = _add_well_column(fields.assign(path=fields["path"].map(str)))
        self._annotation_columns: list[str] = []
        self._is_text_file = not isinstance(plate_map, pd.DataFrame)
        if plate_map is not None:
            self._join_plate_map(plate_map)
        self.table = _add_position_columns(self.table)

    def _join_plate_map(self, plate_map: PlateMap) -> None:
        keys = get_identifying_groups(list(self.table))
        if not keys:
            raise ValueError(
                "plate_map requires a pattern with a named group, such as "
                "(?P<well>[A-P]\\d+), that is also a column of plate_map."
            )
        # Row and column are spelled in many ways, and are redundant with the well.
        if find_well_keys(keys) and not find_well_keys(self._name_columns):
            keys = [key for key in keys if key not in _find_position_columns(keys)]
        annotations = join_plate_map(self.table, plate_map, keys)
        if unused := annotations.attrs.pop("unused"):
            self.notes.append(make_count_note("Plate map rows without images", unused))
        previous_columns = list(self.table)
        self.table = join_metadata(self.table, annotations)
        self._annotation_columns = list(self.table.columns.drop(previous_columns))

    @property
    def blocks(self) -> pd.Series:
        """The well of each field or, without wells, the field itself."""
        keys = find_well_keys(self.table)
        if not keys:
            return join_columns(self.table[self._name_columns or ["path"]])
        wells = self.table[keys[-1]].map(normalize_well)
        return join_columns(self.table[keys].assign(**{keys[-1]: wells}))

    @property
    def metadata(self) -> pd.DataFrame:
        table, keys = self.table, find_well_keys(self.table)
        if len(keys) > 1 and table[keys[0]].nunique() > 1:
            # permutation_test finds its blocks in one column with such a name.
            table = join_metadata(table, self.blocks.to_frame("well_id"))
        if not self._is_text_file:
            return table
        annotations = table[self._annotation_columns].fillna("")
        return table.assign(**convert_numeric_columns(annotations))

    def select_labeled(self, label_column: str, conditions: Any) -> None:
        """Keep the fields that have a label, which must be one of ``conditions``."""
        (name,) = self._find_columns([label_column], "label_column")
        labels = self.table[name]
        is_labeled = ~find_blank_cells(labels)
        if not is_labeled.any():
            raise ValueError(f"label_column={label_column!r} is blank for all fields.")
        if conditions is not None:
            texts = labels.map(normalize_value)
            requested = [normalize_value(item) for item in np.ravel(conditions)]
            if not requested or not set(requested) <= set(texts[is_labeled]):
                raise ValueError(
                    f"conditions must be values of {name}, "
                    f"{format_values(labels[is_labeled].unique())}; got {conditions!r}."
                )
            is_labeled &= texts.isin(requested)
        if not is_labeled.all():
            unit = "Wells" if find_well_keys(self.table) else "Fields"
            selected = "selected " * (conditions is not None)
            description = f"{unit} without a {selected}label, left for prediction"
            self.notes.append(
                make_count_note(description, self.blocks[~is_labeled].unique())
            )
        self.table = self.table[is_labeled]
        self.labels = _convert_categories(labels[is_labeled], "label")

    def make_groups(self, group_column: str | Sequence[str] | None) -> pd.Series:
        """By default, the plates if there are several, and otherwise the blocks."""
        if group_column is None:
            plate_column = find_column(self.table, PLATE_COLUMN_PATTERN)
            if plate_column is None or self.table[plate_column].nunique() < 2:
                return self.blocks
            group_column = plate_column
        names = self._find_columns(np.ravel(group_column).tolist(), "group_column")
        is_blank = find_blank_cells(self.table[names]).any(axis=1)
        if is_blank.any() and self.labels is not None:
            raise ValueError(
                f"group_column {names} is blank for the labeled field "
                f"{self.table['path'][is_blank].iloc[0]}."
            )
        if len(names) == 1 and not is_blank.any():
            return _convert_categories(self.table[names[0]], "group")
        return join_columns(self.table[names].fillna("n/a"))

    def _find_columns(self, requested_columns: list[str], parameter: str) -> list[str]:
        columns = list(self.table)
        names = find_columns(columns, requested_columns)
        if names is None:
            raise ValueError(
                f"{parameter} must name groups of pattern or columns of plate_map, "
                f"{columns[1:]}; got {requested_columns}."
                f"{suggest_closest_match(requested_columns[0], columns)}"
            )
        return names


def _convert_categories(values: pd.Series, description: str) -> pd.Series:
    check_name_collisions(values, description)
    values = values.astype(object).infer_objects()
    # A DataFrame stores integers as floats if some are missing.
    is_integral = values.dtype.kind == "f" and (values % 1 == 0).all()
    return values.astype(int) if is_integral else values


def _find_position_columns(names: Sequence[str]) -> list[str]:
    """Return the names of the row and the column group, or []."""
    names = list(names)
    return (
        find_columns(names, ["row", "column"])
        or find_columns(names, ["row", "col"])
        or []
    )


def _add_well_column(table: pd.DataFrame) -> pd.DataFrame:
    """Derive the well from groups for the row and the column, as in "r02c03"."""
    names = _find_position_columns(list(table))
    if find_well_keys(table) or not names:
        return table
    wells = [
        normalize_well(f"r{row}c{column}" if row.isdigit() else row + column)
        for row, column in table[names].itertuples(index=False)
    ]
    return table.assign(well=wells)


def _add_position_columns(table: pd.DataFrame) -> pd.DataFrame:
    keys = find_well_keys(table)
    positions = table[keys[-1]].map(parse_well) if keys else None
    if positions is None or positions.isna().any():
        return table
    columns = {
        "plate_row": [format_plate_row(row) for row, _ in positions],
        "plate_column": [column + 1 for _, column in positions],
    }
    return table.assign(**{k: v for k, v in columns.items() if k not in table})
