"""Nested versions of nilearn's decoders, for volume and surface images."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from nilearn.decoding import Decoder, DecoderRegressor
from nilearn.surface import SurfaceImage
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from nested_decoder._backends.linear.backend import estimate_working_bytes
from nested_decoder._engine import metrics
from nested_decoder._engine.samples import FitInputs, encode_labels
from nested_decoder._engine.search import PlanResult
from nested_decoder._execution.memory import check_free_memory
from nested_decoder._execution.workers import count_threads
from nested_decoder._utils.validation import check_finite_matrix
from nested_decoder.estimators import _maps
from nested_decoder.estimators._base import FitTask, Splitters
from nested_decoder.estimators._input_scale import InputScale
from nested_decoder.estimators._matrix import (
    BaseMatrixEstimator,
    MatrixConfig,
    MatrixFitTask,
)
from nested_decoder.estimators._registry import (
    is_regression_estimator,
    make_estimator_spec,
    resolve_estimator,
)
from nested_decoder.fmri._masking.extractor import (
    FeatureExtractor,
    fit_extractor,
    parse_tuned_fwhms,
)
from nested_decoder.fmri._masking.file_names import check_one_file_per_acquisition
from nested_decoder.fmri._masking.images import (
    count_samples,
    get_masked_dtype,
    open_images,
)
from nested_decoder.fmri._masking.provenance import read_preprocessing
from nested_decoder.results._plotting.brain import plot_brain_map
from nested_decoder.results._reporting.figures import Figures, render_svg
from nested_decoder.results._tables import AnalysisSettings

_REGRESSION_KEY = "beta"  # as in nilearn's DecoderRegressor


class BaseNestedDecoder(BaseMatrixEstimator):
    """Adds masking and brain maps. A subclass also derives from a nilearn decoder."""

    mask: Any
    screening_reference: str
    smoothing_fwhm: Any
    _extractor: FeatureExtractor
    _has_image_input = True
    _saved_attributes = (
        *BaseMatrixEstimator._saved_attributes,
        *("_extractor", "_final_settings", "_map_labels", "_selection_frequency"),
        *("patterns_", "std_coef_", "screening_percentile_", "n_outputs_"),
        *("cv_", "cv_scores_", "cv_params_"),
    )

    def _validate_inputs(self, inputs: FitInputs) -> None:
        self._open_inputs(inputs, None)

    def _open_inputs(
        self, inputs: FitInputs, splitters: Splitters | None
    ) -> tuple[list[Any], MatrixConfig]:
        """Open the images and validate the parameters, without reading image data."""
        if is_regression_estimator(self.estimator) and is_classifier(self):
            raise ValueError(
                f"estimator must be a classifier, got {self.estimator!r}. For "
                "regression, use NestedDecoderRegressor."
            )
        if not is_regression_estimator(self.estimator) and not is_classifier(self):
            raise ValueError(
                f"estimator={self.estimator!r} specifies no regressor. Use 'ridge', "
                "'lasso', 'svr' or a scikit-learn regressor; for classes, use "
                "NestedDecoder."
            )
        if self.screening_reference not in ("mask", "brain"):
            raise ValueError(
                "screening_reference must be 'mask' or 'brain', got "
                f"{self.screening_reference!r}."
            )
        tuned_fwhms = parse_tuned_fwhms(self.smoothing_fwhm, self.mask)
        images = open_images(inputs.X)
        sample_counts = list(map(count_samples, images))
        config = self._make_config(
            sum(sample_counts),
            inputs,
            splitters,
            preprocess_by_default=True,
            matrix_count=len(tuned_fwhms or [0]),
        )
        if (groups := config.design.samples.groups) is not None:
            first_rows = np.cumsum([0, *sample_counts[:-1]])
            check_one_file_per_acquisition(
                images, groups[first_rows].tolist(), "Pass only one."
            )
        return images, config

    def _make_task(self, inputs: FitInputs, splitters: Splitters | None) -> FitTask:
        images, config = self._open_inputs(inputs, splitters)
        data = read_masked_data(self, images, config, fit_mask(self, images, config))
        task = make_column_task(self, data, slice(None))
        return replace(task, extractor=data.extractor, input_scales=data.input_scales)

    def _check_memory(
        self,
        config: MatrixConfig,
        extractor: FeatureExtractor,
        images: list[Any],
        matrix_count: int,
    ) -> None:
        """Check that the fit has enough free memory, before features are extracted."""
        design, grid = config.design, config.grid
        row_count, voxel_count = len(design.samples), extractor.masker.n_elements_
        feature_count = voxel_count
        if grid.screening is not None:
            percentile_scale = self._get_percentile_scale(extractor)
            feature_count = max(
                grid.screening.count_features(voxel_count, percentile_scale)
            )
        copy_count = matrix_count * (
            1 + (config.standardize == "group") + (config.confounds is not None)
        )
        check_free_memory(
            copy_count * row_count * voxel_count * get_masked_dtype(images).itemsize
            + estimate_working_bytes(
                grid.path_problem, len(design.plan.final.outer.train), feature_count
            ),
            f"{row_count} volumes of {voxel_count} voxels",
            "Use a smaller mask, a coarser target_affine, or block means.",
        )

    def _get_percentile_scale(self, extractor: FeatureExtractor) -> float | None:
        uses_brain_reference = self.screening_reference == "brain"
        return extractor.brain_to_mask_ratio if uses_brain_reference else None

    def _make_matrix(self, X: Any, groups: Any) -> np.ndarray:
        if isinstance(X, np.ndarray) and X.ndim == 2:
            if X.shape[1] != self.n_elements_:
                raise ValueError(
                    f"X has {X.shape[1]} features, but the mask has {self.n_elements_}."
                )
            return check_finite_matrix(X)
        images = open_images(X)
        sample_count = sum(map(count_samples, images))
        runs = (
            None if groups is None else encode_labels(groups, "groups", sample_count)[1]
        )
        is_training = np.zeros(sample_count, dtype=bool)
        return self._extractor.transform(
            images, runs, is_training, count_threads(self.n_jobs)
        )

    def _set_fitted_attributes(self, task: MatrixFitTask, result: PlanResult) -> None:
        super()._set_fitted_attributes(task, result)
        assert task.extractor is not None
        config, samples = task.config, task.design.samples
        confounds = None if config.confounds is None else config.confounds.values
        self._extractor = task.extractor
        if (fwhm := self.best_params_.get("smoothing_fwhm")) is not None:
            self._extractor = task.extractor.with_smoothing(fwhm)
            self.results_.settings["smoothing_fwhm"] = fwhm or None
        X = task.matrices[result.final.best_candidate.matrix_index]
        self._selection_frequency = _maps.compute_selection_frequency(
            task.matrices, confounds, samples, result.outer
        )
        self.patterns_ = None
        if self.coef_ is not None:
            self.patterns_ = _maps.compute_haufe_patterns(
                X, confounds, config.design.plan.final.outer.train, self.coef_
            )
        self._map_labels = config.design.samples.classes.tolist() or [_REGRESSION_KEY]
        self.n_outputs_ = 1
        self._final_settings = result.final.best_candidate.settings
        self.screening_percentile_ = self.best_params_.get("screening_percentile", 100)
        weights = self._model.member_weights
        self.std_coef_ = None if weights is None else weights.coef.std(axis=0)
        self.cv_ = [
            (search.outer.train, search.outer.test)
            for search in config.design.plan.outer
        ]
        self.cv_scores_, self.cv_params_ = {}, {}
        for class_index, label in enumerate(self._map_labels):
            self.cv_scores_[label] = self._compute_class_scores(
                config, result, class_index
            )
            self.cv_params_[label] = {
                name: [fold.best_candidate.params[name] for fold in result.outer]
                for name in self.best_params_
            }

    def _compute_class_scores(
        self, config: MatrixConfig, result: PlanResult, class_index: int
    ) -> list[float]:
        """Return the test score of each outer fold, for ``cv_scores_``.

        With more than two classes and a per-class metric, the score is one-vs-rest.
        """
        metric = config.design.scoring.name
        if len(self._map_labels) <= 2 or metric not in metrics.PER_CLASS_METRICS:
            return list(self.results_.test_scores[metric])
        labels = config.design.samples.labels
        return [
            metrics.compute_class_metric(
                metric, labels[fold.search.outer.test], fold.predictions, class_index
            ).item()
            if class_index in labels[fold.search.outer.test]
            and np.ptp(labels[fold.search.outer.test])
            else np.nan
            for fold in result.outer
            if fold.predictions is not None
        ]

    @property
    def masker_(self) -> Any:
        """The fitted masker."""
        return self._extractor.masker

    @property
    def mask_img_(self) -> Any:
        """The mask, resampled to the grid of the features."""
        return self.masker_.mask_img_

    @property
    def n_elements_(self) -> int:
        """The number of voxels or vertices in the mask."""
        return int(self.masker_.n_elements_)

    @property
    def estimator_(self) -> Any:
        """An unfitted scikit-learn estimator with the final model's parameters."""
        model = resolve_estimator(
            *map(self._fitted_params.get, ("estimator", "param_grid", "estimator_args"))
        )
        spec = make_estimator_spec(model, None, None)
        return spec.make_estimator(self._final_settings)

    @property
    def coef_img_(self) -> dict[Any, Any]:
        """The weight image of each class. Positive weights favor that class."""
        return self._make_class_images("coef_", first_class_sign=-1)

    @property
    def std_coef_img_(self) -> dict[Any, Any]:
        """The image of ``std_coef_`` for each class."""
        return self._make_class_images("std_coef_", first_class_sign=1)

    @property
    def pattern_img_(self) -> dict[Any, Any]:
        """The Haufe pattern of each class: the voxels' slopes on the decision value."""
        return self._make_class_images("patterns_", first_class_sign=-1)

    @property
    def selection_img_(self) -> Any:
        """The fraction of outer folds whose best candidate selected each voxel."""
        check_is_fitted(self)
        return self.masker_.inverse_transform(self._selection_frequency)

    def _make_class_images(
        self, attribute: str, first_class_sign: int
    ) -> dict[Any, Any]:
        check_is_fitted(self)
        rows = getattr(self, attribute)
        if rows is None:
            raise AttributeError(
                f"The image of {attribute} is unavailable, because "
                f"{type(self.estimator_).__name__} has no linear weights."
            )
        if len(rows) < len(self._map_labels):
            rows = np.vstack([first_class_sign * rows, rows])
        images = map(self.masker_.inverse_transform, rows)
        return dict(zip(self._map_labels, images, strict=True))

    def _render_figures(self, images: Any) -> Figures:
        figures = {}
        is_surface = isinstance(self.mask_img_, SurfaceImage)
        plot_arguments: dict[str, tuple[str, Any]] = {
            "Selection across folds": ("selection", None)
        }
        if self.coef_ is not None:
            for label in self._map_labels[-len(self.coef_) :]:
                plot_arguments[f"Haufe pattern: {label}"] = "pattern", label
            if len(self.coef_) == 1:
                plot_arguments["Weights, which do not localise"] = (
                    "weights",
                    self._map_labels[-1],
                )
        for caption, (map_type, label) in plot_arguments.items():
            plot = partial(self.plot_map, map_type, label)
            figures[caption] = render_svg(
                plot, (6, 2.8), projection="3d" if is_surface else None
            )
        return figures

    def plot_map(
        self,
        kind: str = "pattern",
        label: Any = None,
        *,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Plot a brain map with nilearn.

        Parameters
        ----------
        kind : {"pattern", "weights", "selection"}, default="pattern"
            Plots ``pattern_img_``, ``coef_img_`` or ``selection_img_``.
        label : class label, optional
            The class to plot. By default ``pos_label``, or the second of two classes.
        ax : Axes, optional
            A surface requires 3-D axes.
        **options
            Passed to nilearn's ``plot_stat_map`` or ``plot_surf_stat_map``.

        Returns
        -------
        Axes
        """
        if kind == "selection":
            options = {"cmap": "YlOrRd", "vmin": 0, "vmax": 1} | options
            return plot_brain_map(
                self.selection_img_,
                self.mask_img_,
                "Share of folds that selected",
                ax,
                options,
            )
        if kind not in ("pattern", "weights"):
            raise ValueError(
                f"kind must be 'pattern', 'weights' or 'selection', got {kind!r}."
            )
        images = self.pattern_img_ if kind == "pattern" else self.coef_img_
        label = self.results_.pos_label if label is None else label
        if label is None and len(images) <= 2:
            label = self._map_labels[-1]
        if label not in images:
            raise ValueError(f"label must be one of {self._map_labels}, got {label!r}.")
        title = kind.capitalize() + (f" for {label}" if len(images) > 1 else "")
        return plot_brain_map(images[label], self.mask_img_, title, ax, options)


@dataclass(frozen=True)
class MaskedData:
    """The validated feature matrices of a decoder's input."""

    config: MatrixConfig
    extractor: FeatureExtractor
    matrices: list[np.ndarray]
    matrix_params: list[dict[str, Any]]  # the tuned smoothing of each matrix
    input_scales: list[InputScale | None]
    settings: AnalysisSettings
    not_fingerprinted = ("extractor", "input_scales", "settings")


def open_decoder_inputs(
    decoder: BaseNestedDecoder, inputs: FitInputs
) -> tuple[list[Any], MatrixConfig]:
    return decoder._open_inputs(inputs, None)


def fit_mask(
    decoder: BaseNestedDecoder, images: list[Any], config: MatrixConfig
) -> FeatureExtractor:
    samples, params = config.design.samples, decoder.get_params(deep=False)
    if parse_tuned_fwhms(decoder.smoothing_fwhm, decoder.mask):
        params["smoothing_fwhm"] = None
    extractor = fit_extractor(decoder.mask, params, images, ~samples.holdout_mask)
    if extractor.cleaning and samples.groups is None:
        raise ValueError(
            "Filtering and detrending require groups, got None. They are applied "
            "within each run, so as not to mix training and test volumes."
        )
    return extractor


def read_masked_data(
    decoder: BaseNestedDecoder,
    images: list[Any],
    config: MatrixConfig,
    extractor: FeatureExtractor,
) -> MaskedData:
    samples = config.design.samples
    tuned_fwhms = parse_tuned_fwhms(decoder.smoothing_fwhm, decoder.mask)
    fwhms = tuned_fwhms or [extractor.masker.smoothing_fwhm or 0]
    decoder._check_memory(config, extractor, images, len(fwhms))
    matrices = extractor.extract_matrices(
        images,
        fwhms,
        samples.groups,
        ~samples.holdout_mask,
        count_threads(decoder.n_jobs),
    )
    X = matrices[0]
    if all(np.array_equal(row, X[0]) for row in X[1:]):
        raise ValueError(
            f"All {len(X)} samples of X are equal within mask. "
            "Check that mask overlaps X."
        )
    settings: AnalysisSettings = {
        "run_preprocessing": read_preprocessing(images),
        "smoothing_fwhm": extractor.masker.smoothing_fwhm,
        "cleaning": {name: value for name, value in extractor.cleaning.items() if value}
        or None,
        "screening_reference": decoder.screening_reference,
    }
    return MaskedData(
        config,
        extractor,
        matrices,
        [{"smoothing_fwhm": fwhm} if tuned_fwhms else {} for fwhm in fwhms],
        decoder._check_matrices(config, matrices),
        settings,
    )


def make_column_task(
    decoder: BaseNestedDecoder, data: MaskedData, columns: np.ndarray | slice
) -> MatrixFitTask:
    """Return the task of ``decoder`` on a subset of the features."""
    return decoder._build_matrix_task(
        data.config,
        [X[:, columns] for X in data.matrices],
        decoder._get_percentile_scale(data.extractor),
        data.settings,
        data.matrix_params,
    )


class NestedDecoder(BaseNestedDecoder, Decoder):
    """A nilearn ``Decoder`` that is tuned on inner folds and tested on outer folds.

    ``X`` is a 3-D or 4-D volume, a surface image, a path, or a list of those.

    Parameters
    ----------
    estimator : str or scikit-learn classifier, default="auto"
        As in :class:`NestedSearchCV`, as are ``param_grid``, ``inner_cv``,
        ``outer_cv``, ``cv``, ``screening_n_features``, ``scoring``, ``pos_label``,
        ``class_weight``, ``estimator_args``, ``n_jobs``, ``verbose``,
        ``checkpoint`` and ``device``.
    mask : image, path, NiftiMasker or SurfaceMasker, optional
        By default it is computed once, without labels, from the samples that are not
        held out.
    screening_percentile : float, list of floats, None or "auto", default="auto"
        The percentage of the mask to select, by ANOVA F. A list is tuned; "auto" is 2,
        8, 32 and 100 for "lda", and otherwise 2, 4, 8, 16, 32, 64 and 100.
    screening_reference : {"mask", "brain"}, default="mask"
        With "brain", percentiles are relative to a standard brain, as in ``Decoder``.
    standardize : bool or "group", default=True
        True z-scores with the mean and scale of the training samples. "group"
        z-scores each group separately, so ``predict`` requires ``groups``.
    smoothing_fwhm : float or list of floats, optional
        The full width at half maximum of the smoothing kernel, in millimeters. A list
        is tuned, and 0 in it means no smoothing.
    low_pass, high_pass, t_r : float, optional
        The cutoff frequencies in hertz, and the repetition time in seconds, of a
        temporal filter that is applied within each group.
    target_affine, target_shape, mask_strategy, memory, memory_level
        As in ``Decoder``.

    Attributes
    ----------
    results_ : NestedResults
        Test scores, validation scores, selected parameters and predictions.
    best_params_ : dict
        The final model's parameters, tuned on all samples that are not held out.
    coef_, intercept_ : ndarray or None
        The final model as a linear function of the masked data, in their original
        units; None if it is not linear.
    coef_img_, pattern_img_ : dict
        The images of the weights and of the Haufe patterns, keyed by class.
    selection_img_ : image
        The fraction of outer folds in which screening selected each voxel.
    std_coef_ : ndarray or None
        The standard deviation of the coefficients over the bagged fits.
    cv_scores_, cv_params_ : dict
        The test score and the selected parameters of each outer fold, keyed by class.
    cv_ : list of (train, test) indices
        The outer folds.
    classes_, n_classes_, masker_, mask_img_, n_elements_
        As in ``Decoder``.
    """

    def __init__(
        self,
        estimator: Any = "auto",
        mask: Any = None,
        cv: Any = None,
        param_grid: Any = None,
        screening_percentile: Any = "auto",
        screening_n_features: Any = None,
        scoring: Any = "roc_auc",
        smoothing_fwhm: Any = None,
        standardize: bool | str = True,
        target_affine: Any = None,
        target_shape: Any = None,
        mask_strategy: str = "background",
        low_pass: float | None = None,
        high_pass: float | None = None,
        t_r: float | None = None,
        memory: Any = None,
        memory_level: int = 0,
        n_jobs: int | None = 1,
        verbose: int = 0,
        estimator_args: dict[str, Any] | None = None,
        *,
        inner_cv: Any = None,
        outer_cv: Any = None,
        screening_reference: str = "mask",
        pos_label: Any = None,
        class_weight: Any = None,
        checkpoint: Any = None,
        device: Any = "auto",
    ) -> None:
        super().__init__(
            estimator=estimator,
            mask=mask,
            cv=cv,
            param_grid=param_grid,
            screening_percentile=screening_percentile,
            screening_n_features=screening_n_features,
            scoring=scoring,
            smoothing_fwhm=smoothing_fwhm,
            standardize=standardize,
            target_affine=target_affine,
            target_shape=target_shape,
            mask_strategy=mask_strategy,
            low_pass=low_pass,
            high_pass=high_pass,
            t_r=t_r,
            memory=memory,
            memory_level=memory_level,
            n_jobs=n_jobs,
            verbose=verbose,
            estimator_args=estimator_args,
        )
        self.inner_cv = inner_cv
        self.outer_cv = outer_cv
        self.screening_reference = screening_reference
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.checkpoint = checkpoint
        self.device = device

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)


