"""Baseline scripts for the commands. They compute scores and write no report."""

from __future__ import annotations

import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import peers
from nilearn.maskers import NiftiMasker
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

C_GRID = {"C": [0.001, 0.01, 0.1, 1, 10]}
PERCENTILES = [2, 4, 8, 16, 32, 64, 100]


def load_masked_runs() -> np.ndarray:
    masker = NiftiMasker("mask.nii.gz", smoothing_fwhm=4, reports=False).fit()
    paths = sorted(Path().glob("run*.nii.gz"))
    return np.vstack([masker.transform(path) for path in paths])


def fit_fmri() -> None:
    labels = pd.read_csv("labels.csv")
    y, groups = np.array(labels["label"], str), labels["group"].to_numpy()
    _, searches = peers.run_nested_grid_search(
        peers.MODELS["svc"], C_GRID, PERCENTILES, load_masked_runs(), y, groups
    )
    joblib.dump(searches[0].best_estimator_, "model.joblib")


def predict_fmri() -> None:
    print(joblib.load("model.joblib").decision_function(load_masked_runs()))


def fit_table() -> None:
    X = pd.read_csv("table.csv")
    y, groups = X.pop("label").to_numpy(), X.pop("group").to_numpy()
    scores, _ = peers.run_nested_grid_search(
        peers.MODELS["svc"], C_GRID, PERCENTILES, X.to_numpy(), y, groups
    )
    print(scores)


def fit_cells() -> None:
    """Encode each of the six views once, as the ``cells`` command does."""
    import timm
    import torch
    from files import BACKBONE
    from imagecodecs import imread

    paths = sorted(Path("cells").rglob("*.png"))
    images = torch.tensor(np.array([imread(path) for path in paths]))[:, None] / 255
    views = [images.rot90(k, (2, 3)) for k in range(4)] + [
        images.flip(k) for k in (2, 3)
    ]
    network = timm.create_model(BACKBONE, checkpoint_path="weights.safetensors").eval()
    network.reset_classifier(0)
    with torch.no_grad():
        batches = torch.cat(views).expand(-1, 3, -1, -1).split(16)
        X = torch.cat([network(batch) for batch in batches]).numpy()
    y = np.tile([path.parent.name == "b" for path in paths], len(views))
    groups = np.tile([path.parts[1] for path in paths], len(views))
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    grid = {"logisticregression__C": [0.0001, 0.001, 0.01]}
    for train, test in GroupKFold(3).split(X, y, groups):
        search = GridSearchCV(
            model, grid, cv=GroupKFold(3), scoring="average_precision", n_jobs=2
        ).fit(X[train], y[train], groups=groups[train])
        original_rows = test[test < len(paths)]
        print(
            average_precision_score(
                y[original_rows], search.decision_function(X[original_rows])
            )
        )


SCRIPTS = {
    "fmri": fit_fmri,
    "predict": predict_fmri,
    "table": fit_table,
    "cells": fit_cells,
}

if __name__ == "__main__":
    SCRIPTS[sys.argv[1]]()
