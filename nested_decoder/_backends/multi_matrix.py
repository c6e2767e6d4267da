"""Tune preprocessing: send each candidate to the backend of its feature matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from operator import attrgetter

from nested_decoder._backends.protocol import Backend, Job, JobResult, TrainingSet
from nested_decoder._execution.runner import Runner


@dataclass(frozen=True)
class MultiMatrixBackend:
    backends: list[Backend]  # indexed by Candidate.matrix_index

    def __copy__(self) -> MultiMatrixBackend:
        """Copy ``backends`` too, because each permutation prepares them separately."""
        return MultiMatrixBackend(list(map(copy, self.backends)))

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        for backend in self.backends:
            backend.prepare(training_sets)

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        partitions = [job.partition(attrgetter("matrix_index")) for job in jobs]
        # Backends run one after another, because each sets process-wide thread limits.
        results = []
        for index, backend in enumerate(self.backends):
            parts = [parts[index] for parts in partitions if index in parts]
            results.append(iter(list(backend.run(parts, runner))))
        for job, partition in zip(jobs, partitions, strict=True):
            yield job.merge_results(
                (part, next(results[index])) for index, part in partition.items()
            )
