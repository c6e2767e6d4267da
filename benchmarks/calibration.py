"""Measure false positive rate, power and interval coverage on simulated data.

    python benchmarks/calibration.py [design ... | default]

Each test has 19 permutations, so p <= 0.05 requires a score above all 19 null scores.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from nilearn.masking import apply_mask

from nested_decoder import NestedSearchCV, permutation_test
from nested_decoder.datasets import simulate_fmri

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.nulls import DESIGNS

DATA_SET_COUNT, POWER_DATA_SET_COUNT = 500, 100
DEFAULT_MODEL_DATA_SET_COUNT = 20  # per design


def analyze_data_set(
    design: Callable[..., Any], effect: float, run_test: bool, seed: int
) -> list[float]:
    """Return the p-value (NaN unless ``run_test``), the score and its interval."""
    estimator, data = design(np.random.default_rng([1, seed, int(effect)]), effect)
    if run_test:
        permutation_result = permutation_test(
            estimator, **data, n_permutations=19, random_state=seed
        )
        pvalue, results = permutation_result.pvalue, permutation_result.results
    else:
        results = estimator.fit(data["X"], data["y"], data["groups"]).results_
        pvalue = np.nan
    row = results.summary().loc[results.scoring]
    return [pvalue, *row[["mean", "approx_low", "approx_high"]]]


def measure_design(design: Callable[..., Any], effect: float) -> list[str]:
    """Return the rejection rate, mean score, coverage and median interval width."""
    permuted_count = POWER_DATA_SET_COUNT if effect else DATA_SET_COUNT
    rows = Parallel(-1)(
        delayed(analyze_data_set)(design, effect, seed < permuted_count, seed)
        for seed in range(DATA_SET_COUNT)
    )
    pvalues, scores, low, high = np.transpose(rows)
    # The interval is undefined for a model whose predictions do not depend on X.
    has_interval = np.isfinite(low)
    is_covered = (low <= scores.mean()) & (scores.mean() <= high)
    return [
        f"{np.mean(pvalues[:permuted_count] <= 0.05):.1%}",
        f"{scores.mean():.2f}",
        f"{is_covered[has_interval].mean():.1%}"
        + f" (of {has_interval.sum()})" * (not has_interval.all()),
        f"{np.nanmedian(high - low):.2f}",
    ]


def compute_deconfounded_score(seed: int) -> float:
    """Return the score on data whose only signal is motion, which is regressed out."""
    data, rng = (
        simulate_fmri(effect=0, random_state=1000 + seed),
        np.random.default_rng(seed),
    )
    motion = 1.5 * (data.labels == "face") + rng.normal(size=len(data.labels))
    X = apply_mask(data.imgs, data.mask)
    X += np.outer(motion, rng.normal(0, 3, X.shape[1]))
    search = NestedSearchCV(
        param_grid={"C": [0.001, 0.01, 0.1, 1, 10]}, inner_cv=2, outer_cv=3
    )
    return search.fit(X, data.labels, data.groups, confounds=motion).results_.mean_score


def use_default_model(design: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    search, data = design(*args)
    search.set_params(estimator="auto", param_grid=None, screening_percentile="auto")
    return search, data


def measure_default_model() -> None:
    """Print the results of the default model on null data of the tabular designs."""
    rows = []
    for design in DESIGNS:
        if isinstance(design(np.random.default_rng(0), 0)[0], NestedSearchCV):
            default_design = partial(use_default_model, design)
            design_rows = Parallel(-1)(
                delayed(analyze_data_set)(default_design, 0, True, seed)
                for seed in range(DEFAULT_MODEL_DATA_SET_COUNT)
            )
            rows += design_rows
            mean_score = np.mean(design_rows, axis=0)[1]
            print(f"{design.__name__}: mean score {mean_score:.3f}", flush=True)
    false_positive_rate = np.mean(np.array(rows)[:, 0] <= 0.05)
    print(f"False positives: {false_positive_rate:.1%} of {len(rows)}")


def main() -> None:
    if sys.argv[1:] == ["default"]:
        measure_default_model()
        return
    score_columns = "score | coverage | width"
    print(f"| design | false positives | {score_columns} | power | {score_columns} |")
    print("|---" * 9 + "|")
    for design in DESIGNS:
        if sys.argv[1:] and design.__name__.removeprefix("simulate_") not in sys.argv:
            continue
        row = measure_design(design, 0) + measure_design(design, 1)
        label = design.__name__.removeprefix("simulate_").replace("_", " ")
        print(f"| {label} | {' | '.join(row)} |", flush=True)
    scores = Parallel(-1)(
        delayed(compute_deconfounded_score)(seed)
        for seed in range(POWER_DATA_SET_COUNT)
    )
    standard_error = np.std(scores) / np.sqrt(len(scores))
    print(
        f"AUC without the confound: {np.mean(scores):.3f}, "
        f"standard error {standard_error:.3f}"
    )


if __name__ == "__main__":
    main()
