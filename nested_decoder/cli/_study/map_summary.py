"""Summarize the searchlights or the regions of all subjects."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from nested_decoder.cli._study.summary import GroupSummary, Section
from nested_decoder.estimators._map_files import load_map
from nested_decoder.inference._group_map import GroupMap, compute_group_map
from nested_decoder.results._maps.brain_map import get_map_data
from nested_decoder.results._maps.data import MapData
from nested_decoder.results._maps.plots import ALPHA
from nested_decoder.results._maps.report import (
    list_nonempty_kinds,
    render_map_figures,
    summarize_map,
)
from nested_decoder.results._plotting.style import format_name
from nested_decoder.results._reporting.figures import (
    render_subject_scores,
)

_DRAW_COUNT = 1000
_CLUSTER_ALPHA = 0.01
_MAX_LISTED_ROW_COUNT = 40


def add_map_results(
    summary: GroupSummary, directories: dict[str, Path], has_aligned_maps: bool
) -> None:
    maps = {subject: load_map(path).data for subject, path in directories.items()}
    first_subject, first_map = next(iter(maps.items()))
    summary.headlines["Subjects"] = str(len(maps))
    if first_map.region_names is not None:
        summary.tables["subject_regions"] = pd.DataFrame(
            [pd.Series(data.scores, data.region_names) for data in maps.values()],
            summary.tables["subjects"].index,
        ).rename(columns=str)
    # Regions correspond by name, and spheres only by position.
    if has_aligned_maps or first_map.region_names is not None:
        group_map = compute_group_map(maps, _DRAW_COUNT, _CLUSTER_ALPHA, 0)
        _add_group_map(summary, group_map, has_aligned_maps)
    else:
        summary.methods.append(f"For subject {first_subject}: {first_map.methods}")
    _add_subjects(summary, maps)


def _add_group_map(
    summary: GroupSummary, group_map: GroupMap, has_aligned_maps: bool
) -> None:
    data, tables = get_map_data(group_map), {}
    summary.headlines |= summarize_map(data)
    summary.remarks += data.notes
    summary.methods.append(data.methods)
    if (regions := group_map.region_table) is not None:
        best_indices = np.argsort(-data.scores, stable=True)[:_MAX_LISTED_ROW_COUNT]
        tables["Regions with the highest scores"] = regions.iloc[best_indices]
    if (clusters := group_map.cluster_table) is not None and len(clusters):
        tables["Largest clusters"] = clusters.head(_MAX_LISTED_ROW_COUNT)
    kinds = list_nonempty_kinds(data) if has_aligned_maps else []
    summary.sections.append(
        Section(
            "Group map",
            "The highest of many scores overstates that location's performance. The "
            "p-values are corrected for the whole map.",
            render_map_figures(data, kinds, "Mean scores"),
            tables,
            {"Interactive maps": "maps/report.html"},
        )
    )
    summary.writers.append(lambda directory: group_map.save(directory / "maps"))


def _add_subjects(summary: GroupSummary, maps: dict[str, MapData]) -> None:
    table = summary.tables["subjects"].assign(
        locations=[len(data.scores) for data in maps.values()],
        highest=[data.scores.max() for data in maps.values()],
        chance=[data.chance for data in maps.values()],
    )
    tests = [data.test for data in maps.values() if data.test is not None]
    if tests:
        table["pvalue"] = [test.pvalues.min() for test in tests]
        significant_count = (table["pvalue"] <= ALPHA).sum()
        summary.headlines[f"Subjects at p ≤ {ALPHA:g}"] = str(significant_count)
    summary.tables["subjects"] = table
    metric = next(iter(maps.values())).scoring
    figure = render_subject_scores(
        table.rename(columns={"highest": "mean"}),
        [test.null_maxima for test in tests],
        metric,
    )
    summary.sections.append(
        Section(
            "Subjects",
            "The highest score of a map exceeds chance even without information, so "
            "only its own null distribution can assess it.",
            {f"Highest test {format_name(metric)} of each subject": figure},
            {"Scores and data": table.rename_axis("subject")},
        )
    )
