"""Compare every validation score with ``GridSearchCV``'s, on the real Haxby slice.

    python benchmarks/agreement.py

scikit-learn runs twice: with a strict tolerance, and with its default tolerance.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
import peers
from features import C_GRID, CV_PARAMS, PERCENTILES
from nilearn.masking import apply_mask
from sklearn.base import clone

from nested_decoder import NestedSearchCV
from nested_decoder.datasets import fetch_haxby_slice

CATEGORY_PAIRS = [("shoe", "bottle"), ("face", "house"), ("cat", "chair")]
GRIDS = {
    "svc": C_GRID,
    "logistic": C_GRID,
    "ridge_classifier": {"alpha": [0.1, 10, 100, 1e3, 1e5]},
    "svc_l1": {"C": [0.01, 0.03, 0.1, 0.3, 1]},
    "logistic_l1": {"C": [0.03, 0.1, 0.3, 1, 3]},
}
CONVERGENCE_PARAMS = {
    "svc": {"tol": 1e-10, "max_iter": 10**6},
    "logistic": {"tol": 1e-10, "solver": "newton-cg"},
    "ridge_classifier": {},
    "svc_l1": {"tol": 1e-8, "max_iter": 10**6, "random_state": 0},
    "logistic_l1": {"tol": 1e-8, "max_iter": 10**4, "random_state": 0},
}


def compute_score_differences(
    name: str, params: dict[str, Any], *data: np.ndarray
) -> np.ndarray:
    """Return the absolute differences from scikit-learn's validation scores."""
    estimator, grid = peers.MODELS[name], GRIDS[name]
    (strength_name,) = grid
    search = NestedSearchCV(name, grid, screening_percentile=PERCENTILES, **CV_PARAMS)
    table = search.fit(*data).results_.validation_scores
    table = table.sort_values(
        ["outer_fold", "inner_fold", strength_name, "screening_percentile"]
    )
    estimator = clone(estimator).set_params(**params)
    baseline_scores = [
        pd.DataFrame(grid_search.cv_results_).filter(regex=r"split\d_test_score").T
        for grid_search in peers.run_nested_grid_search(
            estimator, grid, PERCENTILES, *data
        )[1]
    ]
    return np.abs(table["score"].to_numpy() - np.ravel(baseline_scores))


def main() -> None:
    warnings.filterwarnings("ignore", module="sklearn")
    haxby = fetch_haxby_slice()
    X = apply_mask(haxby.imgs, haxby.mask, smoothing_fwhm=4).astype(float)
    row_masks = [np.isin(haxby.labels, pair) for pair in CATEGORY_PAIRS]
    pair_datasets = [
        (X[row_mask], haxby.labels[row_mask], haxby.groups[row_mask])
        for row_mask in row_masks
    ]
    print("| estimator | converged: largest gap | default: largest gap | over 0.003 |")
    print("|---|---|---|---|")
    for name, convergence_params in CONVERGENCE_PARAMS.items():
        converged_differences, default_differences = (
            np.concatenate(
                [
                    compute_score_differences(name, params, *data)
                    for data in pair_datasets
                ]
            )
            for params in (convergence_params, {})
        )
        print(
            f"| `{name}` | {converged_differences.max():.4f} "
            f"| {default_differences.max():.4f} "
            f"| {(default_differences > 0.003).sum()} of {len(default_differences)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
