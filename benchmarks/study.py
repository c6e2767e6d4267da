"""Time the ``bids`` command against a nilearn script, and for 3 to 30 subjects.

Run ``python benchmarks/study.py [script] [scaling]``. The study is that of the tests:
the real runs of one Haxby subject, plus independent noise for each simulated subject.
"""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiMasker
from sklearn.model_selection import GroupKFold
from timing import format_timings, print_header, print_row

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.fmriprep import write_study

T_R, RUN_COUNT, PERMUTATION_COUNT = 2.5, 12, 99
C_GRID, PERCENTILES = [0.001, 0.01, 0.1, 1, 10], [2, 4, 8, 16, 32, 64, 100]
OPTIONS = "--lag 0 --confound-strategy simple --jobs 2"
# These options select the model and the folds of the script.
SCRIPT_OPTIONS = (
    f"--grid C={','.join(map(str, C_GRID))} --outer-folds 3 --inner-folds 3"
)


def run_command(root: Path, options: str) -> tuple[float, float]:
    """Run both levels; return the seconds and the mean score."""
    program = [sys.executable, "-c", "from nested_decoder.cli import main; main()"]
    with tempfile.TemporaryDirectory() as output_directory:
        start = time.perf_counter()
        for level in ("participant", "group"):
            arguments = ["bids", str(root), output_directory, level, *options.split()]
            subprocess.run([*program, *arguments], check=True, capture_output=True)
        seconds = time.perf_counter() - start
        table = pd.read_csv(Path(output_directory, "group/subjects.tsv"), sep="\t")
    return seconds, table["mean"].mean()


def load_with_nilearn(root: Path, subject: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the cleaned volumes of the events, and their labels and runs."""
    matrices, tables = [], []
    paths = zip(
        sorted(root.rglob(f"{subject}*preproc_bold.nii.gz")),
        sorted(root.rglob(f"{subject}*events.tsv")),
        strict=True,
    )
    for run, (path, events_path) in enumerate(paths):
        confounds, sample_mask = load_confounds_strategy(str(path), "simple")
        masker = NiftiMasker(
            str(path).replace("preproc_bold", "brain_mask"),
            detrend=True,
            standardize="zscore_sample",
            reports=False,
        )
        X = masker.fit_transform(path, confounds=confounds, sample_mask=sample_mask)
        times = T_R * (np.arange(len(X)) if sample_mask is None else sample_mask)
        for event in pd.read_csv(events_path, sep="\t").itertuples():
            in_event = (times >= event.onset) & (times < event.onset + event.duration)
            matrices.append(X[in_event])
            tables += [(event.trial_type, run)] * in_event.sum()
    return np.vstack(matrices), pd.DataFrame(tables, columns=["label", "run"])


def run_script(root: Path, conditions: list[str]) -> tuple[float, float, float]:
    """Return the seconds of loading and of fitting, and the mean score."""
    load_seconds, fit_seconds, scores = 0.0, 0.0, []
    for directory in sorted(root.glob("sub-*")):
        start = time.perf_counter()
        X, table = load_with_nilearn(root, directory.name)
        load_seconds += time.perf_counter() - start
        is_selected = table["label"].isin(conditions).to_numpy()
        y, groups = (np.array(table[name][is_selected].tolist()) for name in table)
        start = time.perf_counter()
        scores += peers.run_nested_grid_search(
            peers.MODELS["svc"],
            {"C": C_GRID},
            PERCENTILES,
            X[is_selected],
            y,
            groups,
            GroupKFold(3),
        )[0]
        fit_seconds += time.perf_counter() - start
    return load_seconds, fit_seconds, float(np.mean(scores))


def benchmark_script(directory: Path) -> None:
    print_header(
        "2 subjects, 12 runs", "ours", "script", "ratio", "AUC", "script's AUC"
    )
    for slice_count in (1, 75):
        root = write_study(
            directory / f"script_{slice_count}", 2, RUN_COUNT, slice_count=slice_count
        )
        load_seconds, fit_seconds, script_score = run_script(root, ["face", "house"])
        for count in (0, PERMUTATION_COUNT):
            seconds, score = run_command(
                root,
                f"{OPTIONS} {SCRIPT_OPTIONS} --conditions face,house "
                f"--permutations {count}",
            )
            # Each permutation repeats the nested search, so its time is extrapolated.
            script_seconds = load_seconds + (1 + count) * fit_seconds
            print_row(
                f"{530 * slice_count:,} voxels"
                + f", {count} permutations (script extrapolated)" * bool(count),
                *format_timings(seconds, script_seconds),
                f"{score:.3f}",
                f"{script_score:.3f}",
            )


def benchmark_scaling(directory: Path) -> None:
    print_header("subjects, 6 runs", "time", "per subject", "largest process so far")
    for subject_count in (3, 10, 30):
        root = write_study(directory / str(subject_count), subject_count)
        seconds, _ = run_command(root, f"{OPTIONS} --conditions face,house")
        kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        print_row(
            str(subject_count),
            f"{seconds:.3g} s",
            f"{seconds / subject_count:.2f} s",
            f"{kilobytes / 1024:.0f} MB",
        )


SUITES = {"scaling": benchmark_scaling, "script": benchmark_script}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory_name:
        for suite_name in sys.argv[1:] or SUITES:
            SUITES[suite_name](Path(directory_name))
