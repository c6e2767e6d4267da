"""Nested hyperparameter search for classifiers of cell images."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from nested_decoder._backends.ensemble import Ensemble
from nested_decoder._backends.imputed import ImputedBackend
from nested_decoder._backends.protocol import Candidate
from nested_decoder._engine.samples import FitInputs, check_samples
from nested_decoder._engine.search import PlanResult
from nested_decoder._utils.extras import require_extra
from nested_decoder.cells._canvas import Canvas, check_images
from nested_decoder.cells._provenance import check_loader_params
from nested_decoder.estimators._base import (
    BaseNestedEstimator,
    FitTask,
    Splitters,
    restore_estimator,
)
from nested_decoder.estimators._feature_tables import normalize_new_features
from nested_decoder.estimators._image_files import (
    complete_settings,
    embed_state,
    extract_state,
    select_json_items,
)
from nested_decoder.estimators._image_input import (
    ModelInput,
    prepare_images,
    prepare_table,
)
from nested_decoder.estimators._image_registry import (
    ImageModelPreset,
    get_preset,
    get_setting_names,
    make_candidates,
)
from nested_decoder.estimators._input_scale import InputScale
from nested_decoder.estimators._missing_values import (
    check_new_matrix,
    impute_new_matrix,
)
from nested_decoder.estimators._normalization import Batches, normalize_images
from nested_decoder.estimators._persistence import EstimatorState
from nested_decoder.estimators._registry import check_class_weight
from nested_decoder.estimators._state_codec import UnavailableValue
from nested_decoder.results._plotting.cell_tiles import collect_sample_rows
from nested_decoder.results._plotting.gallery import plot_errors, plot_gallery
from nested_decoder.results._plotting.saliency import plot_saliency, select_examples
from nested_decoder.results._reporting.figures import Figures, render_svg
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import IMAGE_MODEL_FORMAT
from nested_decoder.results._storage import SerializedModel, read_model
from nested_decoder.results._tables import AnalysisSettings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nested_decoder._backends.images.model_spec import ImageModelSpec

ClassifierT = TypeVar("ClassifierT", bound="NestedImageClassifier")

_REQUIRED_MODULES = ("torch", "timm", "safetensors")
_PLOT_STEP_COUNT = 4  # enough for the smoothed magnitude of integrated gradients
_MODELS_WITHOUT_SALIENCY = ("frequency", "logistic_size_intensity", "logistic_features")


@dataclass(frozen=True, kw_only=True)
class ImageFitTask(FitTask):
    data: ModelInput


class NestedImageClassifier(BaseNestedEstimator, ClassifierMixin, BaseEstimator):
    """Tune a classifier of cell images, and test it on held-out donors or plates.

    ``X`` is a list of (height, width) or (channels, height, width) arrays of any
    sizes. For "logistic_features" it may be a CellProfiler DataFrame instead.

    Parameters
    ----------
    model : str or callable, default="embedding"
        "embedding", "frequency", "logistic_pixels", "logistic_size_intensity",
        "logistic_features", "mlp", "lenet", "pretrained" or "finetuned". Or a factory
        that returns a new ``nn.Module`` with one logit per class. It receives
        ``input_shape``, ``n_channels`` and ``n_classes``, if its signature has them.
    param_grid : dict, list of dicts or "study", optional
        Each model has a small default grid. "study" is that of Wang et al. (2020).
        "embedding" is LDA with ``shrinkage``; setting ``C`` instead selects logistic
        regression on the backbones' last layers.
    estimator_args : dict, optional
        Fixed values for any of the parameters that ``param_grid`` can tune.
        A backbone's ``precision`` is by default "bfloat16" if the device has those
        instructions, and otherwise "float32".
    backbone : str or tuple of str, optional
        The name of a timm model. The features of several backbones are concatenated.
    weights : path, or dict of paths by backbone, optional
        Local files to load instead of the published weights.
    inner_cv, outer_cv : int, splitter or (train, test) indices, optional
        By default leave one group out, if there are at most ten groups and each
        contains every class. Otherwise as in :class:`NestedSearchCV`.
    cv, pos_label, n_jobs, verbose, checkpoint
        As in :class:`NestedSearchCV`.
    scoring : str or callable, default="average_precision"
        The scorer for model selection.
    class_weight : dict, "balanced" or None, default="balanced"
        The weight of each class. "balanced" is computed on each training set.
    augment : bool, default=True
        Whether training also uses three rotations and two flips of each image.
    average_views : bool, optional
        Whether each prediction is averaged over those six views. By default only for
        LDA with ``augment``, which then also trains on the averaged features.
    canvas_size : int, optional
        The side length in pixels to which images are padded or cropped. By default the
        longest side, excluding outliers, and larger images are downscaled.
    intensity_range : (low, high), or one such pair per channel, optional
        The intensities that are mapped to 0 and 1. By default they are estimated from
        the samples that are not held out.
    normalize_by : str or list of str, optional
        "group", or columns of ``sample_metadata``, such as the plate. Each channel of
        such a batch is scaled by its own reference samples, also in ``predict``.
    controls : dict, optional
        Selects the samples that ``normalize_by`` uses as the reference, by their
        ``sample_metadata``, as in ``{"compound": "DMSO"}``. By default, all.
    device : str, default="auto"
        A PyTorch device. "auto" selects the first available of CUDA, MPS and the CPU.
    random_state : int, default=0
        Seeds the initial weights, the batches and the early-stopping sets.

    Attributes
    ----------
    results_ : NestedResults
        Test scores, validation scores, selected parameters and predictions.
    best_params_ : dict
        The final model's parameters, tuned on all samples that are not held out.
    classes_ : ndarray of shape (classes,)
        The sorted class labels.
    canvas_ : Canvas or None
        The side length (``size``) and the intensity range of each channel (``ranges``).
        None for a CellProfiler table.
    feature_names_ : list of str, or None
        The measurement columns of a CellProfiler table. None for images.
    """

    _prefers_leave_one_out = True
    _extra_libraries = ("torch", "timm")
    canvas_: Canvas | None
    feature_names_: list[str] | None
    _input_scale: InputScale | None = None  # None for images
    _fill_values: np.ndarray | None = None  # None for images
    _saved_attributes = (
        *BaseNestedEstimator._saved_attributes,
        *("_final_settings", "_fill_values"),
    )
    _final_settings: dict[str, Any]  # of the final model
    _input_shape: tuple[int, ...]  # of one canvas, or of one row of a table

    def __init__(
        self,
        model: Any = "embedding",
        param_grid: Any = None,
        *,
        estimator_args: dict[str, Any] | None = None,
        backbone: Any = None,
        weights: Any = None,
        inner_cv: Any = None,
        outer_cv: Any = None,
        cv: Any = None,
        scoring: Any = "average_precision",
        pos_label: Any = None,
        class_weight: Any = "balanced",
        augment: bool = True,
        average_views: bool | None = None,
        canvas_size: int | None = None,
        intensity_range: Any = None,
        normalize_by: Any = None,
        controls: dict[str, Any] | None = None,
        device: str = "auto",
        random_state: int = 0,
        n_jobs: int | None = 1,
        verbose: int = 0,
        checkpoint: Any = None,
    ) -> None:
        self.model = model
        self.param_grid = param_grid
        self.estimator_args = estimator_args
        self.backbone = backbone
        self.weights = weights
        self.inner_cv = inner_cv
        self.outer_cv = outer_cv
        self.cv = cv
        self.scoring = scoring
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.augment = augment
        self.average_views = average_views
        self.canvas_size = canvas_size
        self.intensity_range = intensity_range
        self.normalize_by = normalize_by
        self.controls = controls
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.checkpoint = checkpoint

    def _make_task(self, inputs: FitInputs, splitters: Splitters | None) -> FitTask:
        X = inputs.X
        _check_no_confounds(inputs.confounds)
        require_extra("images", *_REQUIRED_MODULES)
        from nested_decoder._backends.images.backend import ImageBackend, TrainingConfig
        from nested_decoder._backends.images.workers import get_worker_device_type

        if not isinstance(self.random_state, Integral) or self.random_state < 0:
            raise ValueError(
                "random_state must be a non-negative integer, got "
                f"{self.random_state!r}."
            )
        preset, candidates = self._make_candidates()
        is_table = self.model == "logistic_features" and hasattr(X, "columns")
        images = [] if is_table else check_images(X)
        samples = check_samples(len(X if is_table else images), inputs)
        check_class_weight(self.class_weight, samples.classes)
        if self.model == "frequency" and isinstance(self.class_weight, Mapping):
            raise ValueError(
                "class_weight must be 'balanced' or None for model='frequency', got "
                f"{self.class_weight!r}."
            )
        design = self._make_design(samples, splitters, has_probabilities=True)

        params = self.get_params(deep=False)
        if is_table:
            data = prepare_table(inputs, samples, params)
        else:
            # Networks on pixels keep all canvases on their device.
            allow_lazy = preset.encoder != "pixels"
            data = prepare_images(images, inputs, samples, params, allow_lazy)
        spec = self._make_spec(
            preset,
            data.values.shape[1:],
            len(samples.classes),
            preset.head == "lda" and self.augment,
        )
        training_config = TrainingConfig(
            samples.classes,
            data.first_copies,
            data.first_copies if samples.groups is None else samples.groups,
            self.class_weight,
            self._resolve_weight_paths(candidates),
            int(self.random_state),
            self.n_jobs,
            self.verbose,
            get_worker_device_type(self.device),
        )

        make_backend = partial(
            ImageBackend, spec=spec, config=training_config, candidates=candidates
        )
        first_candidate = candidates[0]
        fixed_settings = {
            name: value
            for name, value in first_candidate.settings.items()
            if name not in first_candidate.params and value is not None
        }
        settings: AnalysisSettings = {
            "model": _describe_model(self.model, spec),
            "fixed": fixed_settings | {"class_weight": self.class_weight},
            "canvas_size": None if data.canvas is None else data.canvas.size,
            "augment": spec.trains_on_views,
            "average_views": spec.average_views,
            "early_stopping": spec.has_network,
            "random_state": self.random_state,
            "device": training_config.device_type,
        }
        return ImageFitTask(
            design=design,
            backend=ImputedBackend(data.values, make_backend, 1)
            if data.settings.get("imputed")
            else make_backend(data.values),
            make_candidates=lambda _: candidates,
            notes=data.notes,
            settings=settings | data.settings,
            data=data,
        )

    def _set_fitted_attributes(self, task: ImageFitTask, result: PlanResult) -> None:
        data = task.data
        self.canvas_, self.feature_names_ = data.canvas, data.feature_names
        self._input_scale, self._fill_values = data.input_scale, data.fill_values
        self._input_shape = data.values.shape[1:]
        self._final_settings = result.final.best_candidate.settings

    def _make_candidates(self) -> tuple[ImageModelPreset, list[Candidate]]:
        fixed_settings = dict(self.estimator_args or {})
        if self.backbone is not None:
            if "backbone" in fixed_settings:
                raise ValueError(
                    f"backbone={self.backbone!r} conflicts with "
                    "estimator_args['backbone']. Set only one of them."
                )
            fixed_settings["backbone"] = self.backbone
        setting_names = get_setting_names(self.param_grid, fixed_settings)
        preset = get_preset(self.model, setting_names)
        candidates = make_candidates(preset, self.param_grid, fixed_settings)
        if not preset.has_backbone:
            return preset, candidates
        from nested_decoder._backends.images.workers import all_workers_support_bfloat16

        if not all_workers_support_bfloat16(self.device):
            if any(item.settings["precision"] == "bfloat16" for item in candidates):
                raise ValueError(
                    "precision='bfloat16' requires a CPU with AVX512-BF16 or AMX, or a "
                    "CUDA device of compute capability 8.0 or higher, but "
                    f"device={self.device!r} is neither. Use precision='float32'."
                )
        elif "precision" not in setting_names:
            fixed_settings["precision"] = "bfloat16"
            candidates = make_candidates(preset, self.param_grid, fixed_settings)
        return preset, candidates

    def _resolve_weight_paths(self, candidates: list[Candidate]) -> dict[str, Path]:
        from nested_decoder._backends.images.encoders import get_backbone_names

        backbone_names = sorted(
            {
                name
                for candidate in candidates
                for name in get_backbone_names(candidate.settings)
            }
        )
        paths = {} if self.weights is None else self.weights
        if not isinstance(paths, Mapping) and len(backbone_names) == 1:
            paths = {backbone_names[0]: paths}
        if not isinstance(paths, Mapping) or not set(paths) <= set(backbone_names):
            raise ValueError(
                "weights must be a dict that specifies which file is for which of the "
                f"backbones {backbone_names}, got {self.weights!r}. Set backbone= to "
                "the architecture of the file."
            )
        return {name: Path(path).expanduser() for name, path in paths.items()}

    def _make_spec(
        self,
        preset: ImageModelPreset,
        shape: tuple[int, ...],
        class_count: int,
        averages_by_default: bool,
    ) -> ImageModelSpec:
        from nested_decoder._backends.images.model_spec import ImageModelSpec

        return ImageModelSpec(
            preset.encoder,
            preset.head,
            self.model,
            shape,
            class_count,
            self.augment,
            averages_by_default if self.average_views is None else self.average_views,
            self.device,
        )

    def _normalize_input(self, X: Any, groups: Any, sample_metadata: Any) -> Any:
        params = self._fitted_params
        if self.canvas_ is None:
            table = self._select_features(X)
            return normalize_new_features(table, groups, sample_metadata, params)
        check_loader_params(X, self.results_.settings.get("loader_params"))
        images = check_images(X)
        batches = Batches.create(params, groups, sample_metadata, len(images))
        return images if batches is None else normalize_images(images, batches)

    def _transform_input(self, X: Any, groups: Any, confounds: Any) -> Any:
        _check_no_confounds(confounds)
        if self.canvas_ is not None:
            self.canvas_.check_new_images(X)
            return self.canvas_.transform(X, allow_lazy=True)
        values = check_new_matrix(X, self._fill_values).copy()
        values = impute_new_matrix(values, self._fill_values)
        if self._input_scale:
            self._input_scale.check_new_samples(values, per_sample=False)
        return values

    def _select_features(self, X: Any) -> pd.DataFrame:
        assert self.feature_names_ is not None
        missing_columns = set(self.feature_names_) - set(getattr(X, "columns", []))
        if missing_columns:
            raise ValueError(
                "X must be a table with the columns in feature_names_, but lacks "
                f"{len(missing_columns)} of them, such as {min(missing_columns)}."
            )
        return X[self.feature_names_]

    def plot_gallery(self, images: Any, n: int = 8, *, ax: Axes | None = None) -> Axes:
        """Plot the most confident correct and incorrect test cells of each class.

        Parameters
        ----------
        images : list of arrays
            The images that were passed to ``fit``, in the same order.
        n : int, default=8
            The maximum number of correct, and of incorrect, cells per class.
        ax : Axes, optional
            By default, a new figure is created.

        Returns
        -------
        Axes
        """
        check_is_fitted(self)
        return plot_gallery(self.results_, images, n, ax=ax)

    def plot_errors(self, images: Any, n: int = 12, *, ax: Axes | None = None) -> Axes:
        """Plot the most confident errors among the test cells, with their file names.

        Parameters
        ----------
        images : list of arrays
            The images that were passed to ``fit``, in the same order. File names are
            the column ``path`` of its ``sample_metadata``.
        n : int, default=12
            The maximum number of cells.
        ax : Axes, optional
            By default, a new figure is created.

        Returns
        -------
        Axes
        """
        check_is_fitted(self)
        return plot_errors(self.results_, images, n, ax=ax)

    def compute_saliency(
        self,
        X: Any,
        groups: Any = None,
        *,
        label: Any = None,
        n_steps: int = 16,
        sample_metadata: Any = None,
    ) -> np.ndarray:
        """Attribute the final model's score of a class to the pixels.

        Parameters
        ----------
        X, groups, sample_metadata
            As in ``predict``.
        label : label, optional
            The class to explain. By default, each image's predicted class.
        n_steps : int, default=16
            The number of gradients between a black image and each image.

        Returns
        -------
        ndarray of shape (samples, channels, canvas_.size, canvas_.size)
            Integrated gradients. An image's values sum to about the class's log-odds
            minus that of a black image, and are positive where they favor the class.
        """
        self._check_has_saliency()
        from nested_decoder._backends.images.saliency import compute_saliency

        if not isinstance(n_steps, Integral) or n_steps < 1:
            raise ValueError(f"n_steps must be a positive integer, got {n_steps!r}.")
        classes = self.classes_.tolist()
        if label is not None and label not in classes:
            raise ValueError(f"label must be one of {classes}, got {label!r}.")
        images = self._normalize_input(X, groups, sample_metadata)
        canvases = self._transform_input(images, groups, None)[:]
        class_indices = (
            self._model.predict(canvases).labels[0]
            if label is None
            else np.full(len(canvases), classes.index(label))
        )
        return compute_saliency(self._model, canvases, class_indices, n_steps)

    def plot_saliency(self, images: Any, n: int = 2, *, ax: Axes | None = None) -> Axes:
        """Plot the magnitude of ``compute_saliency`` for typical test cells.

        Parameters
        ----------
        images : list of arrays
            The images that were passed to ``fit``, in the same order.
        n : int, default=2
            The maximum number of cells per class.
        ax : Axes, optional
            By default, a new figure is created.

        Returns
        -------
        Axes
        """
        self._check_has_saliency()
        from nested_decoder._backends.images.saliency import compute_saliency

        assert self.canvas_ is not None
        results = self.results_
        images, rows = collect_sample_rows(results, images)
        # The predictions contain the groups and the metadata for normalize_by.
        images = self._normalize_input([images[i] for i in rows["sample"]], None, rows)
        examples = select_examples(rows, results.classes, n)
        canvases = self.canvas_.render_images(
            [images[index] for index in examples.index]
        )
        class_indices = pd.Index(results.classes).get_indexer(examples["y_pred"])
        saliency = compute_saliency(
            self._model, canvases, class_indices, _PLOT_STEP_COUNT
        )
        return plot_saliency(results, examples, canvases, saliency, ax=ax)

    def _check_has_saliency(self) -> None:
        check_is_fitted(self)
        if (model := self._fitted_params["model"]) in _MODELS_WITHOUT_SALIENCY:
            raise ValueError(
                f"Saliency requires a model that sees pixels, got model={model!r}."
            )

    def _render_figures(self, images: Any) -> Figures:
        if images is None or self.canvas_ is None:
            return {}
        class_count, predictions = len(self.classes_), self.results_.predictions
        plot = partial(self.plot_gallery, images, 6)
        figure_size = (6.0, 2.2 * class_count)
        figures = {"The most confident test cells": render_svg(plot, figure_size)}
        if error_count := (predictions["y_true"] != predictions["y_pred"]).sum():
            plot = partial(self.plot_errors, images, 12)
            figure_size = (7.5, 2.4 * min(3, -(-error_count // 4)))
            figures["The most confident errors"] = render_svg(plot, figure_size)
        if self._fitted_params["model"] not in _MODELS_WITHOUT_SALIENCY:
            cells_per_class = 2 if class_count == 2 else 1
            plot = partial(self.plot_saliency, images, cells_per_class)
            figure_size = (6, 1.3 * cells_per_class * class_count)
            figures["Saliency of the final model"] = render_svg(plot, figure_size)
        return figures

    def _serialize_model(self, state: EstimatorState) -> SerializedModel:
        from safetensors.torch import save

        from nested_decoder._backends.images.state_dict import export_state_dict

        description = {
            "params": select_json_items(self._fitted_params),
            "settings": select_json_items(self._final_settings),
            "tuned": list(self.best_params_),
            "shape": self._input_shape,
            "canvas": self.canvas_ and asdict(self.canvas_),
            "feature_names": self.feature_names_,
            "input_scale": self._input_scale and asdict(self._input_scale),
            "estimator": embed_state(state),
        }
        content = save(export_state_dict(self._model.members))
        return SerializedModel(IMAGE_MODEL_FORMAT, description, content)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save the parameters, all weights and the results, without pickle.

        Parameters
        ----------
        folder : path
            The output directory. It is created if necessary.
        overwrite : bool, default=False
            Whether the files of an earlier ``save`` are replaced.
        """
        super().save(folder, overwrite=overwrite)

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        *,
        device: str = "auto",
        trusted: Sequence[str] = (),
        **params: Any,
    ) -> Self:
        """Load a saved classifier. Nothing is downloaded.

        Parameters
        ----------
        folder : path
            Contains ``model.json``.
        device : str, default="auto"
            The PyTorch device for prediction.
        trusted, **params
            As in :func:`load_estimator`. Pass a custom factory as ``model``.

        Returns
        -------
        NestedImageClassifier
        """
        directory = Path(folder).expanduser()
        model = read_model(directory, IMAGE_MODEL_FORMAT)
        results = NestedResults.load(directory)
        state = extract_state(model.description, results, trusted, params)
        return restore_image_classifier(cls, state, model, device)


