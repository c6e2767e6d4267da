"""Assemble an image from its files, and select its channels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._utils.paths import make_natural_sort_key
from nested_decoder.cells._reading import (
    project_stack,
    read_planes,
    read_single_channel,
)

CHANNEL_GROUP, Z_GROUP = "channel", "z"  # named groups of a pattern
_Z_PROJECTIONS = ("max", "mean")

# The files of each channel, one per z slice. The key is None for a multichannel file.
ImageFiles = dict[str | None, list[Path]]


def collect_image_files(
    matches: pd.DataFrame, keys: Sequence[Any]
) -> dict[int, ImageFiles]:
    """Group the rows of ``matches`` by ``keys``; each group is keyed by its first row.

    ``matches`` has the column ``path``, and optionally ``channel`` and ``z``.
    """
    first_rows: dict[Any, int] = {}
    files_by_row: dict[int, ImageFiles] = defaultdict(lambda: defaultdict(list))
    path_by_plane: dict[Any, Path] = {}
    channels, slices = (
        matches.get(name, [None] * len(matches)) for name in (CHANNEL_GROUP, Z_GROUP)
    )
    for row, path, key, channel, z in zip(
        matches.index, matches["path"], keys, channels, slices, strict=True
    ):
        if (other_path := path_by_plane.setdefault((key, channel, z), path)) != path:
            raise ValueError(
                f"{other_path} and {path} have the same values in all named groups of "
                "pattern. Add a group for what distinguishes them, such as plate, "
                "site, channel or z, or make pattern match only one of them."
            )
        files_by_row[first_rows.setdefault(key, row)][channel].append(path)
    return {row: dict(files) for row, files in files_by_row.items()}


def get_first_path(files: ImageFiles) -> Path:
    return next(iter(files.values()))[0]


@dataclass(frozen=True)
class ChannelReader:
    names: list[str]  # of all channels in the data set
    z_projection: str | None

    @classmethod
    def create(
        cls, images: Sequence[ImageFiles], z_projection: str | None
    ) -> ChannelReader:
        if z_projection not in (*_Z_PROJECTIONS, None):
            raise ValueError(
                f"z_projection must be one of {_Z_PROJECTIONS}, got {z_projection!r}."
            )
        names = {name for files in images for name in files if name is not None}
        if names:
            return cls(sorted(names, key=make_natural_sort_key), z_projection)
        planes = read_planes(get_first_path(images[0]), z_projection)
        return cls(planes.names, z_projection)

    def resolve_names(self, requested: Any, parameter: str) -> list[str]:
        """Return the names of one or several ``requested`` channels; all if None."""
        if requested is None:
            return self.names
        items = list(requested) if pd.api.types.is_list_like(requested) else [requested]
        aliases = {name.casefold().lstrip("0"): name for name in self.names}
        if not any(name[-1:].isdigit() and len(name) < 3 for name in self.names):
            aliases |= {str(index + 1): name for index, name in enumerate(self.names)}
        names = [
            text if text in self.names else aliases.get(text.casefold().lstrip("0"), "")
            for text in map(str, items)
        ]
        if not names or not all(names) or len(set(names)) < len(names):
            raise ValueError(
                f"{parameter} must name distinct channels of {self.names}, got "
                f"{requested!r}."
            )
        return names

    def check_files(self, images: Sequence[ImageFiles], names: list[str]) -> None:
        """Raise if an image with one file per channel lacks a channel or a slice."""
        for files in images:
            if None in files:
                continue
            if missing_names := [name for name in names if name not in files]:
                raise ValueError(
                    f"The image of {get_first_path(files)} has no file for channel "
                    f"{missing_names[0]!r}; it has the channels {list(files)}. Add "
                    "the file, or select other channels."
                )
        slice_counts = pd.DataFrame(
            [{name: len(paths) for name, paths in files.items()} for files in images]
        ).filter(names)
        # A channel may have fewer slices than another, but then in every image.
        deficits = slice_counts.rsub(slice_counts.max(axis=1), axis=0)
        for name, column in deficits.items():
            if column.max() > 0 == column.median():
                raise ValueError(
                    f"The image of {get_first_path(images[column.idxmax()])} lacks "
                    f"{column.max():g} z slices of channel {name!r}."
                )

    def read_image(self, files: ImageFiles, names: list[str]) -> np.ndarray:
        """Return the channels ``names``, with shape (channels, height, width)."""
        if None in files:
            stacks = [self._read_multichannel(path, names) for path in files[None]]
            return self._project_slices(stacks, files[None])
        planes = [
            self._project_slices(
                [plane for path in files[name] for plane in read_single_channel(path)],
                files[name],
            )
            for name in names
        ]
        return _stack_arrays(planes, [files[name][0] for name in names])

    def _read_multichannel(self, path: Path, names: list[str]) -> np.ndarray:
        planes = read_planes(path, self.z_projection)
        if missing_names := [name for name in names if name not in planes.names]:
            raise ValueError(
                f"{path} has no channel {missing_names[0]!r}; it has the channels "
                f"{planes.names}."
            )
        if set(planes.names) != set(self.names):
            raise ValueError(
                f"{path} has the channels {planes.names}, but the first image has "
                f"{self.names}."
            )
        return planes.values[[planes.names.index(name) for name in names]]

    def _project_slices(
        self, slices: list[np.ndarray], paths: list[Path]
    ) -> np.ndarray:
        if len(slices) == 1:
            return slices[0]
        if self.z_projection is None:
            raise ValueError(
                f"The image of {paths[0]} has {len(slices)} z slices. Set z_projection "
                f"to one of {_Z_PROJECTIONS}."
            )
        return project_stack(_stack_arrays(slices, paths), self.z_projection)


def _stack_arrays(arrays: list[np.ndarray], paths: list[Path]) -> np.ndarray:
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(
            f"The files of one image differ in shape, {sorted(shapes)}: "
            f"{', '.join(map(str, paths))}."
        )
    return np.stack(arrays)
