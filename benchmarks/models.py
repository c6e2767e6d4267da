"""Time each named estimator against nested ``GridSearchCV`` on several data shapes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import peers
from nilearn.masking import apply_mask
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut
from timing import (
    compare_timings,
    format_timings,
    measure_time,
    print_header,
    print_row,
)

from nested_decoder import NestedSearchCV
from nested_decoder.datasets import simulate_fmri
from nested_decoder.estimators._registry import is_regression_estimator

L2_CLASSIFIERS = ["svc", "logistic", "ridge_classifier"]
CLASSIFIERS = [*L2_CLASSIFIERS, "svc_l1", "logistic_l1"]
REGRESSORS = ["ridge", "lasso", "svr"]
EIGHT_CLASSES = list("abcdefgh")
# GridSearchCV takes one grid for all percentiles, unlike the default L2 grids.
_L2_GRIDS = {
    name: {"alpha": np.logspace(-1, 5, 7).tolist()}
    if "ridge" in name
    else {"C": [0.001, 0.01, 0.1, 1, 10]}
    for name in [*L2_CLASSIFIERS, "ridge", "svr"]
}
SKIPPED_ESTIMATORS: set[str] = set()
COLUMNS = ("ours", "peer", "ratio", "our score", "peer's score")


def simulate_masked_data(
    *shape: int, fwhm: float | None = None, **simulation_params: Any
) -> list[np.ndarray]:
    data = simulate_fmri(shape, **simulation_params)
    X = np.ascontiguousarray(apply_mask(data.imgs, data.mask, smoothing_fwhm=fwhm))
    return [X, data.labels, data.groups]


def make_targets(name: str, y: np.ndarray) -> np.ndarray:
    """Return ``y``; for a regressor, class indices plus noise, with unit variance."""
    if not is_regression_estimator(name):
        return y
    noise = np.random.default_rng(0).normal(0, 0.3, len(y))
    values = np.unique(y, return_inverse=True)[1] + noise
    return values / values.std()


def compare_estimators(
    case: str, names: list[str], data: list[np.ndarray], cv: Any = None
) -> None:
    X, labels, groups = data
    cv = cv or GroupKFold(3)
    print_header(f"{case}, {X.shape[0]:,} x {X.shape[1]:,}", *COLUMNS)
    for name in names:
        if name in SKIPPED_ESTIMATORS:
            continue
        arrays = X, make_targets(name, labels), groups
        search = NestedSearchCV(
            name, _L2_GRIDS.get(name), inner_cv=cv, outer_cv=cv, n_jobs=2
        )
        our_seconds = measure_time(partial(search.fit, *arrays))[0]
        validation_scores = search.results_.validation_scores.query("outer_fold == 0")
        # Keep the candidate order (simplest first), because it breaks ties.
        grid = {
            key: validation_scores[key].unique().tolist() for key in search.best_params_
        }
        percentiles = grid.pop("screening_percentile")
        baseline_seconds, (scores, _) = measure_time(
            partial(
                peers.run_nested_grid_search,
                peers.MODELS[name],
                grid,
                percentiles,
                *arrays,
                cv,
            )
        )
        mean_scores = search.results_.mean_score, np.mean(scores)
        print_row(
            f"`{name}`",
            *format_timings(our_seconds, baseline_seconds),
            *(f"{score:.3f}" for score in mean_scores),
        )


def benchmark_haxby_size() -> None:
    names = [*CLASSIFIERS, "dummy_classifier", *REGRESSORS]
    compare_estimators(
        "Haxby's size", names, simulate_masked_data(40, 64, 64, effect=0.1)
    )


def benchmark_eight_classes() -> None:
    data = simulate_masked_data(33, 36, 36, classes=EIGHT_CLASSES, effect=0.15)
    compare_estimators("Eight classes", CLASSIFIERS, data)


def benchmark_smoothed_data() -> None:
    data = simulate_masked_data(
        36, 44, 42, fwhm=6, classes=EIGHT_CLASSES, n_runs=9, block_length=5
    )
    compare_estimators("Eight classes, smoothed by 6 mm", L2_CLASSIFIERS, data)


def benchmark_small_region() -> None:
    compare_estimators(
        "A region",
        CLASSIFIERS + REGRESSORS,
        simulate_masked_data(14, 14, 13, effect=0.6),
    )


def benchmark_fine_grid() -> None:
    data = simulate_masked_data(86, 100, 94, n_runs=10, block_length=5, effect=0.15)
    compare_estimators("A fine grid", ["logistic", "ridge_classifier"], data)


def benchmark_many_volumes() -> None:
    data = simulate_masked_data(33, 36, 36, n_runs=25, block_length=100, effect=0.08)
    compare_estimators("Many volumes", ["logistic", "ridge_classifier"], data)


def benchmark_leave_one_run_out() -> None:
    data = simulate_masked_data(33, 36, 36, n_runs=8, block_length=8, effect=0.2)
    compare_estimators(
        "Leave one of 8 runs out, twice", L2_CLASSIFIERS, data, LeaveOneGroupOut()
    )


def make_feature_table(
    row_count: int = 50_000, column_count: int = 150
) -> list[np.ndarray]:
    """Simulate a table of correlated features, like cell measurements."""
    rng = np.random.default_rng(0)
    y, groups = rng.integers(2, size=row_count), np.arange(row_count) % 12
    X = rng.normal(size=(row_count, 10)) @ rng.normal(0, 0.4, (10, column_count))
    X += rng.normal(size=X.shape) + y[:, None] * rng.normal(0, 0.1, column_count)
    return [X, y, groups]


def benchmark_tall_table() -> None:
    # svr is omitted, because its libsvm baseline would take days.
    compare_estimators(
        "A table", [*CLASSIFIERS, "ridge", "lasso"], make_feature_table()
    )


def benchmark_independent_features() -> None:
    """The best case for scikit-learn's iterative solvers, which need few steps."""
    rng = np.random.default_rng(0)
    y, groups = rng.integers(2, size=24_000), np.arange(24_000) % 12
    X = rng.normal(size=(len(y), 200)) + y[:, None] * rng.normal(0, 0.1, 200)
    compare_estimators("Independent features", L2_CLASSIFIERS, [X, y, groups])


