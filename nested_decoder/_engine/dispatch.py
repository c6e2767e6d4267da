"""Merge requests into one job per distinct training set, and split its predictions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import (
    Candidate,
    Job,
    JobResult,
    Model,
    TrainingSet,
)
from nested_decoder._engine.plan import Fold


@dataclass(eq=False)
class Request:
    """A request for the predictions of each of ``candidates`` on ``fold.test``."""

    fold: Fold
    labels: np.ndarray  # of all rows
    candidates: Sequence[Candidate]
    keep_models: bool = False
    models: list[Model] = field(default_factory=list)  # populated if keep_models

    @cached_property
    def training_sets(self) -> list[tuple[tuple[int, bytes], TrainingSet]]:
        """The training set of each bag, after a key that identifies it."""
        return [
            (
                (id(self.labels), get_training_key(bag)),
                TrainingSet(bag, self.labels[bag]),
            )
            for bag in self.fold.bags
        ]


def get_training_key(rows: np.ndarray) -> bytes:
    return rows.tobytes()


def dispatch_requests(
    run_jobs: Callable[[Sequence[Job]], Iterator[JobResult]],
    requests: Sequence[Request],
    on_job_result: Callable[[JobResult], None],
) -> Iterator[tuple[Request, Predictions | None]]:
    """Yield each request and its predictions as soon as all its bags are fitted.

    The predictions are averaged over the bags, and are None if the job has no test
    rows. ``on_job_result`` is called once per job.
    """
    requests_by_key: dict[tuple[int, bytes], list[Request]] = defaultdict(list)
    training_sets = {}
    for request in requests:
        for key, training_set in request.training_sets:
            requests_by_key[key].append(request)
            training_sets[key] = training_set
    # Largest first, so that workers are not idle while a long last job finishes.
    keys = sorted(training_sets, key=lambda key: -len(training_sets[key].rows))
    jobs = [_merge_requests(training_sets[key], requests_by_key[key]) for key in keys]

    predictions_by_request: dict[Request, list[Predictions | None]] = defaultdict(list)
    for key, job, job_result in zip(keys, jobs, run_jobs(jobs), strict=True):
        on_job_result(job_result)
        candidate_to_index = {
            candidate: index for index, candidate in enumerate(job.candidates)
        }
        for request in requests_by_key[key]:
            candidate_indices = [
                candidate_to_index[candidate] for candidate in request.candidates
            ]
            if request.keep_models:
                request.models += [
                    job_result.models[index] for index in candidate_indices
                ]
            predictions = job_result.predictions
            if predictions is not None:
                test_indices = np.searchsorted(job.test_rows, request.fold.test)
                predictions = predictions.select_subset(candidate_indices, test_indices)
            predictions_by_request[request].append(predictions)
            if len(predictions_by_request[request]) == len(request.fold.bags):
                bag_predictions = [
                    bag_prediction
                    for bag_prediction in predictions_by_request.pop(request)
                    if bag_prediction is not None
                ]
                yield (
                    request,
                    Predictions.average(bag_predictions) if bag_predictions else None,
                )


def _merge_requests(training_set: TrainingSet, requests: list[Request]) -> Job:
    return Job(
        training_set,
        np.unique(np.concatenate([request.fold.test for request in requests])),
        list(
            dict.fromkeys(
                candidate for request in requests for candidate in request.candidates
            )
        ),
        any(request.keep_models for request in requests),
    )
