"""The splits of a nested cross-validation, created and validated before any fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nested_decoder._engine.samples import Samples
from nested_decoder._engine.scoring import Scoring
from nested_decoder._engine.splitters import Split, ValidatedSplitter
from nested_decoder._utils.validation import format_values

# With fewer outer folds, inner models would train on a third of the data. With more,
# pairs of outer folds would outnumber the default inner folds.
_REUSABLE_FOLD_COUNTS = range(4, 11)


@dataclass(frozen=True)
class Fold:
    """The training rows and test rows of one model."""

    train: np.ndarray
    test: np.ndarray
    bags: list[np.ndarray]  # training rows of each fit that the model averages


@dataclass(frozen=True)
class Search:
    """The ``inner`` folds that select a candidate, and the ``outer`` fold to refit."""

    outer: Fold
    inner: list[Fold]


@dataclass(frozen=True)
class Plan:
    """One search per outer fold, and the search for the final model."""

    outer: list[Search]
    final: Search  # its test rows are those of holdout_groups, if any
    reuses_outer_folds: bool  # whether the inner folds are the other outer folds


def make_plan(
    samples: Samples,
    scoring: Scoring,
    outer_splitter: ValidatedSplitter,
    inner_splitter: ValidatedSplitter,
    bagging_splitter: ValidatedSplitter | None,
    *,
    is_tuned: bool,
) -> Plan:
    """Create all splits, and check that ``scoring`` is defined on each test set.

    Unless ``is_tuned``, default inner folds that the groups do not allow are omitted.
    """

    def make_fold(split: Split, name: str) -> Fold:
        _check_scorable(samples, scoring, split.test, name)
        if bagging_splitter is None:
            return Fold(*split, [split.train])
        bags = bagging_splitter.split(split.train, f"the training set of {name}")
        return Fold(*split, [bag.train for bag in bags])

    def make_search(split: Split, name: str, splits: list[Split] | None) -> Search:
        outer_fold = make_fold(split, name)
        if splits is None:
            splits = inner_splitter.split(split.train, f"the training set of {name}")
        return Search(
            outer_fold,
            [
                make_fold(inner_split, f"inner fold {index} of {name}")
                for index, inner_split in enumerate(splits)
            ],
        )

    final_split = Split(
        np.flatnonzero(~samples.holdout_mask & samples.train_mask),
        np.flatnonzero(samples.holdout_mask & samples.test_mask),
    )
    missing_classes = samples.find_missing_classes(final_split.train)
    if missing_classes:
        raise ValueError(
            f"The classes {missing_classes} occur only in holdout_groups, so they are "
            "missing from every training set."
        )
    has_holdout = samples.holdout_mask.any()
    if has_holdout and not len(final_split.test):
        raise ValueError("holdout_groups contains none of test_samples.")
    rows = np.flatnonzero(~samples.holdout_mask)
    description = "the data outside the hold-out" if has_holdout else "the data"
    if samples.is_cross_decoding:
        outer_splits = outer_splitter.split_across(rows, description)
        # Tuning validates on the train_samples that each outer fold leaves out.
        training_splits = [
            Split(split.train, np.setdiff1d(final_split.train, split.train))
            for split in outer_splits
        ]
        can_reuse = not any(
            _is_unscorable(samples, scoring, split.test) or not len(split.test)
            for split in training_splits
        )
    else:
        outer_splits = training_splits = outer_splitter.split(rows, description)
        can_reuse = True
    named_splits = {
        f"outer fold {index}": split for index, split in enumerate(outer_splits)
    } | {"the final model": final_split}

    def make_searches(inner_splits: Sequence[list[Split] | None]) -> list[Search]:
        return list(map(make_search, named_splits.values(), named_splits, inner_splits))

    reused = None
    if inner_splitter.is_default and can_reuse:
        reused = _pair_outer_folds(samples, final_split.train, training_splits)
    try:
        *outer, final = make_searches(
            [*reused, training_splits] if reused else [None] * len(named_splits)
        )
    except ValueError:
        if is_tuned or not inner_splitter.is_default:
            raise
        *outer, final = make_searches([[]] * len(named_splits))
    return Plan(outer, final, bool(reused))


def _pair_outer_folds(
    samples: Samples, rows: np.ndarray, splits: list[Split]
) -> list[list[Split]] | None:
    """Return inner splits that validate on each of the other outer test sets.

    Two outer folds then share a training set, which halves their number. The result is
    None unless the test sets partition ``rows`` and every training set has every class.
    """
    test_rows = np.sort(np.concatenate([split.test for split in splits]))
    if (
        len(splits) not in _REUSABLE_FOLD_COUNTS
        or not np.array_equal(test_rows, rows)
        or not all(
            np.array_equal(np.sort(np.concatenate(split)), rows) for split in splits
        )
    ):
        return None
    row_folds = np.full(len(samples), -1)
    for index, split in enumerate(splits):
        row_folds[split.test] = index
    inner_splits = [
        [
            Split(outer.train[row_folds[outer.train] != index], inner.test)
            for index, inner in enumerate(splits)
            if inner is not outer
        ]
        for outer in splits
    ]
    if any(
        samples.find_missing_classes(split.train)
        for inner in inner_splits
        for split in inner
    ):
        return None
    return inner_splits


def _is_unscorable(samples: Samples, scoring: Scoring, rows: np.ndarray) -> bool:
    if not len(rows):
        return False
    labels = samples.labels[rows]
    is_degenerate = samples.find_missing_classes(rows) or labels.min() == labels.max()
    return bool(is_degenerate) and not scoring.is_defined_on(labels)


def _check_scorable(
    samples: Samples, scoring: Scoring, rows: np.ndarray, name: str
) -> None:
    if _is_unscorable(samples, scoring, rows):
        missing_classes = samples.find_missing_classes(rows)
        unit = "samples" if samples.groups is None else "groups"
        cause = (
            "y is constant on them. Use fewer folds, or set "
            "scoring='neg_mean_absolute_error'."
            if samples.is_regression
            else f"they lack the classes {missing_classes}. Use fewer folds, add "
            "groups with those classes, or set scoring='accuracy'."
        )
        if samples.holdout_mask[rows].all():
            cause = (
                "holdout_groups has too few distinct values of y. Hold out groups that "
                "contain all of them."
            )
        raise ValueError(
            f"{scoring.name} is undefined on the test {unit} of {name}, "
            f"{format_values(np.unique(samples.get_group_names(rows)))}: {cause}"
        )
