"""Group-wise folds for a ``cv`` parameter that is an integer or None."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from nested_decoder._engine.samples import Samples

_DEFAULT_FOLD_COUNT = 5


def make_group_folds(
    samples: Samples,
    rows: np.ndarray,
    fold_count: int | None,
    is_scorable: Callable[[np.ndarray], bool],
    *,
    tests_every_group: bool,
) -> tuple[Any, list[np.ndarray]]:
    """Return the splitter, and one test mask over ``rows`` per fold.

    Folds are stratified if a group lacks a class. If ``fold_count`` is None, use the
    largest count up to ``_DEFAULT_FOLD_COUNT`` for which ``is_scorable`` is true on the
    test labels of every fold.
    """
    assert samples.groups is not None
    groups, labels = samples.groups[rows], samples.labels[rows]
    class_presence = samples.compute_class_presence(rows)[np.unique(groups)]
    max_fold_count = fold_count or min(_DEFAULT_FOLD_COUNT, len(class_presence))
    if class_presence.all():
        splitter = GroupKFold(max_fold_count)
        return splitter, _get_test_masks(splitter, labels, groups)
    if fold_count is None and class_presence.sum(axis=1).max() == 1:
        max_fold_count = max(
            2, min(max_fold_count, int(class_presence.sum(axis=0).min()))
        )
    for split_count in range(max_fold_count, (fold_count or 2) - 1, -1):
        splitter = StratifiedGroupKFold(split_count)
        masks = _get_test_masks(splitter, labels, groups)
        _keep_classes_in_training(masks, labels, groups, tests_every_group)
        masks = [mask for mask in masks if mask.any()]
        if all(is_scorable(labels[mask]) for mask in masks):
            break
    return splitter, masks


def _get_test_masks(
    splitter: Any, labels: np.ndarray, groups: np.ndarray
) -> list[np.ndarray]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        test_sets = [
            test for _, test in splitter.split(groups[:, None], labels, groups)
        ]
    return [np.bincount(test, minlength=len(groups)) > 0 for test in test_sets]


def _keep_classes_in_training(
    masks: list[np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    tests_every_group: bool,
) -> None:
    """Remove one group from each test mask that contains all samples of a class.

    ``masks`` is modified in place. If ``tests_every_group``, the group moves to the
    smallest other mask. Otherwise it stays in every training set, so that tuning is
    possible with a class that occurs in only two groups.
    """
    for mask in masks:
        for label in np.setdiff1d(labels[mask], labels[~mask]):
            if not mask[labels == label].all():
                continue  # a group removed for another class contains this class too
            group_mask = groups == groups[labels == label][0]
            mask[group_mask] = False
            if tests_every_group:
                other_masks = [
                    other_mask for other_mask in masks if other_mask is not mask
                ]
                min(other_masks, key=np.count_nonzero)[group_mask] = True
