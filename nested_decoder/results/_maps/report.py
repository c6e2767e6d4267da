"""The HTML report of a map."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from nested_decoder.fmri._regions.geometry import get_coordinates
from nested_decoder.results._maps import plots
from nested_decoder.results._maps.data import MapData
from nested_decoder.results._plotting.null_distributions import plot_null_distribution
from nested_decoder.results._plotting.style import format_metric_names, format_name
from nested_decoder.results._reporting.figures import (
    Figures,
    render_brain_figures,
    render_svg,
)
from nested_decoder.results._reporting.page import ReportPath, write_page

_MAX_LISTED_CLUSTERS = 20


def summarize_map(data: MapData) -> dict[str, str]:
    """Return the headline figures, by caption."""
    best_index, metric = int(data.scores.argmax()), format_name(data.scoring)
    if data.region_names is None:
        position = get_coordinates(data.index_img, data.find_elements()[[best_index]])[
            0
        ]
        unit, location = "Spheres", f"at ({', '.join(f'{x:.0f}' for x in position)}) mm"
    else:
        unit, location = "Regions", f"in {data.region_names[best_index]}"
    summary = {
        unit: str(len(data.scores)),
        f"Highest test {metric}": f"{data.scores.max():.3f} {location}",
    }
    if np.isfinite(data.chance):
        summary["Chance"] = f"{data.chance:.3f}"
    if data.test is None:
        return summary | {"Corrected p-value": "not tested"}
    summary["Smallest corrected p-value"] = f"{data.test.pvalues.min():.3g}"
    summary[f"{unit} at p ≤ {plots.ALPHA:g}"] = str(
        (data.test.pvalues <= plots.ALPHA).sum()
    )
    if (clusters := data.make_cluster_table()) is not None:
        count = (clusters["cluster_pvalue"] <= plots.ALPHA).sum()
        summary[f"Clusters at p ≤ {plots.ALPHA:g}"] = str(count)
    return summary


def write_map_report(data: MapData, path: ReportPath, overwrite: bool) -> str:
    kinds = list_nonempty_kinds(data)
    clusters = data.make_cluster_table()
    regions = data.make_region_table()
    return write_page(
        "map_template.html",
        path,
        overwrite,
        title="Searchlight report" if regions is None else "Region report",
        data=data,
        methods=format_metric_names(data.methods),
        summary=summarize_map(data),
        viewers=dict(plots.render_viewer(data, kind) for kind in kinds),
        figures=_render_figures(data, kinds),
        clusters=None if clusters is None else clusters.head(_MAX_LISTED_CLUSTERS),
        regions=None
        if regions is None
        else regions.iloc[np.argsort(-data.scores, stable=True)],
    )


def list_nonempty_kinds(data: MapData) -> list[str]:
    pvalues: dict[str, Any] = {"scores": np.zeros(1)}
    if data.test is not None:
        pvalues |= {
            "pvalue": data.test.pvalues,
            "cluster_pvalue": data.test.cluster_pvalues,
        }
    return [kind for kind in data.make_images() if pvalues[kind].min() <= plots.ALPHA]


def render_map_figures(data: MapData, kinds: list[str], score_caption: str) -> Figures:
    """Render the plot of the regions, if any, and the map of each of ``kinds``."""
    figures: Figures = {}
    if data.region_names is not None:
        figures["Regions"] = render_svg(
            partial(plots.plot_regions, data), plots.get_region_figure_size(data)
        )
    captions = {
        "scores": score_caption,
        "pvalue": "Significant scores",
        "cluster_pvalue": "Significant clusters",
    }
    for kind in kinds:
        plot = partial(plots.plot_map, data, kind)
        figures |= render_brain_figures(captions[kind], plot, data.index_img)
    return figures


def _render_figures(data: MapData, kinds: list[str]) -> Figures:
    figures = render_map_figures(data, kinds, "Scores")
    if (test := data.test) is not None:
        figures["The null distribution of the highest score"] = render_svg(
            partial(
                plot_null_distribution,
                test.null_maxima,
                data.scores.max(),
                test.pvalues.min(),
                data.scoring,
            )
        )
    return figures
