"""Time each command against an equivalent script, both in new processes."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import files
import models
from timing import compare_timings, measure_time, print_header, print_row

COMMON_OPTIONS = [
    "--outer-folds",
    "3",
    "--inner-folds",
    "3",
    "--jobs",
    "2",
    "--overwrite",
]
# These select the models that the scripts fit.
SVC_OPTIONS = ["--grid", "C=0.001,0.01,0.1,1,10"]
LOGISTIC_OPTIONS = ["--grid", "C=0.0001,0.001,0.01,0.1,1"]


def run_process(directory: Path, *arguments: str | Path) -> None:
    subprocess.run(arguments, cwd=directory, check=True, capture_output=True)


def benchmark_commands() -> None:
    print_header("Command, with its report", "ours", "script", "ratio")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        run_command = partial(
            run_process, directory, Path(sys.executable).with_name("nested-decoder")
        )
        run_script = partial(
            run_process,
            directory,
            sys.executable,
            Path(__file__).with_name("scripts.py"),
        )
        files.write_runs(directory, (40, 64, 64), effect=0.1)
        fmri_arguments = (
            "fmri run*.nii.gz --labels labels.csv --mask mask.nii.gz --smoothing 4"
        )
        compare_timings(
            "`fmri`, Haxby's size",
            partial(
                run_command, *fmri_arguments.split(), *SVC_OPTIONS, *COMMON_OPTIONS
            ),
            partial(run_script, "fmri"),
        )
        compare_timings(
            "`predict`, 216 volumes",
            partial(run_command, "predict", "results", "run*.nii.gz"),
            partial(run_script, "predict"),
        )
        run_report = partial(run_command, "report", "results", "--overwrite")
        print_row("`report`", f"{measure_time(run_report)[0]:.3g} s", "", "")
        files.write_table(directory / "table.csv", *models.make_feature_table())
        compare_timings(
            "`table`, 50,000 x 150",
            partial(run_command, "table", "table.csv", *SVC_OPTIONS, *COMMON_OPTIONS),
            partial(run_script, "table"),
        )
        compare_timings(
            "`cells`, 850 crops",
            partial(
                run_command,
                *files.write_cells(directory, 850),
                *LOGISTIC_OPTIONS,
                *COMMON_OPTIONS,
            ),
            partial(run_script, "cells"),
        )


SUITES = {"commands": benchmark_commands}
