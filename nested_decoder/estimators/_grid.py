"""Validate the screening values and ``param_grid``, and build their candidates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid
from sklearn.svm import SVR

from nested_decoder._backends.linear.backend import PATH_PARAMETERS
from nested_decoder._backends.linear.problem import (
    LinearProblem,
)
from nested_decoder._backends.protocol import Candidate
from nested_decoder.estimators._registry import EstimatorSpec

_DEFAULT_PERCENTILES = (2, 4, 8, 16, 32, 64, 100)
# Feature weights already discount weak features, so coarser steps are as accurate.
_LDA_PERCENTILES = (2, 8, 32, 100)


@dataclass(frozen=True)
class Screening:
    """The values of ``screening_percentile`` or of ``screening_n_features``."""

    name: str  # of the parameter, and of its column in the results
    values: list[Any]

    def count_features(
        self, feature_count: int, percentile_scale: float | None
    ) -> list[int]:
        """Return the number of selected features for each of ``values``.

        ``percentile_scale`` converts percentiles of a standard brain to percentiles of
        the mask.
        """
        if self.name == "screening_percentile":
            return [
                _count_selected_features(value, feature_count, percentile_scale)
                for value in self.values
            ]
        if max(self.values) > feature_count:
            raise ValueError(
                f"screening_n_features contains {max(self.values)}, but X has only "
                f"{feature_count} features."
            )
        return self.values


def make_screening(
    percentile: Any,
    feature_count: Any,
    *,
    enabled_by_default: bool,
    is_lda: bool = False,
) -> Screening | None:
    """Validate ``screening_percentile`` and ``screening_n_features``.

    ``enabled_by_default`` sets whether ``percentile="auto"`` enables screening.
    """
    is_auto = isinstance(percentile, str) and percentile == "auto"
    if feature_count is not None:
        if not is_auto and percentile is not None:
            raise ValueError(
                "Set screening_percentile or screening_n_features, not both; got "
                f"{percentile!r} and {feature_count!r}."
            )
        return _parse_screening(
            "screening_n_features",
            feature_count,
            Integral,
            math.inf,
            "positive integers",
        )
    if is_auto:
        defaults = _LDA_PERCENTILES if is_lda else _DEFAULT_PERCENTILES
        percentile = defaults if enabled_by_default else None
    if percentile is None:
        return None
    return _parse_screening(
        "screening_percentile", percentile, Real, 100, "numbers above 0 and up to 100"
    )


def _parse_screening(
    name: str, argument: Any, number_type: type, max_value: float, expected: str
) -> Screening:
    values = list(argument) if np.iterable(argument) else [argument]
    values = [
        value.item() if isinstance(value, np.generic) else value for value in values
    ]
    has_valid_types = all(
        isinstance(value, number_type) and not isinstance(value, bool)
        for value in values
    )
    if (
        not values
        or not has_valid_types
        or not all(0 < value <= max_value for value in values)
    ):
        raise ValueError(f"{name} must be one or more {expected}, got {argument!r}.")
    return Screening(name, sorted(set(values)))


def _count_selected_features(
    percentile: float, feature_count: int, percentile_scale: float | None
) -> int:
    if percentile_scale is not None and percentile < 100:
        # Truncate to an integer as nilearn does, unless the result is zero.
        percentile = int(percentile * percentile_scale) or percentile * percentile_scale
    if percentile >= 100:
        return feature_count
    # SelectPercentile keeps the scores that exceed an interpolated percentile.
    return max(1, math.ceil(round((feature_count - 1) * percentile / 100, 9)))


class CandidateGrid:
    """The product of the preprocessing values and the points of ``param_grid``.

    It is validated without X; ``make_candidates`` takes the values that depend on X.
    """

    not_fingerprinted = ("_candidate_cache",)

    def __init__(
        self,
        spec: EstimatorSpec,
        param_grid: Any,
        screening: Screening | None,
        classes: np.ndarray,
    ) -> None:
        self.spec = spec
        self.screening = screening
        problem = spec.problem
        self.is_default = False
        if (
            param_grid is None
            and problem
            and problem.strength_name not in spec.fixed_settings
        ):
            self.is_default = True
            # make_candidates replaces this value.
            param_grid = {problem.strength_name: [1.0]}
        self.points: list[dict[str, Any]] = list(ParameterGrid(param_grid or {}))
        self._tuned_names = list(
            dict.fromkeys(name for point in self.points for name in point)
        )
        conflicts = [name for name in self._tuned_names if name in spec.fixed_settings]
        if conflicts:
            raise ValueError(
                f"The parameters {conflicts} are both fixed and in param_grid. Set "
                "each of them only once."
            )
        for point in self.points:
            spec.check_settings(spec.fixed_settings | point, classes)
        self._candidate_cache: dict[tuple[Any, ...], Candidate] = {}

    @property
    def path_problem(self) -> LinearProblem | None:
        """The estimator's problem, if ``LinearBackend`` supports every setting."""
        problem = self.spec.problem
        names = {*self._tuned_names, *self.spec.fixed_settings}
        if problem and names - {problem.strength_name} <= PATH_PARAMETERS:
            return problem
        return None

    @property
    def is_tuned(self) -> bool:
        """Whether there are several candidates."""
        screening_count = 1 if self.screening is None else len(self.screening.values)
        return self.is_default or len(self.points) * screening_count > 1

    @property
    def is_scaled_by_screening(self) -> bool:
        """Whether the values of ``C`` or ``alpha`` differ between screening values."""
        problem = self.spec.problem
        is_l2 = problem is not None and problem.penalty == "l2" and not self.spec.is_lda
        return self.is_default and is_l2 and self.screening is not None

    @property
    def uses_scaled_target(self) -> bool:
        """Whether SVR uses its default grid and epsilon, which assume unit variance.

        An explicit ``epsilon`` or ``C`` is in the units of y.
        """
        return (
            self.is_default
            and isinstance(self.spec.estimator, SVR)
            and "epsilon" not in self.spec.fixed_settings
        )

    @property
    def has_probabilities(self) -> bool:
        return all(
            hasattr(
                self.spec.make_estimator(self.spec.fixed_settings | point),
                "predict_proba",
            )
            for point in self.points
        )

    def make_candidates(
        self,
        feature_counts: Sequence[int | None],
        get_default_values: Callable[[int, int | None], Sequence[float]],
        matrix_params: Sequence[dict[str, Any]] = ({},),
    ) -> list[Candidate]:
        """Return the candidates, in the order of preference for ties.

        ``feature_counts`` has one item per screening value, and ``matrix_params`` one
        per feature matrix. ``get_default_values`` maps a matrix index and a feature
        count to the strengths of a default grid. Candidates are compared by identity,
        so they are cached across calls.
        """
        screening_params: list[dict[str, Any]] = [{}]
        if self.screening is not None:
            screening_params = [
                {self.screening.name: value} for value in self.screening.values
            ]
        screenings = list(enumerate(zip(screening_params, feature_counts, strict=True)))
        if self.spec.is_lda:
            screenings.reverse()  # weak features cost little, since they are weighted
        candidates = []
        for matrix_index, (screening_index, (params, feature_count)) in product(
            range(len(matrix_params)), screenings
        ):
            points: dict[Any, dict[str, Any]]
            if self.is_default:
                values = get_default_values(matrix_index, feature_count)
                points = {value: {self._tuned_names[0]: value} for value in values}
            else:
                points = dict(enumerate(sorted(self.points, key=get_complexity_key)))
            for point_key, point in points.items():
                # Regions share this grid, and differ in their feature counts.
                key = matrix_index, screening_index, feature_count, point_key
                if key not in self._candidate_cache:
                    self._candidate_cache[key] = self._make_candidate(
                        params | matrix_params[matrix_index],
                        point,
                        feature_count,
                        matrix_index,
                    )
                candidates.append(self._candidate_cache[key])
        return candidates

    def _make_candidate(
        self,
        params: dict[str, Any],
        point: dict[str, Any],
        feature_count: int | None,
        matrix_index: int,
    ) -> Candidate:
        settings = self.spec.fixed_settings | point
        # In a list of grids, a parameter that one omits has the estimator's value.
        defaults = {}
        if len(point) < len(self._tuned_names):
            defaults = self.spec.make_estimator(settings).get_params()
        params |= {
            name: point.get(name, defaults.get(name)) for name in self._tuned_names
        }
        if self.path_problem is None:
            settings = self.spec.convert_settings(settings)
        return Candidate(params, settings, feature_count, matrix_index)


def get_complexity_key(point: dict[str, Any]) -> list[float]:
    """Return a sort key that increases with the weight of the loss.

    The parameters of pipeline steps, such as ``svc__C``, are included.
    """
    signs = {"C": 1, "alpha": -1, "shrinkage": -1}
    return [
        signs[name.rpartition("__")[2]] * float(value)
        for name, value in point.items()
        if name.rpartition("__")[2] in signs and isinstance(value, Real)
    ]
