"""Time complete analyses in Python against equivalent nested loops."""

from __future__ import annotations

import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import peers
from models import simulate_masked_data
from timing import (
    compare_timings,
    format_timings,
    measure_time,
    print_header,
    print_row,
)

import nested_decoder as nd

PERCENTILES = [2, 4, 8, 16, 32, 64]
CV_PARAMS: dict[str, Any] = {"inner_cv": 3, "outer_cv": 3}
C_GRID = {"C": [0.001, 0.01, 0.1, 1, 10]}
_PERMUTATION_COUNT = 100


def make_search(name: str, **params: Any) -> nd.NestedSearchCV:
    return nd.NestedSearchCV(
        name, C_GRID, screening_percentile=PERCENTILES, n_jobs=2, **CV_PARAMS, **params
    )


def run_baseline(name: str, *data: Any, **options: Any) -> Any:
    return peers.run_nested_grid_search(
        peers.MODELS[name], C_GRID, PERCENTILES, *data, **options
    )


def benchmark_headline() -> None:
    print_header("Haxby's size, `svc`, six percentiles", "ours", "peer", "ratio")
    data = simulate_masked_data(40, 64, 64, effect=0.1)
    baseline_seconds = measure_time(partial(run_baseline, "svc", *data))[0]
    our_seconds = measure_time(partial(make_search("svc").fit, *data))[0]
    print_row("masked data", *format_timings(our_seconds, baseline_seconds))
    run_permutation_test = partial(
        nd.permutation_test, n_permutations=_PERMUTATION_COUNT
    )
    seconds_per_permutation = (
        measure_time(partial(run_permutation_test, make_search("svc"), *data))[0]
        / _PERMUTATION_COUNT
    )
    print_row(
        f"one of {_PERMUTATION_COUNT} permutations",
        *format_timings(seconds_per_permutation, baseline_seconds),
    )

    default_search = nd.NestedSearchCV(n_jobs=2, **CV_PARAMS)
    default_seconds = measure_time(
        partial(run_permutation_test, default_search, *data)
    )[0]
    print_row(
        "the same, with the default model",
        *format_timings(default_seconds / _PERMUTATION_COUNT, baseline_seconds),
    )

    def run_with_checkpoint() -> None:
        with tempfile.TemporaryDirectory() as directory:
            run_permutation_test(make_search("svc", checkpoint=directory), *data)

    seconds_per_permutation = measure_time(run_with_checkpoint)[0] / _PERMUTATION_COUNT
    print_row(
        "`svc` again, with a checkpoint",
        *format_timings(seconds_per_permutation, baseline_seconds),
    )

    fmri_data = nd.datasets.simulate_fmri((40, 64, 64), effect=0.1)
    decoder = nd.NestedDecoder(
        mask=fmri_data.mask,
        smoothing_fwhm=4,
        cv=3,
        screening_percentile=PERCENTILES,
        screening_reference="brain",
        param_grid={"C": [1, 10, 100]},
        **CV_PARAMS,
    )
    fit_decoder = partial(
        decoder.fit, fmri_data.imgs, fmri_data.labels, fmri_data.groups
    )
    fit_baseline = partial(peers.run_nested_decoder_search, fmri_data, PERCENTILES)
    compare_timings(
        "from images, against the loop around `Decoder`", fit_decoder, fit_baseline
    )
    # Memory is measured in separate calls, because tracemalloc adds overhead.
    print_row(
        "its peak memory beyond the input",
        measure_peak_memory(fit_decoder),
        measure_peak_memory(fit_baseline),
        "",
    )


def benchmark_analyses() -> None:
    X, y, groups = data = simulate_masked_data(30, 40, 38, effect=0.2)
    print_header(f"`logistic`, {len(X)} x {X.shape[1]:,}", "ours", "peer", "ratio")
    motion = np.random.default_rng(0).normal(size=(len(y), 6))
    compare_timings(
        "six confounds",
        partial(make_search("logistic").fit, *data, confounds=motion),
        partial(run_baseline, "logistic", np.c_[X, motion], y, groups, n_confounds=6),
    )
    names = ("logistic", "logistic_l1")
    compare_timings(
        "`compare` with `logistic_l1`",
        partial(nd.compare, {name: make_search(name) for name in names}, *data),
        lambda: [run_baseline(name, *data) for name in names],
    )
    subjects = [
        simulate_masked_data(30, 40, 38, effect=0.2, random_state=seed)
        for seed in range(4)
    ]
    subject_inputs = [
        dict(zip(("X", "y", "groups"), subject, strict=True)) for subject in subjects
    ]
    compare_timings(
        "`fit_cohort` of four subjects",
        partial(
            nd.fit_cohort, make_search("logistic"), dict(enumerate(subject_inputs))
        ),
        lambda: [run_baseline("logistic", *subject) for subject in subjects],
    )


def measure_peak_memory(function: Callable[[], Any]) -> str:
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak_bytes / 1e6:.0f} MB"


SUITES = {"headline": benchmark_headline, "analyses": benchmark_analyses}
