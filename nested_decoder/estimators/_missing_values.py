"""Validate tables that may have missing values, and report the imputed ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from nested_decoder._backends.imputed import fill_missing_values
from nested_decoder._utils.validation import check_finite_matrix, format_values
from nested_decoder._utils.warn import emit_warning


def check_incomplete_matrix(X: Any) -> np.ndarray:
    """Return ``X`` as floats, with NaN for each missing or infinite value."""
    matrix: np.ndarray = check_array(
        X, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="X"
    )
    is_finite = np.isfinite(matrix)
    if is_finite.all():
        return matrix
    if len(empty_rows := np.flatnonzero(~is_finite.any(axis=1))):
        raise ValueError(
            f"X contains NaN or infinity in {matrix.shape[1]} features, that is all, "
            f"in the rows {format_values(empty_rows)}. Drop those samples."
        )
    return np.where(is_finite, matrix, np.nan)


def describe_missing_values(matrix: np.ndarray, X: Any) -> str | None:
    """Count the NaN in ``matrix``, and name its columns after those of ``X``."""
    if not np.isnan(matrix.min()):
        return None
    counts = np.isnan(matrix).sum(axis=0)
    columns = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    names = np.asarray(X.columns)[columns] if hasattr(X, "columns") else columns
    return (
        f"Imputed {counts.sum()} missing or infinite values "
        f"({100 * counts.sum() / matrix.size:.2g}% of X) with training means, in "
        f"{len(columns)} features: {format_values(names, 6)}."
    )


def check_new_matrix(X: Any, fill_values: np.ndarray | None) -> np.ndarray:
    """Validate new samples. Only a model with ``fill_values`` accepts missing ones."""
    if fill_values is None:
        return check_finite_matrix(X)
    matrix = check_incomplete_matrix(X)
    if description := describe_missing_values(matrix, X):
        emit_warning(description)
    return matrix


def impute_new_matrix(matrix: np.ndarray, fill_values: np.ndarray | None) -> np.ndarray:
    if fill_values is None or not np.isnan(matrix.min()):
        return matrix
    return fill_missing_values(matrix, fill_values)
