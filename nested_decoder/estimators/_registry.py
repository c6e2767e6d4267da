"""Resolve estimator names, and validate an estimator and its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.svm import SVR, LinearSVC

from nested_decoder._backends.linear.problem import LinearProblem
from nested_decoder._utils.validation import (
    check_positive,
    check_unit_interval,
    suggest_closest_match,
)
from nested_decoder.estimators._lda import ShrinkageLDA

_MAX_ITER = 10_000
_SVC = LinearSVC(max_iter=_MAX_ITER, random_state=0), LinearProblem("squared_hinge")
_LOGISTIC = (
    LogisticRegression(max_iter=_MAX_ITER, random_state=0),
    LinearProblem("logistic"),
)
_RIDGE = Ridge(), LinearProblem("squared")
_LASSO = Lasso(max_iter=_MAX_ITER), LinearProblem("squared", "l1")
_NAMED_ESTIMATORS: dict[str, tuple[BaseEstimator, LinearProblem | None]] = {
    "lda": (ShrinkageLDA(), LinearProblem("lda")),
    "svc": _SVC,
    "svc_l2": _SVC,
    "svc_l1": (
        clone(_SVC[0]).set_params(penalty="l1"),
        LinearProblem("squared_hinge", "l1"),
    ),
    "logistic": _LOGISTIC,
    "logistic_l2": _LOGISTIC,
    "logistic_l1": (
        clone(_LOGISTIC[0]).set_params(l1_ratio=1, solver="liblinear"),
        LinearProblem("logistic", "l1"),
    ),
    "ridge_classifier": (RidgeClassifier(), LinearProblem("squared")),
    "dummy_classifier": (DummyClassifier(random_state=0), None),
    "ridge": _RIDGE,
    "ridge_regressor": _RIDGE,
    "lasso": _LASSO,
    "lasso_regressor": _LASSO,
    "svr": (SVR(kernel="linear"), LinearProblem("epsilon_insensitive")),
    "dummy_regressor": (DummyRegressor(), None),
}


def resolve_estimator(estimator: Any, param_grid: Any, estimator_args: Any) -> Any:
    """Replace "auto" with "lda", or with "svc" if a setting exists only in that."""
    if not isinstance(estimator, str) or estimator != "auto":
        return estimator
    grids = param_grid if isinstance(param_grid, list | tuple) else [param_grid]
    names = {
        name
        for settings in (*grids, estimator_args)
        if isinstance(settings, Mapping)
        for name in settings
    }
    lda_names = set(ShrinkageLDA().get_params())
    svc_names = sorted(set(_SVC[0].get_params()) - lda_names)
    # A close match counts, so that the error for a misspelled name can suggest it.
    names_svc_setting = any(
        suggest_closest_match(str(name), svc_names) for name in names - lda_names
    )
    return "svc" if names_svc_setting else "lda"


def is_regression_estimator(estimator: Any) -> bool:
    if isinstance(estimator, str):
        estimator = _NAMED_ESTIMATORS.get(estimator, _SVC)[0]
    return isinstance(estimator, BaseEstimator) and is_regressor(estimator)


@dataclass(frozen=True)
class EstimatorSpec:
    estimator: BaseEstimator  # a clone of the argument
    problem: LinearProblem | None  # None, except for a named linear estimator
    fixed_settings: dict[str, Any]  # common to all candidates

    @property
    def is_lda(self) -> bool:
        return self.problem == LinearProblem("lda")

    def check_settings(self, settings: Mapping[str, Any], classes: np.ndarray) -> None:
        # A pipeline step that the grid replaces has different parameters.
        valid_params = self.estimator.get_params()
        top_level_settings = {
            name: value
            for name, value in settings.items()
            if name in valid_params and "__" not in name
        }
        valid_params |= (
            clone(self.estimator).set_params(**top_level_settings).get_params()
        )
        if self._uses_inverse_c:
            del valid_params["alpha"]  # accept the same names under every version
        for name, value in settings.items():
            if name not in valid_params and name.rpartition("__")[0] not in settings:
                raise ValueError(
                    _format_unknown_parameter_error(
                        name, self.estimator, list(valid_params)
                    )
                )
            if name == "class_weight":
                check_class_weight(value, classes, allow_subsample=not self.problem)
            elif self.problem and name == "dual" and value not in (True, False, "auto"):
                raise ValueError(f"dual must be True, False or 'auto', got {value!r}.")
            elif self.problem and name in ("C", "alpha", "max_iter", "tol"):
                check_positive(name, value)
            elif self.problem and name in ("shrinkage", "feature_weighting"):
                check_unit_interval(name, value)

    @property
    def _uses_inverse_c(self) -> bool:
        """Whether LogisticRegression takes alpha = 1 / C (scikit-learn >= 1.10)."""
        return (
            self.problem is not None
            and self.problem.loss == "logistic"
            and hasattr(self.estimator, "alpha")
        )

    def convert_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Convert ``settings`` to the parameters of the installed scikit-learn."""
        converted = dict(settings)
        if self._uses_inverse_c and "C" in converted:
            converted["alpha"] = 1 / converted.pop("C")
        return converted

    def make_estimator(self, settings: Mapping[str, Any]) -> BaseEstimator:
        settings = clone(self.convert_settings(settings), safe=False)
        return clone(self.estimator).set_params(**settings)


