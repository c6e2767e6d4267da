"""The final model: the average of one or more fitted models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import Model, Weights


@dataclass(frozen=True)
class Ensemble:
    members: list[Model]

    def predict(self, X: Any) -> Predictions:
        return Predictions.average([member.predict(X) for member in self.members])

    @property
    def member_weights(self) -> Weights | None:
        """The members' weights, stacked along axis 0; None unless all are linear."""
        weights = [
            member.weights for member in self.members if member.weights is not None
        ]
        if len(weights) < len(self.members):
            return None
        return Weights(*map(np.stack, zip(*weights, strict=True)))
