"""Join the tables of a CellProfiler SQLite database into one row per cell."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

from nested_decoder._utils.warn import emit_warning

_IMAGE_KEYS = ("TableNumber", "ImageNumber")
_ANNOTATION_PATTERN = re.compile("(Image_)?(Metadata|FileName|PathName)_")
_OBJECT_KEY = "ObjectNumber"


def read_database(path: Path) -> pd.DataFrame:
    """Return the objects with their image's metadata, or a database's only table.

    Measurements of whole images are omitted, because they identify the field.
    """
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
        names = [name for (name,) in db.execute(query)]

        def read_rows(name: str, limit: int = -1) -> pd.DataFrame:
            quoted_name = name.replace('"', '""')
            return pd.read_sql(f'SELECT * FROM "{quoted_name}" LIMIT {limit}', db)

        if len(names) == 1:
            return read_rows(names[0])
        image_names = [name for name in names if re.fullmatch("(.*Per_)?Image", name)]
        if len(image_names) != 1:
            raise ValueError(
                "expected a single table, or CellProfiler's tables with one Per_Image "
                f"table; got {names}"
            )
        images = read_rows(image_names[0])
        prefix = image_names[0].removesuffix("Image")
        objects = {
            name.removeprefix(prefix): read_rows(name)
            for name in names
            if name.startswith(prefix)
            and _find_number_column(read_rows(name, 0), name.removeprefix(prefix))
        }
    if not objects:
        raise ValueError(f"none of the tables {names} has one row per object")
    keys = [key for key in _IMAGE_KEYS if key in images]
    annotations = images[[*keys, *filter(_ANNOTATION_PATTERN.match, images)]]
    cells = _join_objects(objects, keys)
    cells = cells.drop(columns=annotations.columns.drop(keys), errors="ignore")
    return cells.merge(annotations, "left", keys, validate="many_to_one")


def _find_number_column(table: pd.DataFrame, name: str) -> str | None:
    candidates = (_OBJECT_KEY, f"{name}_Number_Object_Number")
    column = next((item for item in candidates if item in table), None)
    return column if "ImageNumber" in table else None


def _join_objects(objects: dict[str, pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """Join by CellProfiler's Parent columns, and otherwise by the object number."""
    tables = {}
    for name, table in objects.items():
        table = table.assign(
            **{f"{name}_{_OBJECT_KEY}": table[_find_number_column(table, name)]}
        )
        tables[name] = table.drop(columns=_OBJECT_KEY, errors="ignore")
    for name in _find_child_objects(tables, keys):
        emit_warning(f"Left out the table of {name}, which has several rows per cell.")
        del tables[name]
    joined_names = [next(iter(tables))]
    cells = tables.pop(joined_names[0])
    while tables:
        name, left_key, right_key = _find_link(cells, joined_names, tables, keys)
        table, row_count = tables.pop(name), len(cells)
        table = table[[*keys, *table.columns.difference(cells.columns, sort=False)]]
        cells = cells.merge(
            table, left_on=[*keys, left_key], right_on=[*keys, right_key]
        )
        if unmatched_count := max(row_count, len(table)) - len(cells):
            emit_warning(
                f"Left out {unmatched_count} objects that have no match between {name} "
                f"and {joined_names}."
            )
        joined_names.append(name)
    return cells


def _find_child_objects(tables: dict[str, pd.DataFrame], keys: list[str]) -> list[str]:
    """Return the objects, such as spots, of which one parent can have several."""
    children = []
    for name, table in tables.items():
        columns = [f"{name}_Parent_{parent}" for parent in tables]
        if any(
            table[table[column] > 0].duplicated([*keys, column]).any()
            for column in columns
            if column in table
        ):
            children.append(name)
    return children


def _find_link(
    cells: pd.DataFrame,
    joined_names: list[str],
    tables: dict[str, pd.DataFrame],
    keys: list[str],
) -> tuple[str, str, str]:
    """Return the next table's name, and the matching columns of ``cells`` and of it."""
    for name, table in tables.items():
        for joined in joined_names:
            if (column := f"{joined}_Parent_{name}") in cells:
                return name, column, f"{name}_{_OBJECT_KEY}"
            if (column := f"{name}_Parent_{joined}") in table:
                return name, f"{joined}_{_OBJECT_KEY}", column
    name, table = next(iter(tables.items()))
    left_key, right_key = (f"{item}_{_OBJECT_KEY}" for item in (joined_names[0], name))
    left, right = (
        set(rows[[*keys, key]].itertuples(index=False, name=None))
        for rows, key in ((cells, left_key), (table, right_key))
    )
    if left != right:
        raise ValueError(
            f"the objects {joined_names} and {name} have no Parent column and differ "
            "in their numbers, so they cannot be matched"
        )
    return name, left_key, right_key
