"""Parse BIDS file names, resolve inheritance, and detect duplicate acquisitions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nilearn.interfaces.bids import parse_bids_filename

_EXTENSION_PATTERN = re.compile(
    r"\.((nii|img|hdr|mgz|mgh)(\.\w+)?|(func\.)?gii)$", re.IGNORECASE
)
_INDEX_ENTITIES = ("run", "echo")
# Files that differ only in other entities are versions of the same acquisition.
_ACQUISITION_ENTITIES = ("sub", "ses", "task", "acq", "ce", "dir", "run")


def strip_extension(path: Path) -> str:
    return _EXTENSION_PATTERN.sub("", path.name)


def parse_entities(path: Path) -> dict[str, str]:
    pairs = re.findall(r"(?:^|_)([a-z]+)-([^_.]+)", path.name)
    return {key: normalize_entity(key, value) for key, value in pairs}


def normalize_entity(key: str, value: Any) -> str:
    """Remove the zero padding of an index, which fMRIPrep may have dropped."""
    text = str(value)
    return str(int(text)) if key in _INDEX_ENTITIES and text.isdigit() else text


def find_inherited_files(
    directory: Path, entities: Mapping[str, str | None], suffix: str
) -> list[Path]:
    """Return the files that apply under BIDS inheritance, most specific first.

    ``suffix`` includes the extension.
    """
    paths = []
    for search_directory in (directory, *directory.parents):
        matches = []
        for path in sorted(search_directory.glob(f"*{suffix}")):
            parsed_name = parse_bids_filename(path)
            file_entities = {
                key: value and normalize_entity(key, value)
                for key, value in parsed_name["entities"].items()
            }
            has_suffix = f"{parsed_name['suffix']}.{parsed_name['extension']}" == suffix
            if has_suffix and file_entities.items() <= entities.items():
                matches.append(path)
        paths += sorted(matches, key=lambda path: -len(parse_entities(path)))
        if not search_directory.name.startswith(("func", "ses-", "sub-")):
            break
    return paths


def check_one_file_per_acquisition(
    images: Sequence[Any], groups: Sequence[Any], remedy: str
) -> None:
    """Raise if two images in different groups have file names of one acquisition."""
    first_by_acquisition: dict[Any, tuple[Path, Any]] = {}
    for image, group in zip(images, groups, strict=True):
        filename = getattr(image, "get_filename", str)()
        if not filename:
            continue
        path = Path(filename).absolute()
        entities, stem = parse_entities(path), strip_extension(path)
        key: Any = (path.parent, stem)
        if {"sub", "task"} <= set(entities) and "bold" in stem.split("_"):
            key = tuple(map(entities.get, _ACQUISITION_ENTITIES))
        first_path, first_group = first_by_acquisition.setdefault(key, (path, group))
        # Equal names in two directories may be two sessions; those are compared by
        # content elsewhere.
        is_same_acquisition = (
            first_path.parent == path.parent or strip_extension(first_path) != stem
        )
        if first_group != group and is_same_acquisition:
            raise ValueError(
                f"{first_path} and {path} are two files of the same acquisition, so "
                f"training and test data would overlap. {remedy}"
            )
