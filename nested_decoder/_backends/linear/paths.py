"""Group a job's candidates into regularization paths, and collect their solutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from nested_decoder._backends.linear.problem import LinearProblem
from nested_decoder._backends.protocol import Candidate, Weights
from nested_decoder._execution.warning_records import WarningRecord

_MAX_NEWTON_STEPS = 1000


@dataclass
class PathFamily:
    """The candidates that differ only in their feature count and cost."""

    settings: dict[str, Any]
    # Per feature count, the costs in ascending order, each with its candidate's index.
    paths: dict[int, list[tuple[float, int]]] = field(default_factory=dict)

    @property
    def max_iter(self) -> int:
        return int(self.settings.get("max_iter", _MAX_NEWTON_STEPS))

    def compute_sample_weights(
        self, labels: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        class_weight = self.settings.get("class_weight")
        if class_weight is None:
            return np.ones(len(labels))
        weights = compute_class_weight(class_weight, classes=classes, y=classes[labels])
        return np.asarray(weights[labels])


def group_candidates(
    candidates: Sequence[Candidate], problem: LinearProblem, n_columns: int
) -> list[PathFamily]:
    families: list[PathFamily] = []
    costs = [problem.get_cost(candidate.settings) for candidate in candidates]
    for cost, index in sorted(zip(costs, range(len(costs)), strict=True)):
        settings = dict(candidates[index].settings)
        settings.pop(problem.strength_name, None)
        family = next((f for f in families if f.settings == settings), None)
        if family is None:
            families.append(family := PathFamily(settings))
        n_features = candidates[index].n_features or n_columns
        family.paths.setdefault(n_features, []).append((cost, index))
    return families


def list_feature_counts(families: Sequence[PathFamily]) -> list[int]:
    return sorted({count for family in families for count in family.paths})


@dataclass
class Solutions:
    """The results of one job, by candidate."""

    decision: np.ndarray  # (candidates, test rows, outputs)
    converged: np.ndarray
    weights: list[Weights]  # empty unless the job keeps its models

    def make_warnings(self, candidates: Sequence[Candidate]) -> list[WarningRecord]:
        return [
            WarningRecord(
                ConvergenceWarning,
                f"The solver did not converge with {candidates[index].settings}. "
                "Increase max_iter in estimator_args, standardize the data, or "
                "increase the regularization.",
            )
            for index in np.flatnonzero(~self.converged).tolist()
        ]
