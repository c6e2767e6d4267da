"""Parse the ``standardize`` parameter, and z-score features within groups."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from sklearn.preprocessing import StandardScaler

from nested_decoder._engine.samples import Samples, encode_labels
from nested_decoder._utils.validation import format_values

StandardizeMode = Literal["none", "train", "group"]

GROUP_ZSCORE_NOTE = (
    "standardize='group': each test group was z-scored with its own unlabelled data, "
    "so a prediction depends on the rest of its group."
)


def parse_standardize_mode(
    standardize: Any, *, enabled_by_default: bool
) -> StandardizeMode:
    """Convert ``standardize`` to a mode; "auto" means ``enabled_by_default``."""
    if isinstance(standardize, str):
        if standardize == "group":
            return "group"
        standardize = {"auto": enabled_by_default, "zscore_sample": True}.get(
            standardize, standardize
        )
    if not isinstance(standardize, bool | np.bool_ | None):
        raise ValueError(
            f"standardize must be True, False or 'group', got {standardize!r}."
        )
    return "train" if standardize else "none"


def check_no_single_label_groups(samples: Samples) -> None:
    if samples.group_names is None:
        raise ValueError("standardize='group' requires groups, got None.")
    has_single_label = samples.find_single_label_groups(np.arange(len(samples)))
    if has_single_label.any():
        raise ValueError(
            "standardize='group' would remove the signal of groups that hold one class "
            f"or target value: {format_values(samples.group_names[has_single_label])}. "
            "Use standardize=True."
        )


@np.errstate(invalid="ignore")  # a feature may be missing in a whole group
def zscore_groups(X: np.ndarray, groups: Any) -> np.ndarray:
    if groups is None:
        raise ValueError(
            "The model was fitted with standardize='group', so prediction needs "
            "groups=, got None."
        )
    names, codes = encode_labels(groups, "groups", len(X))
    is_singleton = np.bincount(codes) == 1
    if is_singleton.any():
        raise ValueError(
            "standardize='group' cannot z-score groups of one sample: "
            f"{format_values(names[is_singleton])}."
        )
    X_scaled = np.empty_like(X, order="F")
    for code in range(len(names)):
        rows = codes == code
        X_scaled[rows] = StandardScaler().fit_transform(X[rows].astype(np.float64))
    return X_scaled
