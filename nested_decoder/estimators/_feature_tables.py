"""Normalize a table of features by batch, and describe its preprocessing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._engine.samples import FitInputs, Samples
from nested_decoder.estimators._exposure import estimate_table_exposure
from nested_decoder.estimators._missing_values import (
    check_incomplete_matrix,
    describe_missing_values,
)
from nested_decoder.estimators._normalization import Batches, normalize_features
from nested_decoder.results._tables import AnalysisSettings


def prepare_features(
    matrix: np.ndarray, inputs: FitInputs, samples: Samples, params: Mapping[str, Any]
) -> tuple[np.ndarray, AnalysisSettings, list[str]]:
    """Return the normalized ``matrix``, which may contain NaN, settings and notes."""
    notes: list[str] = []
    settings: AnalysisSettings = {}
    batches = Batches.create(params, inputs.groups, inputs.sample_metadata, len(matrix))
    if batches is not None:
        batches.check_labels_vary(samples)
        matrix = normalize_features(matrix, batches)
        notes.append(batches.note)
        settings["normalization"] = f"Features were z-scored in {batches.description}."
    elif params.get("standardize") != "group":
        settings |= estimate_table_exposure(
            matrix, inputs.X, samples, inputs.sample_metadata
        )
    if description := describe_missing_values(matrix, inputs.X):
        notes.append(description)
        settings["imputed"] = True
    return matrix, settings, notes


def normalize_new_features(
    X: Any, groups: Any, sample_metadata: Any, params: Mapping[str, Any]
) -> Any:
    """Return ``X`` normalized as in ``prepare_features``, with its column names."""
    if params["normalize_by"] is None:
        return X
    matrix = check_incomplete_matrix(X)
    batches = Batches.create(params, groups, sample_metadata, len(matrix))
    assert batches is not None
    matrix = normalize_features(matrix, batches)
    if hasattr(X, "columns"):
        return pd.DataFrame(matrix, columns=list(X.columns), copy=False)
    return matrix
