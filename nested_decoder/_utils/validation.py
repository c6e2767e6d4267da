"""Validate parameter values, and format values for error messages."""

from __future__ import annotations

import difflib
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array


def suggest_closest_match(name: str, choices: list[str]) -> str:
    """Return a sentence that suggests the choice closest to ``name``, or ""."""
    choice_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = [key for key in choice_by_lowercase if key.endswith(f"__{name.lower()}")]
    matches += difflib.get_close_matches(name.lower(), choice_by_lowercase)
    return f" Did you mean {choice_by_lowercase[matches[0]]!r}?" if matches else ""


def check_positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive, finite number, got {value!r}.")


def check_unit_interval(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}.")


def format_values(values: np.ndarray, max_count: int = 12) -> str:
    text = ", ".join(map(repr, values[:max_count].tolist()))
    return f"[{text}{', ...' if len(values) > max_count else ''}]"


def check_finite_matrix(X: Any) -> np.ndarray:
    matrix: np.ndarray = check_array(
        X, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="X"
    )
    if not np.isfinite(matrix).all():
        columns = np.flatnonzero(~np.isfinite(matrix).all(axis=0))
        names = np.asarray(X.columns)[columns] if hasattr(X, "columns") else columns
        raise ValueError(
            f"X contains NaN or infinity in {len(columns)} features: "
            f"{format_values(names)}. Drop them, or impute inside a pipeline."
        )
    return matrix
