"""The interface between the engine and a backend."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from nested_decoder._backends.predictions import Predictions
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.serialization import register_serializable
from nested_decoder._execution.warning_records import WarningRecord


@dataclass(frozen=True, eq=False)
class Candidate:
    """One point of the grid. Candidates are compared by identity."""

    params: dict[str, Any]  # as reported in the results, including screening
    settings: dict[str, Any]  # the parameters of the estimator
    n_features: int | None  # the number that screening selects; None for no screening
    matrix_index: int = 0  # selects the feature matrix, if preprocessing is tuned


class TrainingSet(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray  # indices into the sorted classes, or regression targets


@dataclass(frozen=True)
class Job:
    """A request to fit ``candidates`` on ``train`` and predict ``test_rows``.

    It excludes the test labels, so a backend cannot use them.
    """

    train: TrainingSet
    test_rows: np.ndarray
    candidates: Sequence[Candidate]
    keep_models: bool = False

    def is_cacheable(self) -> bool:
        """Return False if the result has models, which only pickle could store."""
        return not self.keep_models

    def partition(self, get_key: Callable[[Candidate], Hashable]) -> dict[Any, Job]:
        """Return one job for the candidates of each distinct key."""
        return {
            key: replace(
                self, candidates=[c for c in self.candidates if get_key(c) == key]
            )
            for key in dict.fromkeys(map(get_key, self.candidates))
        }

    def merge_results(self, parts: Iterable[tuple[Job, JobResult]]) -> JobResult:
        """Combine the jobs of ``partition`` and their results, in candidate order."""
        jobs, results = zip(*parts, strict=True)
        if len(results) == 1:
            return results[0]
        candidates = [candidate for job in jobs for candidate in job.candidates]
        return JobResult.concatenate_candidates(results).select_candidates(
            list(map(candidates.index, self.candidates))
        )


class Weights(NamedTuple):
    """A linear decision function of the unscaled, unscreened features."""

    coef: np.ndarray  # (outputs, features)
    intercept: np.ndarray  # (outputs,)


class Model(Protocol):
    @property
    def weights(self) -> Weights | None: ...

    def predict(self, X: Any) -> Predictions: ...


@register_serializable
@dataclass
class JobResult:
    predictions: Predictions | None  # may be None if the job has no test rows
    models: Sequence[Model] = ()
    warnings: list[WarningRecord] = field(default_factory=list)

    @classmethod
    def concatenate_candidates(cls, results: Sequence[JobResult]) -> JobResult:
        """Concatenate the results for subsets of one job's candidates."""
        predictions = [
            result.predictions for result in results if result.predictions is not None
        ]
        return cls(
            Predictions.concatenate_candidates(predictions) if predictions else None,
            [model for result in results for model in result.models],
            [warning for result in results for warning in result.warnings],
        )

    def select_candidates(self, candidate_indices: Sequence[int]) -> JobResult:
        return JobResult(
            self.predictions and self.predictions.select_subset(candidate_indices),
            self.models and [self.models[index] for index in candidate_indices],
            self.warnings,
        )


class Backend(Protocol):
    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        """Precompute the values that jobs on ``training_sets`` have in common."""

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        """Yield one result per job, in order."""
