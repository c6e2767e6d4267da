"""The ``demo`` and ``fmri`` commands."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

import nested_decoder as nd
from nested_decoder._utils.metadata import join_metadata
from nested_decoder.cli import _inputs
from nested_decoder.cli._analysis import (
    AnalysisInputs,
    make_command,
    read_option_columns,
)
from nested_decoder.cli._event_options import uses_events
from nested_decoder.cli._fit_maps import apply_map_options
from nested_decoder.cli._options import (
    Options,
    make_linear_params,
)
from nested_decoder.cli._participants import check_row_order, load_participant_inputs
from nested_decoder.cli._sample_tables import (
    make_row_metadata,
    parse_categories,
)
from nested_decoder.estimators._registry import is_regression_estimator
from nested_decoder.fmri._masking.images import open_images


@make_command
def run_demo(options: Options) -> AnalysisInputs:
    data = nd.datasets.simulate_fmri()
    remark = "The data are simulated: blocks of faces and houses in twelve runs."
    click.echo(remark)
    decoders = _make_decoders(options | {"smoothing": 4}, data.mask, data.labels)
    return AnalysisInputs(
        decoders, data.imgs, data.labels, data.groups, remarks=[remark]
    )


@make_command
def run_fmri(options: Options) -> AnalysisInputs:
    return load_fmri_inputs(options)


def load_fmri_inputs(options: Options) -> AnalysisInputs:
    """Return the data and the estimators of the ``fmri`` command."""
    if options["site_column"] and not options["participants"]:
        raise ValueError("--site-column requires --participants.")
    outer_cv = None
    if options["participants"]:
        inputs, outer_cv = load_participant_inputs(options)
        inputs.estimators = _make_decoders(options, options["mask"], inputs.y)
    elif options["labels"]:
        inputs = _load_labeled_volumes(options)
    else:
        inputs = _load_event_inputs(options)
    inputs = apply_map_options(inputs, options)
    if outer_cv is not None:
        for estimator in inputs.estimators.values():
            estimator.set_params(outer_cv=outer_cv)
    return inputs


def _load_event_inputs(options: Options) -> AnalysisInputs:
    for name in ("strata_column", "group_column"):
        if options[name]:
            raise ValueError(
                f"--{name.replace('_', '-')} requires --labels or --participants. For "
                "events, use --group-by."
            )
    runs = _inputs.load_runs_from_options(list(options["images"]), options)
    return AnalysisInputs(
        _make_decoders(options, options["mask"] or runs.mask, runs.labels),
        runs.imgs,
        runs.labels,
        runs.groups,
        runs.metadata,
        runs.blocks,
        # Each run is z-scored separately, so its labels are permuted separately.
        strata=runs.metadata["file"] if options["group_by"] == "session" else None,
        from_events=True,
    )


def _load_labeled_volumes(options: Options) -> AnalysisInputs:
    path = options["labels"]
    options = options | {
        "label_column": options["label_column"] or "label",
        "group_column": options["group_column"] or "group",
    }
    if uses_events(options):
        raise ValueError(
            "--labels assigns a label to each volume and cannot be combined with "
            "--events or other event options."
        )
    table, column_names = read_option_columns(options, path)
    columns = [column_names["label_column"], column_names["group_column"]]
    row_mask, y, groups = _inputs.select_labeled_rows(table, columns, path, options)
    images = open_images(list(options["images"]))
    X = _inputs.select_labeled_volumes(images, row_mask, path)
    check_row_order(table, images, path)
    metadata = join_metadata(
        _inputs.make_volume_metadata(images),
        make_row_metadata(table.drop(columns=columns)),
    )
    inputs = AnalysisInputs(
        _make_decoders(options, options["mask"], y), X, y, groups, metadata[row_mask]
    )
    if not is_regression_estimator(options["models"][0]):
        # Computed before volumes are dropped, so that rest periods separate blocks.
        is_block_start = (table[columns] != table[columns].shift()).any(axis=1)
        inputs.blocks = is_block_start.cumsum().to_numpy()[row_mask]
    if "strata_column" in column_names:
        inputs.strata = parse_categories(
            table[column_names["strata_column"]][row_mask], path
        )
    return inputs


def _make_decoders(options: Options, mask: Any, y: np.ndarray) -> dict[str, Any]:
    params = make_linear_params(options, y) | {
        "mask": mask,
        "smoothing_fwhm": options["smoothing"],
    }
    return {
        name: (
            nd.NestedDecoderRegressor
            if is_regression_estimator(name)
            else nd.NestedDecoder
        )(name).set_params(**params)
        for name in options["models"]
    }
