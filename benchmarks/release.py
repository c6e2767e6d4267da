"""Time default fits of long data against another checkout, such as a release.

    python benchmarks/release.py CHECKOUT [volumes ...]

Each fit runs in a new process, from compressed runs of simulated data.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import files
from scale import measure_fit
from timing import format_timings, print_header, print_row

_FIT_CODE = """
table = pd.read_csv("labels.csv")
decoder = NestedDecoder({estimator}mask="mask.nii.gz", smoothing_fwhm=4)
decoder.fit("run*.nii.gz", table["label"], table["group"])
"""


def measure_checkout(
    checkout: Path, directory: Path, estimator: str = ""
) -> tuple[float, float]:
    os.environ["PYTHONPATH"] = str(checkout.resolve())
    return measure_fit(directory, _FIT_CODE.format(estimator=estimator))


def main() -> None:
    other_checkout, *volume_counts = sys.argv[1:]
    print_header("case", "ours", "other", "ratio", "our peak", "other's peak")
    for volume_count in map(int, volume_counts or ["2160"]):
        with tempfile.TemporaryDirectory() as name:
            files.write_runs(
                Path(name), (40, 64, 64), block_length=volume_count // 24, effect=0.1
            )
            other_seconds, other_bytes = measure_checkout(
                Path(other_checkout), Path(name)
            )
            for case, estimator in (("default", ""), ("`svc`", '"svc", ')):
                seconds, peak_bytes = measure_checkout(
                    Path(__file__).parents[1], Path(name), estimator
                )
                print_row(
                    f"{volume_count:,} x 40,000, {case}",
                    *format_timings(seconds, other_seconds),
                    *(f"{value / 1e6:.0f} MB" for value in (peak_bytes, other_bytes)),
                )


if __name__ == "__main__":
    main()
