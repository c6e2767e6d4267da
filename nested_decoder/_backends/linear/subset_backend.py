"""Fit ridge models or shrinkage LDA on many small subsets of the features at once.

The factorizations do not depend on the labels, so each permutation is a further
right-hand side (Treder, arXiv:1803.10016). Shapes are named as in ``subset_systems``.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.features import Scaling
from nested_decoder._backends.linear.lda_path import convert_shrinkages
from nested_decoder._backends.linear.problem import (
    DEFAULT_SHRINKAGE,
    LinearProblem,
    make_one_vs_rest_signs,
)
from nested_decoder._backends.linear.subset_systems import RidgeSystems, SubsetFeatures
from nested_decoder._backends.predictions import Link
from nested_decoder._backends.protocol import Candidate, Job, JobResult, TrainingSet
from nested_decoder._execution.runner import Runner

_MIN_FAST_LABEL_COUNT = 8


@dataclass(frozen=True)
class SubsetModel:
    """The model that is fitted on each subset."""

    problem: LinearProblem
    classes: np.ndarray
    scaling: Scaling
    class_weight: Any = None  # multiplies the priors of LDA


@dataclass(frozen=True)
class SubsetPredictions:
    """Fitted weights and test samples. Decision values are computed on request.

    They are much larger than both, so they should be scored while they are cached.
    """

    ops: ArrayOps
    members: Array  # (S, K) indices into the features
    # Pairs of (features, rows) samples and (S, K, A, O, P) weights, to be averaged.
    parts: list[tuple[Array, Array]]
    link: Link | None

    @classmethod
    def average(cls, predictions: Sequence[SubsetPredictions]) -> SubsetPredictions:
        parts = [part for prediction in predictions for part in prediction.parts]
        return replace(predictions[0], parts=parts)

    def select_subset(
        self, candidate_indices: Sequence[int], sample_indices: np.ndarray
    ) -> SubsetPredictions:
        assert list(candidate_indices) == list(range(self.parts[0][1].shape[2]))
        rows = self.ops.asarray(sample_indices)
        parts = [(self.ops.take(X, rows, -1), weights) for X, weights in self.parts]
        return replace(self, parts=parts)

    def compute_decision(self) -> Array:
        """Return an array of shape (S, rows, A, O, P)."""
        first, *others = (
            self.ops.take(X, self.members, 0).mT
            @ weights.reshape(*self.members.shape, -1)
            for X, weights in self.parts
        )
        decision = sum(others, first) / len(self.parts) if others else first
        return decision.reshape(*first.shape[:2], *self.parts[0][1].shape[2:])


class SubsetBackend:
    """Fits every subset in ``members``, on the (rows, P) labels of each job.

    ``members`` has the columns of ``X`` for each subset, padded with -1. The backend
    serves one plan, and keeps the factorization of each training set for later jobs.
    """

    def __init__(
        self, ops: ArrayOps, model: SubsetModel, members: np.ndarray, X: np.ndarray
    ) -> None:
        self._ops, self._model = ops, model
        self._features = SubsetFeatures(ops, X, members)
        self._systems: dict[bytes, RidgeSystems] = {}

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        if not self._systems:
            self._features.find_cells([train.rows for train in training_sets])

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        for job in jobs:
            predictions: Any = self._run_job(job)
            yield JobResult(predictions)

    def _run_job(self, job: Job) -> SubsetPredictions:
        ops, rows = self._ops, job.train.rows
        labels = job.train.labels.reshape(len(rows), -1)
        systems = self._systems.get(rows.tobytes()) or self._make_systems(job, labels)
        if labels.shape[1] > 1:
            self._systems[rows.tobytes()] = systems
        if self._model.problem.loss == "lda":
            weights = self._fit_lda(systems, labels, job.candidates)
        else:
            weights = self._fit_ridge(systems, labels)
        X_test = self._features.select_rows(job.test_rows)
        parts = [(ops.astype(X_test, weights.dtype), weights)]
        link = self._model.problem.get_link(len(self._model.classes))
        return SubsetPredictions(ops, self._features.members, parts, link)

    def _make_systems(self, job: Job, labels: np.ndarray) -> RidgeSystems:
        model, is_lda = self._model, self._model.problem.loss == "lda"
        if is_lda:
            penalties = len(labels) * convert_shrinkages(
                _get_shrinkages(job.candidates)
            )
        else:
            costs = [model.problem.get_cost(item.settings) for item in job.candidates]
            penalties = 1 / np.array(costs)
        return RidgeSystems(
            self._features,
            job.train.rows,
            penalties,
            standardize=model.scaling is True,
            is_relative=is_lda or model.scaling == "common",
            # Regression stays in double precision, since its targets may be offset.
            allows_fast_dtype=len(model.classes) > 0
            and labels.shape[1] >= _MIN_FAST_LABEL_COUNT,
        )

    def _fit_ridge(self, systems: RidgeSystems, labels: np.ndarray) -> Array:
        targets = make_one_vs_rest_signs(labels.T).transpose(2, 1, 0)
        means = targets.mean(axis=0)
        weights = systems.solve(targets - means)[0]
        weights[:, -1] += self._ops.asarray(means, weights.dtype)
        return weights

    def _fit_lda(
        self,
        systems: RidgeSystems,
        labels: np.ndarray,
        candidates: Sequence[Candidate],
    ) -> Array:
        """Return the weights of the log odds of each class against the first."""
        ops, xp, classes = self._ops, self._ops.xp, self._model.classes
        row_count, dtype = len(labels), systems.dtype
        indicators = labels[:, None] == np.arange(len(classes))[:, None]
        counts = indicators.sum(axis=0)
        targets = indicators[:, 1:] - counts[1:] / row_count
        solutions, class_sums = systems.solve(targets)
        # By the Woodbury identity, mixing replaces the total with the within-class
        # scatter.
        total = counts[1:] * (
            np.eye(len(classes) - 1)[..., None] - counts[1:, None] / row_count
        )
        explained = xp.einsum("skip,skajp->saijp", class_sums, solutions)
        residual = ops.asarray(total, dtype) - explained
        factors = row_count * (1 + convert_shrinkages(_get_shrinkages(candidates)))
        factors = ops.asarray(factors[:, None, None, None], dtype)
        if len(classes) == 2:
            mixing = factors / residual
            solutions *= mixing[:, None, :, 0]
        else:
            inverses = xp.linalg.inv(xp.moveaxis(residual, -1, 0))
            mixing = factors * xp.moveaxis(inverses, 0, -1)
            solutions = _multiply_lanes(xp, solutions, mixing)
        # midpoints[i, j] weights class sum i in the midpoint of classes 0 and j + 1.
        midpoints = (
            np.eye(len(classes) - 1)[..., None] / counts[1:] - 1 / counts[0]
        ) / 2
        projections = xp.einsum("saikp,sakjp->saijp", explained, mixing)
        log_priors = np.log(self._weight_classes(counts))
        solutions[:, -1] += ops.asarray(log_priors[1:] - log_priors[0], dtype) - (
            projections * ops.asarray(midpoints, dtype)
        ).sum(axis=2)
        if len(classes) == 2:
            return solutions
        return xp.concat([xp.zeros_like(solutions[..., :1, :]), solutions], axis=3)

    def _weight_classes(self, counts: np.ndarray) -> np.ndarray:
        class_weight = self._model.class_weight or {}
        if class_weight == "balanced":
            return np.ones(counts.shape)
        weights = [class_weight.get(name, 1) for name in self._model.classes.tolist()]
        return counts * np.array(weights)[:, None]


def _multiply_lanes(xp: Any, solutions: Array, mixing: Array) -> Array:
    """Multiply (S, K, A, i, P) by (S, A, i, j, P) arrays, with batched BLAS calls."""
    product = xp.permute_dims(solutions, (0, 2, 4, 1, 3)) @ xp.moveaxis(mixing, 4, 2)
    return xp.permute_dims(product, (0, 3, 1, 4, 2))


def _get_shrinkages(candidates: Sequence[Candidate]) -> np.ndarray:
    return np.array(
        [item.settings.get("shrinkage", DEFAULT_SHRINKAGE) for item in candidates]
    )
