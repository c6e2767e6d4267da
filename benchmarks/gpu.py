"""Time every GPU path against its baseline, on simulated data and without downloads.

    python benchmarks/gpu.py [--device cuda] [--scale 1] [linear] [networks]

It is sized for eight minutes on an H100. The slow side of each ratio is sampled and
extrapolated. For a smoke test without a GPU, pass ``--device cpu:0 --scale 0.05``.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import psutil
from networks import benchmark_networks
from threadpoolctl import threadpool_limits
from timing import format_timings, print_header, print_row

from nested_decoder import NestedSearchCV, permutation_test
from nested_decoder._backends.protocol import Job, TrainingSet
from nested_decoder._engine.samples import FitInputs
from nested_decoder._execution.runner import Runner
from nested_decoder.estimators._base import prepare_fit

_SAMPLED_PERMUTATION_COUNT = 20
_NETWORK_SECONDS = 240


def simulate_blocks(row_count: int, column_count: int) -> list[np.ndarray]:
    """Simulate 12 runs of two blocks, with a weak signal in 3% of the features."""
    rng = np.random.default_rng(0)
    blocks = np.arange(row_count) * 24 // row_count
    X = rng.standard_normal((row_count, column_count), np.float32)
    X[blocks % 2 == 1, : column_count // 33] += np.float32(1.5 / np.sqrt(row_count))
    return [X, blocks % 2, blocks // 2]


@contextmanager
def limit_to_two_cores() -> Iterator[None]:
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:2])
    try:
        with threadpool_limits(2):
            yield
    finally:
        process.cpu_affinity(cores)


def measure_once(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def compare_permutations(model: str, device: str, scale: float) -> None:
    data = simulate_blocks(216, int(40_000 * scale))
    count = max(_SAMPLED_PERMUTATION_COUNT, int(1000 * scale))

    def run_test(permutation_count: int, **params: Any) -> np.ndarray:
        search = NestedSearchCV(model, **params)
        return permutation_test(
            search, *data, n_permutations=permutation_count
        ).null_scores

    NestedSearchCV(model, device=device).fit(*data)  # loads the kernels
    seconds, scores = measure_once(partial(run_test, count, device=device))
    with limit_to_two_cores():
        fit_seconds = measure_once(partial(NestedSearchCV(model).fit, *data))[0]
        run_sample = partial(run_test, _SAMPLED_PERMUTATION_COUNT, n_jobs=2)
        run_sample()  # starts the workers
        sample_seconds, expected = measure_once(run_sample)
    cpu_seconds = fit_seconds + (sample_seconds - fit_seconds) * count / len(expected)
    print_row(
        f"{count:,} permutations, `{model}`, 216 x {data[0].shape[1]:,}",
        *format_timings(seconds, cpu_seconds),
        f"{len(expected)} permutations",
        f"{np.abs(scores[: len(expected)] - expected).max():.1g}",
    )


def compare_long_fit(device: str, scale: float) -> None:
    data = simulate_blocks(int(5000 * scale), int(40_000 * scale))
    seconds, search = measure_once(partial(NestedSearchCV(device=device).fit, *data))
    with limit_to_two_cores():
        inputs = FitInputs(*data, None, None)
        cpu_seconds, task = measure_once(partial(prepare_fit, NestedSearchCV(), inputs))
        plan, labels = task.design.plan, task.design.samples.labels
        folds = plan.outer[0].inner[0], plan.outer[0].outer, plan.final.outer
        sets = [TrainingSet(fold.train, labels[fold.train]) for fold in folds]
        cpu_seconds += measure_once(partial(task.backend.prepare, sets))[0]
        candidates = task.make_candidates(sets[-1])
        best = [c for c in candidates if c.params == search.best_params_]
        pair_rows = np.union1d(folds[0].test, folds[1].test)
        fold_count = len(plan.outer)
        for job, job_count in (
            (Job(sets[0], pair_rows, candidates), fold_count * (fold_count - 1) // 2),
            (Job(sets[1], folds[1].test, candidates), fold_count),
            (Job(sets[2], folds[2].test, best, keep_models=True), 1),
        ):
            job_seconds, results = measure_once(
                partial(list, task.backend.run([job], Runner()))
            )
            cpu_seconds += job_count * job_seconds
    expected = results[0].models[0].weights.coef
    print_row(
        f"a default fit, {len(labels):,} x {data[0].shape[1]:,}",
        *format_timings(seconds, cpu_seconds),
        "3 of 16 training sets",
        f"{np.abs(search.coef_ - expected).max() / np.abs(expected).max():.1g}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["linear", "networks"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="of the problem sizes")
    options = parser.parse_args()
    if "linear" in options.suites:
        print_header(
            "case",
            options.device,
            "two cores, sampled",
            "ratio",
            "sample",
            "difference",
        )
        for model in ("lda", "svc"):
            compare_permutations(model, options.device, options.scale)
        compare_long_fit(options.device, options.scale)
    if "networks" in options.suites:
        benchmark_networks(options.device, _NETWORK_SECONDS * options.scale)


if __name__ == "__main__":
    main()
