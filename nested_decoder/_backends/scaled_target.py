"""Fit on a target scaled to unit variance, and predict in the original units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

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


def _scale_target(train: TrainingSet) -> tuple[TrainingSet, float]:
    """Return ``train`` with a target of unit variance, and the original scale."""
    scale = float(train.labels.std()) or 1.0
    return train._replace(labels=train.labels / scale), scale


def _unscale_predictions(predictions: Predictions, scale: float) -> Predictions:
    return Predictions.from_values(scale * predictions.decision_values)


@dataclass(frozen=True)
class ScaledTargetModel:
    model: Model
    scale: float

    @property
    def weights(self) -> Weights | None:
        weights = self.model.weights
        return weights and Weights(*(self.scale * array for array in weights))

    def predict(self, X: Any) -> Predictions:
        return _unscale_predictions(self.model.predict(X), self.scale)


@dataclass(frozen=True)
class ScaledTargetBackend:
    backend: Backend

    def __copy__(self) -> ScaledTargetBackend:
        """Copy ``backend`` too, because each permutation prepares it separately."""
        return ScaledTargetBackend(copy(self.backend))

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        self.backend.prepare(training_sets)

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        scaled_sets = [_scale_target(job.train) for job in jobs]
        jobs = [
            replace(job, train=train)
            for job, (train, _) in zip(jobs, scaled_sets, strict=True)
        ]
        for result, (_, scale) in zip(
            self.backend.run(jobs, runner), scaled_sets, strict=True
        ):
            yield JobResult(
                result.predictions and _unscale_predictions(result.predictions, scale),
                [ScaledTargetModel(model, scale) for model in result.models],
                result.warnings,
            )
