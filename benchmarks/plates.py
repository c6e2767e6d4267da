"""Score BBBC013's control wells, and the T cells under simulated exposure differences.

Usage: python benchmarks/plates.py wells [STEP] | exposure

``wells`` fits the default classifier on every STEP-th cell (default 8), with plate rows
held out. ``exposure`` uses ResNet-18 without augmentation, for speed.
"""

import sys

import numpy as np

from nested_decoder import NestedImageClassifier, load_cell_fields, load_cell_images
from nested_decoder.datasets import fetch_bbbc013, fetch_tcells

DONOR_GAINS = np.array([1, 2, 0.5, 1, 1.4, 0.7], np.float32)


def score_wells(step="8"):
    data, rows = fetch_bbbc013(), slice(None, None, int(step))
    cells = load_cell_fields(
        data.root,
        pattern=data.pattern,
        segment_channel="2",
        plate_map=data.plate_map,
        label_column="PosNegCtrls",
        conditions=[0, 1],
        group_column="plate_row",
    )
    classifier = NestedImageClassifier().fit(
        cells.images[rows],
        cells.labels[rows],
        cells.groups[rows],
        sample_metadata=cells.metadata[rows],
    )
    results = classifier.results_
    wells = results.aggregate_predictions()
    print(f"{len(results.predictions)} cells: {results.test_scores.mean().to_dict()}")
    print(f"{(wells['y_true'] == wells['y_pred']).sum()} of {len(wells)} wells correct")


def score_exposure():
    cells = load_cell_images(fetch_tcells().root, quality_filter=True)
    gains = DONOR_GAINS[np.unique(cells.groups, return_inverse=True)[1]]
    exposed = [gain * image for gain, image in zip(gains, cells.images, strict=True)]
    controls = {"label": "quiescent"}
    for name, images, params in (
        ("original", cells.images, {}),
        ("simulated gains", exposed, {}),
        ("normalized", exposed, {"normalize_by": "group"}),
        ("by controls", exposed, {"normalize_by": "group", "controls": controls}),
    ):
        classifier = NestedImageClassifier(
            backbone="resnet18.a1_in1k",
            estimator_args={"input_size": 96},
            augment=False,
            canvas_size=82,
            pos_label="activated",
            **params,
        )
        results = classifier.fit(
            images,
            cells.labels,
            cells.groups,
            holdout_groups=["donor_4"],
            sample_metadata=cells.metadata,
        ).results_
        scores = results.test_scores[["accuracy", "balanced_accuracy", "roc_auc"]]
        diagnostics = results.diagnostics()["name"].tolist()
        print(f"{name:16} {scores.mean().round(3).to_dict()} {diagnostics}")


if __name__ == "__main__":
    {"wells": score_wells, "exposure": score_exposure}[sys.argv[1]](*sys.argv[2:])
