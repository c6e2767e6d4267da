"""Parse well names, and find the columns that hold wells and plates."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

WELL_COLUMN_PATTERN = re.compile(r"(.*metadata_)?well([_ ]?(id|name))?", re.IGNORECASE)
PLATE_COLUMN_PATTERN = re.compile(
    r"(.*metadata_)?plate([_ ]?(id|name|barcode))?", re.IGNORECASE
)
_WELL_PATTERN = re.compile(r"([A-Z]|A[A-F])[ _-]*0*([1-9]\d?)", re.IGNORECASE)
_NUMERIC_WELL_PATTERN = re.compile(r"r0*([1-9]\d?)[_-]?c0*([1-9]\d?)", re.IGNORECASE)
_LETTER_COUNT = 26


def parse_well(name: Any) -> tuple[int, int] | None:
    """Return the 0-based row and column of "A01", "a1" or "r01c01"; otherwise None."""
    text = str(name).strip()
    if match := _NUMERIC_WELL_PATTERN.fullmatch(text):
        return int(match[1]) - 1, int(match[2]) - 1
    if match := _WELL_PATTERN.fullmatch(text):
        row = ord(match[1][-1].upper()) - ord("A") + _LETTER_COUNT * (len(match[1]) - 1)
        return row, int(match[2]) - 1
    return None


def format_plate_row(row: int) -> str:
    """Return "A" for row 0, and "AA" for row 26."""
    return "A" * (row // _LETTER_COUNT) + chr(ord("A") + row % _LETTER_COUNT)


def normalize_well(name: Any) -> str:
    """Return the spelling "A01" of a well; any other name is returned as text."""
    position = parse_well(name)
    if position is None:
        return str(name)
    return f"{format_plate_row(position[0])}{position[1] + 1:02}"


def find_column(names: Iterable[str], pattern: re.Pattern[str]) -> str | None:
    return next(filter(pattern.fullmatch, names), None)


def find_well_keys(names: Iterable[str]) -> list[str]:
    """Return the plate column, if any, and the well column; [] without wells."""
    names = list(names)
    well_column = find_column(names, WELL_COLUMN_PATTERN)
    if well_column is None:
        return []
    return [*filter(None, [find_column(names, PLATE_COLUMN_PATTERN)]), well_column]
