"""Load cells from whole microscope fields."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nested_decoder._utils.extras import require_extra
from nested_decoder._utils.metadata import join_metadata
from nested_decoder._utils.validation import check_positive
from nested_decoder.cells._loader import CellImages
from nested_decoder.cells._notes import make_count_note
from nested_decoder.cells._provenance import LoadedImages

if TYPE_CHECKING:
    from nested_decoder.cells._cropping import FieldCrops
    from nested_decoder.cells._field_table import FieldTable


def load_cell_fields(
    root: str | PathLike[str],
    *,
    pattern: str | None = None,
    masks: str | PathLike[str] | None = None,
    segment_channel: str | None = None,
    plate_map: str | PathLike[str] | pd.DataFrame | None = None,
    label_column: str | None = None,
    group_column: str | Sequence[str] | None = None,
    conditions: Sequence[Any] | None = None,
    crop_size: int | None = None,
    nucleus_diameter: float | None = None,
    channels: Sequence[str] | None = None,
    z_projection: str = "max",
) -> CellImages:
    """Find the cells in whole fields, and cut a square crop around each.

    Fields are read one at a time, so the memory is that of the crops.

    Parameters
    ----------
    root : path
        A directory of PNG, JPEG or TIFF files, at any depth.
    pattern : str, optional
        A regular expression that is searched in each file name or, if it contains a
        slash, in the path relative to ``root``. The groups ``channel`` and ``z``
        identify the files of one field. The other named groups, such as ``well`` and
        ``site``, identify the field. By default, each file is a multichannel field.
    masks : path or str, optional
        Label images, such as those of Cellpose or CellProfiler: their directory, or a
        regular expression that selects them in ``root``. A mask's name starts with
        its field's name, unless the expression has the named groups of ``pattern``.
    segment_channel : str, optional
        The channel with stained nuclei, which are segmented if there are no ``masks``.
        Required if there are several channels.
    plate_map : path or DataFrame, optional
        A table that is joined on the columns that are named groups of ``pattern``.
        The wells "A01" and "a1" are equal. Labels and groups in a file are text.
    label_column : str, optional
        A column of ``plate_map`` or a group of ``pattern``. Fields with a blank label
        are counted in ``notes``, and not loaded. By default, all fields are loaded,
        and ``labels`` is None.
    group_column : str or list of str, optional
        Like ``label_column``; "plate_row" and "plate_column" are derived from the
        well. By default the plate if there are several, and otherwise the well.
    conditions : list, optional
        The labels to load. By default, all.
    crop_size : int, optional
        The side length in pixels. By default 1.5 times the length of a large object
        (the 90th percentile), rounded up to a multiple of 8.
    nucleus_diameter : float, optional
        The typical width of a nucleus in pixels. By default it is estimated.
    channels : list of str, optional
        The channels to keep, in order: values of the ``channel`` group, or the names
        or 1-based numbers of a multichannel file's channels. By default, all.
    z_projection : {"max", "mean"}, default="max"
        How z slices are reduced to one plane.

    Returns
    -------
    CellImages
        ``blocks`` holds the wells, and ``dropped`` the cells at a field's border.
    """
    require_extra("images", "imagecodecs", "skimage", "tifffile")
    from nested_decoder.cells._field_reader import FieldReader
    from nested_decoder.cells._field_table import FieldTable

    if crop_size is not None and (not isinstance(crop_size, Integral) or crop_size < 1):
        raise ValueError(f"crop_size must be a positive integer, got {crop_size!r}.")
    if nucleus_diameter is not None:
        check_positive("nucleus_diameter", nucleus_diameter)
    if masks is not None and (segment_channel, nucleus_diameter) != (None, None):
        raise ValueError(
            "segment_channel and nucleus_diameter must be None if masks is set, got "
            f"{segment_channel!r} and {nucleus_diameter!r}."
        )
    if conditions is not None and label_column is None:
        raise ValueError("conditions requires label_column, got None.")
    reader = FieldReader(
        Path(root).expanduser(), pattern, masks, segment_channel, channels, z_projection
    )
    fields = FieldTable(reader.fields, plate_map)
    if label_column is not None:
        fields.select_labeled(label_column, conditions)
    groups = fields.make_groups(group_column)
    results, params = reader.read_crops(
        list(fields.table.index), crop_size, nucleus_diameter
    )
    fields.notes += reader.notes
    return _assemble_cells(fields, groups, results, params)


def _assemble_cells(
    fields: FieldTable,
    groups: pd.Series,
    results: list[FieldCrops],
    params: dict[str, Any],
) -> CellImages:
    from nested_decoder.cells._reading import squeeze_channels

    rows = np.repeat(np.arange(len(results)), [len(item.objects) for item in results])
    is_at_border = np.concatenate([item.is_at_border for item in results])
    if is_at_border.all():
        raise ValueError(
            f"The {len(results)} fields contain {len(rows)} cells, and none is far "
            f"enough from the border for crop_size={params['crop_size']}."
        )
    field_columns = pd.DataFrame(
        {"path": fields.table["path"], "label": fields.labels, "group": groups}
    )
    if fields.labels is None:
        del field_columns["label"]
    objects = pd.DataFrame(
        np.concatenate([item.objects for item in results]), columns=["cell", "x", "y"]
    )
    table = join_metadata(
        join_metadata(field_columns, fields.metadata).iloc[rows].reset_index(drop=True),
        objects.round(1).astype({"cell": int}),
    )
    dropped = table[is_at_border].assign(reason="border").reset_index(drop=True)
    table = table[~is_at_border].reset_index(drop=True)
    blocks = fields.blocks.to_numpy(str)
    cell_blocks = blocks[rows[~is_at_border]]
    if len(empty_blocks := np.setdiff1d(blocks, cell_blocks)):
        fields.notes.append(
            make_count_note("Wells or fields without cells", empty_blocks)
        )
    paths = list(map(Path, fields.table["path"]))
    return CellImages(
        LoadedImages(
            (squeeze_channels(crop) for item in results for crop in item.crops), params
        ),
        None if fields.labels is None else np.array(table["label"].tolist()),
        np.array(table["group"].tolist()),
        [paths[row] for row in rows[~is_at_border]],
        None,
        dropped,
        cell_blocks,
        table,
        params["channels"],
        fields.notes,
    )
