"""Compare each image model's scores on the real T cells with the published scores.

    python benchmarks/tcell_study.py [--study-grids] [model ...]

Donor 4, the study's holdout group, is excluded.
"""

from __future__ import annotations

import argparse
import time

from nested_decoder import NestedImageClassifier, load_cell_images
from nested_decoder.datasets import fetch_tcells

METRICS = ["accuracy", "average_precision", "roc_auc"]
LOGISTIC_GRID = {"C": [1e-4, 1e-3, 1e-2, 0.1, 1.0]}
# Computed from the predictions that Wang et al. (2020) stored for this sample.
PUBLISHED_SCORES = {
    "embedding": "",
    "frequency": "52.86 / 47.14 / 50.00",
    "logistic_pixels": "69.16 / 79.45 / 79.30",
    "logistic_size_intensity": "48.30 / 80.04 / 81.90",
    "logistic_features": "78.08 / 80.40 / 71.84",
    "mlp": "80.06 / 81.26 / 85.47",
    "lenet": "88.54 / 88.43 / 93.34",
    "pretrained": "87.13 / 88.93 / 92.01",
    "finetuned": "87.09 / 91.70 / 93.60",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(PUBLISHED_SCORES))
    parser.add_argument("--study-grids", action="store_true", help="requires a GPU")
    options = parser.parse_args()

    data = fetch_tcells()
    cells = load_cell_images(data.root, quality_filter=True, features=data.features)
    row_mask = cells.groups != "donor_4"
    images = [
        image
        for image, is_selected in zip(cells.images, row_mask, strict=True)
        if is_selected
    ]
    print("| model | ours | published | time |\n|---|---|---|---|")
    for model in options.models:
        grid = "study" if options.study_grids and PUBLISHED_SCORES[model] else None
        variants = {f"`{model}`": (images, grid)}
        if model == "embedding":
            variants[f"`{model}`, with `C` 1e-4 to 1"] = images, LOGISTIC_GRID
        if model == "logistic_features":
            variants[f"`{model}`, on the study's table"] = (
                cells.features[row_mask],
                grid,
            )
        for name, (X, param_grid) in variants.items():
            start = time.perf_counter()
            classifier = NestedImageClassifier(model, param_grid, pos_label="activated")
            classifier.fit(X, cells.labels[row_mask], cells.groups[row_mask])
            seconds = time.perf_counter() - start
            mean_scores = 100 * classifier.results_.test_scores[METRICS].mean()
            our_scores = " / ".join(f"{mean:.2f}" for mean in mean_scores)
            print(
                f"| {name} | {our_scores} | {PUBLISHED_SCORES[model]} "
                f"| {seconds:.0f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
