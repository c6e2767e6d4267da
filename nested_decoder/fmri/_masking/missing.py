"""Validation of non-finite values inside a mask."""

from __future__ import annotations

import numpy as np


def check_no_missing_values(is_missing: np.ndarray, unit: str) -> None:
    """Raise if any of ``is_missing``, one boolean per element of the mask, is True."""
    if is_missing.any():
        raise ValueError(
            f"{is_missing.sum()} of the mask's {len(is_missing)} {unit} contain NaN or "
            "infinity in at least one sample. Filling them with 0 would let a model "
            "decode the signal dropout. Pass a mask that excludes them: keep only the "
            f"{unit} where np.isfinite(data).all(axis=-1)."
        )
