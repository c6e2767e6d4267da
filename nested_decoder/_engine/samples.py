"""Validation and encoding of ``y``, ``groups`` and the roles of the samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nested_decoder._backends.predictions import is_continuous
from nested_decoder._utils.validation import format_values


class FitInputs(NamedTuple):
    """The arguments of ``fit``."""

    X: Any
    y: Any
    groups: Any
    holdout_groups: Any = None
    confounds: Any = None
    sample_metadata: Any = None
    train_samples: Any = None
    test_samples: Any = None


@dataclass(frozen=True)
class Samples:
    """The encoded labels, groups and hold-out mask of the samples."""

    classes: np.ndarray  # empty in regression
    labels: np.ndarray  # indices into ``classes``, or regression targets
    group_names: np.ndarray | None
    groups: np.ndarray | None  # indices into ``group_names``
    holdout_mask: np.ndarray  # boolean mask of the samples in holdout_groups
    train_mask: np.ndarray  # train_samples; all True without cross-decoding
    test_mask: np.ndarray  # test_samples; all True without cross-decoding

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_regression(self) -> bool:
        return is_continuous(self.labels)

    @property
    def is_cross_decoding(self) -> bool:
        return not (self.train_mask.all() and self.test_mask.all())

    def find_single_label_groups(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the groups that have exactly one label among ``rows``."""
        assert self.groups is not None
        min_labels, max_labels = np.full(
            (2, self.groups.max() + 1), [[np.inf], [-np.inf]]
        )
        np.minimum.at(min_labels, self.groups[rows], self.labels[rows])
        np.maximum.at(max_labels, self.groups[rows], self.labels[rows])
        return np.asarray(min_labels == max_labels)

    def get_group_names(self, rows: np.ndarray) -> np.ndarray:
        """Return the group name of each row, or ``rows`` if there are no groups."""
        if self.groups is None or self.group_names is None:
            return rows
        return self.group_names[self.groups[rows]]

    def compute_class_presence(self, rows: np.ndarray) -> np.ndarray:
        """Return a (groups, classes) mask of the pairs that occur among ``rows``."""
        assert self.groups is not None
        class_presence = np.zeros(
            (self.groups.max() + 1, len(self.classes)), dtype=bool
        )
        if not self.is_regression:
            class_presence[self.groups[rows], self.labels[rows]] = True
        return class_presence

    def find_missing_classes(self, rows: np.ndarray) -> list[Any]:
        if self.is_regression:
            return []
        class_counts = np.bincount(self.labels[rows], minlength=len(self.classes))
        return list(self.classes[class_counts == 0].tolist())


def check_samples(
    sample_count: int, inputs: FitInputs, *, is_regression: bool = False
) -> Samples:
    """Validate and encode the arguments of ``inputs`` that describe the samples."""
    y, groups, holdout_groups = inputs.y, inputs.groups, inputs.holdout_groups
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    if is_regression:
        classes, labels = np.empty(0), check_regression_targets(y, sample_count)
        if labels.min() == labels.max():
            raise ValueError(
                f"y must have at least 2 distinct values, but is {labels[0]} in all "
                f"{sample_count} samples, so there is nothing to predict."
            )
    else:
        classes, labels = encode_labels(y, "y", sample_count)
        check_classification_targets(classes[labels])
        if len(classes) < 2:
            raise ValueError(
                "y must have at least 2 classes, but has only one class, "
                f"{classes.tolist()[0]!r}."
            )
    group_names, group_codes = (
        (None, None)
        if groups is None
        else encode_labels(groups, "groups", sample_count)
    )
    held_out = np.zeros(sample_count, dtype=bool)
    requested_groups = _convert_to_list(holdout_groups)
    if requested_groups:
        if group_names is None or group_codes is None:
            raise ValueError(
                "holdout_groups needs groups, one per sample, got groups=None."
            )
        group_index = pd.Index(group_names)
        unknown_groups = [
            group for group in requested_groups if group not in group_index
        ]
        if unknown_groups:
            raise ValueError(
                f"holdout_groups names {unknown_groups}, but the groups are "
                f"{format_values(group_names)}."
            )
        held_out = np.isin(
            group_codes, [group_index.get_loc(group) for group in requested_groups]
        )
        if held_out.all():
            raise ValueError(
                f"holdout_groups contains all {len(group_names)} groups; none is left "
                "for training."
            )
    masks = _check_cross_decoding_masks(inputs, sample_count)
    samples = Samples(classes, labels, group_names, group_codes, held_out, *masks)
    if missing_classes := samples.find_missing_classes(np.flatnonzero(masks[0])):
        raise ValueError(
            f"train_samples contains no sample of the classes {missing_classes}. Add "
            "some, or drop those classes from X and y. A class must have the same "
            "label in train_samples and test_samples."
        )
    return samples


