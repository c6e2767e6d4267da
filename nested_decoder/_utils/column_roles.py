"""Classify table columns as measurements, identifiers, counters or positions."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

_CELLPROFILER_MEASUREMENT = re.compile(
    "(^|_)(AreaShape|Intensity|Texture|Granularity|RadialDistribution|Correlation|"
    "Colocalization|Neighbors|ObjectSkeleton|Skeleton|Children|Math|Distance|Count|"
    "AreaOccupied|ImageQuality|Threshold|Classify|Overlap|Worm|TrackObjects)_",
    re.IGNORECASE,
)
_CELLPROFILER_IDENTIFIER = re.compile(
    "(^|_)(Metadata|FileName|PathName|URL|MD5Digest|ExecutionTime|ModuleError)_|"
    "(^|_)(Location|Parent)_|(Object|Image)_?Number|TrackObjects_Label|"
    "(^|_)Group_(Index|Number|Length)",
    re.IGNORECASE,
)
# The patterns below match the output of _normalize_name.
_AXIS = r"([xyz]|row|col|column|\d)"
_POSITION_NAME = re.compile(
    rf".*\b(centroid|cent(er|re)|location|pos(ition)?|coord\w*|bbox|bounding box)"
    rf"( \w+)? {_AXIS}\b.*|"
    rf"(.* )?{_AXIS} (centroid|cent(er|re)|location|pos(ition)?|coord\w*)\b.*|"
    r"[xyz]m|b[xy]|(feret|stage) ?[xy]|[xyz] ?(start|min|max|px|pixels?|[uµμ]m)|"
    r"(min|max) (row|col)|time|timestamp|date|onset|acquisition (time|date)"
)
_ENTITY = (
    "(well|plate|site|field|fov|frame|slice|tile|row|col|column|label|object|cell|roi|"
    "image|track|trial|run|session|subject|participant|donor|sample|batch|block|"
    "position|series|order)"
)
_IDENTIFIER_NAME = re.compile(rf"(.* )?id|id .*|{_ENTITY}id|unnamed \d+")
_INTEGER_IDENTIFIER_NAME = re.compile(
    rf"(?!.*euler)(.* )?(index|idx|no|nr|num|number)|(well |plate )?{_ENTITY}|"
)
# The key of DataFrame.attrs that lists the columns known to be measurements.
MEASUREMENT_COLUMNS_KEY = "measurement_columns"
_MIN_ROW_COUNT = 12  # shorter sequences can be monotonic by chance


def _normalize_name(name: str) -> str:
    """Return the words of ``name`` in lowercase, separated by single spaces."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced_name.lower()))


def has_identifier_name(name: str) -> bool:
    words = _normalize_name(name)
    return bool(
        _CELLPROFILER_IDENTIFIER.search(name)
        or _POSITION_NAME.fullmatch(words)
        or _IDENTIFIER_NAME.fullmatch(words)
    )


def is_measurement(name: str) -> bool:
    """Return True for CellProfiler measurements, except positions and identifiers."""
    has_measurement_category = bool(_CELLPROFILER_MEASUREMENT.search(name))
    return has_measurement_category and not has_identifier_name(name)


def find_identifier_columns(
    table: pd.DataFrame, groups: np.ndarray | None
) -> list[str]:
    """Return the numeric columns that are identifiers, counters or positions."""
    coordinate_columns = _find_coordinate_columns(table)
    first_rows = table.iloc[: 10 * _MIN_ROW_COUNT].to_numpy(float)
    with np.errstate(invalid="ignore"):
        may_be_integer = ~(first_rows % 1 > 0).any(axis=0)
    return [
        name
        for index, name in enumerate(table.columns)
        if name in coordinate_columns
        or has_identifier_name(str(name))
        or (may_be_integer[index] and _is_counter(name, table.iloc[:, index], groups))
    ]


def _find_coordinate_columns(table: pd.DataFrame) -> Iterable[str]:
    """Return the non-negative columns named x, y or z, if they include x and y."""
    axis_by_name = {
        name: str(name).lower()
        for name in table
        if str(name).lower() in ["x", "y", "z"]
    }
    names = [name for name in axis_by_name if not (table[name].to_numpy() < 0).any()]
    return names if {"x", "y"} <= {axis_by_name[name] for name in names} else []


def _is_counter(name: str, column: pd.Series, groups: np.ndarray | None) -> bool:
    if is_measurement(str(name)):
        return False
    if _INTEGER_IDENTIFIER_NAME.fullmatch(_normalize_name(str(name))):
        return True
    values = column.dropna().to_numpy(float)
    if len(values) < _MIN_ROW_COUNT or not np.isfinite(values).all():
        return False
    partitions = [[values]]
    if groups is not None and len(values) == len(groups):
        partitions.append(
            [segment.to_numpy(float) for _, segment in column.groupby(groups)]
        )
    return any(map(_is_counter_sequence, partitions))


def _is_counter_sequence(segments: list[np.ndarray]) -> bool:
    """Return whether ``segments`` hold counter values.

    A counter may skip values, restart, repeat values or be shuffled.
    """
    differences = np.concatenate([np.diff(segment) for segment in segments])
    if (
        len(differences) < _MIN_ROW_COUNT - 1
        or len(np.unique(np.concatenate(segments))) < 3
    ):
        return False
    nonzero_differences = differences[differences != 0]
    return bool(
        max(np.mean(differences > 0), np.mean(differences < 0)) >= 0.9
        or (len(nonzero_differences) > 2 and np.mean(nonzero_differences == 1) >= 0.75)
        or all(
            len(np.unique(segment)) == len(segment) > np.ptp(segment) / 1.25
            for segment in segments
        )
    )
