"""Static plots and interactive viewers of a map."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from nested_decoder.fmri._regions.geometry import get_coordinates
from nested_decoder.results._maps.data import MapData
from nested_decoder.results._plotting.brain import plot_brain_map
from nested_decoder.results._plotting.style import (
    CHANCE_LINE_STYLE,
    escape_label,
    format_name,
    get_or_create_axes,
)

ALPHA = 0.05
_COLOR_MAP = "YlOrRd"
_MAX_PLOTTED_REGIONS = 40
_MIN_DISPLAYED_VALUE = 1e-12


class _Layer(NamedTuple):
    title: str
    image: Any  # 0 where nothing is displayed
    options: dict[str, Any]  # the color scale, and the position of the peak


def _make_layer(data: MapData, kind: str) -> _Layer:
    if kind not in (kinds := list(data.make_images())):
        raise ValueError(
            f"kind must be one of {kinds}, got {kind!r}. P-values require "
            "permutation_test, and clusters a searchlight."
        )
    low = data.chance if data.scores.max() > data.chance else data.scores.min()
    is_displayed, title = data.scores >= low, f"Test {format_name(data.scoring)}"
    if kind != "scores":
        assert data.test is not None
        pvalues: Any = (
            data.test.pvalues if kind == "pvalue" else data.test.cluster_pvalues
        )
        is_displayed = pvalues <= ALPHA
        method = "maximum statistic" if kind == "pvalue" else "cluster mass"
        title += f" where p ≤ {ALPHA:g}, by {method}"
    elif low == data.chance:
        title += f" above chance ({low:.3g})"
    high = max(data.scores.max(), low + 1e-6)
    options = {
        "cmap": _COLOR_MAP,
        "vmin": low,
        "vmax": high,
        "threshold": _MIN_DISPLAYED_VALUE,
    }
    image = data.make_value_image(np.where(is_displayed, data.scores, 0), 0)
    if not data.is_surface:
        peak_mask = np.asarray(data.index_img.dataobj) == data.scores.argmax()
        elements = (
            np.flatnonzero(peak_mask) if peak_mask.any() else data.find_elements()
        )
        positions = get_coordinates(data.index_img, elements)
        distances = np.linalg.norm(positions - positions.mean(axis=0), axis=1)
        options["cut_coords"] = positions[distances.argmin()].tolist()
    return _Layer(title, image, options)


@contextmanager
def _ignore_viewer_warnings() -> Iterator[None]:
    """Ignore nilearn's warnings about maps without a background, or of one value."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Threshold given was|Resampling binary")
        yield


def plot_map(data: MapData, kind: str, ax: Any, **options: Any) -> Any:
    title, image, defaults = _make_layer(data, kind)
    if data.is_surface:
        # A face would otherwise average the displayed scores with zeros.
        defaults |= {"symmetric_cbar": False, "avg_method": "median"}
    elif image.shape[2] == 1 or "display_mode" in options:
        del defaults["cut_coords"]
    coverage = data.make_value_image(np.ones(len(data.scores)), 0)
    return plot_brain_map(image, coverage, title, ax, defaults | options)


@_ignore_viewer_warnings()
def render_viewer(data: MapData, kind: str) -> tuple[str, str]:
    """Return the title and the self-contained page of one of nilearn's viewers."""
    from nilearn import plotting

    title, image, options = _make_layer(data, kind)
    options["symmetric_cmap"] = False
    if data.is_surface:
        image = deepcopy(image)  # nilearn moves the hemispheres apart in place
        hemisphere = (
            "both" if len(image.data.parts) > 1 else next(iter(image.data.parts))
        )
        # This viewer starts its color scale at the threshold.
        options["threshold"] = max(options["threshold"], options["vmin"])
        view = plotting.view_surf(
            image.mesh, image, hemi=hemisphere, engine="niivue", title=" ", **options
        )
    else:
        view = plotting.view_img(
            image,
            # nilearn would display a constant on zeros as black.
            data.make_value_image(np.ones(len(data.scores)), 0.01),
            black_bg=True,
            dim=1,
            resampling_interpolation="nearest",
            **options,
        )
    return title, re.sub(r'<link rel="icon"[^>]*>', "", view.get_standalone())  # remote


def plot_regions(data: MapData, ax: Any) -> Any:
    if data.region_names is None:
        raise ValueError(
            "plot_regions requires regions, but this is a searchlight map."
        )
    order = np.argsort(-data.scores, stable=True)[:_MAX_PLOTTED_REGIONS][::-1]
    ax = get_or_create_axes(ax, get_region_figure_size(data))
    scores, positions = data.scores[order], np.arange(len(order))
    series = {"": (np.ones(len(order), dtype=bool), "C0")}
    if data.test is not None:
        is_significant = data.test.pvalues[order] <= ALPHA
        series = {
            f"corrected p ≤ {ALPHA:g}": (is_significant, "crimson"),
            f"corrected p > {ALPHA:g}": (~is_significant, "0.55"),
        }
    for label, (is_selected, color) in series.items():
        ax.plot(
            scores[is_selected], positions[is_selected], "o", color=color, label=label
        )
    if np.isfinite(data.chance):
        ax.axvline(data.chance, label="chance", **CHANCE_LINE_STYLE)
    names = [escape_label(data.region_names[index]) for index in order]
    ax.set_yticks(positions, names, size="small")
    ax.set(xlabel=f"Test {format_name(data.scoring)}", ylim=(-0.7, len(order) - 0.3))
    ax.grid(axis="y", color="0.92")
    if len(order) < len(data.scores):
        ax.set_ylabel(f"The best {len(order)} of {len(data.scores)} regions")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            fontsize="small",
            ncols=3,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            frameon=False,
        )
    return ax


def get_region_figure_size(data: MapData) -> tuple[float, float]:
    return 6.5, 1.5 + 0.2 * min(len(data.scores), _MAX_PLOTTED_REGIONS)
