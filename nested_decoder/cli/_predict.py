"""The ``predict`` command, which applies a saved model to new data.

The readers of volumes and of cell images are imported by the function that uses them,
because their libraries are slow to import or optional.
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any

import click
import pandas as pd

import nested_decoder as nd
from nested_decoder._utils.atomic_write import write_text_atomically
from nested_decoder._utils.metadata import check_metadata, join_metadata
from nested_decoder.cli._event_options import uses_events
from nested_decoder.cli._options import Options
from nested_decoder.cli._predict_inputs import (
    PredictionInputs,
    load_cell_inputs,
    load_table_inputs,
)
from nested_decoder.cli._saved_analysis import check_output_path, read_analysis_manifest
from nested_decoder.estimators._base import compute_predictions
from nested_decoder.estimators._linear_predictor import (
    LinearPredictor,
    compute_linear_predictions,
)
from nested_decoder.results._aggregate_report import (
    render_aggregated_table,
    render_plate_figure,
)
from nested_decoder.results._aggregation import (
    aggregate_table,
    find_keys,
    tabulate_predictions,
)
from nested_decoder.results._reporting.page import write_page
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import MAP_FORMAT
from nested_decoder.results._tsv import write_table


def run_predict(options: Options) -> None:
    results_directory, output_path = options["results"], options["out"]
    _check_output_paths(options)
    if MAP_FORMAT.has_files_in(results_directory):
        raise ValueError(
            f"{results_directory} contains a map, which has no model to predict with. "
            "Fit without --searchlight and --atlas."
        )
    model = nd.load_estimator(results_directory)
    if isinstance(model, LinearPredictor):
        results, masker = model.results, model.masker
        feature_names = model.feature_names
    else:
        results, masker = model.results_, getattr(model, "masker_", None)
        feature_names = getattr(model, "feature_names_in_", None)
        feature_names = getattr(model, "feature_names_", feature_names)
    if masker is None and uses_events(options):
        raise ValueError(
            "Event options apply only to a model fitted on volumes, but the model in "
            f"{results_directory} has no masker."
        )
    if options["conditions"] and not uses_events(options):
        raise ValueError("--conditions requires --events or a BIDS directory.")
    has_images = getattr(model, "canvas_", None) is not None
    if not has_images and (options["pattern"] or options["masks"]):
        raise ValueError("--pattern and --masks require a model fitted on cell images.")
    if masker is not None:
        inputs = _load_volume_inputs(results, options)
    elif has_images:
        inputs = load_cell_inputs(model, options)
    else:
        inputs = load_table_inputs(feature_names, options)
    table, metadata, X, groups = inputs
    metadata = check_metadata(metadata, len(table))
    keys = None
    if options["aggregate_by"] or options["aggregated_out"] or options["report"]:
        columns = [*table, *([] if metadata is None else metadata)]
        keys = find_keys(columns, options["aggregate_by"])

    # One call computes labels and decision values, so the inputs are encoded only once.
    predictions = (
        compute_linear_predictions(model, X, groups)
        if isinstance(model, LinearPredictor)
        else compute_predictions(model, X, groups, None, metadata)
    )
    table = table.assign(**tabulate_predictions(predictions, results.classes))
    if metadata is not None:
        table = join_metadata(table, metadata)
    if keys is not None:
        aggregated_table = aggregate_table(table, keys, results.classes)
        _write_aggregated_outputs(aggregated_table, keys, results, options)
        if not options["aggregated_out"] and not options["report"]:
            table = aggregated_table
    _write_tsv(output_path, table)


def _check_output_paths(options: Options) -> None:
    paths = [
        options[name] for name in ("out", "aggregated_out", "report") if options[name]
    ]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(
            "--out, --aggregated-out and --report must be different files."
        )
    inputs = [*options["inputs"], *filter(None, [options["plate_map"]])]
    for path in paths:
        check_output_path(path, options | {"inputs": inputs})


def _write_aggregated_outputs(
    table: pd.DataFrame, keys: list[str], results: NestedResults, options: Options
) -> None:
    if options["report"]:
        write_page(
            "predictions.html",
            options["report"],
            overwrite=True,
            keys=keys,
            cell_count=table["cell_count"].sum(),
            source=options["results"],
            figures=render_plate_figure(results, table),
            table=render_aggregated_table(table, keys),
        )
    if options["aggregated_out"]:
        _write_tsv(options["aggregated_out"], table)


def _write_tsv(output_path: Path | None, table: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_table(path := Path(temporary_directory) / "predictions.tsv", table)
        text = path.read_text(encoding="utf-8")
    if output_path is None:
        click.echo(text.encode("utf-8"), nl=False)
    else:
        write_text_atomically(output_path, text)


def _load_volume_inputs(results: NestedResults, options: Options) -> PredictionInputs:
    from nested_decoder.cli._inputs import load_runs_from_options, make_volume_metadata
    from nested_decoder.fmri._masking.images import open_images
    from nested_decoder.fmri._masking.provenance import read_preprocessing

    stored_settings = results.settings.get("run_preprocessing")
    paths = options["inputs"]
    has_events = uses_events(options)
    manifest = read_analysis_manifest(options["results"])
    if has_events and not stored_settings:
        if not manifest.get("from_events", True):
            raise ValueError(
                "The model was fitted on volumes without run preprocessing. Omit the "
                "event options."
            )
        stored_settings = _parse_run_remark(
            manifest.get("report", {}).get("remarks", [])
        )
    if has_events:
        runs = load_runs_from_options(list(paths), options, stored_settings)
        table = pd.DataFrame({"run": runs.groups, "y_true": runs.labels})
        return PredictionInputs(table, runs.metadata, runs.imgs, runs.groups)
    images = open_images(list(paths))
    if manifest.get("from_events", stored_settings) and not read_preprocessing(images):
        raise ValueError(
            "The model was fitted on runs that were preprocessed with their events. "
            "Pass --events or a BIDS directory."
        )
    table = make_volume_metadata(images)
    return PredictionInputs(table, None, images, table["path"].to_numpy(str))


def _parse_run_remark(remarks: list[str]) -> dict[str, Any] | None:
    """Recover the preprocessing that release 0.1.0 stored only as a remark."""
    match = re.search(r"samples are (\w+), at a lag of (\S+) s", " ".join(remarks))
    if match is None:
        return None
    stored_settings = {"output": match[1], "lag": float(match[2]), "high_pass": 0.0}
    return (
        stored_settings | {"beta_method": "lsa"}
        if match[1] == "betas"
        else stored_settings
    )
