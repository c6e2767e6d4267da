"""Run a plan on many subsets of the features, and for many label vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.protocol import Backend, Candidate
from nested_decoder._engine.batch_scoring import score_decision_batch
from nested_decoder._engine.dispatch import Request, dispatch_requests
from nested_decoder._engine.plan import Plan
from nested_decoder._engine.scoring import Scoring
from nested_decoder._engine.search import Labeling, find_best_indices
from nested_decoder._execution.runner import Mapper, Runner
from nested_decoder._execution.serialization import register_serializable
from nested_decoder._execution.warning_records import WarningRecord
from nested_decoder._utils.slices import make_slices


@register_serializable
@dataclass(frozen=True)
class SubsetScores:
    scores: np.ndarray  # (label vectors, subsets) means over the outer folds
    warnings: list[WarningRecord]


class Schedule(NamedTuple):
    """How the work is divided into tasks, which are also the unit of a checkpoint."""

    subset_count: int
    label_count: int
    local_map: Mapper


class SubsetScorer(Protocol):
    def get_schedule(self) -> Schedule: ...

    def score_subsets(
        self, subset_indices: np.ndarray, labelings: Sequence[Labeling]
    ) -> SubsetScores: ...


def score_all_subsets(
    scorer: SubsetScorer,
    subset_order: np.ndarray,
    labelings: Sequence[Labeling],
    runner: Runner,
    progress_bar: Any,
    dtype: type = np.float64,
) -> SubsetScores:
    """Score every subset. Neighbors in ``subset_order`` are scored together."""
    schedule = scorer.get_schedule()
    tasks = [
        (label_slice, subset_order[subset_slice])
        for label_slice in make_slices(0, len(labelings), schedule.label_count)
        for subset_slice in make_slices(0, len(subset_order), schedule.subset_count)
    ]
    scores: np.ndarray = np.empty((len(labelings), len(subset_order)), dtype)
    warning_records: dict[WarningRecord, None] = {}
    results = runner.map(
        partial(_run_task, scorer, labelings), tasks, schedule.local_map
    )
    for task, result in zip(tasks, results, strict=True):
        scores[task] = result.scores
        warning_records |= dict.fromkeys(result.warnings)
        progress_bar.update(result.scores.size)
    return SubsetScores(scores, list(warning_records))


def _run_task(
    scorer: SubsetScorer, labelings: Sequence[Labeling], task: tuple[slice, np.ndarray]
) -> SubsetScores:
    return scorer.score_subsets(task[1], labelings[task[0]])


class LabelBatch:
    """The requests of a plan, for label vectors that are the columns of ``labels``."""

    def __init__(
        self, plan: Plan, labels: np.ndarray, candidates: Sequence[Candidate]
    ) -> None:
        self._labels = labels
        # All candidates predict the outer tests, since each subset selects its own.
        self._searches = [
            [
                Request(fold, labels, candidates)
                for fold in (search.outer, *search.inner)
            ]
            for search in plan.outer
        ]

    def compute_scores(
        self, backend: Backend, scoring: Scoring, ops: ArrayOps
    ) -> Array:
        """Return the mean test score of each label vector and subset of ``backend``."""
        xp, scores = ops.xp, {}
        requests = [request for search in self._searches for request in search]
        backend.prepare([train for item in requests for _, train in item.training_sets])
        predictions: Any
        for request, predictions in dispatch_requests(
            partial(backend.run, runner=Runner()),
            requests,
            lambda _: None,
        ):
            test_labels = self._labels[request.fold.test]
            scores[request] = score_decision_batch(
                scoring,
                test_labels.reshape(len(test_labels), -1),
                predictions.compute_decision(),
                predictions.link,
                ops,
            )
        total: Array = 0
        for outer, *inner in self._searches:
            validation = sum(
                (scores[request] for request in inner), xp.zeros_like(scores[outer])
            )
            best_indices = find_best_indices(validation, xp)
            total += xp.take_along_axis(scores[outer], best_indices[None], axis=0)[0]
        return (total / len(self._searches)).T


def iter_label_batches(
    labelings: Sequence[Labeling], candidates: Sequence[Candidate], max_size: int
) -> Iterator[tuple[list[int], LabelBatch]]:
    """Yield batches of ``labelings`` that share their plan, after their indices."""
    indices_by_plan: dict[int, list[int]] = {}
    for index, labeling in enumerate(labelings):
        indices_by_plan.setdefault(id(labeling.plan), []).append(index)
    for plan_indices in indices_by_plan.values():
        for batch_slice in make_slices(0, len(plan_indices), max_size):
            indices = plan_indices[batch_slice]
            labels = np.column_stack([labelings[index].labels for index in indices])
            # A single vector stays 1-D, which wrappers of the backend require.
            labels = labels if len(indices) > 1 else labels[:, 0]
            yield indices, LabelBatch(labelings[indices[0]].plan, labels, candidates)
