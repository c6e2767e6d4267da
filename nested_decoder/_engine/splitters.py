"""Convert a cross-validation parameter to validated splits of a set of rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from copy import copy, deepcopy
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, PredefinedSplit

from nested_decoder._backends.predictions import decode_labels
from nested_decoder._engine.group_folds import make_group_folds
from nested_decoder._engine.samples import Samples
from nested_decoder._utils.validation import format_values

_LABEL_INDEPENDENT_SPLITTERS = (
    *("GroupKFold", "GroupShuffleSplit", "LeaveOneGroupOut", "LeavePGroupsOut"),
    *("KFold", "RepeatedKFold", "ShuffleSplit", "LeaveOneOut", "TimeSeriesSplit"),
)
_MAX_LEAVE_ONE_OUT_GROUPS = 10


class Split(NamedTuple):
    """The sorted training and test row indices into ``X``."""

    train: np.ndarray
    test: np.ndarray


class ValidatedSplitter:
    """A splitter for ``outer_cv``, ``inner_cv`` or ``cv`` that checks every split.

    ``name`` is the parameter name, for error messages.
    """

    def __init__(
        self,
        cv: Any,
        name: str,
        samples: Samples,
        *,
        prefer_leave_one_out: bool = False,
        is_scorable: Callable[[np.ndarray], bool],
    ) -> None:
        self._cv, self.is_default = cv, cv is None
        self._is_scorable = is_scorable
        self._name = name
        self._samples = samples
        self._fixed_splits: list[Split] | None = None
        self._splitter_class_names: dict[str, str] = {}  # keyed by the splitter's repr
        self._split_cache: dict[bytes, list[Split]] = {}
        if cv is None or isinstance(cv, Integral):
            if cv is not None and int(cv) < 2:
                raise ValueError(f"{name} needs at least 2 folds, got {cv!r}.")
            if samples.groups is None:
                raise ValueError(
                    "groups is missing. Samples of one run or subject are correlated, "
                    "so splitting them at random inflates the score. Pass groups= to "
                    f"fit or, if the samples are independent, set {name} to a splitter "
                    "that needs no groups, such as StratifiedKFold."
                )
            if cv is None and prefer_leave_one_out:
                class_presence = samples.compute_class_presence(
                    np.flatnonzero(~samples.holdout_mask)
                )
                class_presence = class_presence[class_presence.any(axis=1)]
                if (
                    2 < len(class_presence) <= _MAX_LEAVE_ONE_OUT_GROUPS
                    and class_presence.all()
                ):
                    self._cv = LeaveOneGroupOut()
        elif isinstance(cv, PredefinedSplit):
            if len(cv.test_fold) != len(samples):
                raise ValueError(
                    f"{name} is a PredefinedSplit of {len(cv.test_fold)} samples, but "
                    f"X has {len(samples)}. It must cover all of X."
                )
            self._fixed_splits = self._parse_index_pairs(cv.split())
        elif isinstance(cv, str) or not (
            hasattr(cv, "split") or isinstance(cv, Iterable)
        ):
            raise TypeError(
                f"{name} must be a number of folds, a splitter, or (train, test) "
                f"indices; got {cv!r}."
            )
        elif not hasattr(cv, "split"):
            self._cv, self._fixed_splits = None, self._parse_index_pairs(cv)

    def split(self, rows: np.ndarray, description: str) -> list[Split]:
        """Split ``rows``, which error messages refer to as ``description``."""
        return self._check_splits(self._get_splits(rows, description), description)

    def split_across(self, rows: np.ndarray, description: str) -> list[Split]:
        """Split ``rows``, to train on train_samples and test on test_samples."""
        samples = self._samples
        if hasattr(self._cv, "split") or self._fixed_splits is not None:
            splits = self._get_splits(rows, description)
        else:
            # Only the groups that can be tested are divided into folds.
            assert samples.groups is not None
            test_rows = rows[samples.test_mask[rows]]
            test_sets = [test_rows]
            if not self.is_default or len(np.unique(samples.groups[test_rows])) > 1:
                test_sets = [
                    split.test for split in self._get_splits(test_rows, "test_samples")
                ]
            splits = [
                Split(rows[~np.isin(samples.groups[rows], samples.groups[test])], test)
                for test in test_sets
            ]
        splits = [
            Split(train[samples.train_mask[train]], test[samples.test_mask[test]])
            for train, test in splits
            if samples.test_mask[test].any()
        ]
        if not splits:
            raise ValueError(
                f"No fold of {self._name} tests any of test_samples in {description}."
            )
        return self._check_splits(splits, "train_samples")

    def relabel(self, samples: Samples) -> ValidatedSplitter:
        """Return a copy for ``samples``, keeping cached splits that ignore labels."""
        relabeled = copy(self)
        relabeled._samples, relabeled._cv = samples, deepcopy(self._cv)
        relabeled._split_cache = {} if self.uses_labels else dict(self._split_cache)
        relabeled._splitter_class_names = {}
        return relabeled

    @property
    def uses_labels(self) -> bool:
        return any(
            name not in _LABEL_INDEPENDENT_SPLITTERS
            for name in self._splitter_class_names.values()
        )

    def __str__(self) -> str:
        if self._fixed_splits is not None:
            return "splits given as indices"
        return " or ".join(self._splitter_class_names) or "a single split"

    def _get_splits(self, rows: np.ndarray, description: str) -> list[Split]:
        """Splits are cached, so equal ``rows`` give equal splits."""
        if rows.tobytes() not in self._split_cache:
            self._split_cache[rows.tobytes()] = self._compute_splits(rows, description)
        return self._split_cache[rows.tobytes()]

    def _check_splits(self, splits: list[Split], description: str) -> list[Split]:
        for fold_index, split in enumerate(splits):
            self._check_split(split, f"{self._name} fold {fold_index} of {description}")
        return splits

    def _compute_splits(self, rows: np.ndarray, description: str) -> list[Split]:
        if self._fixed_splits is None:
            splits = self._run_splitter(rows, description)
        else:
            restricted_splits = [
                Split(*(indices[np.isin(indices, rows)] for indices in split))
                for split in self._fixed_splits
            ]
            splits = [split for split in restricted_splits if len(split.test)]
        if not splits:
            raise ValueError(
                f"{self._name} leaves nothing to score within {description}. A fixed "
                "split needs validation groups in every outer training set. For a "
                "single split that is always valid, use GroupShuffleSplit(n_splits=1)."
            )
        return splits

    def _parse_index_pairs(self, pairs: Iterable[Any]) -> list[Split]:
        pairs = list(pairs)
        if len(pairs) == 2 and all(
            np.isscalar(next(iter(indices), 0)) for indices in pairs
        ):
            pairs = [pairs]
        if any(np.isscalar(pair) or len(pair) != 2 for pair in pairs):
            raise ValueError(
                f"{self._name} must contain (train, test) pairs of indices."
            )
        all_rows = np.arange(len(self._samples))
        return [self._make_split(all_rows, *pair) for pair in pairs]

    def _make_split(self, rows: np.ndarray, train: Any, test: Any) -> Split:
        try:
            row_subsets = [rows[np.asarray(indices)] for indices in (train, test)]
        except IndexError as error:
            raise ValueError(
                f"{self._name} gives indices that do not fit {len(rows)} samples: "
                f"{error}"
            ) from error
        return Split(*map(np.sort, row_subsets))

    def _run_splitter(self, rows: np.ndarray, description: str) -> list[Split]:
        samples = self._samples
        groups = None if samples.groups is None else samples.get_group_names(rows)
        try:
            if hasattr(self._cv, "split"):
                with warnings.catch_warnings():
                    # _check_split detects a splitter that ignores the groups.
                    warnings.filterwarnings("ignore", "The groups parameter is ignored")
                    y = decode_labels(samples.labels[rows], samples.classes)
                    splitter = self._cv
                    pairs = list(splitter.split(rows[:, None], y, groups))
            else:
                splitter, masks = self._make_folds(rows)
                pairs = [(~mask, mask) for mask in masks]
        except ValueError as error:
            raise ValueError(
                f"{self._name} cannot split {description}: {error}"
            ) from error
        splitter_repr = " ".join(repr(splitter).split())
        self._splitter_class_names[splitter_repr] = type(splitter).__name__
        return [self._make_split(rows, *pair) for pair in pairs]

    def _make_folds(self, rows: np.ndarray) -> tuple[Any, list[np.ndarray]]:
        group_count = len(np.unique(self._samples.get_group_names(rows)))
        if group_count < (self._cv or 2):
            raise ValueError(
                f"Too few groups: {self._name} needs {self._cv or 2}, one per fold, "
                f"but got {group_count}. Use fewer folds; nested cross-validation "
                "needs at least 3 groups outside holdout_groups, or 2 if no parameter "
                "has several candidate values."
            )
        return make_group_folds(
            self._samples,
            rows,
            self._cv,
            self._is_scorable,
            tests_every_group=self._name == "outer_cv",
        )

    def _check_split(self, split: Split, split_name: str) -> None:
        samples = self._samples
        overlapping_rows = np.intersect1d(*split)
        if len(overlapping_rows):
            raise ValueError(
                f"{split_name} puts samples {format_values(overlapping_rows)} on both "
                "sides of the split; training and test indices must be disjoint."
            )
        if samples.groups is not None:
            is_leaked = np.isin(samples.groups[split.test], samples.groups[split.train])
            if is_leaked.any():
                group_names = np.unique(samples.get_group_names(split.test[is_leaked]))
                raise ValueError(
                    f"{split_name} puts groups {format_values(group_names)} on "
                    "both sides of the split, which leaks test data into training. "
                    "Use a group-aware splitter, such as GroupKFold."
                )
        if not len(split.train):
            raise ValueError(f"The training set of {split_name} is empty.")
        missing_classes = samples.find_missing_classes(split.train)
        if missing_classes:
            raise ValueError(
                f"The training set of {split_name} lacks the classes "
                f"{missing_classes}, but every training set needs every class. Use "
                "the default folds, or drop any class that occurs in only one group."
            )
