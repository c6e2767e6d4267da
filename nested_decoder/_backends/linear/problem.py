"""The optimization problems of the named linear estimators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nested_decoder._backends.predictions import Link, is_continuous

DEFAULT_SHRINKAGE = 0.5
DEFAULT_FEATURE_WEIGHTING = 0.5


@dataclass(frozen=True)
class LinearProblem:
    loss: Literal["squared_hinge", "logistic", "squared", "epsilon_insensitive", "lda"]
    penalty: Literal["l1", "l2"] = "l2"

    @property
    def strength_name(self) -> str:
        return {"squared": "alpha", "lda": "shrinkage"}.get(self.loss, "C")

    @property
    def penalizes_intercept(self) -> bool:
        """True for the problems that scikit-learn solves with liblinear."""
        return self.loss == "squared_hinge" or self == LinearProblem("logistic", "l1")

    @property
    def supports_devices(self) -> bool:
        """Whether the solver runs on any array namespace, and on a batch of labels."""
        return self.penalty == "l2" and self.loss != "epsilon_insensitive"

    def get_cost(self, settings: dict[str, Any]) -> float:
        """Return the weight of the loss: ``C``, ``1 / alpha`` or ``1 - shrinkage``."""
        if self.loss == "lda":
            return 1 - float(settings.get("shrinkage", DEFAULT_SHRINKAGE))
        strength = float(settings.get(self.strength_name, 1.0))
        return 1 / strength if self.loss == "squared" else strength

    def get_link(self, n_classes: int) -> Link | None:
        if self.loss not in ("logistic", "lda"):
            return None
        if n_classes == 2 or self.penalty == "l1":
            return "sigmoids"
        return "discriminant" if self.loss == "lda" else "softmax"


def count_outputs(classes: np.ndarray) -> int:
    return len(classes) if len(classes) > 2 else 1


def make_one_vs_rest_signs(labels: np.ndarray) -> np.ndarray:
    """Return targets of ±1, of shape (..., outputs, samples).

    Two classes have one output. Regression targets keep their values.
    """
    if is_continuous(labels):
        return labels[..., None, :]
    n_classes = labels.max() + 1
    positive_classes = np.arange(1 if n_classes == 2 else 0, n_classes)
    return np.where(labels[..., None, :] == positive_classes[:, None], 1.0, -1.0)


def make_one_vs_rest_weights(
    signs: np.ndarray, sample_weights: np.ndarray
) -> np.ndarray:
    """Return sample weights of shape (..., outputs, samples).

    As in ``LinearSVC``, negative samples have weight 1 if there are several outputs.
    """
    return np.where((signs > 0) | (signs.shape[-2] == 1), sample_weights, 1.0)
