"""The predicted labels, decision values and probabilities of fitted models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import log_expit, log_softmax, softmax

from nested_decoder._execution.serialization import register_serializable

# "discriminant" is a softmax whose inputs are not comparable between samples.
Link = Literal["softmax", "sigmoids", "discriminant"]


def is_continuous(labels: np.ndarray) -> bool:
    """Return True for regression targets (floats), False for class indices."""
    return labels.dtype.kind == "f"


def decode_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Map class indices to ``classes``; return regression targets unchanged."""
    return labels if is_continuous(labels) else classes[labels]


@register_serializable
@dataclass(frozen=True)
class Predictions:
    """Outputs of several candidates on the same samples.

    Attributes
    ----------
    labels : (candidates, samples) array
        Indices into the sorted classes; in regression, the predicted values.
    decision : (candidates, samples, classes) array or None
        With two classes there is one column, which is positive for the second class.
    probability : (candidates, samples, classes) array or None
    link : {"softmax", "sigmoids", "discriminant"} or None
        The function that maps ``decision`` to probabilities, if there is one.
    """

    labels: np.ndarray
    decision: np.ndarray | None = None
    probability: np.ndarray | None = None
    link: Link | None = None

    @classmethod
    def from_decision(cls, decision: np.ndarray, link: Link | None) -> Predictions:
        return cls(_predict_class_indices(decision), decision, link=link)

    @classmethod
    def from_values(cls, values: np.ndarray) -> Predictions:
        """Wrap a regressor's ``values``, of shape (candidates, samples, 1)."""
        return cls(values[..., 0], values)

    @classmethod
    def concatenate_candidates(cls, predictions: Sequence[Predictions]) -> Predictions:
        return cls._combine_fields(predictions, np.concatenate)

    @classmethod
    def concatenate_samples(cls, predictions: Sequence[Predictions]) -> Predictions:
        return cls._combine_fields(
            predictions, lambda arrays: np.concatenate(arrays, axis=1)
        )

    @classmethod
    def average(cls, predictions: Sequence[Predictions]) -> Predictions:
        """Average the outputs, and predict the class with the highest mean score."""
        if len(predictions) == 1:
            return predictions[0]
        averaged = cls._combine_fields(
            predictions, lambda arrays: np.mean(arrays, axis=0)
        )
        if is_continuous(predictions[0].labels):
            return averaged
        return replace(averaged, labels=_predict_class_indices(averaged.scores))

    @classmethod
    def _combine_fields(
        cls,
        predictions: Sequence[Predictions],
        combine_arrays: Callable[[list[np.ndarray]], np.ndarray],
    ) -> Predictions:
        def combine_field(field_name: str) -> np.ndarray | None:
            arrays = [getattr(prediction, field_name) for prediction in predictions]
            if any(array is None for array in arrays):
                return None
            return combine_arrays(arrays)

        labels = combine_arrays([prediction.labels for prediction in predictions])
        return cls(
            labels,
            combine_field("decision"),
            combine_field("probability"),
            predictions[0].link,
        )

    def select_subset(
        self,
        candidate_indices: Sequence[int],
        sample_indices: np.ndarray | slice = slice(None),
    ) -> Predictions:
        return self._combine_fields(
            [self], lambda arrays: arrays[0][candidate_indices][:, sample_indices]
        )

    def swap_classes(self) -> Predictions:
        """Reverse the order of two classes."""
        return replace(
            self,
            labels=1 - self.labels,
            decision=None if self.decision is None else -self.decision,
            probability=None
            if self.probability is None
            else self.probability[..., ::-1],
        )

    @property
    def scores(self) -> np.ndarray:
        """One column per class, which ranks the samples by their evidence for it."""
        if self.decision is None:
            return self.probabilities
        if self.decision.shape[-1] == 1:
            return np.concatenate([-self.decision, self.decision], axis=-1)
        if self.link == "discriminant":
            return np.asarray(log_softmax(self.decision, axis=-1))
        return self.decision

    @property
    def decision_values(self) -> np.ndarray:
        """``decision`` if available, else probabilities in its shape and sign."""
        if self.decision is not None:
            return self.decision
        if self.probabilities.shape[-1] == 2:
            return self.probabilities[..., 1:] - 0.5
        return self.probabilities

    @property
    def has_probabilities(self) -> bool:
        return self.probability is not None or self.link is not None

    @property
    def probabilities(self) -> np.ndarray:
        if self.probability is not None:
            return self.probability
        if self.link is None:
            raise AttributeError(
                "Probabilities require an estimator with predict_proba, but this "
                "estimator has none."
            )
        logits = log_expit(self.scores) if self.link == "sigmoids" else self.scores
        return np.asarray(softmax(logits, axis=-1))


def _predict_class_indices(scores: np.ndarray) -> np.ndarray:
    if scores.shape[-1] == 1:
        return (scores[..., 0] > 0).astype(np.intp)
    return scores.argmax(axis=-1)
