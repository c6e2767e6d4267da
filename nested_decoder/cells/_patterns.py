"""Extract metadata from file names, with the named groups of a regular expression."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from nested_decoder.cells._channels import CHANNEL_GROUP, Z_GROUP
from nested_decoder.cells._notes import make_count_note


def compile_pattern(pattern: str | re.Pattern[str], parameter: str) -> re.Pattern[str]:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise ValueError(
            f"{parameter} must be a regular expression, got {pattern!r}: {error}."
        ) from error
    if "path" in regex.groupindex:
        raise ValueError(f"{parameter} must not have a group named 'path'.")
    return regex


def search_path(regex: re.Pattern[str], path: Path, root: Path) -> re.Match[str] | None:
    """Search the name or, if ``regex`` has a slash, the path relative to ``root``."""
    if "/" not in regex.pattern:
        return regex.search(path.name)
    relative_path = path.relative_to(root) if path.is_relative_to(root) else path
    return regex.search(relative_path.as_posix())


def match_paths(
    paths: Sequence[Path], root: Path, regex: re.Pattern[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return ``path`` and the named groups of each match, and a note on the others."""
    rows = {
        index: {"path": path, **match.groupdict("")}
        for index, path in enumerate(paths)
        if (match := search_path(regex, path, root))
    }
    if not rows:
        raise ValueError(
            f"The pattern {regex.pattern!r} matches none of the {len(paths)} images in "
            f"{root}, such as {paths[0].name}."
        )
    table = pd.DataFrame(list(rows.values())).rename(
        columns=lambda name: name.lower() if _is_plane_group(name) else name
    )
    other_names = [path.name for index, path in enumerate(paths) if index not in rows]
    note = make_count_note("Images that do not match pattern", other_names)
    return table, [note] * bool(other_names)


def get_identifying_groups(names: Collection[str]) -> list[str]:
    """Return the groups that identify an image, and not one of its planes."""
    return [name for name in names if name != "path" and not _is_plane_group(name)]


def remove_plane_groups(regex: re.Pattern[str], path: Path, root: Path) -> str:
    """Return ``path`` without its channel and z slice."""
    match = search_path(regex, path, root)
    assert match is not None
    text = match.string
    spans = [match.span(name) for name in regex.groupindex if _is_plane_group(name)]
    for start, stop in sorted(spans, reverse=True):
        text = text[:start] + text[stop:]
    return text if "/" in regex.pattern else f"{path.parent}/{text}"


def _is_plane_group(name: str) -> bool:
    return name.lower() in (CHANNEL_GROUP, Z_GROUP)
