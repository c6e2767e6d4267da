"""List image files with their labels and groups, from a directory or a table."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path

import pandas as pd

from nested_decoder._utils.table_numbers import check_no_error_values
from nested_decoder._utils.text_tables import (
    MISSING_VALUES,
    convert_numeric_columns,
    read_table,
)
from nested_decoder.cells._reading import IMAGE_SUFFIXES

_REQUIRED_COLUMNS = ["path", "label", "group"]
_SYSTEM_DIRECTORIES = (
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
)
MASK_SUFFIX_PATTERN = re.compile(
    r"[_ .-](cp_)?(masks?|seg|labels?|outlines?)$", re.IGNORECASE
)
_CHANNEL_TOKEN_PATTERN = re.compile(
    r"(?<![a-z])(w\d|ch(annel)?[_ -]?\d\d?|dapi|hoechst|e?gfp|rfp|fitc|tritc|cy\d|"
    r"mcherry)(?![a-z\d])|^c\d(?=-)",
    re.IGNORECASE,
)


def list_image_paths(root: Path) -> list[Path]:
    paths = list(find_image_files(root))
    if not paths:
        raise ValueError(f"{root} contains no PNG, JPEG or TIFF image.")
    return paths


def add_directory_columns(
    table: pd.DataFrame, root: Path, labeled: bool
) -> pd.DataFrame:
    """Take the group and the label from each path, unless ``table`` has them."""
    directories = [path.parts[len(root.parts) : -1] for path in table["path"]]
    if not labeled:
        groups = ["/".join(names) or root.name for names in directories]
        return table if "group" in table else table.assign(group=groups)
    columns = [name for name in ("group", "label") if name not in table]
    for path, names in zip(table["path"], directories, strict=True):
        if columns and len(names) != len(columns):
            layout = "/".join(columns).replace("label", "class")
            raise ValueError(
                f"Expected images at {root}/{layout}/name, but found {path}. Capture "
                "group or label with pattern, or set labeled=False."
            )
    return table.assign(
        **{
            column: [names[index] for names in directories]
            for index, column in enumerate(columns)
        }
    )


def check_one_file_per_cell(paths: Sequence[Path]) -> None:
    """Raise if the file names indicate separate files for masks or channels."""
    stems = {(path.parent, path.stem) for path in paths}
    channel_tokens = defaultdict(set)
    for path in paths:
        image_stem = MASK_SUFFIX_PATTERN.sub("", path.stem)
        if image_stem != path.stem and (path.parent, image_stem) in stems:
            raise ValueError(
                f"{path} looks like the mask of {image_stem}, not a cell image. "
                "Move the masks, or select the images with pattern."
            )
        if match := _CHANNEL_TOKEN_PATTERN.search(path.stem):
            cell_stem = _CHANNEL_TOKEN_PATTERN.sub("", path.stem, count=1)
            channel_tokens[path.parent, cell_stem].add(match[0])
    # Every cell has the same set of channel tokens, unlike well numbers such as w1.
    token_sets = {frozenset(tokens) for tokens in channel_tokens.values()}
    if len(token_sets) == 1 and len(tokens := token_sets.pop()) > 1:
        directory, cell_stem = next(iter(channel_tokens))
        raise ValueError(
            f"The files of {cell_stem!r} in {directory} look like the channels "
            f"{sorted(tokens)} of one image. Stack them into one TIFF, or capture the "
            "channel with pattern, as in _w(?P<channel>\\d)."
        )


def find_image_files(
    directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES
) -> Iterator[Path]:
    for entry in sorted(os.scandir(directory), key=attrgetter("name")):
        if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
            continue
        if entry.is_dir():
            yield from find_image_files(directory / entry.name, suffixes)
        elif entry.name.lower().endswith(suffixes):
            yield directory / entry.name


def list_table_images(
    source: Path | pd.DataFrame, block_column: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the path, label, group and block columns, and the metadata columns.

    Relative paths are resolved against the directory of ``source``, or against the
    working directory if ``source`` is a DataFrame.
    """
    expected = "the columns path, label and group"
    directory, table = Path(), source
    if isinstance(source, Path):
        directory, table = (
            source.parent,
            read_table(source, _has_required_columns, expected),
        )
    assert isinstance(table, pd.DataFrame)
    if not _has_required_columns(list(map(str, table.columns))) or table.empty:
        raise ValueError(f"Expected rows with {expected}, got {list(table.columns)}.")
    normalized_names = {name: str(name).strip().lower() for name in table}
    metadata = table[
        [name for name in table if normalized_names[name] not in _REQUIRED_COLUMNS]
    ]
    metadata = (
        convert_numeric_columns(metadata) if isinstance(source, Path) else metadata
    )
    table = table.rename(columns=normalized_names)
    table = table.loc[:, ~table.columns.duplicated()]
    blocks = {}
    if block_column is not None:
        if block_column.strip().lower() not in table:
            raise ValueError(
                f"block_column must be one of {list(table)}, got {block_column!r}."
            )
        blocks["block"] = table[block_column.strip().lower()]
    table = table[_REQUIRED_COLUMNS].assign(**blocks)
    for column in table:
        is_missing = table[column].isna() | table[column].isin(MISSING_VALUES)
        if is_missing.any():
            raise ValueError(f"The {column} is missing in row {is_missing.idxmax()}.")
        if isinstance(source, Path):
            check_no_error_values(table[column], source)
    # Tables written on Windows use backslashes as path separators.
    paths = [Path(str(path).replace("\\", "/")).expanduser() for path in table["path"]]
    table = table.assign(path=[directory / path for path in paths])
    return table.reset_index(drop=True), metadata.reset_index(drop=True)


def parse_blocks_from_names(paths: list[Path], pattern: str) -> list[str]:
    """Return the groups that ``pattern`` captures per file name, or the full match."""
    blocks = []
    for path in paths:
        match = re.search(pattern, path.name)
        if match is None:
            raise ValueError(f"block_pattern {pattern!r} does not match {path.name}.")
        blocks.append("_".join(match.groups("")) or match[0])
    return blocks


def _has_required_columns(names: list[str]) -> bool:
    normalized_names = [name.strip().lower() for name in names]
    return all(normalized_names.count(column) == 1 for column in _REQUIRED_COLUMNS)
