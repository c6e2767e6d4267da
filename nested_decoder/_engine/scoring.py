"""The score for model selection, computed from stored predictions."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from nested_decoder._backends.predictions import Predictions, decode_labels
from nested_decoder._engine import metrics

_NO_FEATURES_MESSAGE = (
    "X contains no feature values, because scorers run on stored predictions."
)
# These scikit-learn scorers treat the label 1 as positive, regardless of the classes.
_BINARY_SCORERS = (
    "neg_brier_score",
    "d2_brier_score",
    "positive_likelihood_ratio",
    "neg_negative_likelihood_ratio",
)


class Scoring:
    """The ``scoring`` parameter, applied to the predictions of all candidates.

    Names in ``metrics`` use the vectorized implementation. Any other value uses the
    scikit-learn scorer, called once per candidate.
    """

    def __init__(
        self,
        scoring: Any,
        classes: np.ndarray,
        positive_index: int | None,
        *,
        has_probabilities: bool,
    ) -> None:
        self.is_regression = not len(classes)
        if scoring is None:
            scoring = "r2" if self.is_regression else "accuracy"
        if not isinstance(scoring, str) and not callable(scoring):
            raise TypeError(
                f"scoring must be one scorer name or a callable, got {scoring!r}."
            )
        self.name = scoring if isinstance(scoring, str) else "score"
        self.classes = classes
        self.positive_index = positive_index
        self.has_probabilities = has_probabilities
        self.reported_metrics = list(
            metrics.REGRESSION_METRICS
            if self.is_regression
            else metrics.REPORTED_METRICS
        )
        vectorized_metrics = (
            self.reported_metrics
            if self.is_regression
            else metrics.CLASSIFICATION_METRICS
        )
        self._scorer = None if self.name in vectorized_metrics else get_scorer(scoring)
        try:
            self._score_dummy_predictions(
                np.tile(np.arange(len(classes)), 2)
                if len(classes)
                else np.linspace(0.5, 2, 4)
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"scoring={scoring!r} cannot score this estimator on these labels. A "
                "scorer may call predict, decision_function and, if the estimator has "
                f"it, predict_proba. The scorer raised: {error}"
            ) from error

    def __call__(self, labels: np.ndarray, predictions: Predictions) -> np.ndarray:
        """Return one score per candidate."""
        if self._scorer is None:
            return self.compute_metric(self.name, labels, predictions)
        classes = self.classes
        if self.name in _BINARY_SCORERS and len(classes) == 2:
            classes = np.arange(2)
            if self.positive_index == 0:
                labels, predictions = 1 - labels, predictions.swap_classes()
        X, y = _RowIndexer(np.arange(len(labels))), decode_labels(labels, classes)
        estimator_class = (
            _PrecomputedRegressor if self.is_regression else _PrecomputedClassifier
        )
        estimators = (
            estimator_class(predictions.select_subset([candidate_index]), classes)
            for candidate_index in range(len(predictions.labels))
        )
        return np.array(
            [self._scorer(estimator, X, y) for estimator in estimators], float
        )

    def compute_metric(
        self, name: str, labels: np.ndarray, predictions: Predictions
    ) -> np.ndarray:
        return metrics.compute_metric(
            name, labels, predictions, len(self.classes), self.positive_index
        )

    def is_defined_on(self, labels: np.ndarray) -> bool:
        try:
            return bool(np.isfinite(self._score_dummy_predictions(labels)))
        except ValueError:
            return False

    def _score_dummy_predictions(self, labels: np.ndarray) -> float:
        """Score synthetic predictions, to detect a scorer failure before any fit."""
        with warnings.catch_warnings(action="ignore"):
            return float(self(labels, self._make_dummy_predictions(len(labels)))[0])

    def _make_dummy_predictions(self, sample_count: int) -> Predictions:
        if self.is_regression:
            return Predictions.from_values(
                np.linspace(1, 3, sample_count)[None, :, None]
            )
        class_count = len(self.classes)
        predicted_labels = np.arange(sample_count)[None] % class_count
        probabilities = (np.eye(class_count)[predicted_labels] + 1) / (class_count + 1)
        decision = Predictions(predicted_labels, None, probabilities).decision_values
        return Predictions(
            predicted_labels,
            decision,
            probabilities if self.has_probabilities else None,
        )


@dataclass(frozen=True, eq=False)
class _RowIndexer:
    """The ``X`` passed to a scorer: row indexing works, and feature access raises."""

    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __getitem__(self, key: Any) -> _RowIndexer:
        if not isinstance(key, slice | list | np.ndarray):
            raise TypeError(_NO_FEATURES_MESSAGE)
        return _RowIndexer(self.indices[key])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError(_NO_FEATURES_MESSAGE)


class _PrecomputedEstimator(BaseEstimator):
    """An estimator that returns stored predictions, for a scorer to call."""

    def __init__(self, predictions: Predictions, classes: np.ndarray) -> None:
        self.predictions = predictions
        self.classes = self.classes_ = classes

    def predict(self, X: _RowIndexer) -> np.ndarray:
        return decode_labels(self.predictions.labels[0, X.indices], self.classes)


class _PrecomputedRegressor(RegressorMixin, _PrecomputedEstimator):
    pass


class _PrecomputedClassifier(ClassifierMixin, _PrecomputedEstimator):
    @available_if(lambda self: self.predictions.decision is not None)
    def decision_function(self, X: _RowIndexer) -> np.ndarray:
        decision = self.predictions.decision_values[0, X.indices]
        return decision[:, 0] if decision.shape[1] == 1 else decision

    @available_if(lambda self: self.predictions.has_probabilities)
    def predict_proba(self, X: _RowIndexer) -> np.ndarray:
        return self.predictions.probabilities[0, X.indices]
