"""Connect subsets of the features to a backend: vectorized, or one at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nested_decoder._backends.arrays.base import ArrayOps
from nested_decoder._backends.arrays.selection import make_array_ops, uses_numpy
from nested_decoder._backends.deconfounded import DeconfoundedBackend
from nested_decoder._backends.linear.problem import LinearProblem, count_outputs
from nested_decoder._backends.linear.subset_backend import SubsetBackend, SubsetModel
from nested_decoder._backends.protocol import Backend, Candidate
from nested_decoder._engine.feature_subsets import (
    Schedule,
    SubsetScores,
    iter_label_batches,
)
from nested_decoder._engine.search import Labeling, compute_mean_scores
from nested_decoder._execution.warning_records import WarningRecord
from nested_decoder._execution.workers import (
    count_local_workers,
    count_threads,
    map_in_processes,
    map_in_threads,
)
from nested_decoder._utils.slices import make_slices
from nested_decoder.estimators._base import FitTask
from nested_decoder.estimators._grid import CandidateGrid
from nested_decoder.estimators._matrix import MatrixConfig

_LABELS_PER_TASK = 50  # of SequentialScorer
_MAX_BATCH_COLUMNS = 256  # label vectors times outputs


class _Sizes(NamedTuple):
    """Numbers of subsets. On the CPU, the arrays of a block should stay cached."""

    task: int
    block: int
    permutation_block: int


_CPU_SIZES = _Sizes(512, 128, 32)
_DEVICE_SIZES = _Sizes(8192, 2048, 2048)


def is_vectorizable(grid: CandidateGrid) -> bool:
    """Return whether the factorizations of ``grid`` are independent of the labels."""
    fixed_names = set(grid.spec.fixed_settings)
    tuned_names = {name for point in grid.points for name in point}
    if grid.path_problem == LinearProblem("lda"):
        return tuned_names <= {"shrinkage"} and "feature_weighting" not in fixed_names
    is_weighted = "class_weight" in fixed_names | tuned_names
    return grid.path_problem == LinearProblem("squared") and not is_weighted


@dataclass(frozen=True)
class VectorizedScorer:
    X: np.ndarray
    subsets: sparse.csr_array
    config: MatrixConfig
    candidates: Sequence[Candidate]
    device: Any
    n_jobs: int | None
    not_fingerprinted = ("n_jobs",)

    @property
    def _sizes(self) -> _Sizes:
        return _CPU_SIZES if uses_numpy(self.device) else _DEVICE_SIZES

    def get_schedule(self) -> Schedule:
        thread_count = count_threads(self.n_jobs) if uses_numpy(self.device) else 1
        local_map = partial(map_in_threads, n_threads=thread_count)
        return Schedule(self._sizes.task, np.iinfo(np.int32).max, local_map)

    def score_subsets(
        self, subset_indices: np.ndarray, labelings: Sequence[Labeling]
    ) -> SubsetScores:
        ops, design = make_array_ops(self.device), self.config.design
        # Confounds are cross-fitted on folds that depend on the labels.
        batch_size = 1
        if self.config.confounds is None:
            batch_size = max(
                1, _MAX_BATCH_COLUMNS // count_outputs(design.samples.classes)
            )
        batches = list(iter_label_batches(labelings, self.candidates, batch_size))
        scores = np.empty((len(labelings), len(subset_indices)))
        block_size = self._count_block_subsets(
            ops, subset_indices, len(labelings) > 1 and batch_size > 1
        )
        for block in make_slices(0, len(subset_indices), block_size):
            plan = backend = None
            for indices, batch in batches:
                if backend is None or labelings[indices[0]].plan is not plan:
                    plan = labelings[indices[0]].plan
                    backend = self._make_backend(ops, subset_indices[block])
                block_scores = batch.compute_scores(backend, design.scoring, ops)
                scores[indices, block] = ops.to_numpy(block_scores)
        dtype = np.float64 if len(labelings) == 1 else np.float32
        return SubsetScores(scores.astype(dtype), [])

    def _count_block_subsets(
        self, ops: ArrayOps, subset_indices: np.ndarray, is_batched: bool
    ) -> int:
        """Limit a block so that its arrays fit in the memory of a batch."""
        design = self.config.design
        size = int(np.diff(self.subsets.indptr)[subset_indices].max())
        row_count, matrix_count = len(design.samples), 1
        max_count, column_count = (
            self._sizes.block,
            count_outputs(design.samples.classes),
        )
        if is_batched:  # the backend then keeps an operator per training set
            max_count, column_count = self._sizes.permutation_block, _MAX_BATCH_COLUMNS
            matrix_count = sum(1 + len(search.inner) for search in design.plan.outer)
        element_count = len(self.candidates) * (
            matrix_count * size * min(size, row_count)
            + (size + row_count) * column_count
        )
        return min(max_count, 1 + ops.get_batch_bytes() // (4 * element_count))

    def _make_backend(self, ops: ArrayOps, subset_indices: np.ndarray) -> Backend:
        config, samples = self.config, self.config.design.samples
        subsets = self.subsets[subset_indices]
        columns, indices = np.unique(subsets.indices, return_inverse=True)
        sizes = np.diff(subsets.indptr)
        members = np.full((len(sizes), sizes.max()), -1)
        members[np.arange(sizes.max()) < sizes[:, None]] = indices
        assert config.grid.path_problem is not None
        model = SubsetModel(
            config.grid.path_problem,
            samples.classes,
            config.scaling,
            config.grid.spec.fixed_settings.get("class_weight"),
        )
        X = self.X[:, columns]
        if config.confounds is None:
            return SubsetBackend(ops, model, members, X)
        return DeconfoundedBackend(
            X,
            config.confounds.values,
            samples.groups,
            lambda residuals, _: SubsetBackend(ops, model, members, residuals),
            1,
        )


@dataclass(frozen=True)
class SequentialScorer:
    """Runs the estimator's own backend on each subset."""

    make_task: Callable[[np.ndarray], FitTask]  # of the columns of a subset
    subsets: sparse.csr_array
    subsets_per_task: int
    n_jobs: int | None
    not_fingerprinted = ("n_jobs",)

    def get_schedule(self) -> Schedule:
        local_map = partial(map_in_processes, n_jobs=count_local_workers(self.n_jobs))
        return Schedule(self.subsets_per_task, _LABELS_PER_TASK, local_map)

    def make_subset_task(self, index: int) -> FitTask:
        return self.make_task(self.subsets[[index]].indices)

    def score_subsets(
        self, subset_indices: np.ndarray, labelings: Sequence[Labeling]
    ) -> SubsetScores:
        scores = np.empty((len(labelings), len(subset_indices)))
        warning_records: dict[WarningRecord, None] = {}
        for column, index in enumerate(subset_indices):
            task = self.make_subset_task(index)
            for batch in make_slices(0, len(labelings), task.label_batch_size):
                scores[batch, column], records = compute_mean_scores(
                    labelings[batch],
                    task.backend,
                    task.make_candidates,
                    task.design.scoring,
                )
                warning_records |= dict.fromkeys(records)
        return SubsetScores(scores, list(warning_records))
