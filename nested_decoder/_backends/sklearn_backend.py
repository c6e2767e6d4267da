"""The backend for any scikit-learn estimator or pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing  # public, despite its name

from nested_decoder._backends.arrays.ranking import rank_features
from nested_decoder._backends.features import FeatureTransform, Scaling
from nested_decoder._backends.moments import Moments
from nested_decoder._backends.predictions import Predictions, decode_labels
from nested_decoder._backends.protocol import Job, JobResult, TrainingSet, Weights
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.warning_records import record_warnings
from nested_decoder._execution.workers import map_in_processes


@dataclass(frozen=True)
class EstimatorModel:
    """A fitted estimator, with the screening and scaling of its training data."""

    estimator: BaseEstimator
    classes: np.ndarray
    features: FeatureTransform | None
    weights: Weights | None = None

    def predict(self, X: Any) -> Predictions:
        if self.features is not None:
            X = self.features.transform_rows(X, np.arange(len(X)))
        return _compute_predictions(self.estimator, X, self.classes)


class SklearnBackend:
    """Fits a clone per candidate; candidates share the ranking and the scaling."""

    not_fingerprinted = ("_n_jobs", "_moments")

    def __init__(
        self,
        X: Any,
        estimator: BaseEstimator,
        classes: np.ndarray,
        *,
        screen: bool,
        standardize: Scaling,
        n_jobs: int | None,
    ) -> None:
        self._X = X
        self._estimator = estimator
        self._classes = classes
        self._screen = screen
        self._standardize = standardize
        self._n_jobs = n_jobs
        self._moments: Moments | None = None

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        if self._screen or self._standardize:
            self._moments = Moments(self._X, training_sets)

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        local_map = partial(map_in_processes, n_jobs=self._n_jobs)
        return runner.map(self._run_job, jobs, local_map, is_cacheable=Job.is_cacheable)

    def _run_job(self, job: Job) -> JobResult:
        y = decode_labels(job.train.labels, self._classes)
        predictions, models = [], []
        with record_warnings() as warning_records:
            for candidate, transform in zip(
                job.candidates, self._make_transforms(job), strict=True
            ):
                # Settings are cloned because they may be estimators. Each fit reads a
                # new copy of the data, because some estimators modify it in place.
                settings = clone(candidate.settings, safe=False)
                estimator = clone(self._estimator).set_params(**settings)
                estimator.fit(self._read_rows(job.train.rows, transform), y)
                if len(job.test_rows):
                    X_test = self._read_rows(job.test_rows, transform)
                    predictions.append(
                        _compute_predictions(estimator, X_test, self._classes)
                    )
                if job.keep_models:
                    model = EstimatorModel(estimator, self._classes, transform)
                    models.append(self._attach_weights(model, job.train.rows))
        return JobResult(
            _concatenate_candidates(predictions) if predictions else None,
            models,
            warning_records,
        )

    def _make_transforms(self, job: Job) -> Iterator[FeatureTransform | None]:
        if self._moments is None:
            yield from [None] * len(job.candidates)
            return
        stats = self._moments.compute_statistics(job.train)
        feature_counts = [
            candidate.n_features or len(stats.mean) for candidate in job.candidates
        ]
        order = rank_features(stats.relevance, sorted(set(feature_counts)))
        for n_features in feature_counts:
            yield FeatureTransform.from_statistics(
                stats,
                np.sort(order[:n_features]),
                center=self._standardize is True,
                scale=self._standardize,
            )

    def _read_rows(self, rows: np.ndarray, transform: FeatureTransform | None) -> Any:
        if transform is None:
            return _safe_indexing(self._X, rows)
        return transform.transform_rows(self._X, rows)

    def _attach_weights(
        self, model: EstimatorModel, train_rows: np.ndarray
    ) -> EstimatorModel:
        """Attach ``coef_`` if it reproduces the decision values.

        The ``coef_`` of a one-vs-one classifier does not.
        """
        estimator, transform = model.estimator, model.features
        coef = getattr(estimator, "coef_", None)
        if not isinstance(coef, np.ndarray) or not hasattr(estimator, "intercept_"):
            return model
        coef = np.atleast_2d(coef)
        intercept = np.zeros(len(coef)) + estimator.intercept_
        X_train = self._read_rows(train_rows, transform)
        decision = _compute_predictions(estimator, X_train, self._classes).decision
        if decision is None or decision.shape[-1] != len(coef):
            return model
        max_error = np.abs(np.asarray(X_train @ coef.T) + intercept - decision[0]).max()
        if max_error > 1e-3 * np.abs(decision).max():
            return model
        if transform is None:
            return replace(model, weights=Weights(coef, intercept))
        return replace(model, weights=transform.unscale_weights(coef, intercept))


def _compute_predictions(
    estimator: BaseEstimator, X: Any, classes: np.ndarray
) -> Predictions:
    if not len(classes):
        values = np.asarray(estimator.predict(X), dtype=float)
        return Predictions.from_values(values.reshape(1, -1, 1))
    labels = np.searchsorted(classes, estimator.predict(X))
    decision = probability = None
    if hasattr(estimator, "predict_proba"):
        probability = np.asarray(estimator.predict_proba(X), dtype=float)[None]
    if hasattr(estimator, "decision_function"):
        decision = np.asarray(estimator.decision_function(X), dtype=float)
        decision = decision.reshape(1, len(labels), -1)
        if decision.shape[-1] != (len(classes) if len(classes) > 2 else 1):
            raise ValueError(
                f"Expected one decision score per class from {estimator!r}, got "
                f"{decision.shape[-1]} for {len(classes)} classes."
            )
    elif probability is None:
        probability = np.eye(len(classes))[labels][None]
    return Predictions(labels[None], decision, probability)


def _concatenate_candidates(predictions: list[Predictions]) -> Predictions:
    """Concatenate ``predictions``, some of which may have probabilities only."""
    if any(prediction.decision is not None for prediction in predictions):
        predictions = [
            replace(prediction, decision=prediction.decision_values)
            for prediction in predictions
        ]
    return Predictions.concatenate_candidates(predictions)
