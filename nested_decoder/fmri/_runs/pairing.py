"""Pair each run's image with its tables."""

from __future__ import annotations

import re
from os import PathLike
from typing import Any

from nested_decoder._utils.paths import expand_paths


def expand_sources(sources: Any) -> list[Any]:
    """Return one source per run, with glob patterns expanded."""
    if isinstance(sources, str | PathLike):
        return expand_paths(sources)
    items = sources if isinstance(sources, list | tuple) else [sources]
    return [
        source
        for item in items
        for source in (expand_sources(item) if _contains_only_paths(item) else [item])
    ]


def _contains_only_paths(item: Any) -> bool:
    """Return whether ``item`` is a path or several, such as two hemispheres."""
    items = item if isinstance(item, list | tuple) else [item]
    return all(isinstance(path, str | PathLike) for path in items)


def pair_tables_with_runs(
    images: list[Any], tables: list[Any], parameter_name: str
) -> list[Any]:
    """Return ``tables`` in the order of ``images``.

    They are paired by run number if every path has one, and by position otherwise.
    """
    if len(tables) != len(images):
        raise ValueError(
            f"Expected one {parameter_name} table per run, got {len(tables)} tables "
            f"for {len(images)} runs."
        )
    image_keys, table_keys = _parse_run_keys(images), _parse_run_keys(tables)
    if image_keys is None or table_keys is None:
        return tables
    for image, key in zip(images, image_keys, strict=True):
        if key not in table_keys:
            raise ValueError(
                f"No {parameter_name} table has the run number of {image}."
            )
    return [tables[table_keys.index(key)] for key in image_keys]


def _parse_run_keys(sources: list[Any]) -> list[tuple[str, int]] | None:
    """Return (session, run) for each path, or None if any is missing or repeated."""
    keys = []
    for source in sources:
        path = str(source) if isinstance(source, str | PathLike) else ""
        run_numbers = re.findall(r"run[-_ ]?(\d+)", path, re.IGNORECASE)
        if not run_numbers:
            return None
        sessions = re.findall(r"ses-([a-zA-Z0-9]+)", path)
        keys.append((sessions[-1].zfill(20) if sessions else "", int(run_numbers[-1])))
    return keys if len(set(keys)) == len(keys) else None
