"""Measure time and peak memory of a fit from files, at 1x and 10x the typical size.

Each fit runs in a new process with default settings. Peak memory is read from /proc,
which requires Linux.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import files
from commands import LOGISTIC_OPTIONS
from timing import print_header, print_row

_SCRIPT_TEMPLATE = """
import time
from pathlib import Path
import pandas as pd, nilearn.plotting
from nested_decoder import NestedDecoder, NestedImageClassifier
from nested_decoder.cli import main
{imports}

def get_peak_memory():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])

initial_peak, start = get_peak_memory(), time.perf_counter()
{fit_code}
print(time.perf_counter() - start, get_peak_memory() - initial_peak)
"""
_COMMAND_IMPORT = "import nested_decoder.cli._fit_fmri"
_PYTHON_FIT_CODE = """
table = pd.read_csv("labels.csv")
decoder = NestedDecoder(mask="mask.nii.gz", smoothing_fwhm=4)
decoder.fit("run*.nii.gz", table["label"], table["group"])
"""
_FMRI_COMMAND = "fmri run*.nii.gz --mask mask.nii.gz --smoothing 4"


def make_command_code(command_line: str) -> str:
    return f"main({[*command_line.split(), '--overwrite']}, standalone_mode=False)"


def measure_fit(
    directory: Path, fit_code: str, imports: str = ""
) -> tuple[float, float]:
    """Return the seconds and peak bytes of ``fit_code``, excluding the imports."""
    code = _SCRIPT_TEMPLATE.format(fit_code=fit_code, imports=imports)
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=directory, stderr=subprocess.DEVNULL
    )
    seconds, peak_bytes = map(float, output.split()[-2:])
    return seconds, peak_bytes


def benchmark_volumes() -> None:
    fit_code_by_name = {
        "Python": _PYTHON_FIT_CODE,
        "`--labels`": make_command_code(f"{_FMRI_COMMAND} --labels labels.csv"),
        "`--events`": make_command_code(f"{_FMRI_COMMAND} --events run*.tsv --lag 0"),
    }
    print_header("volumes x voxels", "matrix", *fit_code_by_name)
    for name, shape, block_length in [
        ("216 x 40,000", (40, 64, 64), 9),
        ("2,160 x 40,000", (40, 64, 64), 90),
        ("216 x 400,000", (100, 126, 126), 9),
    ]:
        with tempfile.TemporaryDirectory() as directory:
            matrix_bytes = files.write_runs(
                Path(directory), shape, block_length=block_length, effect=0.1
            )
            measurements = [
                measure_fit(Path(directory), fit_code, _COMMAND_IMPORT)
                for fit_code in fit_code_by_name.values()
            ]
        cells = [
            f"{seconds:.1f} s, {peak_bytes / 1e6:.0f} MB "
            f"({peak_bytes / matrix_bytes:.1f}x)"
            for seconds, peak_bytes in measurements
        ]
        print_row(name, f"{matrix_bytes / 1e6:.0f} MB", *cells)


def benchmark_crops() -> None:
    print_header("cells", "time", "peak")
    for cell_count in (850, 8500):
        with tempfile.TemporaryDirectory() as directory:
            command_line = " ".join(
                [*files.write_cells(Path(directory), cell_count), *LOGISTIC_OPTIONS]
            )
            seconds, peak_bytes = measure_fit(
                Path(directory),
                make_command_code(command_line),
                f"{_COMMAND_IMPORT}, timm",
            )
        print_row(f"{cell_count:,}", f"{seconds:.0f} s", f"{peak_bytes / 1e6:.0f} MB")


SUITES = {"volumes": benchmark_volumes, "crops": benchmark_crops}
