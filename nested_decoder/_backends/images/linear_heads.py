"""Run a matrix backend on encoded images, with one matrix row per view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import Backend, Job, JobResult, TrainingSet
from nested_decoder._execution.runner import Runner


@dataclass(frozen=True)
class LinearHeads:
    backend: Backend
    view_indices: np.ndarray  # matrix rows, of shape (n_views, n_images)
    n_training_views: int
    n_prediction_views: int

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        self.backend.prepare(
            [self._augment_training_set(training_set) for training_set in training_sets]
        )

    def run(self, jobs: Sequence[Job], runner: Runner) -> list[JobResult]:
        augmented_jobs = [
            replace(
                job,
                train=self._augment_training_set(job.train),
                test_rows=self.view_indices[
                    : self.n_prediction_views, job.test_rows
                ].ravel(),
            )
            for job in jobs
        ]
        results = list(self.backend.run(augmented_jobs, runner))
        for job, result in zip(jobs, results, strict=True):
            if result.predictions is not None:
                candidate_indices = list(range(len(job.candidates)))
                rows = np.arange(self.n_prediction_views * len(job.test_rows))
                result.predictions = Predictions.average(
                    [
                        result.predictions.select_subset(candidate_indices, view_rows)
                        for view_rows in rows.reshape(self.n_prediction_views, -1)
                    ]
                )
        return results

    def _augment_training_set(self, training_set: TrainingSet) -> TrainingSet:
        rows = self.view_indices[: self.n_training_views, training_set.rows].ravel()
        return TrainingSet(rows, np.tile(training_set.labels, self.n_training_views))
