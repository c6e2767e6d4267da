"""The base class of the estimators that decode many subsets of the brain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nested_decoder._backends.protocol import TrainingSet
from nested_decoder._engine.dry_run import describe_plan
from nested_decoder._engine.feature_subsets import SubsetScorer
from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import CandidateFactory
from nested_decoder._execution.runner import Runner
from nested_decoder._utils.metadata import check_metadata
from nested_decoder.estimators._base import (
    FitTask,
    ValidationDesign,
    collect_design_settings,
)
from nested_decoder.estimators._decoder import (
    BaseNestedDecoder,
    MaskedData,
    NestedDecoder,
    NestedDecoderRegressor,
    make_column_task,
    open_decoder_inputs,
)
from nested_decoder.estimators._map_files import SavedMap, save_map
from nested_decoder.estimators._persistence import get_class_name
from nested_decoder.estimators._registry import is_regression_estimator
from nested_decoder.estimators._subset_scorers import SequentialScorer
from nested_decoder.results._maps.brain_map import MapMethods
from nested_decoder.results._maps.data import MapData
from nested_decoder.results._maps.methods import describe_map


@dataclass(frozen=True, kw_only=True)
class MapTask:
    """A validated analysis of spheres or regions."""

    design: ValidationDesign
    scorer: SubsetScorer
    subset_order: np.ndarray
    index_img: Any  # as in MapData
    mask_img: Any
    example_task: FitTask  # of one subset
    make_candidates: CandidateFactory
    subsets_text: str
    notes: list[str]
    metadata: Any = None


class BaseNestedMap(MapMethods, BaseEstimator):
    """A subclass converts its input to a task, and the task to a map."""

    estimator: Any
    checkpoint: Any
    verbose: Any
    n_jobs: Any
    mask_img_: Any
    _map_data: MapData
    _fitted_params: dict[str, Any]
    _default_scoring: ClassVar[str]
    _fits_final_model: ClassVar[bool]
    # Without their underscores, these names are keys of map.json.
    _saved_attributes: ClassVar[tuple[str, ...]] = ("mask_img_", "classes_")

    def _make_task(self, inputs: FitInputs) -> MapTask:
        raise NotImplementedError

    def _run_task(self, task: Any, runner: Runner) -> None:
        """Score the true labels, and set the subclass's fitted attributes."""
        raise NotImplementedError

    def _make_decoder(self, **overrides: Any) -> BaseNestedDecoder:
        """Return the decoder that each subset runs, with the parameters in common."""
        is_regression = is_regression_estimator(self.estimator)
        decoder = NestedDecoderRegressor() if is_regression else NestedDecoder()
        params = self.get_params(deep=False) | overrides
        for name in ("pos_label", "class_weight") * is_regression:
            if params[name] is not None:
                raise ValueError(
                    f"{name} must be None in regression, got {params[name]!r}."
                )
        if params["scoring"] == "auto":
            params["scoring"] = "r2" if is_regression else self._default_scoring
        names = decoder.get_params(deep=False).keys() & params.keys()
        return decoder.set_params(**{name: params[name] for name in names})

    def _get_map_data(self) -> MapData:
        check_is_fitted(self)
        return self._map_data

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_map_data")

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
        """Run the nested analysis in each sphere or region.

        Parameters
        ----------
        X, y, groups, confounds, sample_metadata, train_samples, test_samples
            As in :meth:`NestedDecoder.fit`.
        holdout_groups : group or list of groups, optional
            Groups that score the final model of each region. A searchlight has none.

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
        run_map_fit(self, prepare_map_fit(self, inputs), runner)
        return self

    def dry_run(self, X: Any, y: Any, groups: Any = None, **fit_arguments: Any) -> str:
        """Read and validate the input as ``fit`` does, without fitting a model.

        Parameters
        ----------
        X, y, groups, **fit_arguments
            As in ``fit``.

        Returns
        -------
        str
            The groups of every split, and the number of fits per location.
        """
        task = prepare_map_fit(self, FitInputs(X, y, groups, **fit_arguments))
        plan_text = describe_plan(
            task.design.plan,
            task.design.samples,
            task.make_candidates,
            self._fits_final_model,
        )
        return "\n".join([f"{plan_text}, in each of {task.subsets_text}", *task.notes])

    @property
    def scores_img_(self) -> Any:
        """The image of the mean test scores. It is 0 where nothing was scored."""
        data = self._get_map_data()
        return data.make_value_image(data.scores, 0)

    def save(self, directory: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the map as NIfTI or GIFTI, its tables, the report, and the estimator.

        Parameters
        ----------
        directory : path
            It is created if necessary. :func:`load_estimator` reads it.
        overwrite : bool, default=False
            Whether the files of an earlier ``save`` are replaced.
        """
        save_map(get_saved_map(self), directory, overwrite)


