"""Screen, scale and solve jobs that differ only in their labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nested_decoder._backends.arrays.base import Array, ArrayOps
from nested_decoder._backends.cross_fit import assign_cross_fit_folds
from nested_decoder._backends.features import (
    FeatureTransform,
    Scaling,
)
from nested_decoder._backends.linear.feature_reader import RankedFeatures, ScaledRows
from nested_decoder._backends.linear.feature_weights import FeatureWeights
from nested_decoder._backends.linear.l1_job import solve_l1_job
from nested_decoder._backends.linear.l2_batch import L2Batch, get_count_batch_size
from nested_decoder._backends.linear.l2_path import solve_l2_path
from nested_decoder._backends.linear.lda_path import LDAProblem, solve_lda_path
from nested_decoder._backends.linear.paths import (
    PathFamily,
    Solutions,
    group_candidates,
    list_feature_counts,
)
from nested_decoder._backends.linear.problem import (
    LinearProblem,
)
from nested_decoder._backends.linear.spaces import Space
from nested_decoder._backends.linear.svr_path import (
    solve_svr_path,
)
from nested_decoder._backends.moments import FeatureStatistics, Moments
from nested_decoder._backends.protocol import Job
from nested_decoder._utils.slices import make_slices


@dataclass(frozen=True)
class BatchSolver:
    X: Array  # on the device of ops
    ops: ArrayOps
    moments: Moments
    problem: LinearProblem
    classes: np.ndarray
    standardize: Scaling
    groups: np.ndarray | None

    def solve(
        self, jobs: list[Job], parts: dict[float, Job]
    ) -> Iterator[tuple[Solutions, ...]]:
        """Yield each job's solutions, one for each of ``parts``.

        ``parts`` divides the candidates by their ``feature_weighting``.
        """
        ops, first_job, scaled_rows = self.ops, jobs[0], None
        for batch in make_slices(0, len(jobs), self._count_batch_jobs(first_job)):
            labels = np.array([job.train.labels for job in jobs[batch]])
            stats = self.moments.compute_batch_statistics(
                ops, self.X, first_job.train.rows, labels
            )
            if scaled_rows is None:
                rows = np.concatenate([first_job.train.rows, first_job.test_rows])
                scaled_rows = ScaledRows(ops, self.X, rows, self._make_transform(stats))
                n_reads = (
                    self._count_features(first_job)[-1] * len(jobs) / self.X.shape[1]
                )
                if n_reads > 2 and self.X.nbytes <= 2 * ops.get_batch_bytes():
                    scaled_rows.cache_features()
            part_solutions = [
                self._solve_part(part, labels, stats, scaled_rows, weighting)
                for weighting, part in parts.items()
            ]
            yield from zip(*part_solutions, strict=True)

    def _count_features(self, job: Job) -> list[int]:
        return sorted(
            {candidate.n_features or self.X.shape[1] for candidate in job.candidates}
        )

    def _count_batch_jobs(self, job: Job) -> int:
        """Return how many label vectors fit in the memory of one batch."""
        n_train, counts = len(job.train.rows), self._count_features(job)
        n_rows = n_train + len(job.test_rows)
        matrix_elements = (
            n_rows * min(n_train, counts[-1]) * get_count_batch_size(n_train, counts)
        )
        path_elements = n_rows * len(job.candidates) * max(1, len(self.classes))
        job_bytes = 8 * (2 * matrix_elements + path_elements + 10 * self.X.shape[1])
        return max(1, self.ops.get_batch_bytes() // job_bytes)

    def _make_transform(self, stats: FeatureStatistics) -> FeatureTransform:
        """Return the scaling of all columns, which does not depend on the labels."""
        return FeatureTransform.from_statistics(
            stats.select_labels(self.ops, 0),
            np.arange(self.X.shape[1]),
            # With an unpenalized intercept, centering leaves the model unchanged and
            # improves the conditioning.
            center=self.standardize is True or not self.problem.penalizes_intercept,
            scale=self.standardize,
        )

    def _solve_part(
        self,
        job: Job,
        labels: np.ndarray,
        stats: FeatureStatistics,
        rows: ScaledRows,
        feature_weighting: float,
    ) -> list[Solutions]:
        """Solve ``job`` for each row of ``labels``."""
        ops, problem, classes = self.ops, self.problem, self.classes
        families = group_candidates(job.candidates, problem, self.X.shape[1])
        columns = ops.rank_features(stats.relevance, list_feature_counts(families))
        if problem.penalty == "l1":
            return [
                solve_l1_job(
                    self.X, problem, classes, job, families, rows.transform[columns[0]]
                )
            ]
        weights = folds = None
        if problem.loss == "lda":
            scale, shape = (
                ops.asarray(rows.transform.scale),
                (labels.shape[1], len(classes)),
            )
            weights = FeatureWeights(
                ops, stats, scale, columns, shape, feature_weighting
            )
            groups = None if self.groups is None else self.groups[job.train.rows]
            folds = np.array([assign_cross_fit_folds(row, groups) for row in labels])
        features = RankedFeatures(
            rows, labels.shape[1], columns, weights and weights.weights
        )
        batch = L2Batch(
            features,
            problem,
            classes,
            families,
            is_standardized=self.standardize is True,
        )
        return batch.solve(
            partial(self._solve_paths, labels, weights, folds), job.keep_models
        )

    def _solve_paths(
        self,
        labels: np.ndarray,
        weights: FeatureWeights | None,
        folds: np.ndarray | None,
        space: Space,
        counts: list[int],
        family: PathFamily,
        costs: np.ndarray,
    ) -> tuple[Array, np.ndarray]:
        sample_weights = np.array(
            [family.compute_sample_weights(row, self.classes) for row in labels]
        )
        repeats, xp = (len(counts), 1), space.ops.xp
        labels, sample_weights = (
            np.tile(labels, repeats),
            np.tile(sample_weights, repeats),
        )
        if self.problem.loss == "epsilon_insensitive":
            return solve_svr_path(space, labels, costs, family.max_iter)
        if weights is None or folds is None:
            return solve_l2_path(
                space, self.problem, labels, sample_weights, costs, family.max_iter
            )
        problem = LDAProblem(
            labels,
            sample_weights,
            np.tile(folds, repeats),
            xp.concat(list(map(weights.compute_mean_eigenvalue, counts))),
            xp.concat(list(map(weights.estimate_selection_bias, counts))),
        )
        return solve_lda_path(space, problem, 1 - costs), np.ones(
            costs.shape, dtype=bool
        )
