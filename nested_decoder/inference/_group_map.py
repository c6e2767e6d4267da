"""The mean map over subjects, tested by combinations of their permutations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from os import PathLike
from typing import Any

import numpy as np

from nested_decoder.estimators._map_files import SavedMap, load_map, save_map
from nested_decoder.fmri._regions.geometry import (
    flatten_image,
    has_same_elements,
    make_image,
)
from nested_decoder.inference._map_correction import (
    check_cluster_alpha,
    compute_map_test,
    describe_correction,
)
from nested_decoder.results._maps.brain_map import BrainMap
from nested_decoder.results._maps.data import MapData


class GroupMap(BrainMap):
    """Result of ``Cohort.compute_group_map``.

    It covers the locations that every subject has. Its p-values are corrected for the
    whole map, and are None unless the subjects have permutation tests.
    """

    def save(self, directory: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the maps as NIfTI or GIFTI, the tables and the report.

        Parameters
        ----------
        directory : path
            It is created if necessary.
        overwrite : bool, default=False
            Whether the files of an earlier ``save`` are replaced.
        """
        save_map(SavedMap(self._data), directory, overwrite)

    @classmethod
    def load(cls, directory: str | PathLike[str]) -> GroupMap:
        """Load the output of ``save``.

        Parameters
        ----------
        directory : path

        Returns
        -------
        GroupMap
        """
        saved = load_map(directory)
        if saved.class_name is not None:
            raise ValueError(
                f"{directory} contains a {saved.class_name}, not a group map. Use "
                "load_estimator."
            )
        return cls(saved.data)


def compute_group_map(
    subjects: Mapping[Any, MapData],
    n_draws: int,
    cluster_alpha: float,
    random_state: int | None,
) -> GroupMap:
    check_cluster_alpha(cluster_alpha)
    if n_draws < 1:
        raise ValueError(f"n_draws must be at least 1, got {n_draws!r}.")
    maps = list(subjects.values())
    if len({data.region_names is None for data in maps}) > 1:
        raise ValueError("The subjects must all have searchlights, or all regions.")
    untested = [name for name, data in subjects.items() if data.test is None]
    if 0 < len(untested) < len(maps):
        raise ValueError(
            "A group map requires a permutation_test result for every subject or for "
            f"none; those of {untested} are missing."
        )
    match_locations = _match_spheres if maps[0].region_names is None else _match_regions
    group, indices = match_locations(subjects)
    pairs = list(zip(maps, indices, strict=True))
    if not len(indices[0]):
        raise ValueError("The subjects have no sphere or region in common.")
    group = replace(
        group,
        scores=np.mean([data.scores[index] for data, index in pairs], axis=0),
        chance=float(np.mean([data.chance for data in maps])),
        methods=f"Scores were averaged over {len(maps)} subjects, at the "
        f"{len(indices[0])} locations that all of them have.",
        region_columns={
            name: np.mean(
                [data.region_columns[name][index] for data, index in pairs], axis=0
            )
            for name in maps[0].region_columns
        },
        test=None,
    )
    if "n_features" in (columns := group.region_columns):
        columns["n_features"] = columns["n_features"].round().astype(int)
    first_methods = f"For subject {next(iter(subjects))}: {maps[0].methods}"
    if untested:
        return GroupMap(replace(group, methods=f"{group.methods} {first_methods}"))
    rng = np.random.default_rng(random_state)

    def compute_null_maps(batch: slice) -> np.ndarray:
        total = np.zeros((batch.stop - batch.start, len(group.scores)), np.float32)
        for data, index in pairs:
            assert data.test is not None
            # The true map is one of the permutations, which makes the test exact.
            pool = np.vstack(
                [data.scores[index], data.test.null_maps[:, index]], dtype=np.float32
            )
            for row, choice in zip(
                total, rng.integers(len(pool), size=len(total)), strict=True
            ):
                row += pool[choice]
        total /= len(pairs)
        return total

    test = compute_map_test(group, compute_null_maps, n_draws, cluster_alpha)
    methods = (
        f"{group.methods} Each of {n_draws} null maps was the mean of one randomly "
        "drawn permutation map per subject, which tests the "
        "hypothesis that no subject has information. "
        f"{describe_correction(test, cluster_alpha)} "
        f"{first_methods}"
    )
    test.null_maps = test.null_maps[:0]
    return GroupMap(replace(group, test=test, methods=methods))


def _match_spheres(subjects: Mapping[Any, MapData]) -> tuple[MapData, list[np.ndarray]]:
    """Return the layout of the group map, and each subject's indices for it."""
    (first_name, first), *_ = subjects.items()
    for name, data in subjects.items():
        if not has_same_elements(data.index_img, first.index_img):
            raise ValueError(
                f"The maps of the subjects {first_name!r} and {name!r} have different "
                "grids or meshes. Fit all subjects in one space and resolution."
            )
    indices = [flatten_image(data.index_img) for data in subjects.values()]
    is_common = reduce(np.minimum, indices) >= 0
    group_indices = np.where(is_common, is_common.cumsum() - 1, -1).astype(np.int32)
    omitted_count = (reduce(np.maximum, indices) >= 0).sum() - is_common.sum()
    note = f"{omitted_count} centers are omitted, because some subjects lack them."
    layout = replace(
        first,
        index_img=make_image(group_indices, first.index_img),
        notes=[note] if omitted_count else [],
    )
    return layout, [index[is_common] for index in indices]


def _match_regions(subjects: Mapping[Any, MapData]) -> tuple[MapData, list[np.ndarray]]:
    maps = list(subjects.values())
    lookups = [
        {name: index for index, name in enumerate(data.region_names or [])}
        for data in maps
    ]
    all_names = list(dict.fromkeys(name for lookup in lookups for name in lookup))
    names = [name for name in all_names if all(name in lookup for lookup in lookups)]
    indices = [np.array([lookup[name] for name in names], int) for lookup in lookups]
    index_img = None
    if all(has_same_elements(data.index_img, maps[0].index_img) for data in maps):
        # An element displays the region to which most subjects assign it.
        assignments = []
        for data, index in zip(maps, indices, strict=True):
            table = np.full(len(data.scores) + 1, -1, np.int32)
            table[index] = np.arange(len(index))
            assignments.append(table[flatten_image(data.index_img)])
        medians = np.sort(assignments, axis=0)[len(maps) // 2]
        has_majority = 2 * (np.array(assignments) == medians).sum(axis=0) >= len(maps)
        index_img = make_image(np.where(has_majority, medians, -1), maps[0].index_img)
    omitted = [name for name in all_names if name not in names]
    note = f"These regions are omitted, because some subjects lack them: {omitted}."
    layout = replace(
        maps[0],
        index_img=index_img,
        region_names=names,
        notes=[note] if omitted else [],
    )
    return layout, indices
