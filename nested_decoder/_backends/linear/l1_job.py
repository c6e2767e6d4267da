"""Fit the candidates of one job with an L1 penalty."""

from __future__ import annotations

import numpy as np

from nested_decoder._backends.features import FeatureTransform
from nested_decoder._backends.linear.l1_path import L1PathSolver
from nested_decoder._backends.linear.paths import PathFamily, Solutions
from nested_decoder._backends.linear.problem import LinearProblem, count_outputs
from nested_decoder._backends.protocol import Job


def solve_l1_job(
    X: np.ndarray,
    problem: LinearProblem,
    classes: np.ndarray,
    job: Job,
    families: list[PathFamily],
    transform: FeatureTransform,
) -> Solutions:
    """``transform`` has the ranked columns, up to the largest feature count."""
    labels, n_candidates = job.train.labels, len(job.candidates)
    X_train = transform.transform_rows_in_blocks(X, job.train.rows)
    X_test = transform.transform_rows_in_blocks(X, job.test_rows)
    decision = np.empty((n_candidates, len(X_test), count_outputs(classes)))
    converged, weights = np.empty(n_candidates, dtype=bool), {}
    for family in families:
        sample_weights = family.compute_sample_weights(labels, classes)
        solver = L1PathSolver(X_train, problem, labels, sample_weights, family.max_iter)
        for n_features, path in sorted(family.paths.items()):
            costs, indices = map(list, zip(*path, strict=True))
            coefs, converged[indices] = solver.solve_path(n_features, costs)
            nonzero = np.flatnonzero(coefs[:, :-1].any(axis=(0, 2)))
            decision[indices] = X_test[:, nonzero] @ coefs[:, nonzero] + coefs[:, -1:]
            if job.keep_models:
                for index, coef in zip(indices, coefs, strict=True):
                    weights[index] = transform[:n_features].unscale_weights(
                        coef[:-1].T, coef[-1]
                    )
    return Solutions(decision, converged, [weights[index] for index in sorted(weights)])
