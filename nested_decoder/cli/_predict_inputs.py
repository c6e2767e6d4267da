"""Load the cell images or tables that ``predict`` applies a model to."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd

from nested_decoder._utils.extras import require_extra
from nested_decoder._utils.paths import expand_paths
from nested_decoder.cli._cell_tables import CellTable
from nested_decoder.cli._options import Options
from nested_decoder.cli._sample_tables import make_row_metadata, parse_numeric_columns


class PredictionInputs(NamedTuple):
    leading_columns: pd.DataFrame  # of the output, before the predictions
    metadata: pd.DataFrame | None  # after the predictions
    X: Any
    groups: Any


def load_cell_inputs(classifier: Any, options: Options) -> PredictionInputs:
    """Load the images with the parameters that loaded the training images."""
    require_extra("images", "imagecodecs", "tifffile")
    sources = [Path(path) for item in options["inputs"] for path in expand_paths(item)]
    params = dict(classifier.results_.settings.get("loader_params") or {})
    params["pattern"] = options["pattern"] or params.get("pattern")
    if "crop_size" in params:
        return _load_fields(sources, params, options)
    if options["masks"] or options["plate_map"]:
        raise ValueError("--masks and --plate-map require a model fitted on fields.")
    return _load_crops(sources, params, "group" in np.ravel(classifier.normalize_by))


def _load_fields(
    sources: list[Path], params: dict[str, Any], options: Options
) -> PredictionInputs:
    from nested_decoder.cells._fields import load_cell_fields

    if len(sources) > 1 or not sources[0].is_dir():
        raise ValueError(
            "The model was fitted on fields, so INPUTS must be one directory; got "
            f"{list(options['inputs'])}."
        )
    # The masks of the training plate would silently match another plate's wells.
    if params["masks"] and not options["masks"]:
        raise ValueError(
            f"The model was fitted with --masks {params['masks']}. Pass --masks for "
            "the new fields."
        )
    if options["masks"]:
        params |= {"segment_channel": None, "nucleus_diameter": None}
    cells = load_cell_fields(
        sources[0],
        **params | {"masks": options["masks"]},
        plate_map=options["plate_map"],
        group_column=options["group_column"],
    )
    click.echo(
        f"Found {len(cells.images)} cells, and dropped {len(cells.dropped)} at the "
        f"border. {' '.join(cells.notes)}",
        err=True,
    )
    return PredictionInputs(
        cells.metadata[["path"]],
        cells.metadata.drop(columns=["path", "group"]),
        cells.images,
        cells.groups if options["group_column"] else None,
    )


def _load_crops(
    sources: list[Path], params: dict[str, Any], needs_groups: bool
) -> PredictionInputs:
    from nested_decoder.cells._crop_files import match_crop_files, read_crops
    from nested_decoder.cells._listing import list_image_paths

    paths = [
        path
        for source in sources
        for path in (list_image_paths(source) if source.is_dir() else [source])
    ]
    root = sources[0] if sources[0].is_dir() else sources[0].parent
    table, files, notes = match_crop_files(paths, root, params["pattern"])
    for note in notes:
        click.echo(note, err=True)
    images, _ = read_crops(files, params.get("channels"), params.get("z_projection"))
    if needs_groups and "group" not in table:
        table["group"] = [_find_group(path, sources) for path in table["path"]]
    return PredictionInputs(
        table[["path"]].map(str), table.drop(columns="path"), images, None
    )


def _find_group(path: Path, sources: list[Path]) -> str:
    """Return the group's directory, in the layout group/class/name or group/name."""
    source = next(source for source in sources if path.is_relative_to(source))
    depth = len(path.relative_to(source).parts)
    if depth not in (1, 3):
        raise ValueError(
            f"The model normalizes each group, but the group of {path} is ambiguous. "
            "Pass directories that directly contain one group's images, or have the "
            "layout group/class/image; or capture group with --pattern."
        )
    return str(path.parent if depth == 1 else path.parents[1])


def load_table_inputs(feature_names: Any, options: Options) -> PredictionInputs:
    if feature_names is None:
        raise ValueError("predict on tables requires a model fitted on named columns.")
    group_columns = options["group_column"] or []
    table = CellTable(
        options["inputs"], group_columns, options["plate_map"], list(feature_names)
    )
    feature_count = len(feature_names)
    X = parse_numeric_columns(table.rows, table.names[:feature_count], table.source)
    return PredictionInputs(
        pd.DataFrame({"sample": np.arange(len(X))}),
        make_row_metadata(table.rows.drop(columns=X.columns)),
        X.set_axis(feature_names, axis=1),
        table.parse_keys(table.names[feature_count:]) if group_columns else None,
    )
