"""Rank the columns of a table by their importance to the final model."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._backends.ensemble import Ensemble
from nested_decoder._backends.imputed import impute_from_rows
from nested_decoder._backends.sklearn_backend import EstimatorModel

_MAX_ROW_COUNT = 10_000

Importances = dict[str, np.ndarray]  # the columns of the table


def compute_importances(
    model: Ensemble, X: Any, rows: np.ndarray, names: list[str], classes: np.ndarray
) -> Importances | None:
    """Return None unless ``model`` is linear, or has ``feature_importances_``."""
    weights = model.member_weights
    if weights is None:
        values = [_get_tree_importances(member) for member in model.members]
        if any(np.shape(item) != (len(names),) for item in values):
            return None
        return {"feature": np.array(names), "importance": np.mean(values, axis=0)}
    rows = rows[:: -(-len(rows) // _MAX_ROW_COUNT)]
    matrix = np.asarray(X.iloc[rows] if hasattr(X, "iloc") else X[rows], float)
    matrix = impute_from_rows(matrix, np.arange(len(rows)))
    matrix -= matrix.mean(axis=0)
    coef, scales = weights.coef.mean(axis=0), matrix.std(axis=0)
    if len(coef) > 1:
        coef = coef - coef.mean(axis=0)  # a shift of all classes changes no prediction
    decisions, standardized_weights = matrix @ coef.T, coef * scales
    norms = len(rows) * np.outer(decisions.std(axis=0), scales)
    correlations = decisions.T @ matrix / np.where(norms > 0, norms, np.inf)
    magnitudes = np.linalg.norm(standardized_weights, axis=0)
    table = {
        "feature": np.array(names),
        "importance": magnitudes / (magnitudes.sum() or 1),
    }
    suffixes = [f"_{label}" for label in classes] if len(coef) > 1 else [""]
    for name, array in (
        ("weight", standardized_weights),
        ("correlation", correlations),
    ):
        table |= {
            name + suffix: row for suffix, row in zip(suffixes, array, strict=True)
        }
    return table


def _get_tree_importances(model: Any) -> Any:
    if not isinstance(model, EstimatorModel):
        return None
    values = getattr(model.estimator, "feature_importances_", None)
    if values is None or model.features is None:
        return values
    return np.bincount(model.features.columns, values, model.features.n_columns)


def tabulate_importances(importances: Importances | None) -> pd.DataFrame:
    if importances is None:
        raise ValueError(
            "Feature importances require a fit on a DataFrame, and a model that is "
            "linear or has feature_importances_. For any other, use "
            "sklearn.inspection.permutation_importance on new samples."
        )
    table = pd.DataFrame(importances).set_index("feature")
    return table.sort_values("importance", ascending=False, kind="stable")
