"""Time the searchlight against nilearn's, and measure its false positives.

    python benchmarks/searchlight.py [map] [permutations] [memory] [null]

The data are simulated. nilearn is untuned, and uses the same five outer folds. In the
first case it scores every sphere; in the others, a sample of them.
"""

from __future__ import annotations

import argparse
import resource
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nilearn.decoding import SearchLight
from scipy.ndimage import gaussian_filter
from sklearn.model_selection import GroupKFold
from timing import format_timings, print_header, print_row

from nested_decoder import Cohort, NestedSearchLight, permutation_test

_AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
_SHAPE = (40, 40, 25)
_SAMPLING_STEP = 100
_RUN_COUNT = 12


def simulate_blocks(
    shape: tuple[int, ...], class_count: int = 2, effect: float = 0.5, seed: int = 0
) -> tuple[Nifti1Image, np.ndarray, np.ndarray]:
    """Simulate blocks of 9 volumes, with noise that is smooth in space and time."""
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(class_count) for _ in range(_RUN_COUNT)]
    y = np.concatenate(orders).repeat(9)
    data = gaussian_filter(rng.standard_normal((*shape, len(y)), np.float32), 1)
    data /= data.std()
    data[2:5, 2:5, 2:5] += effect * rng.normal(size=(3, 3, 3, class_count))[..., y]
    return Nifti1Image(data, _AFFINE), y, np.arange(_RUN_COUNT).repeat(9 * class_count)


def make_mask(shape: tuple[int, ...], step: int = 1) -> Nifti1Image:
    mask = np.random.default_rng(0).permutation(np.prod(shape)) % step == 0
    return Nifti1Image(mask.reshape(shape).astype(np.uint8), _AFFINE)


def measure_seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_nilearn(data: tuple[Any, ...], radius: float, step: int) -> float:
    """Return the seconds for all spheres, from one in ``step`` of them."""

    def measure(step: int) -> float:
        searchlight = SearchLight(
            make_mask(_SHAPE),
            make_mask(_SHAPE, step),
            radius,
            n_jobs=2,
            cv=GroupKFold(5),
        )
        with warnings.catch_warnings(action="ignore"):
            return measure_seconds(partial(searchlight.fit, *data))

    measure(10_000)  # starts the workers
    overhead = measure(10_000)
    return overhead + (measure(step) - overhead) * step


def compare_speed(suites: list[str], device: str, times_nilearn: bool) -> None:
    print_header("40,000 spheres", "ours, nested", "nilearn, one map", "ratio")
    for case, radius, class_count in (
        ("33 voxels, 216 volumes", 6, 2),
        ("123 voxels, 216 volumes", 9, 2),
        ("33 voxels, 864 volumes, 8 classes", 6, 8),
    ):
        is_main_case = (radius, class_count) == (6, 2)
        small = NestedSearchLight(mask=make_mask((6, 6, 6)), device=device)
        small_data = simulate_blocks((6, 6, 6), class_count)
        permutation_test(small, *small_data, n_permutations=40)  # compiles the kernels
        data = simulate_blocks(_SHAPE, class_count)
        ours = NestedSearchLight(mask=make_mask(_SHAPE), radius=radius, device=device)
        seconds = {}
        if "map" in suites:
            seconds[case] = measure_seconds(partial(ours.fit, *data))
        if "permutations" in suites and is_main_case:
            run_test = partial(permutation_test, ours, *data)
            seconds[f"{case}, 1,000 permutations"] = measure_seconds(run_test)
        baseline = np.nan
        if seconds and times_nilearn:
            baseline = time_nilearn(data, radius, 1 if is_main_case else _SAMPLING_STEP)
        for name, value in seconds.items():
            print_row(name, *format_timings(value, baseline))


def measure_memory() -> None:
    """Use a small model, since the null maps and not the fits determine the peak."""
    shape = (50, 80, 50)
    searchlight = NestedSearchLight(
        mask=make_mask(shape), radius=3, outer_cv=2, inner_cv=2, param_grid={}
    )
    seconds = measure_seconds(
        partial(permutation_test, searchlight, *simulate_blocks(shape))
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"\n200,000 spheres, 1,000 permutations: {peak:.2f} GB, {seconds:.0f} s")


def run_null_test(seed: int, design: str) -> Any:
    shape = (6, 6, 6)
    X, y, groups = simulate_blocks(shape, effect=0, seed=seed)
    arguments = {}
    if design == "cross-decoding":
        is_early = np.arange(len(y)) % 9 < 5
        arguments = {"train_samples": is_early, "test_samples": ~is_early}
    if design == "between 36 subjects":
        X, y, groups = X.slicer[..., ::6], np.arange(36) % 2, np.arange(36)
    searchlight = NestedSearchLight(mask=make_mask(shape), radius=3)
    return permutation_test(
        searchlight, X, y, groups, **arguments, n_permutations=39, random_state=seed
    )


def measure_false_positives() -> None:
    """Print how often any corrected p-value of a null data set is at most 0.05."""

    def print_rates(design: str, results: list[Any]) -> None:
        pvalues = [
            [
                image.get_fdata().min()
                for image in (item.pvalue_img, item.cluster_pvalue_img)
            ]
            for item in results
        ]
        rates = np.mean(np.less_equal(pvalues, 0.05), axis=0)
        print_row(design, str(len(results)), *(f"{rate:.1%}" for rate in rates))

    print_header("design", "data sets", "maximum statistic", "cluster mass")
    for design in ("cross-decoding", "between 36 subjects", "blocks"):
        results = [run_null_test(seed, design) for seed in range(500)]
        print_rates(design, results)
    cohorts = [Cohort(dict(enumerate(results[start::125]))) for start in range(125)]
    print_rates("4 of those subjects", [item.compute_group_map() for item in cohorts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["map", "permutations"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-nilearn", action="store_true")
    options = parser.parse_args()
    if "memory" in options.suites:
        measure_memory()
    if {"map", "permutations"} & set(options.suites):
        compare_speed(options.suites, options.device, not options.no_nilearn)
    if "null" in options.suites:
        measure_false_positives()


if __name__ == "__main__":
    main()
