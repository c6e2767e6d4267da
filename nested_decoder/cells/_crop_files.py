"""List and read the files of single-cell crops."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nested_decoder._utils.text_tables import check_name_collisions
from nested_decoder.cells._channels import (
    CHANNEL_GROUP,
    ChannelReader,
    ImageFiles,
    collect_image_files,
)
from nested_decoder.cells._listing import (
    add_directory_columns,
    check_one_file_per_cell,
    list_image_paths,
    list_table_images,
)
from nested_decoder.cells._patterns import (
    compile_pattern,
    get_identifying_groups,
    match_paths,
    remove_plane_groups,
)
from nested_decoder.cells._reading import read_image, squeeze_channels


class CropListing(NamedTuple):
    table: pd.DataFrame  # path, group, and any label and block
    extra_columns: pd.DataFrame
    files: list[ImageFiles]
    notes: list[str]


def list_crops(
    source: Path | pd.DataFrame,
    pattern: str | None,
    labeled: bool,
    block_column: str | None,
) -> CropListing:
    if isinstance(source, Path) and source.is_dir():
        table, files, notes = match_crop_files(
            list_image_paths(source), source, pattern
        )
        table = add_directory_columns(table, source, labeled)
        columns = ["path", *["label"] * labeled, "group"]
        listing = CropListing(table[columns], table.drop(columns=columns), files, notes)
    else:
        table, extra_columns = list_table_images(source, block_column)
        files = [{None: [path]} for path in table["path"]]
        listing = CropListing(table, extra_columns, files, [])
    for name, column in listing.table.filter(["label", "group"]).items():
        check_name_collisions(column, str(name))
    return listing


def match_crop_files(
    paths: list[Path], root: Path, pattern: str | None
) -> tuple[pd.DataFrame, list[ImageFiles], list[str]]:
    """Return each cell's first path and named groups, its files, and notes."""
    regex = compile_pattern(pattern or "", "pattern")
    matches, notes = match_paths(paths, root, regex)
    if CHANNEL_GROUP not in matches:
        check_one_file_per_cell(list(matches["path"]))
    files = collect_image_files(
        matches, [remove_plane_groups(regex, path, root) for path in matches["path"]]
    )
    table = matches.loc[list(files), ["path", *get_identifying_groups(list(matches))]]
    return table.reset_index(drop=True), list(files.values()), notes


def read_crops(
    files: list[ImageFiles], channels: Any, z_projection: str | None
) -> tuple[list[np.ndarray], list[str] | None]:
    """Return the images, and their channel names if any channel option applies."""
    has_one_file = all(len(item.get(None, ())) == 1 for item in files)
    if has_one_file and channels is None and z_projection is None:
        return [read_image(item[None][0]) for item in files], None
    reader = ChannelReader.create(files, z_projection)
    names = reader.resolve_names(channels, "channels")
    reader.check_files(files, names)
    return [squeeze_channels(reader.read_image(item, names)) for item in files], names
