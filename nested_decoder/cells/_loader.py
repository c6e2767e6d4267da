"""Load a set of cell crops with their labels and groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._utils.extras import require_extra
from nested_decoder._utils.metadata import join_metadata
from nested_decoder.cells._cellprofiler import read_cellprofiler_table
from nested_decoder.cells._duplicates import (
    check_no_duplicates_across_groups,
    find_converted_duplicates,
    find_original_rows,
)
from nested_decoder.cells._provenance import LoadedImages
from nested_decoder.cells._quality import QualityFilter


@dataclass(repr=False, eq=False)
class CellImages:
    """The cells of :func:`load_cell_images` or :func:`load_cell_fields`.

    Attributes
    ----------
    images : list of ndarray
        The unmodified pixel values, of shape (height, width) or
        (channels, height, width).
    labels : ndarray or None
        The class labels. None for unlabeled images.
    groups : ndarray
        The group names, such as donors or plates.
    paths : list of Path
        The image files; the first one, if an image has several.
    features : DataFrame or None
        The CellProfiler measurements, if ``features`` was passed.
    dropped : DataFrame
        The ``path``, ``label``, ``group`` and ``reason`` of each cell that
        ``quality_filter`` dropped, or that is at the border of its field.
    blocks : ndarray or None
        The fields or wells. Crops need ``block_column`` or ``block_pattern``.
    metadata : DataFrame
        The ``path``, ``label`` and ``group``, the named groups of ``pattern``, and the
        columns of the table or plate map. Fields add each cell's number in the mask
        (``cell``) and its centroid (``x``, ``y``).
    channels : list of str, or None
        The channel names. None for crops that were loaded without channel options.
    notes : list of str
        The wells and files that were left out, with their counts.
    """

    images: list[np.ndarray]
    labels: Any  # an array, or None
    groups: np.ndarray
    paths: list[Path]
    features: pd.DataFrame | None
    dropped: pd.DataFrame
    blocks: np.ndarray | None
    metadata: pd.DataFrame
    channels: list[str] | None = None
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        labels = np.full(len(self.groups), "unlabeled")
        counts = pd.crosstab(
            self.groups,
            labels if self.labels is None else self.labels,
            rownames=["group"],
            colnames=[""],
        )
        lines = [f"{len(self.images)} cell images", counts.to_string(max_rows=60)]
        if len(self.dropped):
            reasons = self.dropped["reason"].value_counts().items()
            lines.append(
                "Dropped: "
                + ", ".join(f"{count} {reason}" for reason, count in reasons)
            )
        return "\n".join(lines + self.notes)


def load_cell_images(
    root: str | PathLike[str] | pd.DataFrame,
    *,
    quality_filter: bool | Callable[[np.ndarray], str | None] = False,
    features: str | PathLike[str] | None = None,
    block_column: str | None = None,
    block_pattern: str | None = None,
    pattern: str | None = None,
    labeled: bool = True,
    channels: Sequence[str] | None = None,
    z_projection: str | None = None,
) -> CellImages:
    """Load PNG, JPEG and TIFF crops, with their values unchanged.

    Parameters
    ----------
    root : path or DataFrame
        A directory with the layout ``root/group/class/image``, or a table with the
        columns ``path``, ``label`` and ``group``.
    quality_filter : bool or callable, default=False
        If True, use ``QualityFilter()``. A callable takes an image and returns the
        reason to drop it, or None to keep it.
    features : path, optional
        A CellProfiler table, whose rows are matched to the images by file name.
    block_column : str, optional
        The column of the table ``root`` that contains each cell's field or well, for
        :func:`permutation_test`.
    block_pattern : str, optional
        A regular expression that captures the field or well in each file name. It
        cannot be combined with ``block_column``.
    pattern : str, optional
        A regular expression for the files of a directory, as in
        :func:`load_cell_fields`. The groups ``group`` and ``label`` replace those
        directory levels. Files that differ only in ``channel`` or ``z`` are one cell.
    labeled : bool, default=True
        If False, a directory may have any layout, ``labels`` is None, and the groups
        are the subdirectories.
    channels : list of str, optional
        The channels to keep, as in :func:`load_cell_fields`.
    z_projection : {"max", "mean"}, optional
        How z slices are reduced to one plane. By default, a file's only extra axis is
        read as channels.

    Returns
    -------
    CellImages
        The images that pass ``quality_filter``, with their labels and groups.
    """
    require_extra("images", "imagecodecs", "tifffile")
    from nested_decoder.cells._crop_files import list_crops, read_crops
    from nested_decoder.cells._listing import parse_blocks_from_names

    source = root if isinstance(root, pd.DataFrame) else Path(root).expanduser()
    is_directory = isinstance(source, Path) and source.is_dir()
    if block_column is not None and (is_directory or block_pattern is not None):
        raise ValueError(
            "block_column requires root to be a table, and cannot be combined with "
            "block_pattern."
        )
    if not is_directory and (pattern is not None or not labeled):
        raise ValueError("pattern and labeled=False require root to be a directory.")
    table, extra_columns, files, notes = list_crops(
        source, pattern, labeled, block_column
    )
    if block_pattern is not None:
        table["block"] = parse_blocks_from_names(list(table["path"]), block_pattern)
    images, channel_names = read_crops(files, channels, z_projection)

    get_drop_reason = QualityFilter() if quality_filter is True else quality_filter
    table["reason"] = [
        (get_drop_reason(image) or None) if get_drop_reason else None
        for image in images
    ]
    retained = table[table["reason"].isna()]
    if retained.empty:
        raise ValueError(
            f"quality_filter dropped all {len(table)} images, for the reasons "
            f"{sorted(set(table['reason']))}. Adjust its thresholds to your data."
        )
    images, paths = [images[row] for row in retained.index], list(retained["path"])
    groups = np.array(retained["group"].tolist())
    if labeled:
        check_no_duplicates_across_groups(find_original_rows(images), groups, paths)
        check_no_duplicates_across_groups(
            find_converted_duplicates(images, paths), groups, paths
        )
    metadata = join_metadata(
        retained.filter(["path", "label", "group"]).assign(path=list(map(str, paths))),
        extra_columns.loc[retained.index],
    )
    if block_pattern is not None:
        metadata = join_metadata(metadata, retained[["block"]])
    params = {
        "pattern": pattern,
        "channels": channel_names,
        "z_projection": z_projection,
    }
    return CellImages(
        LoadedImages(images, params),
        np.array(retained["label"].tolist()) if labeled else None,
        groups,
        paths,
        None
        if features is None
        else read_cellprofiler_table(Path(features).expanduser(), paths),
        table.drop(retained.index).reset_index(drop=True),
        np.array(retained["block"].tolist()) if "block" in retained else None,
        metadata.reset_index(drop=True),
        channel_names,
        notes,
    )
