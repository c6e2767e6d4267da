"""The model named "lda", as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nested_decoder._backends.linear.backend import LinearBackend
from nested_decoder._backends.linear.problem import (
    DEFAULT_FEATURE_WEIGHTING,
    DEFAULT_SHRINKAGE,
    LinearProblem,
)
from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import Candidate, Job, TrainingSet
from nested_decoder._execution.runner import Runner


class ShrinkageLDA(ClassifierMixin, BaseEstimator):
    """Shrinkage linear discriminant analysis of z-scored features, without tuning.

    Parameters
    ----------
    shrinkage : float from 0 to 1, default=0.5
        The weight of a scaled identity matrix in the within-class covariance.
    feature_weighting : float from 0 to 1, default=0.5
        Each feature is scaled by its moderated F score to this power.
    class_weight : dict or "balanced", optional
        Multiplies the class priors.
    """

    def __init__(
        self,
        shrinkage: float = DEFAULT_SHRINKAGE,
        feature_weighting: float = DEFAULT_FEATURE_WEIGHTING,
        class_weight: Any = None,
    ) -> None:
        self.shrinkage = shrinkage
        self.feature_weighting = feature_weighting
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=float)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y must have at least 2 classes, but has only one class.")
        backend = LinearBackend(
            X,
            LinearProblem("lda"),
            self.classes_,
            standardize=True,
            n_jobs=1,
            groups=None
            if groups is None
            else np.unique(groups, return_inverse=True)[1],
        )
        train = TrainingSet(np.arange(len(X)), labels)
        backend.prepare([train])
        candidate = Candidate({}, self.get_params(), None)
        job = Job(train, train.rows[:0], [candidate], keep_models=True)
        (result,) = backend.run([job], Runner())
        assert result.models[0].weights is not None
        self.coef_, self.intercept_ = result.models[0].weights
        return self

    def _compute_predictions(self, X: Any) -> Predictions:
        check_is_fitted(self)
        decision = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        link = LinearProblem("lda").get_link(len(self.classes_))
        return Predictions.from_decision(decision[None], link)

    def decision_function(self, X: Any) -> np.ndarray:
        decision = self._compute_predictions(X).decision_values[0]
        return decision[:, 0] if decision.shape[1] == 1 else decision

    def predict(self, X: Any) -> np.ndarray:
        labels = self._compute_predictions(X).labels[0]
        return np.asarray(self.classes_[labels])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._compute_predictions(X).probabilities[0]