def make_estimator_spec(
    estimator: Any, estimator_args: Any, class_weight: Any
) -> EstimatorSpec:
    problem = None
    if isinstance(estimator, str):
        if estimator not in _NAMED_ESTIMATORS:
            raise ValueError(
                f"Unknown estimator {estimator!r}."
                f"{suggest_closest_match(estimator, list(_NAMED_ESTIMATORS))} Use one "
                f"of {sorted(_NAMED_ESTIMATORS)}, or a scikit-learn estimator."
            )
        estimator, problem = _NAMED_ESTIMATORS[estimator]
    elif (
        isinstance(estimator, type)
        or not hasattr(estimator, "__sklearn_tags__")
        or not (is_classifier(estimator) or is_regressor(estimator))
    ):
        raise TypeError(
            "estimator must be a name or an instance of a scikit-learn classifier or "
            f"regressor, got {estimator!r}."
        )
    if not isinstance(estimator_args, Mapping | None):
        raise TypeError(f"estimator_args must be a dict, got {estimator_args!r}.")
    fixed_settings = dict(estimator_args or {})
    if class_weight is not None:
        if "class_weight" in fixed_settings:
            raise ValueError(
                f"class_weight={class_weight!r} conflicts with "
                "estimator_args['class_weight']. Set only one of them."
            )
        fixed_settings["class_weight"] = class_weight
    return EstimatorSpec(clone(estimator), problem, fixed_settings)


def _format_unknown_parameter_error(
    name: str, estimator: BaseEstimator, valid_names: list[str]
) -> str:
    if name.startswith("screening_"):
        return (
            f"{name} is not a parameter of {type(estimator).__name__}. To tune it, "
            f"pass a list as {name}=."
        )
    return (
        f"{type(estimator).__name__} has no parameter {name!r}."
        f"{suggest_closest_match(name, valid_names)} Its parameters are "
        f"{sorted(valid_names)}."
    )


def check_class_weight(
    value: Any, classes: np.ndarray, *, allow_subsample: bool = False
) -> None:
    if isinstance(value, Mapping):
        unknown_labels = [label for label in value if label not in classes.tolist()]
        if unknown_labels:
            raise ValueError(
                f"class_weight names {unknown_labels}, but the classes of y are "
                f"{classes.tolist()}."
            )
        for label, weight in value.items():
            check_positive(f"class_weight[{label!r}]", weight)
    elif value not in (None, "balanced", *["balanced_subsample"] * allow_subsample):
        raise ValueError(f"class_weight must be 'balanced' or a dict, got {value!r}.")
