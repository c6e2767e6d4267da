"""Regress confounds out of each job's data, by cross-fitting on its training rows.

Slopes estimated on the rows that trained the model would share their noise with its
weights. If that noise is dependent, as in fMRI, test scores then fall below chance. So
each training set is split into folds. For each fold, the model is fitted on the other
folds, and the slopes for new samples on the held-out fold. The predictions of these
models are averaged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from nested_decoder._backends.cross_fit import make_cross_fit_splits
from nested_decoder._backends.ensemble import Ensemble
from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import (
    Backend,
    Job,
    JobResult,
    Model,
    TrainingSet,
    Weights,
)
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.workers import map_in_processes

# A residual below this fraction of a feature's variance is rounding error, which
# standardization would amplify.
_MIN_RESIDUAL_FRACTION = 1e-10
_MAX_BLOCK_ELEMENTS = 2**19


def make_column_slices(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Split the columns into blocks, to limit the memory of float64 residuals."""
    return iter(gen_batches(n_columns, max(1, _MAX_BLOCK_ELEMENTS // n_rows)))


@dataclass(frozen=True)
class ConfoundRegression:
    """A least-squares regression of every feature on the confounds."""

    confound_means: np.ndarray  # (confounds,)
    slopes: np.ndarray  # (confounds, features)
    is_explained: np.ndarray  # True for features that the confounds explain fully

    @classmethod
    def fit(cls, X: np.ndarray, confounds: np.ndarray) -> ConfoundRegression:
        confound_means = confounds.mean(axis=0)
        scales = np.where(np.ptp(confounds, axis=0), confounds.std(axis=0), np.inf)
        design, X_centered = (
            (confounds - confound_means) / scales,
            X - X.mean(axis=0, dtype=float),
        )
        slopes = np.linalg.pinv(design, rcond=1e-8) @ X_centered
        total_squares = np.einsum("ij,ij->j", X_centered, X_centered)
        explained_squares = np.einsum("ij,ij->j", design.T @ design @ slopes, slopes)
        residual_squares = total_squares - explained_squares
        is_explained = residual_squares <= _MIN_RESIDUAL_FRACTION * total_squares
        return cls(confound_means, slopes / scales[:, None], is_explained)

    @classmethod
    def concatenate_features(
        cls, blocks: Sequence[ConfoundRegression]
    ) -> ConfoundRegression:
        slopes = np.hstack([block.slopes for block in blocks])
        return cls(
            blocks[0].confound_means,
            slopes,
            np.hstack([block.is_explained for block in blocks]),
        )

    def refit_slopes(self, X: np.ndarray, confounds: np.ndarray) -> ConfoundRegression:
        """Re-estimate the slopes on ``X``, in the subspace that ``confounds`` spans."""
        if not len(X):
            return self
        correction = ConfoundRegression.fit(
            self.compute_residuals(X, confounds), confounds
        ).slopes
        return replace(self, slopes=self.slopes + correction)

    def compute_residuals(self, X: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        """Return the residuals of ``X``, in its dtype."""
        fitted = (self.slopes.T @ (confounds - self.confound_means).T).T
        residuals = np.subtract(X, fitted, out=fitted).astype(X.dtype, copy=False)
        residuals[:, self.is_explained] = 0
        return np.asarray(residuals)


@dataclass(frozen=True)
class DeconfoundedModel:
    """One confound regression and one model per cross-fitting split."""

    regressions: Sequence[ConfoundRegression]
    models: Sequence[Model]

    @property
    def weights(self) -> Weights | None:
        """The mean weights of ``models``, which apply to the residuals."""
        stacked = Ensemble(list(self.models)).member_weights
        return stacked and Weights(*(array.mean(axis=0) for array in stacked))

    def predict(self, X: Any) -> Predictions:
        """Predict from ``X``, a pair of the features and the confounds."""
        pairs = zip(self.regressions, self.models, strict=True)
        return Predictions.average(
            [
                model.predict(regression.compute_residuals(*X))
                for regression, model in pairs
            ]
        )


@dataclass(frozen=True)
class DeconfoundedBackend:
    """Runs each job on residuals, in a backend that ``make_backend`` creates."""

    X: np.ndarray
    confounds: np.ndarray
    groups: np.ndarray | None
    make_backend: Callable[[np.ndarray, np.ndarray | None], Backend]  # of X, groups
    n_jobs: int | None
    not_fingerprinted = ("n_jobs",)

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        """Do nothing: the residuals differ between training sets."""

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        local_map = partial(map_in_processes, n_jobs=self.n_jobs)
        return runner.map(self._run_job, jobs, local_map, is_cacheable=Job.is_cacheable)

    def _run_job(self, job: Job) -> JobResult:
        split_fits = [
            self._fit_split(job, *split)
            for split in make_cross_fit_splits(job.train, self.groups)
        ]
        regressions, results = zip(*split_fits, strict=True)
        predictions = [
            result.predictions for result in results if result.predictions is not None
        ]
        models_by_candidate = zip(*(result.models for result in results), strict=True)
        return JobResult(
            type(predictions[0]).average(predictions) if predictions else None,
            [DeconfoundedModel(regressions, models) for models in models_by_candidate],
            [warning for result in results for warning in result.warnings],
        )

    def _fit_split(
        self, job: Job, train: TrainingSet, held_out_rows: np.ndarray
    ) -> tuple[ConfoundRegression, JobResult]:
        X, n_train = self.X, len(train.rows)
        residuals = np.empty((n_train + len(job.test_rows), X.shape[1]), X.dtype, "F")
        regressions = []
        for column_slice in make_column_slices(*X.shape):
            train_data, held_out_data, test_data = (
                (X[rows, column_slice], self.confounds[rows])
                for rows in (train.rows, held_out_rows, job.test_rows)
            )
            train_regression = ConfoundRegression.fit(*train_data)
            regressions.append(train_regression.refit_slopes(*held_out_data))
            residuals[:n_train, column_slice] = train_regression.compute_residuals(
                *train_data
            )
            residuals[n_train:, column_slice] = regressions[-1].compute_residuals(
                *test_data
            )
        rows = np.concatenate([train.rows, job.test_rows])
        backend = self.make_backend(
            residuals, None if self.groups is None else self.groups[rows]
        )
        train_rows, test_rows = np.split(np.arange(len(residuals)), [n_train])
        job = replace(job, train=train._replace(rows=train_rows), test_rows=test_rows)
        backend.prepare([job.train])
        (result,) = backend.run([job], Runner())
        return ConfoundRegression.concatenate_features(regressions), result