def benchmark_path_estimators() -> None:
    """Compare without screening, because these baselines cannot tune it."""
    X, y, groups = simulate_masked_data(40, 64, 64, effect=0.2)
    print_header("No screening, at Haxby's size", *COLUMNS)
    for name, baseline_name, make_baseline in peers.iter_path_estimators():
        arrays = X, make_targets(name, y), groups
        search = NestedSearchCV(
            name,
            _L2_GRIDS.get(name),
            screening_percentile=None,
            inner_cv=3,
            outer_cv=3,
            n_jobs=2,
        )
        our_seconds = measure_time(partial(search.fit, *arrays))[0]
        (strength_name,) = search.best_params_
        validation_scores = search.results_.validation_scores.query("outer_fold == 0")
        strengths = sorted(set(validation_scores[strength_name]))
        baseline_seconds, scores = measure_time(
            partial(
                peers.run_nested_path_search, partial(make_baseline, strengths), *arrays
            )
        )
        mean_scores = search.results_.mean_score, np.mean(scores)
        case = f"`{name}` against {baseline_name}"
        print_row(
            case,
            *format_timings(our_seconds, baseline_seconds),
            *(f"{score:.3f}" for score in mean_scores),
        )


def benchmark_default_model() -> None:
    """Time the default model against "svc", both with their default settings."""
    print_header("Default settings", "default", "`svc`", "ratio")
    for X, y, groups in (
        simulate_masked_data(
            20, 20, 20, classes=list("abcde"), n_runs=7, block_length=1
        ),
        simulate_masked_data(14, 14, 13, effect=0.6),
        simulate_masked_data(40, 64, 64, effect=0.1),
        simulate_masked_data(33, 36, 36, classes=EIGHT_CLASSES, effect=0.15),
        simulate_masked_data(33, 36, 36, n_runs=20, block_length=50, effect=0.08),
        make_feature_table(),
    ):
        compare_timings(
            f"{len(X):,} x {X.shape[1]:,}, {len(set(y))} classes",
            partial(NestedSearchCV().fit, X, y, groups),
            partial(NestedSearchCV("svc").fit, X, y, groups),
        )


SUITES = {
    "default": benchmark_default_model,
    "haxby": benchmark_haxby_size,
    "eight": benchmark_eight_classes,
    "smoothed": benchmark_smoothed_data,
    "region": benchmark_small_region,
    "brain": benchmark_fine_grid,
    "long": benchmark_many_volumes,
    "runs": benchmark_leave_one_run_out,
    "tall": benchmark_tall_table,
    "independent": benchmark_independent_features,
    "paths": benchmark_path_estimators,
}
