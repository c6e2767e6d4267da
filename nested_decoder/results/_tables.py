"""The result tables of an analysis, their column names, and its settings."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
import pandas as pd

FINAL_FOLD = -1  # in ``splits``, the outer_fold of the final model
REFIT_FOLD = -1  # in ``splits``, the inner_fold of the refit that follows tuning


class AnalysisSettings(TypedDict, total=False):
    """The keys are stored in results.json. Format version 1 has none of them."""

    # Every estimator
    model: str
    fixed: Any  # the fixed parameters, stored as their repr
    n_samples: int
    grouped: bool
    outer_cv: str
    inner_cv: str
    cv: str | None
    test_to_train: float
    versions: str
    # Cross-decoding
    train_sample_count: int
    test_sample_count: int
    # Feature matrices
    n_features: int | None
    standardize: str
    common_scale: bool
    scaled_target: bool
    scaled_grid: bool
    confounds: str | None
    offset_share: float
    drift_share: float
    balanced_groups: bool
    # Tables and cell images
    imputed: bool
    normalization: str
    exposure: dict[str, Any]  # the largest difference in brightness between batches
    # Volumes and surfaces
    run_preprocessing: dict[str, Any] | None
    smoothing_fwhm: float | None  # of the final model
    cleaning: Any  # the signal cleaning parameters, stored as their repr
    screening_reference: str
    # Cell images
    loader_params: dict[str, Any] | None
    canvas_size: int | None
    shrunk_crops: int
    hot_pixels: bool
    augment: bool
    average_views: bool
    early_stopping: bool
    random_state: int
    device: str


@dataclass(repr=False, eq=False)
class ResultTables:
    """The fields of ``NestedResults``. Their names are stored file names and keys."""

    test_scores: pd.DataFrame
    validation_scores: pd.DataFrame
    best_params: pd.DataFrame
    predictions: pd.DataFrame
    final_validation_scores: pd.DataFrame
    final_params: pd.DataFrame
    splits: pd.DataFrame
    holdout_scores: pd.DataFrame | None
    holdout_predictions: pd.DataFrame | None
    scoring: str
    classes: list[Any]
    pos_label: Any
    notes: list[str]
    confound_scores: pd.DataFrame | None = None
    settings: AnalysisSettings = field(default_factory=AnalysisSettings)

    @property
    def mean_score(self) -> float:
        """The mean of the ``scoring`` metric over the outer test folds."""
        return float(np.mean(self.test_scores[self.scoring].to_numpy()))

    @property
    def std_score(self) -> float:
        """The standard deviation of the fold scores; not a confidence interval."""
        return float(np.std(self.test_scores[self.scoring].to_numpy()))


def format_score(results: ResultTables) -> str:
    """Format the mean test score, with its spread if there are several folds."""
    spread = f" ± {results.std_score:.3f}" if len(results.test_scores) > 1 else ""
    return f"{results.mean_score:.3f}{spread}"


def get_decision_columns(classes: list[Any]) -> list[str]:
    """Return the column names. Two classes have one, which scores the second class."""
    return (
        ["decision"]
        if len(classes) == 2
        else [f"decision_{label}" for label in classes]
    )


def get_class_evidence(predictions: pd.DataFrame, classes: list[Any]) -> np.ndarray:
    """Return the decision scores of ``predictions``, shape (n_samples, n_classes)."""
    scores = predictions[get_decision_columns(classes)].to_numpy()
    return np.hstack([-scores, scores]) if len(classes) == 2 else scores
