"""Command-line interface.

Commands are only declared on import. Their implementations are imported on demand, so
that ``--help`` does not load NumPy.
"""

from __future__ import annotations

from typing import Any

import click

from nested_decoder.cli import _cell_commands, _fmri_commands
from nested_decoder.cli._click_options import (
    EXISTING_DIRECTORY,
    OVERWRITE_OPTION,
    PATH,
    run_command,
)


@click.group(
    commands=[
        _fmri_commands.demo,
        _fmri_commands.fmri,
        _fmri_commands.bids,
        _cell_commands.cells,
        _cell_commands.table,
        _cell_commands.predict,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="nested-decoder")
def main() -> None:
    """Tune and evaluate decoders with nested cross-validation over runs or donors."""


@main.command()
@click.argument("results", type=EXISTING_DIRECTORY)
@click.option(
    "--out", type=PATH, help="Output HTML file.  [default: RESULTS/report.html]"
)
@OVERWRITE_OPTION
def report(**options: Any) -> None:
    """Write the HTML report of saved RESULTS."""
    run_command("_report", "run_report", options)
