"""The permutation test of a searchlight or of regions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from sklearn.base import clone

from nested_decoder._engine.feature_subsets import score_all_subsets
from nested_decoder._engine.plan import Plan
from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import Labeling
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.warning_records import WarningRecord
from nested_decoder._utils.progress import make_progress_bar
from nested_decoder._utils.warn import emit_warning
from nested_decoder.estimators._base import ValidationDesign
from nested_decoder.estimators._loading import restore_map
from nested_decoder.estimators._map_base import (
    BaseNestedMap,
    get_saved_map,
    prepare_map_fit,
    run_map_fit,
)
from nested_decoder.estimators._map_files import load_map, save_map
from nested_decoder.inference._map_correction import (
    check_cluster_alpha,
    compute_map_test,
    describe_correction,
)
from nested_decoder.inference._relabeling import (
    PermutationOptions,
    Relabeler,
    make_checked_shuffle,
)
from nested_decoder.inference._shuffles import SCHEME_DESCRIPTIONS, Shuffle
from nested_decoder.results._maps.brain_map import BrainMap, get_map_data
from nested_decoder.results._maps.data import MapData

# Permutations within the folds must allow a p-value this many times smaller than
# n_permutations does.
_MIN_RESOLUTION_FACTOR = 10


class MapPermutationResult(BrainMap):
    """Result of ``permutation_test`` for a searchlight or for regions.

    Every p-value is corrected for the whole map.

    Attributes
    ----------
    estimator : NestedSearchLight or NestedRegionDecoder
        A clone of the estimator, fitted on the true labels.
    """

    def __init__(self, estimator: Any, data: MapData) -> None:
        super().__init__(data)
        self.estimator = estimator

    @property
    def pvalue(self) -> float:
        """The p-value of the highest score, for information anywhere in the map."""
        assert self._data.test is not None
        return float(self._data.test.pvalues.min())

    def save(self, directory: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the maps, the tables, the report, the estimator and the null maps.

        Parameters
        ----------
        directory : path
            It is created if necessary.
        overwrite : bool, default=False
            Whether the files of an earlier ``save`` are replaced.
        """
        saved = get_saved_map(self.estimator)
        untested = {"methods": saved.data.methods, "notes": saved.data.notes}
        attributes = saved.attributes | {"untested": untested}
        save_map(
            replace(saved, data=self._data, attributes=attributes), directory, overwrite
        )

    @classmethod
    def load(
        cls, directory: str | PathLike[str], *, trusted: Sequence[str] = ()
    ) -> MapPermutationResult:
        """Load the output of ``save``, or of a command with ``--permutations``.

        Parameters
        ----------
        directory : path
        trusted : list of str, optional
            As in :func:`load_estimator`.

        Returns
        -------
        MapPermutationResult
        """
        saved = load_map(directory, trusted)
        if saved.data.test is None:
            raise ValueError(
                f"The map in {directory} has no permutation test. Use load_estimator."
            )
        return cls(restore_map(saved, trusted, {}), saved.data)


def run_map_permutations(
    estimator: BaseNestedMap,
    inputs: FitInputs,
    options: PermutationOptions,
    cluster_alpha: float,
    n_jobs: int | None,
) -> MapPermutationResult:
    check_cluster_alpha(cluster_alpha)
    fitted_estimator = clone(estimator).set_params(
        n_jobs=estimator.n_jobs if n_jobs is None else n_jobs
    )
    runner = Runner.create(estimator.checkpoint)
    task = prepare_map_fit(fitted_estimator, inputs)
    shuffle, notes = make_checked_shuffle(
        task.design, task.metadata, options, in_time_order=True
    )
    restricted_shuffle = _restrict_to_folds(
        shuffle, task.design, options.n_permutations
    )
    run_map_fit(fitted_estimator, task, runner)
    data = get_map_data(fitted_estimator)
    relabeler = Relabeler(task.design, shuffle, options.seed)
    warning_records: dict[WarningRecord, None] = {}

    def draw_labeling(index: int, plans: dict[bytes, Plan]) -> Labeling:
        if restricted_shuffle is not None:
            rng = np.random.default_rng([options.seed, index])
            return Labeling(task.design.plan, restricted_shuffle.draw(rng))
        plan, labels = relabeler.draw(index)
        # Equal plans become one object, so that their labels share factorizations.
        return Labeling(
            plans.setdefault(_assign_roles(plan, len(labels)).tobytes(), plan), labels
        )

    def compute_null_maps(batch: slice) -> np.ndarray:
        plans: dict[bytes, Plan] = {}
        labelings = [
            draw_labeling(index, plans) for index in range(batch.start, batch.stop)
        ]
        result = score_all_subsets(
            task.scorer, task.subset_order, labelings, runner, progress_bar, np.float32
        )
        warning_records.update(dict.fromkeys(result.warnings))
        return result.scores

    total = options.n_permutations * len(data.scores)
    with make_progress_bar(total, "Permuted fits", estimator.verbose) as progress_bar:
        test = compute_map_test(
            data, compute_null_maps, options.n_permutations, cluster_alpha
        )
    for record in warning_records:
        notes.append(f"On permuted labels: {record.message}")
        emit_warning(notes[-1], record.category)
    scheme_text = (
        SCHEME_DESCRIPTIONS[shuffle.scheme]
        + ", within strata" * (options.strata is not None)
        + ", within folds" * (restricted_shuffle is not None)
    )
    methods = (
        f"{data.methods} The whole procedure was rerun on {options.n_permutations} "
        f"permutations of the labels ({scheme_text}; seed {options.seed}), each shared "
        f"by all locations. {describe_correction(test, cluster_alpha)}"
    )
    return MapPermutationResult(
        fitted_estimator,
        replace(data, test=test, methods=methods, notes=data.notes + notes),
    )


def _assign_roles(plan: Plan, row_count: int) -> np.ndarray:
    """Return the role of each row in each bag and test set of the outer searches."""
    row_sets = [
        rows
        for search in plan.outer
        for fold in (search.outer, *search.inner)
        for rows in (fold.test, *fold.bags)
    ]
    return np.array(
        [np.bincount(rows, minlength=row_count) for rows in row_sets], np.uint8
    )


def _restrict_to_folds(
    shuffle: Shuffle, design: ValidationDesign, permutation_count: int
) -> Shuffle | None:
    """Return a shuffle among the units that have the same role in every fold.

    Stratified folds would otherwise change with each permutation, and share no work.
    The test stays exact, since these permutations are symmetries of the design. The
    result is None if the folds do not change, or if too few permutations would remain.
    """
    is_stratified = any(splitter.uses_labels for splitter in design.splitters)
    moves_labels_between_folds = (
        shuffle.scheme == "groups" or design.samples.groups is None
    )
    if not (is_stratified and moves_labels_between_folds) or shuffle.scheme == "shifts":
        return None
    roles = _assign_roles(design.plan, len(shuffle.labels))
    strata: dict[tuple[int, bytes], list[np.ndarray]] = {}
    for index, units in enumerate(shuffle.strata):
        for unit in units:
            if np.ptp(roles[:, unit], axis=1).any():
                return None
            strata.setdefault((index, roles[:, unit[0]].tobytes()), []).append(unit)
    restricted = replace(shuffle, strata=list(strata.values()))
    has_resolution = (
        restricted.min_pvalue * permutation_count * _MIN_RESOLUTION_FACTOR <= 1
    )
    return restricted if has_resolution else None
