"""The base class of the estimators whose input is converted to a feature matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from nested_decoder._backends.arrays.selection import make_array_ops, uses_numpy
from nested_decoder._backends.deconfounded import DeconfoundedBackend
from nested_decoder._backends.features import Scaling
from nested_decoder._backends.imputed import ImputedBackend, impute_from_rows
from nested_decoder._backends.linear.backend import LinearBackend, count_batched_labels
from nested_decoder._backends.multi_matrix import MultiMatrixBackend
from nested_decoder._backends.protocol import Backend, Candidate, TrainingSet
from nested_decoder._backends.scaled_target import ScaledTargetBackend
from nested_decoder._backends.sklearn_backend import SklearnBackend
from nested_decoder._engine.samples import FitInputs, check_samples
from nested_decoder._engine.search import PlanResult
from nested_decoder._execution.workers import count_local_workers, limit_blas_threads
from nested_decoder._utils.duplicates import (
    MAX_RECONSTRUCTION_RATIO,
    MAX_ROUNDING_RATIO,
    check_groups_are_distinct,
)
from nested_decoder.estimators._base import (
    BaseNestedEstimator,
    FitTask,
    Splitters,
    ValidationDesign,
)
from nested_decoder.estimators._confounds import (
    Confounds,
    check_confounds,
    make_confound_baseline,
)
from nested_decoder.estimators._default_grids import compute_l1_grid, make_l2_grid
from nested_decoder.estimators._grid import (
    CandidateGrid,
    make_screening,
)
from nested_decoder.estimators._input_scale import InputScale
from nested_decoder.estimators._missing_values import impute_new_matrix
from nested_decoder.estimators._nuisance import estimate_nuisance_variance
from nested_decoder.estimators._registry import (
    is_regression_estimator,
    make_estimator_spec,
    resolve_estimator,
)
from nested_decoder.estimators._standardize import (
    GROUP_ZSCORE_NOTE,
    StandardizeMode,
    check_no_single_label_groups,
    parse_standardize_mode,
    zscore_groups,
)
from nested_decoder.results._tables import AnalysisSettings

if TYPE_CHECKING:
    from nested_decoder.fmri._masking.extractor import FeatureExtractor


@dataclass(frozen=True)
class MatrixConfig:
    """The parameters and splits that are validated without reading the values of X."""

    design: ValidationDesign
    grid: CandidateGrid
    standardize: StandardizeMode
    confounds: Confounds | None
    has_missing_values: bool = False

    @property
    def scaling(self) -> Scaling:
        if self.standardize == "none" and self.grid.is_default:
            return "common"  # otherwise the grid would depend on the units of X
        return self.standardize == "train"


@dataclass(frozen=True, kw_only=True)
class MatrixFitTask(FitTask):
    config: MatrixConfig
    # The inputs of the backend: one per value of smoothing_fwhm, if that is tuned.
    matrices: list[Any]
    input_scales: Sequence[InputScale | None] = ()
    extractor: FeatureExtractor | None = None  # None for NestedSearchCV
    original_X: Any = None  # the input of NestedSearchCV, with its column names


class BaseMatrixEstimator(BaseNestedEstimator):
    """Adds screening, standardization and confound regression of the features."""

    estimator: Any
    estimator_args: Any
    class_weight: Any
    param_grid: Any
    screening_percentile: Any
    screening_n_features: Any
    standardize: Any
    n_jobs: Any
    device: Any
    _confound_names: list[str] | None
    _input_scale: InputScale | None = None
    _fill_values: np.ndarray | None = None  # None if missing values are rejected
    _has_image_input = False
    _saved_attributes: ClassVar[tuple[str, ...]] = (
        *BaseNestedEstimator._saved_attributes,
        *("_model", "_standardize_mode", "_input_scale", "_confound_names"),
        *("coef_", "intercept_"),
    )

    def _supports_probabilities(self) -> bool:
        if self.__sklearn_is_fitted__():
            return self._has_probabilities
        model = resolve_model(self)
        if isinstance(model, str):
            return model.startswith(("lda", "logistic", "dummy_classifier"))
        return hasattr(model, "predict_proba")

    def _make_matrix(self, X: Any, groups: Any) -> Any:
        """Convert new samples to a matrix with the same features as in ``fit``."""
        raise NotImplementedError

    def _transform_input(self, X: Any, groups: Any, confounds: Any) -> Any:
        X = self._make_matrix(X, groups)
        X = zscore_groups(X, groups) if self._standardize_mode == "group" else X
        X = impute_new_matrix(X, self._fill_values)
        if self._input_scale:
            self._input_scale.check_new_samples(X, per_sample=self._has_image_input)
        if (confounds is None) != (self._confound_names is None):
            raise ValueError(
                "Pass confounds= if and only if they were passed to fit. The fitted "
                f"confounds are {self._confound_names}."
            )
        validated = check_confounds(confounds, np.shape(X)[0], self._confound_names)
        return X if validated is None else (X, validated.values)

    def _make_config(
        self,
        sample_count: int,
        inputs: FitInputs,
        splitters: Splitters | None,
        *,
        preprocess_by_default: bool,
        matrix_count: int = 1,
    ) -> MatrixConfig:
        count_local_workers(self.n_jobs)
        make_array_ops(self.device)
        spec = make_estimator_spec(
            resolve_model(self), self.estimator_args, self.class_weight
        )
        screening = make_screening(
            self.screening_percentile,
            self.screening_n_features,
            enabled_by_default=preprocess_by_default,
            is_lda=spec.is_lda,
        )
        standardize_mode = parse_standardize_mode(
            self.standardize, enabled_by_default=preprocess_by_default
        )
        samples = check_samples(
            sample_count, inputs, is_regression=is_regression_estimator(self.estimator)
        )
        if standardize_mode == "group":
            check_no_single_label_groups(samples)
        grid = CandidateGrid(spec, self.param_grid, screening, samples.classes)
        design = self._make_design(
            samples,
            splitters,
            has_probabilities=grid.has_probabilities,
            is_tuned=grid.is_tuned or matrix_count > 1,
        )
        return MatrixConfig(
            design,
            grid,
            standardize_mode,
            check_confounds(inputs.confounds, sample_count),
        )

    def _check_distinct_groups(self, X: Any, config: MatrixConfig) -> None:
        samples = config.design.samples
        is_numeric = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f"
        if is_numeric and samples.groups is not None:
            assert samples.group_names is not None
            check_groups_are_distinct(
                X,
                samples.groups,
                [f"group {name!r}" for name in samples.group_names.tolist()],
                MAX_RECONSTRUCTION_RATIO
                if self._has_image_input
                else MAX_ROUNDING_RATIO,
            )

    def _fit_input_scale(self, X: Any, config: MatrixConfig) -> InputScale | None:
        """Reject mixed scales, and return the scale of ``X``."""
        samples = config.design.samples
        # A custom pipeline may normalize each sample; "group" normalizes each group.
        is_scale_sensitive = self._has_image_input or isinstance(self.estimator, str)
        if not is_scale_sensitive or config.standardize == "group":
            return None
        input_scale = InputScale.fit(X, np.flatnonzero(~samples.holdout_mask))
        if input_scale and self._has_image_input:
            input_scale.check_groups(X, samples)
        return input_scale

    def _check_matrices(
        self, config: MatrixConfig, matrices: list[Any]
    ) -> list[InputScale | None]:
        """Reject duplicated groups and mixed scales, and return each matrix's scale."""
        if config.has_missing_values:
            rows = config.design.plan.final.outer.train
            matrices = [impute_from_rows(X, rows) for X in matrices]
        # BLAS threads spin after a call, and would take a core from the fit's threads.
        with limit_blas_threads(1):
            self._check_distinct_groups(matrices[0], config)
        return [self._fit_input_scale(X, config) for X in matrices]

    def _make_matrix_task(
        self,
        config: MatrixConfig,
        matrices: list[Any],
        percentile_scale: float | None = None,
        settings: AnalysisSettings | None = None,
        matrix_params: Sequence[dict[str, Any]] = ({},),
    ) -> MatrixFitTask:
        """``matrix_params`` has the tuned preprocessing of each of ``matrices``."""
        input_scales = self._check_matrices(config, matrices)
        task = self._build_matrix_task(
            config, matrices, percentile_scale, settings, matrix_params
        )
        return replace(task, input_scales=input_scales)

    def _build_matrix_task(
        self,
        config: MatrixConfig,
        matrices: list[Any],
        percentile_scale: float | None = None,
        settings: AnalysisSettings | None = None,
        matrix_params: Sequence[dict[str, Any]] = ({},),
    ) -> MatrixFitTask:
        """Build the task of validated ``matrices``, or of a subset of their columns."""
        grid, confounds, notes = config.grid, config.confounds, []
        samples, shape = config.design.samples, matrices[0].shape
        scaling = config.scaling
        feature_counts: list[Any] = [None]
        if grid.screening is not None:
            feature_counts = grid.screening.count_features(shape[1], percentile_scale)
        if config.standardize == "group":
            matrices = [zscore_groups(X, samples.groups) for X in matrices]
            notes = [GROUP_ZSCORE_NOTE]
        if grid.path_problem is not None:
            # Convert once, so that compute_l1_grid and the backend use the same copy.
            matrices = list(map(np.asfortranarray, matrices))
        row_count = len(config.design.plan.final.outer.train)

        def make_candidates(train: TrainingSet) -> list[Candidate]:
            l1_grids: dict[int, list[float]] = {}

            def get_default_values(
                index: int, feature_count: int | None
            ) -> list[float]:
                problem = grid.spec.problem
                assert problem is not None
                if problem.penalty == "l2":
                    return make_l2_grid(problem, row_count, feature_count or shape[1])
                if index not in l1_grids:
                    X = matrices[index]
                    if config.has_missing_values:
                        X = impute_from_rows(X, train.rows)
                    l1_grids[index] = compute_l1_grid(
                        X, train, problem, standardize=scaling
                    )
                return l1_grids[index]

            return grid.make_candidates(
                feature_counts, get_default_values, matrix_params
            )

        settings = {
            **(settings or {}),
            "model": resolve_model(self)
            if isinstance(self.estimator, str)
            else repr(self.estimator),
            "fixed": grid.spec.fixed_settings or None,
            "n_features": shape[1] if len(shape) > 1 else None,
            "standardize": config.standardize,
            "common_scale": scaling == "common",
            "scaled_target": grid.uses_scaled_target,
            "scaled_grid": grid.is_scaled_by_screening,
            "confounds": None if confounds is None else ", ".join(confounds.names),
            **estimate_nuisance_variance(matrices[0], samples),
        }
        make_backend = partial(
            _make_deconfounded_backend,
            partial(_make_backend, grid, samples.classes, scaling, self.device),
            confounds,
            samples.groups,
        )
        backends = [
            ImputedBackend(X, partial(make_backend, 1), self.n_jobs)
            if config.has_missing_values
            else make_backend(self.n_jobs, X)
            for X in matrices
        ]
        path_problem, label_batch_size = grid.path_problem, 1
        is_batched = path_problem is not None and path_problem.supports_devices
        uses_device = is_batched and not uses_numpy(self.device)
        if is_batched and confounds is None and not config.has_missing_values:
            label_batch_size = count_batched_labels(shape[0], uses_device)
        return MatrixFitTask(
            label_batch_size=label_batch_size,
            uses_device=uses_device,
            design=config.design,
            backend=backends[0] if len(backends) == 1 else MultiMatrixBackend(backends),
            make_candidates=make_candidates,
            notes=notes,
            settings=settings,
            confound_baseline=None
            if confounds is None
            else make_confound_baseline(confounds, samples, self.class_weight),
            config=config,
            matrices=matrices,
        )

    def _set_fitted_attributes(self, task: MatrixFitTask, result: PlanResult) -> None:
        weights, confounds = self._model.member_weights, task.config.confounds
        # A torch.device is stored by name, so that the model loads without PyTorch.
        self._fitted_params["device"] = str(self.device or "auto")
        self._standardize_mode = task.config.standardize
        self._input_scale = task.input_scales[result.final.best_candidate.matrix_index]
        self._confound_names = None if confounds is None else confounds.names
        self.coef_ = None if weights is None else weights.coef.mean(axis=0)
        self.intercept_ = None if weights is None else weights.intercept.mean(axis=0)


