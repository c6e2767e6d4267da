"""Select the BOLD files of a subject by their BIDS entities."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nested_decoder.fmri._masking.file_names import parse_entities
from nested_decoder.fmri._masking.images import open_images, stream_volumes
from nested_decoder.fmri._runs.surface_runs import is_gifti

_ENTITY_KEYS = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "ceagent": "ce",
    "reconstruction": "rec",
    "direction": "dir",
    "resolution": "res",
    "density": "den",
    "hemisphere": "hemi",
    "description": "desc",
}
EntityFilter = dict[str, list[str | None]]  # the allowed values of each entity


def normalize_filters(filters: Mapping[str, Any]) -> EntityFilter:
    """Return ``filters`` with short entity names and lists of normalized values."""
    normalized_filters: EntityFilter = {}
    for name, values in filters.items():
        key = _ENTITY_KEYS.get(name.lower(), name.lower())
        is_single = isinstance(values, str) or not isinstance(values, Iterable)
        normalized_filters[key] = [
            _normalize_value(key, value)
            for value in ([values] if is_single else values)
        ]
    return normalized_filters


def _normalize_value(key: str, value: Any) -> str | None:
    if value is None:
        return None
    text = str(value).removeprefix(f"{key}-")
    return str(int(text)) if text.isdecimal() else text


def matches_filter(path: Path, entity_filter: EntityFilter) -> bool:
    entities = parse_entities(path)
    return all(
        _normalize_value(key, entities.get(key)) in values
        for key, values in entity_filter.items()
    )


def parse_excluded_run(entry: Any) -> EntityFilter:
    """Parse a run number, or entities such as "ses-02_run-3"."""
    text = str(entry)
    entities = {"run": text} if text.isdecimal() else parse_entities(Path(text))
    if not entities:
        raise ValueError(
            "exclude_runs must contain run numbers, or entities such as "
            f"'ses-02_run-3'; got {entry!r}."
        )
    return normalize_filters(entities)


def select_runs(
    paths: list[Path], entity_filter: EntityFilter, description: str
) -> list[Path]:
    """Return the matching paths: volumes if there are any, and otherwise surfaces.

    ``description`` starts the error message if none matches.
    """
    for key, values in entity_filter.items():
        available_values = sorted({parse_entities(path).get(key, "") for path in paths})
        paths = [path for path in paths if matches_filter(path, {key: values})]
        if not paths and available_values:
            raise ValueError(
                f"{description} with {key} in {values}; the runs have "
                f"{list(filter(None, available_values)) or 'no such entity'}."
            )
    if not paths:
        raise ValueError(f"{description}.")
    paths = [path for path in paths if not is_gifti(path)] or paths
    for key in ("space", "res", "den", "echo", "part"):
        entity_values = sorted(
            {parse_entities(path).get(key, "none") for path in paths}
        )
        if len(entity_values) > 1:
            remedy = "space=" if key == "space" else f"filters={{{key!r}: ...}}"
            raise ValueError(
                f"The runs must have one value of the entity {key!r}, got "
                f"{entity_values}. Pass {remedy}."
            )
    return paths


def drop_excluded_runs(
    paths: list[Path], all_paths: list[Path], excluded_runs: Sequence[Any]
) -> list[Path]:
    """Drop ``excluded_runs``, each of which must match one of ``all_paths``.

    An entry that names another subject is ignored, so one list serves a whole study.
    """
    for entry in excluded_runs:
        entity_filter = parse_excluded_run(entry)
        if "sub" in entity_filter and not matches_filter(
            all_paths[0], {"sub": entity_filter["sub"]}
        ):
            continue
        if not any(matches_filter(path, entity_filter) for path in all_paths):
            raise ValueError(
                f"exclude_runs contains {entry!r}, which matches no run. The first run "
                f"is {all_paths[0].name}."
            )
        paths = [path for path in paths if not matches_filter(path, entity_filter)]
    if not paths:
        raise ValueError(f"exclude_runs={list(excluded_runs)} excludes every run.")
    return paths


def has_uncompressed_copy(path: Path, paths: list[Path]) -> bool:
    if path.suffix != ".gz" or path.with_suffix("") not in paths:
        return False
    compressed, uncompressed = open_images([path, path.with_suffix("")])
    batch_pairs = zip(
        stream_volumes(compressed), stream_volumes(uncompressed), strict=True
    )
    if compressed.shape != uncompressed.shape or not all(
        np.array_equal(left, right, equal_nan=True)
        for (left, _), (right, _) in batch_pairs
    ):
        raise ValueError(
            f"{path} and {path.stem} are files of the same acquisition, but "
            "their data differ. Remove one of them."
        )
    return True
