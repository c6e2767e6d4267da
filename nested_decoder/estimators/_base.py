"""The base class of the public estimators, and the steps of a fit."""

from __future__ import annotations

import html
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial, wraps
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from nested_decoder._backends.ensemble import Ensemble
from nested_decoder._backends.predictions import Predictions, decode_labels
from nested_decoder._backends.protocol import Backend
from nested_decoder._engine.dry_run import describe_plan
from nested_decoder._engine.plan import Plan, make_plan
from nested_decoder._engine.samples import (
    FitInputs,
    Samples,
    check_regression_targets,
    encode_labels,
    get_positive_index,
)
from nested_decoder._engine.scoring import Scoring
from nested_decoder._engine.search import CandidateFactory, PlanResult, run_plan
from nested_decoder._engine.splitters import ValidatedSplitter
from nested_decoder._execution.runner import Runner
from nested_decoder._utils.metadata import check_metadata, join_metadata
from nested_decoder.estimators._persistence import (
    EstimatorState,
    get_class_name,
    serialize_state,
)
from nested_decoder.results._aggregate_report import (
    add_aggregated_content,
)
from nested_decoder.results._aggregation import (
    Keys,
    aggregate_table,
    find_keys,
    tabulate_predictions,
)
from nested_decoder.results._reporting.figures import Figures
from nested_decoder.results._reporting.page import Report, ReportPath
from nested_decoder.results._results import NestedResults, render_results_html
from nested_decoder.results._storage import SerializedModel, save_results
from nested_decoder.results._tables import AnalysisSettings
from nested_decoder.results._tabulation import tabulate_results

Splitters = tuple[ValidatedSplitter, ValidatedSplitter]  # outer and inner
EstimatorT = TypeVar("EstimatorT", bound="BaseNestedEstimator")

_LIBRARIES = ("nested-decoder", "nilearn", "scikit-learn", "numpy", "scipy")


@dataclass(frozen=True)
class ValidationDesign:
    """The splits and the score, which are validated without reading X."""

    samples: Samples
    scoring: Scoring
    splitters: Splitters
    bagging: ValidatedSplitter | None
    plan: Plan
    is_tuned: bool  # False if there is a single candidate

    def relabel(self, labels: np.ndarray) -> ValidationDesign:
        samples = replace(self.samples, labels=labels)
        outer, inner = (splitter.relabel(samples) for splitter in self.splitters)
        bagging = self.bagging and self.bagging.relabel(samples)
        plan = make_plan(
            samples, self.scoring, outer, inner, bagging, is_tuned=self.is_tuned
        )
        return replace(
            self, samples=samples, splitters=(outer, inner), bagging=bagging, plan=plan
        )


@dataclass(frozen=True, kw_only=True)
class FitTask:
    """A validated analysis. Subclasses add the state that becomes fitted attributes."""

    design: ValidationDesign
    backend: Backend
    make_candidates: CandidateFactory
    notes: list[str]
    settings: AnalysisSettings
    confound_baseline: tuple[Backend, CandidateFactory] | None = None
    metadata: pd.DataFrame | None = None
    label_batch_size: int = 1  # the number of permutations to give the backend at once
    uses_device: bool = False  # whether processes would only compete for one device


def _delegate_to_results(plot: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plot)
    def plot_results(self: Any, *args: Any, **kwargs: Any) -> Any:
        check_is_fitted(self)
        return plot(self.results_, *args, **kwargs)

    return plot_results