def validate_map_inputs(estimator: BaseNestedMap, inputs: FitInputs) -> None:
    """Raise the errors of ``fit`` that are found without reading image data."""
    open_decoder_inputs(estimator._make_decoder(), inputs)


def prepare_map_fit(estimator: BaseNestedMap, inputs: FitInputs) -> MapTask:
    task = estimator._make_task(inputs)
    return replace(
        task, metadata=check_metadata(inputs.sample_metadata, len(task.design.samples))
    )


def run_map_fit(estimator: BaseNestedMap, task: MapTask, runner: Runner) -> None:
    estimator._run_task(task, runner)
    estimator.mask_img_ = task.mask_img
    if not task.design.samples.is_regression:
        estimator.classes_ = task.design.samples.classes


def make_sequential_scorer(
    decoder: BaseNestedDecoder,
    data: MaskedData,
    subsets: sparse.csr_array,
    subsets_per_task: int,
) -> SequentialScorer:
    # Subsets run in parallel, and these parameters would invalidate a checkpoint.
    params = decoder.get_params(deep=False) | {
        "n_jobs": 1,
        "verbose": 0,
        "checkpoint": None,
        "mask": None,
    }
    make_task = partial(make_column_task, type(decoder)(**params), data)
    return SequentialScorer(make_task, subsets, subsets_per_task, decoder.n_jobs)


def describe_map_task(task: MapTask, variable_names: Sequence[str]) -> str:
    """``variable_names`` lists the parameters whose range depends on the subset."""
    design = task.design
    rows = design.plan.final.outer.train
    candidates = task.make_candidates(TrainingSet(rows, design.samples.labels[rows]))
    return describe_map(
        task.example_task.settings | collect_design_settings(design),
        design.samples.classes.tolist(),
        task.subsets_text,
        {
            name: []
            if name in variable_names
            else [repr(item.params[name]) for item in candidates]
            for name in candidates[0].params
            if design.plan.final.inner
        },
        design.scoring.name,
        len(design.plan.outer),
    )


def get_saved_map(estimator: BaseNestedMap) -> SavedMap:
    return SavedMap(
        estimator._get_map_data(),
        get_class_name(type(estimator)),
        estimator._fitted_params
        | {
            "checkpoint": None,
            "device": str(estimator._fitted_params["device"] or "auto"),
        },
        {
            name.strip("_"): getattr(estimator, name)
            for name in estimator._saved_attributes
            if hasattr(estimator, name)
        },
        list(getattr(estimator, "region_results_", {}).values()),
    )


def restore_map_estimator(
    estimator_class: type[BaseNestedMap], saved: SavedMap, params: dict[str, Any]
) -> BaseNestedMap:
    estimator = estimator_class(**saved.params | params)
    estimator._fitted_params = estimator.get_params(deep=False)
    # The sentences and the notes of a permutation test are not the estimator's.
    estimator._map_data = replace(
        saved.data, test=None, **saved.attributes.get("untested", {})
    )
    for name in estimator._saved_attributes:
        if name.strip("_") in saved.attributes:
            setattr(estimator, name, saved.attributes[name.strip("_")])
    if saved.data.region_names is not None:
        estimator.region_results_ = dict(
            zip(saved.data.region_names, saved.region_results, strict=True)
        )
    return estimator
