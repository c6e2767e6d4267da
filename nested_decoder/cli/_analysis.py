"""Fit the estimators that a command has built, and write the analysis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import nested_decoder as nd
from nested_decoder._utils.metadata import join_metadata
from nested_decoder.cli import _outputs
from nested_decoder.cli._cross_decoding import select_cross_decoding_samples
from nested_decoder.cli._destination import reserve_output_directory
from nested_decoder.cli._options import (
    Options,
    parse_labels,
)
from nested_decoder.cli._sample_tables import (
    read_sample_table,
)
from nested_decoder.cli._scheduler import connect_to_scheduler
from nested_decoder.cli._workspace import open_checkpoint
from nested_decoder.estimators._base import build_report
from nested_decoder.estimators._registry import is_regression_estimator
from nested_decoder.inference._comparison import Comparison, build_comparison_report
from nested_decoder.inference._permutation import (
    PermutationResult,
    build_permutation_report,
)
from nested_decoder.results._aggregate_report import (
    add_aggregated_tables,
    find_default_keys,
    tabulate_aggregated_scores,
)
from nested_decoder.results._aggregation import check_one_class_per_key, find_keys
from nested_decoder.results._reporting.page import Report

_REPORT_BUILDERS: dict[type, Callable[[Any, Any], Report]] = {
    Comparison: build_comparison_report,
    PermutationResult: build_permutation_report,
}


@dataclass
class AnalysisInputs:
    """Unfitted estimators and the data that a command has loaded for them."""

    estimators: dict[str, Any]
    X: Any
    y: np.ndarray
    groups: np.ndarray
    metadata: Any = None
    blocks: np.ndarray | None = None
    strata: np.ndarray | None = None
    remarks: list[str] = field(default_factory=list)
    from_events: bool = False
    aggregation_keys: list[str] | None = None  # by default the plate and the well
    confounds: pd.DataFrame | None = None
    # Replaces _write_outputs for estimators that have no final model.
    write_outputs: Callable[[Path, Any, Any, AnalysisInputs], None] | None = None


def make_command(
    load_inputs: Callable[[Options], AnalysisInputs],
) -> Callable[[Options], None]:
    """Wrap ``load_inputs`` in a command that runs and saves the analysis."""

    @wraps(load_inputs)
    def run_command(options: Options) -> None:
        has_blocks = options.get("block_column") or options.get("block_pattern")
        if has_blocks and options["permute"] not in ("auto", "blocks"):
            raise ValueError(
                "--block-column and --block-pattern require --permute auto or blocks; "
                f"got --permute {options['permute']}."
            )
        with reserve_output_directory(options):
            run_analysis(load_inputs(options), options)

    return run_command


def read_option_columns(
    options: Options, path: Path
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the table and a mapping from each column option to its column name."""
    option_names = ("label_column", "group_column", "block_column", "strata_column")
    requested_columns = {
        name: options[name] for name in option_names if options.get(name)
    }
    table, column_names = read_sample_table(path, list(requested_columns.values()))
    return table, dict(zip(requested_columns, column_names, strict=True))


def run_analysis(inputs: AnalysisInputs, options: Options) -> None:
    estimators = inputs.estimators
    fit_arguments = {
        "X": inputs.X,
        "y": inputs.y,
        "groups": inputs.groups,
        "holdout_groups": parse_labels(
            options["holdout"] or [], inputs.groups, "--holdout"
        ),
        "confounds": inputs.confounds,
        "sample_metadata": inputs.metadata,
        **select_cross_decoding_samples(options, inputs.metadata, inputs.groups),
    }
    if options.get("aggregate_by"):
        inputs.aggregation_keys = _check_aggregation_keys(inputs, options)
    if options["dry_run"]:
        for name, estimator in estimators.items():
            click.echo(f"{name}\n{estimator.dry_run(**fit_arguments)}")
        return
    if len(estimators) > 1 and options["permutations"]:
        raise ValueError(
            f"--permutations takes one model, got {list(estimators)}: the p-value of "
            "the best of several models would be biased downward."
        )
    with (
        connect_to_scheduler(options["scheduler"]),
        open_checkpoint(options) as checkpoint,
    ):
        for estimator in estimators.values():
            estimator.set_params(checkpoint=checkpoint)
        final_estimator, result = _fit_estimators(inputs, fit_arguments, options)
        write_outputs = inputs.write_outputs or _write_outputs
        write_outputs(options["out"], final_estimator, result, inputs)
    click.echo(f"Open {options['out'] / 'report.html'}")


def _check_aggregation_keys(inputs: AnalysisInputs, options: Options) -> list[str]:
    """Validate ``--aggregate-by`` before the fit, on the columns of the predictions."""
    table = pd.DataFrame({"group": inputs.groups, "y_true": inputs.y})
    table = join_metadata(table, inputs.metadata)
    keys = find_keys(list(table), options["aggregate_by"])
    if not is_regression_estimator(options["models"][0]):
        check_one_class_per_key(table, keys)
    return keys


def _write_outputs(
    output_directory: Path, estimator: Any, result: Any, inputs: AnalysisInputs
) -> None:
    click.echo(estimator.results_)
    report = _REPORT_BUILDERS.get(type(result), build_report)(result, inputs.X)
    report.remarks += inputs.remarks
    keys = inputs.aggregation_keys or find_default_keys(estimator.results_)
    if keys:
        add_aggregated_tables(report, keys)
        scores = tabulate_aggregated_scores(estimator.results_, keys)
        click.echo(f"Scores by {' and '.join(keys)}:\n{scores.round(3).to_string()}")
    _outputs.write_analysis(
        output_directory, estimator, result, report, inputs.from_events, keys
    )


def _fit_estimators(
    inputs: AnalysisInputs, fit_arguments: dict[str, Any], options: Options
) -> tuple[Any, Any]:
    """Return the final estimator and the result to report.

    The result is a ``Comparison``, a ``PermutationResult`` or the estimator itself.
    """
    estimator, *other_estimators = inputs.estimators.values()
    if other_estimators:
        comparison = nd.compare(inputs.estimators, **fit_arguments)
        click.echo(f"{comparison}\n")
        return comparison.estimators[comparison.winner], comparison
    if not options["permutations"]:
        return estimator.fit(**fit_arguments), estimator
    scheme = options["permute"]
    permutation_result = nd.permutation_test(
        estimator,
        **fit_arguments,
        strata=inputs.strata,
        blocks=inputs.blocks if scheme in ("auto", "blocks") else None,
        scheme=scheme,
        n_permutations=options["permutations"],
        random_state=options["seed"],
    )
    click.echo(f"{permutation_result}\n")
    return permutation_result.estimator, permutation_result
