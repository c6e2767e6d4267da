"""The ``report`` command, which renders saved results."""

from __future__ import annotations

import click

from nested_decoder.cli._options import Options
from nested_decoder.cli._saved_analysis import check_output_path, read_analysis_manifest
from nested_decoder.results._reporting.page import Report
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import MAP_FORMAT


def run_report(options: Options) -> None:
    results_directory = options["results"]
    output_path = options["out"] or results_directory / "report.html"
    check_output_path(output_path, options)
    if MAP_FORMAT.has_files_in(results_directory):
        from nested_decoder.estimators._map_files import load_map
        from nested_decoder.results._maps.report import write_map_report

        write_map_report(load_map(results_directory).data, output_path, overwrite=True)
    else:
        results = NestedResults.load(results_directory)
        report_fields = read_analysis_manifest(results_directory).get("report", {})
        Report(results, **report_fields).write(output_path, overwrite=True)
    click.echo(f"Open {output_path}")