class BaseNestedEstimator:
    """A subclass stores the parameters below, and converts its input to a task."""

    scoring: Any
    pos_label: Any
    outer_cv: Any
    inner_cv: Any
    cv: Any
    verbose: Any
    checkpoint: Any
    get_params: Any

    results_: NestedResults
    classes_: np.ndarray
    best_params_: dict[str, Any]
    _model: Ensemble
    _has_probabilities: bool
    _fitted_params: dict[str, Any]  # set_params after a fit does not change them

    _prefers_leave_one_out: ClassVar[bool] = False
    _extra_libraries: ClassVar[tuple[str, ...]] = ()
    # Without their underscores, these names are keys of estimator.json.
    _saved_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "best_params_",
        "_has_probabilities",
    )

    plot_validation_curves = _delegate_to_results(NestedResults.plot_validation_curves)
    plot_heatmap = _delegate_to_results(NestedResults.plot_heatmap)
    plot_test_scores = _delegate_to_results(NestedResults.plot_test_scores)
    plot_scheme = _delegate_to_results(NestedResults.plot_scheme)
    plot_roc_curves = _delegate_to_results(NestedResults.plot_roc_curves)
    plot_pr_curves = _delegate_to_results(NestedResults.plot_pr_curves)
    plot_confusion_matrix = _delegate_to_results(NestedResults.plot_confusion_matrix)
    plot_predictions = _delegate_to_results(NestedResults.plot_predictions)
    plot_plate = _delegate_to_results(NestedResults.plot_plate)
    plot_optimism = _delegate_to_results(NestedResults.plot_optimism)

    def _make_task(self, inputs: FitInputs, splitters: Splitters | None) -> FitTask:
        raise NotImplementedError

    def _set_fitted_attributes(self, task: Any, result: PlanResult) -> None:
        """Set the subclass's attributes, from the task that ``_make_task`` returned."""
        raise NotImplementedError

    def _transform_input(self, X: Any, groups: Any, confounds: Any) -> Any:
        """Convert new samples to the input of the final model."""
        raise NotImplementedError

    def _normalize_input(self, X: Any, groups: Any, sample_metadata: Any) -> Any:
        """Normalize new samples by plate or donor, before ``_transform_input``."""
        return X

    def _validate_inputs(self, inputs: FitInputs) -> None:
        prepare_fit(self, inputs)

    def _resolve_scoring(self) -> Any:
        return self.scoring

    def _render_figures(self, images: Any) -> Figures:
        """Return the report figures that need more than ``results_``."""
        return {}

    def _serialize_model(self, state: EstimatorState) -> SerializedModel:
        return serialize_state(state)

    def _make_design(
        self,
        samples: Samples,
        splitters: Splitters | None,
        *,
        has_probabilities: bool,
        is_tuned: bool = True,
    ) -> ValidationDesign:
        scoring = Scoring(
            self._resolve_scoring(),
            samples.classes,
            get_positive_index(samples.classes, self.pos_label),
            has_probabilities=has_probabilities,
        )
        make_splitter = partial(
            ValidatedSplitter, samples=samples, is_scorable=scoring.is_defined_on
        )
        outer, inner = splitters or (
            make_splitter(cv, name, prefer_leave_one_out=self._prefers_leave_one_out)
            for name, cv in (("outer_cv", self.outer_cv), ("inner_cv", self.inner_cv))
        )
        bagging = None if self.cv is None else make_splitter(self.cv, "cv")
        plan = make_plan(samples, scoring, outer, inner, bagging, is_tuned=is_tuned)
        return ValidationDesign(
            samples, scoring, (outer, inner), bagging, plan, is_tuned
        )

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        holdout_groups: Any = None,
        confounds: Any = None,
        sample_metadata: Any = None,
        train_samples: Any = None,
        test_samples: Any = None,
    ) -> Self:
        """Run the nested analysis, and fit the final model.

        Parameters
        ----------
        X : images, array or DataFrame
            The samples, in a form that the class describes.
        y : array of shape (samples,)
        groups : array of shape (samples,), optional
            The run, subject or donor of each sample. Required, unless every splitter
            works without groups.
        holdout_groups : group or list of groups, optional
            Groups that are excluded from every fit, and score the final model once.
        confounds : array or DataFrame with one row per sample, optional
            They are regressed out of every feature, with coefficients from training
            samples only. ``predict`` then requires them too.
        sample_metadata : DataFrame with one row per sample, optional
            Its columns are added to the tables of predictions, matched by position.
        train_samples, test_samples : boolean arrays of shape (samples,), optional
            For cross-decoding. Tuning and fitting use only the first, and the outer
            tests only the second. No group is on both sides of a fold.

        Returns
        -------
        self
        """
        runner = Runner.create(self.checkpoint)
        inputs = FitInputs(
            X,
            y,
            groups,
            holdout_groups,
            confounds,
            sample_metadata,
            train_samples,
            test_samples,
        )
        task = prepare_fit(self, inputs)
        store_results(self, task, run_fit(self, task, runner), runner)
        return self

    def dry_run(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        holdout_groups: Any = None,
        confounds: Any = None,
        sample_metadata: Any = None,
        train_samples: Any = None,
        test_samples: Any = None,
    ) -> str:
        """Read and validate the input as ``fit`` does, without fitting a model.

        Parameters
        ----------
        X, y, groups, holdout_groups, confounds, sample_metadata
            As in ``fit``.
        train_samples, test_samples
            As in ``fit``.

        Returns
        -------
        str
            The groups of every split, and the number of fits.
        """
        inputs = FitInputs(
            X,
            y,
            groups,
            holdout_groups,
            confounds,
            sample_metadata,
            train_samples,
            test_samples,
        )
        task = prepare_fit(self, inputs)
        return describe_plan(
            task.design.plan, task.design.samples, task.make_candidates
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def _get_classes(self) -> np.ndarray:
        """Return ``classes_``; an empty array in regression."""
        return self.classes_ if self.results_.classes else np.empty(0)

    def predict(
        self,
        X: Any,
        groups: Any = None,
        *,
        confounds: Any = None,
        sample_metadata: Any = None,
    ) -> np.ndarray:
        """Predict a class or a value for each sample, with the final model.

        Parameters
        ----------
        X : images, array or DataFrame
            New samples, in the form that was fitted.
        groups : array of shape (samples,), optional
            Required after a fit with ``standardize="group"``. Filters are applied
            within each group.
        confounds : array or DataFrame with one row per sample, optional
            Required after a fit with confounds.
        sample_metadata : DataFrame with one row per sample, optional
            Required if ``normalize_by`` or ``controls`` names its columns.

        Returns
        -------
        ndarray of shape (samples,)
        """
        labels = compute_predictions(
            self, X, groups, confounds, sample_metadata
        ).labels[0]
        return decode_labels(labels, self._get_classes())

    @available_if(is_classifier)
    def decision_function(
        self,
        X: Any,
        groups: Any = None,
        *,
        confounds: Any = None,
        sample_metadata: Any = None,
    ) -> np.ndarray:
        """Compute the final model's decision values.

        Parameters
        ----------
        X, groups, confounds, sample_metadata
            As in ``predict``.

        Returns
        -------
        ndarray of shape (samples, classes), or (samples,) for two classes
            A positive two-class value predicts ``classes_[1]``. An estimator without a
            decision function gives its probabilities, minus 0.5 for two classes.
        """
        decision = compute_predictions(
            self, X, groups, confounds, sample_metadata
        ).decision_values[0]
        return decision[:, 0] if decision.shape[1] == 1 else decision

    def _supports_probabilities(self) -> bool:
        return not self.__sklearn_is_fitted__() or self._has_probabilities

    @available_if(lambda self: self._supports_probabilities())
    def predict_proba(
        self,
        X: Any,
        groups: Any = None,
        *,
        confounds: Any = None,
        sample_metadata: Any = None,
    ) -> np.ndarray:
        """Compute class probabilities, if the estimator supports them.

        Parameters
        ----------
        X, groups, confounds, sample_metadata
            As in ``predict``.

        Returns
        -------
        ndarray of shape (samples, classes)
        """
        return compute_predictions(
            self, X, groups, confounds, sample_metadata
        ).probabilities[0]

    def predict_aggregated(
        self,
        X: Any,
        groups: Any = None,
        *,
        sample_metadata: Any,
        by: Keys = None,
        confounds: Any = None,
    ) -> pd.DataFrame:
        """Predict each well of a new plate, from the mean decision of its cells.

        Parameters
        ----------
        X, groups, confounds
            As in ``predict``.
        sample_metadata : DataFrame with one row per sample
            Contains the columns ``by``.
        by : str or list of str, optional
            By default the plate and the well.

        Returns
        -------
        DataFrame
            As from ``results_.aggregate_predictions``, without ``y_true``.
        """
        find_keys(list(map(str, pd.DataFrame(sample_metadata))), by)
        predictions = compute_predictions(self, X, groups, confounds, sample_metadata)
        table = tabulate_predictions(predictions, self.results_.classes)
        table.insert(0, "sample", table.index)
        table = join_metadata(table, check_metadata(sample_metadata, len(table)))
        return aggregate_table(table, by, self.results_.classes)

    def score(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        confounds: Any = None,
        sample_metadata: Any = None,
    ) -> float:
        """Score the final model on new samples, with ``scoring``.

        Parameters
        ----------
        X, groups, confounds, sample_metadata
            As in ``predict``.
        y : array of shape (samples,)

        Returns
        -------
        float
        """
        predictions = compute_predictions(self, X, groups, confounds, sample_metadata)
        scoring, sample_count = self._make_fitted_scoring(), predictions.labels.shape[1]
        if scoring.is_regression:
            targets = check_regression_targets(y, sample_count)
            return float(scoring(targets, predictions)[0])
        names, codes = encode_labels(y, "y", sample_count)
        unknown = [
            name for name in names.tolist() if name not in self.classes_.tolist()
        ]
        if unknown:
            raise ValueError(f"y contains classes that are not in classes_: {unknown}.")
        labels = np.searchsorted(self.classes_, names)[codes]
        if not scoring.is_defined_on(labels):
            raise ValueError(
                f"{scoring.name} is undefined, because y contains only the classes "
                f"{names.tolist()}."
            )
        return float(scoring(labels, predictions)[0])

    def _make_fitted_scoring(self) -> Scoring:
        scorer, classes = self._fitted_params["scoring"], self._get_classes()
        if isinstance(scorer, str) and scorer == "auto":
            scorer = self.results_.scoring
        positive_index = get_positive_index(
            classes, self._fitted_params.get("pos_label")
        )
        return Scoring(
            scorer, classes, positive_index, has_probabilities=self._has_probabilities
        )

    def report(
        self, path: ReportPath = None, *, images: Any = None, overwrite: bool = False
    ) -> str:
        """Render the HTML report, with a decoder's maps or a gallery of cells.

        Parameters
        ----------
        path : path, optional
            The file to write.
        images : list of arrays, optional
            The cell images that were fitted, for the gallery.
        overwrite : bool, default=False
            Whether an existing file at ``path`` is replaced.

        Returns
        -------
        str
            One self-contained HTML page.
        """
        return build_report(self, images).write(path, overwrite)

    def save(self, directory: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save the parameters, the final model and the results, without pickle.

        Parameters
        ----------
        directory : path
            It is created if necessary. :func:`load_estimator` reads it.
        overwrite : bool, default=False
            Whether the files of an earlier ``save`` are replaced.
        """
        check_is_fitted(self)
        attributes = {
            name.strip("_"): getattr(self, name)
            for name in self._saved_attributes
            if hasattr(self, name)
        }
        state = EstimatorState(
            get_class_name(type(self)), self._fitted_params, attributes, self.results_
        )
        model, path = self._serialize_model(state), Path(directory).expanduser()
        save_results(path, self.results_, model, overwrite=overwrite)

    def _repr_html_(self) -> str:
        page = f"<pre>{html.escape(repr(self))}</pre>"
        if self.__sklearn_is_fitted__():
            page += render_results_html(self.results_)
        return page

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        text = repr(self)
        if self.__sklearn_is_fitted__():
            text += f"\n\n{self.results_}"
        return {"text/plain": text, "text/html": self._repr_html_()}


def check_is_nested_estimator(estimator: Any) -> None:
    if not isinstance(estimator, BaseNestedEstimator):
        raise TypeError(
            f"estimator must be one of this package's estimators, got {estimator!r}."
        )


def resolve_scoring(estimator: BaseNestedEstimator) -> Any:
    """Return the ``scoring`` parameter, with "auto" replaced by its scorer."""
    return estimator._resolve_scoring()


def validate_fit_inputs(estimator: BaseNestedEstimator, inputs: FitInputs) -> None:
    """Raise the errors of ``fit`` that are found without reading image data."""
    estimator._validate_inputs(inputs)


def prepare_fit(
    estimator: BaseNestedEstimator,
    inputs: FitInputs,
    splitters: Splitters | None = None,
) -> FitTask:
    """Validate and read ``inputs``. ``splitters`` of another task impose its splits."""
    task = estimator._make_task(inputs, splitters)
    metadata = check_metadata(inputs.sample_metadata, len(task.design.samples))
    return replace(task, metadata=metadata)


def run_fit(
    estimator: BaseNestedEstimator, task: FitTask, runner: Runner
) -> PlanResult:
    return run_plan(
        task.design.plan,
        task.design.samples.labels,
        task.backend,
        task.make_candidates,
        task.design.scoring,
        runner,
        verbose=estimator.verbose,
    )


def store_results(
    estimator: BaseNestedEstimator,
    task: FitTask,
    result: PlanResult,
    runner: Runner,
    *,
    score_holdout: bool = True,
) -> None:
    """Fit the confound baseline, and then set every fitted attribute."""
    samples, scoring = task.design.samples, task.design.scoring
    baseline_result = None
    if task.confound_baseline is not None:
        backend, make_candidates = task.confound_baseline
        baseline_task = replace(task, backend=backend, make_candidates=make_candidates)
        baseline_result = run_fit(estimator, baseline_task, runner)
    estimator.results_ = tabulate_fit(
        task, result, baseline_result, score_holdout, estimator._extra_libraries
    )
    if not samples.is_regression:
        estimator.classes_ = samples.classes
    estimator.best_params_ = dict(result.final.best_candidate.params)
    estimator._model = Ensemble(result.final.models)
    estimator._has_probabilities = scoring.has_probabilities
    estimator._fitted_params = estimator.get_params(deep=False) | {"checkpoint": None}
    estimator._set_fitted_attributes(task, result)


def tabulate_fit(
    task: FitTask,
    result: PlanResult,
    baseline_result: PlanResult | None,
    score_holdout: bool = True,
    extra_libraries: tuple[str, ...] = (),
) -> NestedResults:
    return tabulate_results(
        result,
        task.design.samples,
        task.design.scoring,
        task.notes,
        score_holdout,
        task.settings | collect_design_settings(task.design, extra_libraries),
        baseline_result,
        task.metadata,
    )


def collect_design_settings(
    design: ValidationDesign, extra_libraries: tuple[str, ...] = ()
) -> AnalysisSettings:
    samples, (outer, inner) = design.samples, design.splitters
    folds = [search.outer for search in design.plan.outer]
    settings: AnalysisSettings = {
        "n_samples": len(design.samples),
        "grouped": design.samples.groups is not None,
        "outer_cv": str(outer),
        "inner_cv": "the other outer folds"
        if design.plan.reuses_outer_folds
        else str(inner),
        "cv": None if design.bagging is None else str(design.bagging),
        "test_to_train": float(
            np.mean([len(fold.test) / len(fold.train) for fold in folds])
        ),
        "versions": _format_versions(_LIBRARIES + extra_libraries),
    }
    if samples.is_cross_decoding:
        settings["train_sample_count"] = int(samples.train_mask.sum())
        settings["test_sample_count"] = int(samples.test_mask.sum())
    return settings


@cache
def _format_versions(libraries: tuple[str, ...]) -> str:
    versions = [f"{name} {version(name)}" for name in libraries]
    return ", ".join([*versions, f"Python {platform.python_version()}"])


def compute_predictions(
    estimator: BaseNestedEstimator,
    X: Any,
    groups: Any,
    confounds: Any = None,
    sample_metadata: Any = None,
) -> Predictions:
    check_is_fitted(estimator)
    X = estimator._normalize_input(X, groups, sample_metadata)
    return estimator._model.predict(estimator._transform_input(X, groups, confounds))


def build_report(estimator: BaseNestedEstimator, images: Any) -> Report:
    check_is_fitted(estimator)
    report = Report(estimator.results_)
    add_aggregated_content(report)
    report.figures |= estimator._render_figures(images)
    return report


def restore_estimator(
    estimator_class: type[EstimatorT], state: EstimatorState
) -> EstimatorT:
    estimator = estimator_class(**state.params)
    estimator._fitted_params = estimator.get_params(deep=False)
    estimator.results_ = state.results
    for name in estimator._saved_attributes:
        if name.strip("_") in state.attributes:
            setattr(estimator, name, state.attributes[name.strip("_")])
    return estimator
