"""Plot scores against their null distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nested_decoder.results._plotting.style import (
    CHANCE_LINE_STYLE,
    add_legend,
    escape_label,
    format_name,
    get_or_create_axes,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_SUBJECT_TICKS = 50


def plot_null_distribution(
    null_scores: np.ndarray, score: float, pvalue: float, metric: str, ax: Axes | None
) -> Axes:
    ax = get_or_create_axes(ax)
    ax.hist(null_scores, 25, color="0.7", label=f"{len(null_scores)} permutations")
    ax.axvline(
        score, color="crimson", label=f"true labels: {score:.3f}, p = {pvalue:.3g}"
    )
    ax.set(xlabel=f"Mean test {format_name(metric)}", ylabel="Count")
    add_legend(ax, "top")
    return ax


def plot_subject_scores(
    table: pd.DataFrame,
    null_distributions: list[np.ndarray],
    metric: str,
    ax: Axes | None,
) -> Axes:
    ax = get_or_create_axes(ax, (float(np.clip(0.25 * len(table), 6, 16)), 4.2))
    x_positions = np.arange(len(table))
    if null_distributions:
        low, high = np.transpose(
            [np.percentile(scores, [5, 95]) for scores in null_distributions]
        )
        ax.bar(x_positions, high - low, 0.6, low, color="0.85", label="null, 5% to 95%")
    label = "mean ± std of folds" if "std" in table else "subject"
    ax.errorbar(x_positions, table["mean"], table.get("std"), fmt="o", label=label)
    ax.axhline(
        table["mean"].mean(), linewidth=1, label=f"mean: {table['mean'].mean():.3f}"
    )
    if table["chance"].notna().all():
        ax.axhline(table["chance"].mean(), label="chance", **CHANCE_LINE_STYLE)
    tick_step = -(-len(table) // _MAX_SUBJECT_TICKS)
    ax.set_xticks(
        x_positions[::tick_step],
        [escape_label(name) for name in table.index[::tick_step]],
        rotation=90 * (len(table) > 6),
    )
    ax.set(xlabel="Subject", ylabel=f"Test {format_name(metric)}")
    ax.use_sticky_edges = False
    ax.margins(y=0.08)
    add_legend(ax, "top", ncols=4 if len(table) > 12 else 2)
    return ax
