"""The declarations of the commands for cell images and tables, and of ``predict``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from nested_decoder.cli._click_options import (
    ANALYSIS_OPTIONS,
    COLUMN_OPTIONS,
    CONDITIONS_OPTION,
    EVENT_OPTIONS,
    EXISTING_DIRECTORY,
    EXISTING_FILE,
    LINEAR_MODEL_OPTIONS,
    OVERWRITE_OPTION,
    PATH,
    UserPath,
    combine_options,
    run_command,
    split_commas,
)

_PLATE_MAP_OPTION = click.option(
    "--plate-map", type=EXISTING_FILE, help="Table with one row per well."
)
_FILE_OPTIONS = combine_options(
    click.option(
        "--pattern",
        help="Regular expression for file names, with named groups such as well, "
        "site and channel.",
    ),
    click.option(
        "--masks", help="Directory of label masks, or a pattern that matches them."
    ),
    _PLATE_MAP_OPTION,
)
_AGGREGATE_OPTION = click.option(
    "--aggregate-by",
    callback=split_commas,
    metavar="A,B",
    help="Columns by which predictions are aggregated.  [default: plate and well]",
)
_BATCH_OPTIONS = combine_options(
    click.option(
        "--normalize-by",
        callback=split_commas,
        metavar="A,B",
        help="Normalize each batch: group, or columns such as the plate.",
    ),
    click.option(
        "--controls",
        multiple=True,
        metavar="COLUMN=A,B",
        help="Reference samples of --normalize-by.  [default: all]",
    ),
    _AGGREGATE_OPTION,
)


@click.command()
@click.argument("root", type=UserPath(exists=True, path_type=Path))
@click.option(
    "--model",
    "models",
    callback=split_commas,
    default="embedding",
    help="Name of the image model. A comma-separated list runs a comparison.",
)
@click.option("--backbone", help="Name of a timm model.")
@click.option("--weights", type=EXISTING_FILE, help="Local file of backbone weights.")
@click.option(
    "--quality-filter", is_flag=True, help="Drop flat, dim and oversized 8-bit crops."
)
@click.option(
    "--block-pattern",
    help="Regular expression that matches the field or well in a file name.",
)
@click.option("--block-column", help="Column of fields or wells, if ROOT is a table.")
@_FILE_OPTIONS
@click.option("--segment-channel", help="Channel of the nuclei, for whole fields.")
@click.option(
    "--label-column", help="Column of the plate map, or group of the pattern."
)
@click.option(
    "--group-column",
    callback=split_commas,
    metavar="A,B",
    help="Like --label-column, or plate_row.  [default: the plate, or the well]",
)
@CONDITIONS_OPTION
@click.option(
    "--crop-size",
    type=click.IntRange(1),
    help="Side length of a crop in pixels.  [default: estimated]",
)
@click.option(
    "--nucleus-diameter",
    type=click.FloatRange(1),
    help="Width of a nucleus in pixels.  [default: estimated]",
)
@click.option(
    "--channels", callback=split_commas, metavar="A,B", help="Channels to keep."
)
@click.option(
    "--z-projection",
    type=click.Choice(["max", "mean"]),
    help="Reduction of z slices.  [default: max for fields]",
)
@_BATCH_OPTIONS
@ANALYSIS_OPTIONS
def cells(**options: Any) -> None:
    """Classify the crops in ROOT/group/class/, or in a table of paths.

    With --segment-channel, --masks or --plate-map, ROOT contains whole fields.
    """
    run_command("_fit_cells", "run_cells", options)


@click.command()
@click.argument("tables", nargs=-1, required=True)
@COLUMN_OPTIONS
@_PLATE_MAP_OPTION
@click.option("--block-column", help="Column of fields or wells, for permutations.")
@click.option(
    "--features",
    callback=split_commas,
    metavar="A,B",
    help="Columns among which features are selected, with wildcards.  [default: all]",
)
@click.option(
    "--ignore",
    callback=split_commas,
    metavar="A,B",
    help="Columns to exclude from the features, with wildcards.",
)
@click.option(
    "--include",
    callback=split_commas,
    metavar="A,B",
    help="Columns to use as features even if they are detected as identifiers.",
)
@_BATCH_OPTIONS
@LINEAR_MODEL_OPTIONS
@ANALYSIS_OPTIONS
def table(**options: Any) -> None:
    """Decode TABLES of features, such as CellProfiler exports.

    They may be text, Parquet, xlsx or SQLite files. --group-column may list several
    columns.
    """
    run_command("_fit_table", "run_table", options)


@click.command()
@click.argument("results", type=EXISTING_DIRECTORY)
@click.argument("inputs", nargs=-1, required=True)
@click.option("--out", type=PATH, help="Output TSV file.  [default: standard output]")
@OVERWRITE_OPTION
@click.option(
    "--group-column",
    callback=split_commas,
    metavar="A,B",
    help="Group columns, for a model that standardizes or normalizes each group.",
)
@_FILE_OPTIONS
@_AGGREGATE_OPTION
@click.option(
    "--aggregated-out", type=PATH, help="Output TSV file with one row per well."
)
@click.option("--report", type=PATH, help="Output HTML file with the plate heatmap.")
@CONDITIONS_OPTION
@EVENT_OPTIONS
def predict(**options: Any) -> None:
    """Apply the final model in RESULTS to new volumes, cell images or tables.

    Runs and fields are preprocessed with the settings of the fit.
    """
    run_command("_predict", "run_predict", options)