def resolve_model(estimator: BaseMatrixEstimator) -> Any:
    """Return the ``estimator`` parameter, with "auto" replaced by its model."""
    return resolve_estimator(
        estimator.estimator, estimator.param_grid, estimator.estimator_args
    )


def get_input_scale(estimator: BaseMatrixEstimator) -> InputScale | None:
    return estimator._input_scale


def get_fill_values(estimator: BaseMatrixEstimator) -> np.ndarray | None:
    return estimator._fill_values


def _make_deconfounded_backend(
    make_backend: Callable[..., Backend],
    confounds: Confounds | None,
    groups: np.ndarray | None,
    n_jobs: int | None,
    X: Any,
) -> Backend:
    if confounds is None:
        return make_backend(n_jobs, X, groups)
    return DeconfoundedBackend(
        X, confounds.values, groups, partial(make_backend, 1), n_jobs
    )


def _make_backend(
    grid: CandidateGrid,
    classes: np.ndarray,
    scaling: Scaling,
    device: Any,
    n_jobs: int | None,
    X: Any,
    groups: np.ndarray | None,
) -> Backend:
    backend: Backend
    if grid.path_problem is not None:
        backend = LinearBackend(
            X,
            grid.path_problem,
            classes,
            standardize=scaling,
            n_jobs=n_jobs,
            groups=groups,
            device=device,
        )
    else:
        backend = SklearnBackend(
            X,
            grid.spec.estimator,
            classes,
            screen=grid.screening is not None,
            standardize=scaling,
            n_jobs=n_jobs,
        )
    return ScaledTargetBackend(backend) if grid.uses_scaled_target else backend
