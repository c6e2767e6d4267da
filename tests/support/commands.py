"""Invoke the command-line interface in the test process."""

import io

import pandas as pd
from click.testing import CliRunner

from nested_decoder.cli import main

FAST_OPTIONS = "--grid C=1 --percentiles 100 --outer-folds 2 --inner-folds 2"


def run_command(command_line, *extra_arguments, expect_failure=False):
    """Run a command and return its stdout, plus stderr if it is expected to fail."""
    result = CliRunner().invoke(
        main,
        [*command_line.split(), *map(str, extra_arguments)],
        catch_exceptions=False,
    )
    assert (result.exit_code != 0) == expect_failure, result.output
    return result.output if expect_failure else result.stdout


def read_predictions(command_line, *extra_arguments):
    """Run a ``predict`` command and parse its stdout as a table."""
    return pd.read_csv(
        io.StringIO(run_command(command_line, *extra_arguments)),
        sep="\t",
        keep_default_na=False,
    )
