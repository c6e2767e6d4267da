"""Plots of the inner validation scores, which do not estimate performance."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from nested_decoder.results._diagnostics import align_grids, compute_candidate_means
from nested_decoder.results._plotting.style import (
    add_legend,
    draw_table,
    escape_label,
    format_name,
    get_or_create_axes,
    make_fold_label,
)
from nested_decoder.results._tables import ResultTables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


FoldSelector = int | Literal["final"] | None
_STAR_STYLE: dict[str, Any] = {"marker": "*", "edgecolors": "black"}


def plot_validation_curves(
    results: ResultTables,
    param: str | None = None,
    *,
    outer_fold: FoldSelector = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean validation score against a parameter, for each outer fold.

    A star marks the selected value.

    Parameters
    ----------
    param : str, optional
        The parameter on the x axis. The default is the first tuned parameter. Each
        point is the maximum score over the other parameters.
    outer_fold : int or "final", optional
        The outer fold to plot, or "final" for the parameter search of the final model.
        By default, all outer folds are used.
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    scores, best_params = _compute_mean_scores(results, outer_fold)
    (param,) = _resolve_parameter_names(results, scores, [param])
    values = _list_unique_values(scores[param])
    # Shrinkages crowd at both ends of a linear or a log axis, so space them evenly.
    is_numeric = param != "shrinkage" and all(map(_is_finite_number, values))
    x_by_value = {
        value: value if is_numeric else index for index, value in enumerate(values)
    }
    scores["x"] = [x_by_value[value] for value in scores[param]]
    ax = get_or_create_axes(ax)
    for fold_index, (fold, rows) in enumerate(scores.groupby("outer_fold")):
        curve = rows.groupby("x")["score"].max()
        label = (
            "final model"
            if fold == "final"
            else make_fold_label(fold, len(best_params))
        )
        (line,) = ax.plot(curve.index, curve.to_numpy(), marker=".", label=label)
        best_x = x_by_value[best_params[param].iloc[fold_index]]
        ax.scatter(
            best_x, curve[best_x], 220, color=line.get_color(), zorder=3, **_STAR_STYLE
        )
    if is_numeric and min(values) > 0 and max(values) / min(values) > 10:
        ax.set_xscale("log")
        ax.minorticks_off()
    if len(values) <= 12 or not is_numeric:
        labels = [escape_label(value) for value in values]
        rotation = 90 if max(map(len, labels)) * len(labels) > 45 else 0
        ax.set_xticks(list(x_by_value.values()), labels, rotation=rotation)
    ax.scatter([], [], 120, color="white", label="chosen", **_STAR_STYLE)
    ax.set(xlabel=escape_label(format_name(param)), ylabel=_make_score_label(results))
    add_legend(ax, "right")
    return ax


def plot_heatmap(
    results: ResultTables,
    x: str | None = None,
    y: str | None = None,
    *,
    outer_fold: FoldSelector = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean validation score over two parameters.

    A star marks the selected values of each outer fold.

    Parameters
    ----------
    x, y : str, optional
        The parameters on the axes. The defaults are the first two tuned parameters.
        Each cell is the maximum score over the other parameters, averaged over the
        outer folds that evaluated it.
    outer_fold : int or "final", optional
        The outer fold to plot, or "final" for the parameter search of the final model.
        By default, all outer folds are used.
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    scores, best_params = _compute_mean_scores(results, outer_fold)
    x, y = _resolve_parameter_names(results, scores, [x, y])
    columns, rows = _list_unique_values(scores[x]), _list_unique_values(scores[y])

    def add_cell_indices(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(
            row=list(map(rows.index, table[y])),
            column=list(map(columns.index, table[x])),
        )

    best_scores = (
        add_cell_indices(scores).groupby(["outer_fold", "row", "column"])["score"].max()
    )
    means = best_scores.groupby(["row", "column"]).mean().unstack().to_numpy()
    ax = get_or_create_axes(ax)
    cell_labels = np.where(np.isnan(means), "", np.char.mod("%.3f", means))
    image = draw_table(
        ax, means, cell_labels, columns, rows, aspect="auto", origin="lower"
    )
    selection_counts = add_cell_indices(best_params).groupby(["row", "column"]).size()
    for (row, column), count in selection_counts.items():
        stars = "★" * count if count <= 3 else f"★ × {count}"
        ax.annotate(
            stars, (column, row + 0.3), ha="center", va="center", color="crimson"
        )
    ax.figure.colorbar(image, ax=ax, label=_make_score_label(results))
    ax.set(xlabel=escape_label(format_name(x)), ylabel=escape_label(format_name(y)))
    ax.set_title("★ chosen", loc="right", color="crimson", size="small")
    return ax


def _make_score_label(results: ResultTables) -> str:
    return f"Mean validation {format_name(results.scoring)}"


def _compute_mean_scores(
    results: ResultTables, outer_fold: FoldSelector
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the mean score of each candidate and the best parameters, per search."""
    table, best_params = results.validation_scores, results.best_params
    if outer_fold == "final":
        table = results.final_validation_scores.assign(outer_fold="final")
        best_params = results.final_params
    elif outer_fold is not None:
        if outer_fold not in best_params.index:
            raise ValueError(
                f"outer_fold must be 'final' or one of {list(best_params.index)}, got "
                f"{outer_fold!r}."
            )
        table, best_params = (
            table[table["outer_fold"] == outer_fold],
            best_params.loc[[outer_fold]],
        )
    aligned_table = align_grids(table)
    if aligned_table is not table:
        aligned_alphas = dict(zip(table["alpha"], aligned_table["alpha"], strict=True))
        best_params = best_params.assign(alpha=best_params["alpha"].map(aligned_alphas))
    return compute_candidate_means(aligned_table), best_params


def _resolve_parameter_names(
    results: ResultTables, scores: pd.DataFrame, requested_names: list[str | None]
) -> list[str]:
    tuned_names = list(results.best_params.columns)
    if len(tuned_names) < len(requested_names):
        raise ValueError(
            f"This plot requires {len(requested_names)} tuned parameters, got "
            f"{tuned_names}."
        )
    for name in requested_names:
        if name is not None and (
            name not in tuned_names or requested_names.count(name) > 1
        ):
            raise ValueError(
                f"Expected distinct parameters from {tuned_names}, got {name!r}."
            )
    remaining_names = [name for name in tuned_names if name not in requested_names]
    remaining_names.sort(key=lambda name: len(_list_unique_values(scores[name])) == 1)
    return [name or remaining_names.pop(0) for name in requested_names]


def _list_unique_values(column: pd.Series) -> list[Any]:
    values = list(dict.fromkeys(column))
    return sorted(values) if all(map(_is_finite_number, values)) else values


def _is_finite_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