class NestedDecoderRegressor(BaseNestedDecoder, DecoderRegressor):
    """A nilearn ``DecoderRegressor`` that is tuned and tested on nested folds.

    It has the parameters and attributes of :class:`NestedDecoder`, except those that
    apply only to classification. Attributes that are keyed by class have the single key
    "beta". ``y`` has one column.

    Parameters
    ----------
    estimator : str or scikit-learn regressor, default="ridge"
        "ridge", "lasso" and "svr" use the fast linear solvers. "dummy_regressor" and
        estimator objects are fitted by scikit-learn.
    scoring : str or callable, default="r2"
        A scikit-learn scorer, or "correlation".
    """

    pos_label = class_weight = None

    def __init__(
        self,
        estimator: Any = "ridge",
        mask: Any = None,
        cv: Any = None,
        param_grid: Any = None,
        screening_percentile: Any = "auto",
        screening_n_features: Any = None,
        scoring: Any = "r2",
        smoothing_fwhm: Any = None,
        standardize: bool | str = True,
        target_affine: Any = None,
        target_shape: Any = None,
        mask_strategy: str = "background",
        low_pass: float | None = None,
        high_pass: float | None = None,
        t_r: float | None = None,
        memory: Any = None,
        memory_level: int = 0,
        n_jobs: int | None = 1,
        verbose: int = 0,
        estimator_args: dict[str, Any] | None = None,
        *,
        inner_cv: Any = None,
        outer_cv: Any = None,
        screening_reference: str = "mask",
        checkpoint: Any = None,
        device: Any = "auto",
    ) -> None:
        super().__init__(
            estimator=estimator,
            mask=mask,
            cv=cv,
            param_grid=param_grid,
            screening_percentile=screening_percentile,
            screening_n_features=screening_n_features,
            scoring=scoring,
            smoothing_fwhm=smoothing_fwhm,
            standardize=standardize,
            target_affine=target_affine,
            target_shape=target_shape,
            mask_strategy=mask_strategy,
            low_pass=low_pass,
            high_pass=high_pass,
            t_r=t_r,
            memory=memory,
            memory_level=memory_level,
            n_jobs=n_jobs,
            verbose=verbose,
            estimator_args=estimator_args,
        )
        self.inner_cv = inner_cv
        self.outer_cv = outer_cv
        self.screening_reference = screening_reference
        self.checkpoint = checkpoint
        self.device = device
