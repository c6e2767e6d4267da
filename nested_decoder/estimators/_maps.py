"""Compute the per-feature statistics that a decoder shows as brain maps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn.utils import gen_batches

from nested_decoder._backends.arrays.ranking import rank_features
from nested_decoder._backends.cross_fit import make_cross_fit_splits
from nested_decoder._backends.deconfounded import (
    ConfoundRegression,
    make_column_slices,
)
from nested_decoder._backends.features import FEATURE_BLOCK_SIZE
from nested_decoder._backends.moments import Moments
from nested_decoder._backends.protocol import TrainingSet
from nested_decoder._engine.samples import Samples
from nested_decoder._engine.search import SearchResult


def compute_haufe_patterns(
    X: np.ndarray, confounds: np.ndarray | None, rows: np.ndarray, coef: np.ndarray
) -> np.ndarray:
    """Compute the regression slope of every feature on each output of ``coef``."""
    column_slices = list(gen_batches(X.shape[1], FEATURE_BLOCK_SIZE))

    def center_block(columns: slice) -> np.ndarray:
        values = _deconfound_rows(X[:, columns], confounds, rows)
        return np.asarray(values - values.mean(axis=0, dtype=float))

    outputs = np.sum(
        [center_block(columns) @ coef[:, columns].T for columns in column_slices],
        axis=0,
    )
    squared_norms = (outputs**2).sum(axis=0)
    outputs /= np.where(squared_norms > 0, squared_norms, 1)
    return np.hstack([outputs.T @ center_block(columns) for columns in column_slices])


def compute_selection_frequency(
    matrices: list[np.ndarray],
    confounds: np.ndarray | None,
    samples: Samples,
    outer_results: list[SearchResult],
) -> np.ndarray:
    """Compute the fraction of outer folds whose best candidate selects each feature."""
    counts = np.zeros(matrices[0].shape[1])
    for index, X in enumerate(matrices):
        folds = [
            fold for fold in outer_results if fold.best_candidate.matrix_index == index
        ]
        if folds:
            counts += _count_selections(X, confounds, samples, folds)
    return counts / len(outer_results)


def _count_selections(
    X: np.ndarray,
    confounds: np.ndarray | None,
    samples: Samples,
    outer_results: list[SearchResult],
) -> np.ndarray:
    bags_by_fold = [
        [TrainingSet(rows, samples.labels[rows]) for rows in fold.search.outer.bags]
        for fold in outer_results
    ]
    moments = Moments(X, [bag for bags in bags_by_fold for bag in bags])

    def iter_relevances(train: TrainingSet) -> Iterator[np.ndarray]:
        if confounds is None:
            yield moments.compute_statistics(train).relevance
            return
        for subset, _ in make_cross_fit_splits(train, samples.groups):
            reindexed = subset._replace(rows=np.arange(len(subset.rows)))
            blocks = (
                _deconfound_rows(X[:, columns], confounds, subset.rows)
                for columns in make_column_slices(*X.shape)
            )
            yield np.hstack(
                [
                    Moments(block, [reindexed]).compute_statistics(reindexed).relevance
                    for block in blocks
                ]
            )

    frequency = np.zeros(X.shape[1])
    for fold, bags in zip(outer_results, bags_by_fold, strict=True):
        feature_count = fold.best_candidate.n_features or X.shape[1]
        selections = [
            rank_features(relevance, [feature_count])
            for bag in bags
            for relevance in iter_relevances(bag)
        ]
        counts = np.bincount(np.concatenate(selections), minlength=X.shape[1])
        frequency += counts / len(selections)
    return frequency


def _deconfound_rows(
    X: np.ndarray, confounds: np.ndarray | None, rows: np.ndarray
) -> np.ndarray:
    """Return ``X[rows]`` with any ``confounds`` regressed out, as in training."""
    X = X[rows]
    if confounds is None:
        return X
    return ConfoundRegression.fit(X, confounds[rows]).compute_residuals(
        X, confounds[rows]
    )
