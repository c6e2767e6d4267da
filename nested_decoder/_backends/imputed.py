"""Replace missing values in each job with the means of its training rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nested_decoder._backends.protocol import Backend, Job, JobResult, TrainingSet
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.workers import map_in_processes


def compute_fill_values(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each column's mean over its values in ``rows``; 0 if it has none."""
    is_used = ~np.isnan(X)
    is_used[np.setdiff1d(np.arange(len(X)), rows)] = False
    sums = X.sum(axis=0, dtype=float, where=is_used)
    return np.asarray(sums / np.maximum(np.count_nonzero(is_used, axis=0), 1))


def fill_missing_values(X: np.ndarray, fill_values: np.ndarray) -> np.ndarray:
    filled = X.copy(order="K")
    np.copyto(filled, fill_values, where=np.isnan(X))
    return filled


def impute_from_rows(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return fill_missing_values(X, compute_fill_values(X, rows))


@dataclass(frozen=True)
class ImputedBackend:
    """Runs each job in a backend that ``make_backend`` creates for the imputed ``X``.

    Its models require complete input.
    """

    X: np.ndarray
    make_backend: Callable[[np.ndarray], Backend]
    n_jobs: int | None
    not_fingerprinted = ("n_jobs",)

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        """Do nothing: the imputed values differ between training sets."""

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        local_map = partial(map_in_processes, n_jobs=self.n_jobs)
        return runner.map(self._run_job, jobs, local_map, is_cacheable=Job.is_cacheable)

    def _run_job(self, job: Job) -> JobResult:
        backend = self.make_backend(impute_from_rows(self.X, job.train.rows))
        backend.prepare([job.train])
        (result,) = backend.run([job], Runner())
        return result
