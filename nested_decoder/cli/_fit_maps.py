"""The options ``--searchlight`` and ``--atlas``."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import nested_decoder as nd
from nested_decoder.cli._analysis import AnalysisInputs
from nested_decoder.cli._options import Options
from nested_decoder.cli._outputs import publish_analysis


def apply_map_options(inputs: AnalysisInputs, options: Options) -> AnalysisInputs:
    """Replace the decoders of ``inputs`` with a searchlight or a region decoder."""
    radius, atlas = options["searchlight"], options["atlas"]
    if options["region_names"] and not atlas:
        raise ValueError("--region-names requires --atlas.")
    if radius is None and not atlas:
        return inputs
    if radius is not None and (atlas or options["percentiles"]):
        raise ValueError(
            "--searchlight cannot be combined with --atlas or --percentiles."
        )
    (name, decoder), *other_decoders = inputs.estimators.items()
    if other_decoders:
        raise ValueError(
            f"--searchlight and --atlas take one estimator, got {options['models']}."
        )
    estimator = (
        nd.NestedRegionDecoder(atlas=atlas, region_names=options["region_names"])
        if atlas
        else nd.NestedSearchLight(radius=radius)
    )
    params = decoder.get_params(deep=False) | {"scoring": options["scoring"] or "auto"}
    estimator.set_params(
        **{key: params[key] for key in params.keys() & estimator.get_params(deep=False)}
    )
    return replace(inputs, estimators={name: estimator}, write_outputs=_write_outputs)


def _write_outputs(
    output_directory: Path, estimator: Any, result: Any, inputs: AnalysisInputs
) -> None:
    from nested_decoder.results._maps.brain_map import format_map, get_map_data

    data = get_map_data(result)
    data.notes = [*inputs.remarks, *data.notes]
    if result is estimator:
        click.echo(format_map(data))
    publish_analysis(output_directory, result.save, {"report": {}})