def restore_image_classifier(
    classifier_class: type[ClassifierT],
    state: EstimatorState,
    model: SerializedModel,
    device: str,
) -> ClassifierT:
    require_extra("images", *_REQUIRED_MODULES)
    from safetensors.torch import load

    from nested_decoder._backends.images.state_dict import build_models_from_state_dict

    if isinstance(factory := state.params["model"], UnavailableValue):
        raise ValueError(
            "The classifier was fitted with a custom factory; pass model=. "
            f"{factory.reason}"
        )
    state = state._replace(params=state.params | {"device": device})
    classifier = restore_estimator(classifier_class, state)
    description = model.description
    preset = get_preset(factory, state.attributes["final_settings"])
    settings = complete_settings(state, preset.settings)
    canvas, input_scale = description["canvas"], description.get("input_scale")
    classifier.best_params_ = {name: settings[name] for name in description["tuned"]}
    classifier.canvas_ = canvas and Canvas.from_dict(canvas)
    classifier.feature_names_ = description["feature_names"]
    classifier._final_settings = settings
    classifier._input_scale = input_scale and InputScale(**input_scale)
    classifier._input_shape = tuple(description["shape"])
    spec = classifier._make_spec(
        preset,
        classifier._input_shape,
        len(classifier.classes_),
        classifier.results_.settings.get("average_views", False),
    )
    members = build_models_from_state_dict(load(model.content), spec, settings)
    classifier._model = Ensemble(members)
    return classifier


def _describe_model(model: Any, spec: ImageModelSpec) -> str:
    """Return the model's name for ``methods``; for "embedding", also its head."""
    if spec.head == "l2":
        return f"{model} (L2 logistic regression on frozen backbones' pooled outputs)"
    if spec.head == "lda":
        views_text = (
            ", averaged over each image, its three rotations and two flips"
            if spec.averages_features
            else ""
        )
        return (
            f"{model} (shrinkage linear discriminant analysis on the z-scored, pooled "
            "outputs of frozen backbones' last layers and, where available, middle "
            f"layers{views_text})"
        )
    return str(getattr(model, "__name__", model))


def _check_no_confounds(confounds: Any) -> None:
    if confounds is not None:
        raise ValueError(
            "confounds must be None, because they cannot be regressed out of images. "
            "Extract features from the cells, and pass the features and the confounds "
            "to NestedSearchCV."
        )
