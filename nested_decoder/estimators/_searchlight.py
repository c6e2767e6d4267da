"""A searchlight that is tuned inside its cross-validation folds."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from nilearn.surface import SurfaceImage

from nested_decoder._backends.predictions import decode_labels
from nested_decoder._backends.protocol import Candidate
from nested_decoder._engine.feature_subsets import score_all_subsets
from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import Labeling
from nested_decoder._execution.runner import Runner
from nested_decoder._utils.progress import make_progress_bar
from nested_decoder._utils.validation import check_positive
from nested_decoder._utils.warn import emit_warning
from nested_decoder.estimators._base import ValidationDesign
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
from nested_decoder.estimators._matrix import MatrixConfig
from nested_decoder.estimators._standardize import zscore_groups
from nested_decoder.estimators._subset_scorers import VectorizedScorer, is_vectorizable
from nested_decoder.fmri._regions.alignment import align_labels, open_label_image
from nested_decoder.fmri._regions.geometry import flatten_image, make_image
from nested_decoder.fmri._regions.spheres import find_spheres, order_by_proximity
from nested_decoder.results._chance import compute_chance_level
from nested_decoder.results._maps.data import MapData

_SHRINKAGES = (0.9, 0.5, 0.1)
# In units of the number of training samples. Classification uses the middle three,
# which are about equivalent to the shrinkages.
_RELATIVE_ALPHAS = (100, 10, 1, 0.1, 0.01)
_SPHERES_PER_SEQUENTIAL_TASK = 16


class NestedSearchLight(BaseNestedMap):
    """Decode a sphere around each voxel or vertex, with nested cross-validation.

    Each sphere is scaled and tuned on its own training folds, without screening.

    Parameters
    ----------
    estimator : str or scikit-learn estimator, default="lda"
        As in :class:`NestedSearchCV`; a regressor selects regression. "lda",
        "ridge_classifier" and "ridge" are vectorized across spheres and permutations.
        Any other estimator is fitted one sphere at a time.
    mask : image or path, optional
        The voxels or vertices that spheres may contain. By default it is computed as
        in :class:`NestedDecoder`.
    process_mask : image or path, optional
        The centers of the spheres. By default ``mask``.
    radius : float, default=6.0
        In millimeters. On a surface, it is measured along the edges of the mesh.
    param_grid : dict or list of dicts, optional
        By default, "lda" tunes ``shrinkage`` over 0.9, 0.5 and 0.1, and the ridge
        models tune ``alpha`` around the number of samples.
    scoring : str or callable, default="auto"
        The score of the map, and of tuning. "auto" is accuracy, or R² in regression.
    smoothing_fwhm : float, optional
        In millimeters.
    inner_cv, outer_cv, standardize, pos_label, class_weight, estimator_args
        As in :class:`NestedDecoder`, as are ``target_affine``, ``target_shape``,
        ``mask_strategy``, ``low_pass``, ``high_pass``, ``t_r``, ``n_jobs``,
        ``verbose``, ``checkpoint`` and ``device``.

    Attributes
    ----------
    scores_img_ : image
        The mean outer test score of the sphere around each center.
    sphere_sizes_ : ndarray
        The number of voxels or vertices in each sphere.
    mask_img_, classes_
        As in :class:`NestedDecoder`.
    """

    _default_scoring = "accuracy"
    _fits_final_model = False
    _saved_attributes = (*BaseNestedMap._saved_attributes, "sphere_sizes_")

    def __init__(
        self,
        estimator: Any = "lda",
        mask: Any = None,
        process_mask: Any = None,
        radius: float = 6.0,
        *,
        param_grid: Any = None,
        inner_cv: Any = None,
        outer_cv: Any = None,
        scoring: Any = "auto",
        pos_label: Any = None,
        class_weight: Any = None,
        standardize: bool | str = True,
        estimator_args: dict[str, Any] | None = None,
        smoothing_fwhm: float | None = None,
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
        self.mask = mask
        self.process_mask = process_mask
        self.radius = radius
        self.param_grid = param_grid
        self.inner_cv = inner_cv
        self.outer_cv = outer_cv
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

    def _make_decoder(self, **overrides: Any) -> Any:
        check_positive("radius", self.radius)
        if np.iterable(self.smoothing_fwhm):
            raise ValueError(
                "A searchlight does not tune smoothing_fwhm, which must be a number; "
                f"got {self.smoothing_fwhm!r}."
            )
        return super()._make_decoder(screening_percentile=None, **overrides)

    def _make_task(self, inputs: FitInputs) -> MapTask:
        decoder = self._make_decoder()
        images, config = open_decoder_inputs(decoder, inputs)
        if config.design.samples.holdout_mask.any():
            raise ValueError(
                "holdout_groups score a final model, which a searchlight does not "
                "have. Drop those samples, or pass them as test_samples."
            )
        extractor = fit_mask(decoder, images, config)
        mask = extractor.masker.mask_img_
        is_center = flatten_image(mask) != 0
        if self.process_mask is not None:
            image = open_label_image(self.process_mask, images[0], "process_mask")
            is_center = align_labels(image, mask, "process_mask") != 0
            if not is_center.any():
                raise ValueError("process_mask is empty on the grid of mask.")
        centers = np.flatnonzero(is_center)
        spheres = find_spheres(mask, centers, self.radius)
        sizes = np.diff(spheres.indptr)
        data = read_masked_data(decoder, images, config, extractor)
        scorer = make_sequential_scorer(
            decoder, data, spheres, _SPHERES_PER_SEQUENTIAL_TASK
        )
        example_task = scorer.make_subset_task(int(sizes.argmax()))
        unit = "vertices" if isinstance(mask, SurfaceImage) else "voxels"
        notes = list(example_task.notes)
        if sizes.max() == 1:
            notes.append(
                f"radius={self.radius:g} is in millimeters, and is below the distance "
                f"between {unit}, so each sphere has only one."
            )
            emit_warning(notes[-1])
        indices = np.where(is_center, is_center.cumsum() - 1, -1).astype(np.int32)
        task = MapTask(
            design=config.design,
            scorer=scorer,
            subset_order=order_by_proximity(mask, centers),
            index_img=make_image(indices, mask),
            mask_img=mask,
            example_task=example_task,
            make_candidates=example_task.make_candidates,
            subsets_text=f"{len(centers)} searchlight spheres with a radius of "
            f"{self.radius:g} mm{' along the mesh' * (unit == 'vertices')} "
            f"(median {np.median(sizes):g} {unit})",
            notes=notes,
        )
        if not is_vectorizable(config.grid):
            return task
        X, candidates = data.matrices[0], _make_candidates(config)
        if config.standardize == "group":
            X = zscore_groups(X, config.design.samples.groups)
        return replace(
            task,
            scorer=VectorizedScorer(
                X, spheres, config, candidates, self.device, self.n_jobs
            ),
            make_candidates=lambda _: candidates,
        )

    def _run_task(self, task: Any, runner: Runner) -> None:
        design = task.design
        labelings = [Labeling(design.plan, design.samples.labels)]
        with make_progress_bar(
            len(task.subset_order), "Spheres", self.verbose
        ) as progress_bar:
            result = score_all_subsets(
                task.scorer, task.subset_order, labelings, runner, progress_bar
            )
        for record in result.warnings:
            emit_warning(record.message, record.category)
        is_variable = self.param_grid is None and not isinstance(
            task.scorer, VectorizedScorer
        )
        self._map_data = MapData(
            task.index_img,
            result.scores[0],
            design.scoring.name,
            _compute_chance(design),
            describe_map_task(task, ("C", "alpha") * is_variable),
            task.notes + [record.message for record in result.warnings],
        )
        self._fitted_params = self.get_params(deep=False)
        self.sphere_sizes_ = np.diff(task.scorer.subsets.indptr)


def _make_candidates(config: MatrixConfig) -> list[Candidate]:
    """Return few candidates, since tuning is noisy in a sphere."""
    values = list(_SHRINKAGES)
    if not config.grid.spec.is_lda:
        decade = round(math.log10(len(config.design.plan.final.outer.train)))
        is_regression = config.design.samples.is_regression
        factors = _RELATIVE_ALPHAS if is_regression else _RELATIVE_ALPHAS[1:-1]
        values = [float(f"{factor}e{decade}") for factor in factors]
    return config.grid.make_candidates([None], lambda *_: values)


def _compute_chance(design: ValidationDesign) -> float:
    samples, positive_index = design.samples, design.scoring.positive_index
    table = pd.concat(
        pd.DataFrame(
            {
                "outer_fold": index,
                "y_true": decode_labels(
                    samples.labels[search.outer.test], samples.classes
                ),
            }
        )
        for index, search in enumerate(design.plan.outer)
    )
    classes = samples.classes.tolist()
    pos_label = None if positive_index is None else classes[positive_index]
    return compute_chance_level(table, classes, pos_label, design.scoring.name)
