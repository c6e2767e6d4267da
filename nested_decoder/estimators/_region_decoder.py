"""The full nested analysis in each region of an atlas."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import run_plan
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.warning_records import WarningRecord, record_warnings
from nested_decoder._utils.progress import make_progress_bar
from nested_decoder._utils.warn import emit_warning
from nested_decoder.estimators._base import tabulate_fit
from nested_decoder.estimators._decoder import (
    fit_mask,
    open_decoder_inputs,
    read_masked_data,
)
from nested_decoder.estimators._map_base import (
    BaseNestedMap,
    MapTask,
    describe_map_task,
    make_sequential_scorer,
)
from nested_decoder.estimators._subset_scorers import SequentialScorer
from nested_decoder.fmri._regions.atlases import Atlas, get_masker_params, open_atlas
from nested_decoder.fmri._regions.geometry import flatten_image, make_image
from nested_decoder.results._chance import compute_chance
from nested_decoder.results._maps.data import MapData
from nested_decoder.results._results import NestedResults


@dataclass(frozen=True, kw_only=True)
class _RegionTask(MapTask):
    scorer: SequentialScorer
    atlas: Atlas
    region_sizes: dict[Any, int]  # of the regions that are not empty
    empty_regions: list[Any]


class NestedRegionDecoder(BaseNestedMap):
    """Run the analysis of :class:`NestedDecoder` in each region, reading images once.

    Parameters
    ----------
    estimator : str or scikit-learn estimator, default="auto"
        As in :class:`NestedSearchCV`; a regressor selects regression.
    atlas : image, path, nilearn atlas, labels masker or dict
        A volume or surface of integer labels, in which 0 is the background, or a dict
        from names to masks, which may overlap. A volume is resampled to the grid of
        the data by nearest neighbor.
    region_names : dict, list, DataFrame or path, optional
        A dict from labels to names, a list in the order of the labels, or a table with
        the columns ``index`` and ``name``. By default the atlas's names, or its labels.
    mask : image or path, optional
        Regions are intersected with it. By default it is computed as in
        :class:`NestedDecoder`.
    scoring : str or callable, default="auto"
        The score of the map, and of tuning. "auto" is ROC AUC, or R² in regression.
    param_grid, screening_percentile, inner_cv, outer_cv, standardize, smoothing_fwhm
        As in :class:`NestedDecoder`, as are the other parameters.

    Attributes
    ----------
    region_scores_ : DataFrame
        The mean outer test scores, with a row per region and a column per metric.
    region_results_ : dict
        The :class:`NestedResults` of each region, by name.
    empty_regions_ : list
        The regions without a voxel or vertex that varies inside ``mask``.
    scores_img_ : image
        The score of each region. Where regions overlap, it shows the smallest one.
    mask_img_, classes_
        As in :class:`NestedDecoder`.
    """

    _default_scoring = "roc_auc"
    _fits_final_model = True
    _saved_attributes = (*BaseNestedMap._saved_attributes, "empty_regions_")

    def __init__(
        self,
        estimator: Any = "auto",
        atlas: Any = None,
        region_names: Any = None,
        *,
        mask: Any = None,
        param_grid: Any = None,
        screening_percentile: Any = "auto",
        inner_cv: Any = None,
        outer_cv: Any = None,
        cv: Any = None,
        scoring: Any = "auto",
        pos_label: Any = None,
        class_weight: Any = None,
        standardize: bool | str = True,
        estimator_args: dict[str, Any] | None = None,
        smoothing_fwhm: Any = None,
        target_affine: Any = None,
        target_shape: Any = None,
        mask_strategy: str = "background",
        low_pass: float | None = None,
        high_pass: float | None = None,
        t_r: float | None = None,
        n_jobs: int | None = 1,
        verbose: int = 0,
        checkpoint: Any = None,
        device: Any = "auto",
    ) -> None:
        self.estimator = estimator
        self.atlas = atlas
        self.region_names = region_names
        self.mask = mask
        self.param_grid = param_grid
        self.screening_percentile = screening_percentile
        self.inner_cv = inner_cv
        self.outer_cv = outer_cv
        self.cv = cv
        self.scoring = scoring
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.standardize = standardize
        self.estimator_args = estimator_args
        self.smoothing_fwhm = smoothing_fwhm
        self.target_affine = target_affine
        self.target_shape = target_shape
        self.mask_strategy = mask_strategy
        self.low_pass = low_pass
        self.high_pass = high_pass
        self.t_r = t_r
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.checkpoint = checkpoint
        self.device = device

    def _get_inherited_params(self) -> dict[str, Any]:
        """Return the parameters of a labels masker that this estimator leaves unset."""
        params = get_masker_params(self.atlas)
        return {
            name: value for name, value in params.items() if getattr(self, name) is None
        }

    def _make_task(self, inputs: FitInputs) -> MapTask:
        decoder = self._make_decoder(**self._get_inherited_params())
        images, config = open_decoder_inputs(decoder, inputs)
        atlas = open_atlas(self.atlas, self.region_names, images[0])
        extractor = fit_mask(decoder, images, config)
        mask = extractor.masker.mask_img_
        regions = atlas.find_regions(mask)
        _check_any_region(regions)
        data = read_masked_data(decoder, images, config, extractor)
        is_variable = np.ptp(data.matrices[0], axis=0) > 0
        empty_regions = [
            name for name, columns in regions.items() if not is_variable[columns].any()
        ]
        regions = {name: regions[name] for name in regions if name not in empty_regions}
        _check_any_region(regions)
        sizes = {name: len(columns) for name, columns in regions.items()}
        members = np.concatenate(list(regions.values()))
        subsets = sparse.csr_array(
            (
                np.ones(len(members), dtype=bool),
                members,
                np.cumsum([0, *sizes.values()]),
            ),
            (len(regions), len(is_variable)),
        )
        scorer = make_sequential_scorer(decoder, data, subsets, 1)
        example_task = scorer.make_subset_task(0)
        notes = list(example_task.notes)
        if empty_regions:
            notes.append(
                f"Regions without data inside mask are omitted: {empty_regions}."
            )
            emit_warning(notes[-1])
        return _RegionTask(
            design=config.design,
            scorer=scorer,
            subset_order=np.arange(len(regions)),
            index_img=_make_index_image(list(regions.values()), mask),
            mask_img=mask,
            example_task=example_task,
            make_candidates=example_task.make_candidates,
            subsets_text=f"{len(regions)} regions of {min(sizes.values())} to "
            f"{max(sizes.values())} features",
            notes=notes,
            atlas=atlas,
            region_sizes=sizes,
            empty_regions=empty_regions,
        )

    def _run_task(self, task: _RegionTask, runner: Runner) -> None:
        outputs = Runner(runner.cluster).map(
            partial(_fit_region, task.scorer, task.metadata, self.checkpoint),
            task.subset_order.tolist(),
            task.scorer.get_schedule().local_map,
        )
        region_results = {}
        warning_records: dict[WarningRecord, None] = {}
        with make_progress_bar(
            len(task.region_sizes), "Regions", self.verbose
        ) as progress_bar:
            for name, (results, records) in zip(
                task.region_sizes, outputs, strict=True
            ):
                region_results[name] = results
                warning_records |= dict.fromkeys(records)
                progress_bar.update()
        for record in warning_records:
            emit_warning(record.message, record.category)
        table = pd.DataFrame(
            [results.test_scores.mean() for results in region_results.values()]
        )
        scoring = task.design.scoring.name
        variable_names = ("C", "alpha", "shrinkage") * (self.param_grid is None)
        self._map_data = MapData(
            task.index_img,
            table[scoring].to_numpy(),
            scoring,
            compute_chance(results, scoring),
            describe_map_task(task, variable_names),
            task.notes + [record.message for record in warning_records],
            list(region_results),
            {"n_features": np.array(list(task.region_sizes.values()))}
            | {name: column.to_numpy() for name, column in table.items()},
        )
        self._fitted_params = (
            self.get_params(deep=False)
            | self._get_inherited_params()
            | {"atlas": task.atlas.images, "region_names": task.atlas.names}
        )
        self.region_results_ = region_results
        self.empty_regions_ = task.empty_regions

    @property
    def region_scores_(self) -> pd.DataFrame:
        """The mean outer test scores, with a row per region and a column per metric."""
        table = self._get_map_data().make_region_table()
        assert table is not None
        return table.drop(columns="n_features")


def _check_any_region(regions: dict[Any, np.ndarray]) -> None:
    if not any(map(len, regions.values())):
        raise ValueError(
            "No region of atlas has data inside mask. Check that atlas is in the same "
            "space as X."
        )


def _make_index_image(regions: list[np.ndarray], mask: Any) -> Any:
    elements = np.flatnonzero(in_mask := flatten_image(mask))
    indices = np.full(len(in_mask), -1, np.int32)
    for index in np.argsort([-len(columns) for columns in regions], stable=True):
        indices[elements[regions[index]]] = index
    return make_image(indices, mask)


def _fit_region(
    scorer: SequentialScorer, metadata: Any, checkpoint: Any, index: int
) -> tuple[NestedResults, list[WarningRecord]]:
    with record_warnings() as warning_records:
        task = replace(scorer.make_subset_task(index), metadata=metadata)
        runner, design = Runner.create(checkpoint), task.design
        result, baseline_result = (
            model
            and run_plan(
                design.plan,
                design.samples.labels,
                *model,
                design.scoring,
                runner,
                verbose=None,
            )
            for model in ((task.backend, task.make_candidates), task.confound_baseline)
        )
        assert result is not None
        results = tabulate_fit(task, result, baseline_result)
    return results, warning_records