def _check_cross_decoding_masks(
    inputs: FitInputs, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``train_samples`` and ``test_samples`` as boolean arrays."""
    if (inputs.train_samples is None) != (inputs.test_samples is None):
        raise ValueError(
            "Cross-decoding requires both train_samples and test_samples, but only "
            "one was passed. For all other samples, pass the negated mask."
        )
    if inputs.train_samples is None:
        return np.ones(sample_count, dtype=bool), np.ones(sample_count, dtype=bool)
    masks = np.asarray(inputs.train_samples), np.asarray(inputs.test_samples)
    for name, mask in zip(("train_samples", "test_samples"), masks, strict=True):
        if mask.dtype != bool or mask.shape != (sample_count,):
            raise ValueError(
                f"{name} must be a boolean mask of shape ({sample_count},), got dtype "
                f"{mask.dtype} and shape {mask.shape}."
            )
        if not mask.any():
            raise ValueError(f"{name} is False for all {sample_count} samples.")
    return masks


def encode_labels(
    values: Any, name: str, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and each sample's index into them."""
    # dtype=object, because NumPy converts a NaN among strings to the string "nan".
    object_array = np.asarray(values, dtype=object)
    if object_array.ndim == 0 or object_array.size != len(object_array):
        raise ValueError(
            f"{name} should be a 1d array with one value per sample, got shape "
            f"{object_array.shape}."
        )
    object_array = object_array.ravel()
    if len(object_array) != sample_count:
        raise ValueError(
            f"X has {sample_count} samples but {name} has {len(object_array)}; the "
            "lengths must be equal."
        )
    is_text = np.array([isinstance(value, str) for value in object_array], dtype=bool)
    is_missing = pd.isna(object_array)
    is_missing[is_text] = [not text.strip() for text in object_array[is_text]]
    if is_missing.any():
        raise ValueError(
            f"{name} has {is_missing.sum()} missing values (NaN, None or blank), at "
            f"indices {format_values(np.flatnonzero(is_missing))}. Fill them in, or "
            "drop those samples."
        )
    if is_text.any() and not is_text.all():
        raise ValueError(
            f"{name} mixes text ({object_array[is_text][0]!r}) with other values "
            f"({object_array[~is_text][0]!r}); convert all values to one type."
        )
    array = column_or_1d(np.asarray(values), warn=name == "y")
    if array.dtype == object and not is_text.any():
        array = np.array(object_array.tolist())
    if array.dtype.kind == "f" and np.isinf(array).any():
        raise ValueError(f"Input {name} contains infinity.")
    return np.unique(array, return_inverse=True)


def check_regression_targets(y: Any, sample_count: int) -> np.ndarray:
    values, codes = encode_labels(y, "y", sample_count)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"Regression needs numbers in y, got {format_values(values)}.")
    return values.astype(float)[codes]


def get_positive_index(classes: np.ndarray, pos_label: Any) -> int | None:
    """Return the index of the positive class, or None to average over classes."""
    class_names = classes.tolist()
    if pos_label is None:
        return 1 if class_names == [0, 1] else None
    if pos_label not in class_names:
        raise ValueError(
            f"pos_label={pos_label!r} is not among the classes {class_names}."
        )
    return int(class_names.index(pos_label))


def _convert_to_list(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]
