"""Find the label mask of each field, and read it."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from nested_decoder.cells._channels import ImageFiles, get_first_path
from nested_decoder.cells._listing import MASK_SUFFIX_PATTERN, find_image_files
from nested_decoder.cells._patterns import (
    compile_pattern,
    get_identifying_groups,
    search_path,
)
from nested_decoder.cells._plate_map import normalize_value
from nested_decoder.cells._reading import IMAGE_SUFFIXES, read_single_channel

_MASK_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")  # CellProfiler can save objects as .npy
_PREVIEW_PATTERN = re.compile(r"_(seg\.npy|(cp_)?(outlines?|output|flows)\.\w+)$")


class MaskFiles:
    """The files that the ``masks`` parameter, a directory or a pattern, selects."""

    def __init__(self, masks: str | os.PathLike[str], root: Path) -> None:
        directory = Path(masks).expanduser()
        if not os.path.isdir(directory) and os.path.isdir(root / directory):
            directory = root / directory
        is_directory = os.path.isdir(directory)
        if not is_directory and not isinstance(masks, str):
            raise FileNotFoundError(f"masks must be a directory, got {directory}.")
        self.regex = None if is_directory else compile_pattern(str(masks), "masks")
        self.directory = directory if is_directory else root
        if is_directory and directory.resolve().is_relative_to(root.resolve()):
            # Spell the paths as those of the images, which must exclude them.
            self.directory = root / directory.resolve().relative_to(root.resolve())
        self.paths = [
            path
            for path in find_image_files(self.directory, _MASK_SUFFIXES)
            if not _PREVIEW_PATTERN.search(path.name)
        ]
        if self.regex is not None:
            self.paths = [p for p in self.paths if search_path(self.regex, p, root)]
        elif root.resolve().is_relative_to(directory.resolve()):
            self.paths = [p for p in self.paths if MASK_SUFFIX_PATTERN.search(p.stem)]
        if not self.paths:
            raise ValueError(
                f"masks={str(masks)!r} is neither a directory with label images, nor a "
                f"pattern that matches a file in {root}."
            )
        self.root = root

    def match_fields(
        self,
        fields: pd.DataFrame,
        files: Mapping[int, ImageFiles],
        field_regex: re.Pattern[str],
    ) -> dict[int, list[Path]]:
        """Return the masks of each row of ``fields``, which has the named groups."""
        if self.regex is not None and self.regex.groupindex:
            return self._match_by_groups(fields, self.regex)
        rows_by_prefix = defaultdict(set)
        for row in fields.index:
            for prefix in self._list_prefixes(files[row], field_regex):
                rows_by_prefix[prefix].add(row)
        paths_by_row = defaultdict(list)
        for path in self.paths:
            relative_path = path.relative_to(self.directory).with_suffix("")
            for name in (relative_path.as_posix(), relative_path.name):
                # A prefix must not end within a number: site 1 is not site 10.
                stops = [match.start() for match in re.finditer(r"(?<!\d)|\D|$", name)]
                matches = [rows_by_prefix.get(name[:stop]) for stop in reversed(stops)]
                if len(rows := next(filter(None, matches), set())) == 1:
                    paths_by_row[min(rows)].append(path)
                    break
        return paths_by_row

    def _list_prefixes(self, files: ImageFiles, regex: re.Pattern[str]) -> list[str]:
        """Return each file's stem, and that stem up to the end of its field's name."""
        prefixes = []
        for path, *_ in files.values():
            match = search_path(regex, path, self.root)
            assert match is not None
            stop = max(
                map(match.end, get_identifying_groups(regex.groupindex)), default=0
            )
            stop -= len(match.string) - len(path.name)
            directory = path.parent.relative_to(self.root)
            for stem in {path.stem, path.stem[: max(stop, 0)]} - {""}:
                prefixes += [stem, (directory / stem).as_posix()]
        return prefixes

    def _match_by_groups(
        self, fields: pd.DataFrame, regex: re.Pattern[str]
    ) -> dict[int, list[Path]]:
        names = get_identifying_groups(regex.groupindex)
        if not set(names) <= set(fields):
            raise ValueError(
                f"The groups of masks, {names}, must be groups of pattern too."
            )
        paths_by_key = defaultdict(list)
        for path in self.paths:
            match = search_path(regex, path, self.root)
            assert match is not None
            paths_by_key[*(normalize_value(match[name]) for name in names)].append(path)
        keys = fields[names].map(normalize_value)
        if keys.duplicated().any():
            raise ValueError(
                f"The groups of masks, {names}, do not distinguish the fields. Add the "
                "other groups of pattern."
            )
        return {row: paths_by_key[*key] for row, *key in keys.itertuples()}


def select_mask(candidates: Sequence[Path], files: ImageFiles) -> Path:
    if len(candidates) == 1:
        return candidates[0]
    raise ValueError(
        f"The field of {get_first_path(files)} must have one mask, but has "
        f"{len(candidates)}: {list(map(str, candidates))}. A mask's name must start "
        "with that of its field, unless masks is a pattern with the field's groups."
    )


def read_mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Return a label image. The objects of a binary mask are its connected regions."""
    mask = np.load(path) if path.suffix.lower() == ".npy" else read_single_channel(path)
    mask = mask[0] if mask.ndim == 3 and len(mask) == 1 else mask
    if mask.shape != shape:
        raise ValueError(
            f"The mask {path} has the shape {mask.shape}, but its field has {shape}."
        )
    values = mask[mask != 0]
    if (values < 0).any() or (mask.dtype.kind == "f" and (values % 1 != 0).any()):
        raise ValueError(
            f"The mask {path} must contain 0 for the background and a positive integer "
            f"per cell, got values from {mask.min()} to {mask.max()}."
        )
    if len(values) and values.min() == values.max():
        return np.asarray(ndimage.label(mask, np.ones((3, 3)))[0])
    return np.asarray(mask)
