"""Split one training set into folds, for estimates that need held-out rows."""

from __future__ import annotations

import numpy as np

from nested_decoder._backends.predictions import is_continuous
from nested_decoder._backends.protocol import TrainingSet

_N_CROSS_FIT_FOLDS = 3


def assign_cross_fit_folds(labels: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the fold of each row, or -1 if the other folds would lack a class."""
    strata = np.zeros(len(labels), dtype=np.intp) if is_continuous(labels) else labels
    folds = np.empty(len(labels), dtype=np.intp)
    if groups is not None and np.ptp(groups):
        # Assigning groups round-robin, sorted by mean label, balances the folds.
        group_codes = np.unique(groups, return_inverse=True)[1]
        mean_labels = np.bincount(group_codes, labels) / np.bincount(group_codes)
        group_order = np.argsort(mean_labels, stable=True)
        folds = (np.argsort(group_order) % _N_CROSS_FIT_FOLDS)[group_codes]
    else:
        for stratum in np.unique(strata):
            n_rows = np.sum(strata == stratum)
            folds[strata == stratum] = np.arange(n_rows) * _N_CROSS_FIT_FOLDS // n_rows
    is_present = np.zeros((_N_CROSS_FIT_FOLDS, strata.max() + 1), dtype=bool)
    is_present[folds, strata] = True
    is_only_source = (is_present & (is_present.sum(axis=0) == 1)).any(axis=1)
    return np.where(is_only_source[folds], -1, folds)


def make_cross_fit_splits(
    train: TrainingSet, groups: np.ndarray | None
) -> list[tuple[TrainingSet, np.ndarray]]:
    """Split ``train`` into pairs of a training set and its held-out rows.

    Splits whose training set lacks a class are dropped. If none remains, the only
    split is ``train`` with no held-out rows.
    """
    rows, labels = train
    folds = assign_cross_fit_folds(labels, None if groups is None else groups[rows])
    splits = [
        (TrainingSet(rows[folds != fold], labels[folds != fold]), rows[folds == fold])
        for fold in np.unique(folds[folds >= 0])
    ]
    return splits or [(train, rows[:0])]
