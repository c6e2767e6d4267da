"""The backend that fits a grid of linear models along regularization paths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.arrays.selection import make_array_ops, uses_numpy
from nested_decoder._backends.features import (
    FEATURE_BLOCK_SIZE,
    Scaling,
)
from nested_decoder._backends.linear.batch_solver import BatchSolver
from nested_decoder._backends.linear.paths import (
    Solutions,
)
from nested_decoder._backends.linear.problem import (
    DEFAULT_FEATURE_WEIGHTING,
    LinearProblem,
)
from nested_decoder._backends.linear.svr_path import (
    suppress_libsvm_warnings,
)
from nested_decoder._backends.moments import Moments
from nested_decoder._backends.predictions import Link, Predictions
from nested_decoder._backends.protocol import Job, JobResult, TrainingSet, Weights
from nested_decoder._execution.memory import check_free_memory
from nested_decoder._execution.runner import Mapper, Runner
from nested_decoder._execution.workers import (
    count_local_workers,
    count_threads,
    map_in_processes,
    map_in_threads,
)
from nested_decoder._utils.slices import make_slices

# The parameters, besides the regularization strength, that the path solvers support or
# that do not change the optimization problem.
PATH_PARAMETERS = frozenset(
    {
        "class_weight",
        "feature_weighting",
        "max_iter",
        "tol",
        "dual",
        "random_state",
        "verbose",
    }
)
# If X.size * n_classes is below this, threads only contend for the GIL.
_MIN_ELEMENTS_FOR_THREADS = 1_000_000
# Larger linear systems use multithreaded BLAS, if there are fewer jobs than threads.
_LARGE_SYSTEM_SIZE = 1000


@dataclass(frozen=True)
class LinearModel:
    weights: Weights
    link: Link | None
    is_regression: bool = False

    def predict(self, X: np.ndarray) -> Predictions:
        coef, intercept = self.weights
        decision = np.tile(intercept, (len(X), 1))
        # Blocks avoid a float64 copy of all of a float32 X.
        for column_slice in make_slices(0, X.shape[1], FEATURE_BLOCK_SIZE):
            decision += X[:, column_slice] @ coef[:, column_slice].T
        return _make_predictions(decision[None], self.link, self.is_regression)


def _make_predictions(
    decision: np.ndarray, link: Link | None, is_regression: bool
) -> Predictions:
    if is_regression:
        return Predictions.from_values(decision)
    return Predictions.from_decision(decision, link)


def estimate_working_bytes(
    problem: LinearProblem | None, n_rows: int, n_features: int
) -> int:
    """Return a lower bound on the memory of one fit, excluding ``X``."""
    if problem is None:
        return 8 * n_rows * n_features  # scikit-learn receives a float64 copy
    if problem.penalty == "l1":
        return 4 * n_rows * n_features
    # The Gram matrix, the system matrix and its Cholesky factor.
    system_bytes = 3 * 8 * min(n_rows, n_features) ** 2
    design_bytes = 8 * n_rows * n_features * (n_features < n_rows)
    return system_bytes + design_bytes


def count_batched_labels(n_rows: int, uses_device: bool) -> int:
    """Return how many permutations of ``n_rows`` labels should be fitted together.

    Larger batches share more work, but are also the unit of checkpoints and of workers.
    """
    max_size, max_rows = (100, 100_000) if uses_device else (10, 10_000)
    return min(max_size, max(1, max_rows // n_rows))


class LinearBackend:
    """Solves ``problem`` for all candidates of a job, sharing work between them."""

    not_fingerprinted = ("_n_jobs", "_moments", "_device_cache")

    def __init__(
        self,
        X: np.ndarray,
        problem: LinearProblem,
        classes: np.ndarray,
        *,
        standardize: Scaling,
        n_jobs: int | None,
        groups: np.ndarray | None = None,
        device: Any = "cpu",
    ) -> None:
        self._X = np.asfortranarray(X)
        self._problem = problem
        self._classes = classes
        self._standardize = standardize
        self._n_jobs = n_jobs
        self._groups = groups if problem.loss == "lda" else None
        self._device = device if problem.supports_devices else "cpu"
        self._device_cache = _DeviceCache()

    def _get_device_arrays(self) -> tuple[ArrayOps, Array]:
        """Return the array operations and ``X``, which is transferred once."""
        if not self._device_cache:
            ops = make_array_ops(self._device)
            self._device_cache.extend([ops, ops.asarray(self._X.T).T])
        return self._device_cache[0], self._device_cache[1]

    @property
    def _n_threads(self) -> int:
        # Computed on access, because a worker process has fewer cores than its parent.
        n_elements = self._X.size * max(2, len(self._classes))
        return (
            count_threads(self._n_jobs)
            if n_elements >= _MIN_ELEMENTS_FOR_THREADS
            else 1
        )

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        self._moments = Moments(self._X, training_sets, self._n_threads, self._groups)

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        if jobs:
            self._check_memory(jobs)
        batches: dict[Any, list[int]] = {}
        for index, job in enumerate(jobs):
            key = _get_batch_key(job) if self._problem.supports_devices else index
            batches.setdefault(key, []).append(index)
        results: dict[int, JobResult] = {}
        next_index = 0
        # This context encloses all threads, as warning filters are not thread-safe.
        with suppress_libsvm_warnings():
            batch_results = runner.map(
                self._run_batch,
                [[jobs[index] for index in indices] for indices in batches.values()],
                self._select_local_map(),
                is_cacheable=lambda batch: batch[0].is_cacheable(),
            )
            for indices, batch in zip(batches.values(), batch_results, strict=True):
                results.update(zip(indices, batch, strict=True))
                while next_index in results:
                    yield results.pop(next_index)
                    next_index += 1

    def _select_local_map(self) -> Mapper:
        if not uses_numpy(self._device):
            return map
        problem, is_multiclass = self._problem, len(self._classes) > 2
        is_large = min(self._X.shape) > _LARGE_SYSTEM_SIZE
        # These solvers run many short iterations, so threads would contend for the GIL.
        is_gil_bound = problem.penalty == "l1" or (
            is_multiclass and problem.loss not in ("squared", "lda")
        )
        if is_gil_bound and count_local_workers(self._n_jobs) > 1:
            return partial(map_in_processes, n_jobs=self._n_jobs)
        n_threads = self._n_threads
        if is_large and count_local_workers(self._n_jobs) == 1:
            # Unless n_jobs asks for more, concurrent jobs take about the memory of X.
            job_bytes = estimate_working_bytes(problem, *self._X.shape)
            n_threads = min(n_threads, max(1, self._X.nbytes // job_bytes))
        return partial(map_in_threads, n_threads=n_threads, use_threaded_blas=is_large)

    def _check_memory(self, jobs: Sequence[Job]) -> None:
        n_rows = max(len(job.train.rows) for job in jobs)
        n_features = max(
            candidate.n_features or self._X.shape[1]
            for job in jobs
            for candidate in job.candidates
        )
        check_free_memory(
            estimate_working_bytes(self._problem, n_rows, n_features),
            f"A model of {n_rows} samples and {n_features} features",
            "Screen to fewer features, or average samples.",
        )

    @suppress_libsvm_warnings()
    def _run_batch(self, jobs: list[Job]) -> list[JobResult]:
        """Run jobs that differ only in their labels."""
        ops, X = self._get_device_arrays()
        solver = BatchSolver(
            X,
            ops,
            self._moments,
            self._problem,
            self._classes,
            self._standardize,
            self._groups,
        )
        parts = jobs[0].partition(
            lambda candidate: candidate.settings.get(
                "feature_weighting", DEFAULT_FEATURE_WEIGHTING
            )
        )
        return [
            jobs[0].merge_results(
                (part, self._make_result(part, solutions))
                for part, solutions in zip(parts.values(), part_solutions, strict=True)
            )
            for part_solutions in solver.solve(jobs, parts)
        ]

    def _make_result(self, job: Job, solutions: Solutions) -> JobResult:
        link = self._problem.get_link(len(self._classes))
        is_regression = not len(self._classes)
        return JobResult(
            _make_predictions(solutions.decision, link, is_regression),
            [
                LinearModel(weights, link, is_regression)
                for weights in solutions.weights
            ],
            solutions.make_warnings(job.candidates),
        )


class _DeviceCache(list[Any]):
    """Copies of a backend share this, but each process fills its own."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _DeviceCache, ()


def _get_batch_key(job: Job) -> tuple[Any, ...]:
    rows = job.train.rows.tobytes(), job.test_rows.tobytes()
    return *rows, *job.candidates, job.keep_models
