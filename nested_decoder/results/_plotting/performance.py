"""Plots of the outer test folds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nested_decoder.results._chance import compute_chance
from nested_decoder.results._diagnostics import compute_optimism
from nested_decoder.results._plotting.style import (
    CHANCE_LINE_STYLE,
    add_legend,
    check_is_classification,
    draw_paired_scores,
    draw_table,
    format_name,
    get_or_create_axes,
    make_fold_label,
    wrap_label,
)
from nested_decoder.results._tables import ResultTables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_test_scores(
    results: ResultTables, metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the test score of each outer fold, their mean ± std, and the chance level.

    Parameters
    ----------
    metric : str, optional
        A column of ``test_scores``. The default is the ``scoring`` metric.
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    metric = metric or results.scoring
    if metric not in results.test_scores:
        raise ValueError(
            f"metric must be one of {list(results.test_scores)}, got {metric!r}."
        )
    scores = results.test_scores[metric].dropna()
    if scores.empty:
        raise ValueError(f"{metric} is undefined on every test fold.")
    mean, std = scores.mean(), scores.std(ddof=0)
    ax = get_or_create_axes(ax)
    ax.axhspan(mean - std, mean + std, alpha=0.15, linewidth=0)
    label = f"mean ± std: {mean:.3f} ± {std:.3f}"
    ax.axhline(mean, label=label if len(scores) > 1 else f"score: {mean:.3f}")
    ax.plot(scores.index, scores.to_numpy(), "o", color="C0", label="test fold")
    n_folds = len(results.test_scores)
    tick_step = -(-n_folds // 12)
    ticks = {fold: str(fold) for fold in range(0, n_folds, tick_step)}
    if results.holdout_scores is not None:
        holdout_x = max(n_folds, max(ticks) + tick_step)
        ax.plot(holdout_x, results.holdout_scores[metric].iloc[0], "D", color="C1")
        ticks[holdout_x] = "hold-out"
    if results.confound_scores is not None:
        ax.plot(
            results.confound_scores[metric], "x", color="C3", label="confounds alone"
        )
    chance = compute_chance(results, metric)
    if np.isfinite(chance):
        ax.axhline(chance, label=f"chance: {chance:.3f}", **CHANCE_LINE_STYLE)
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.margins(0.1)
    ax.set(xlabel="Outer fold", ylabel=f"Test {format_name(metric)}")
    add_legend(ax, "top")
    return ax


def plot_predictions(results: ResultTables, *, ax: Axes | None = None) -> Axes:
    """Plot the test predictions of a regression against the true values.

    Parameters
    ----------
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    if results.classes:
        raise ValueError(
            "plot_predictions is for regression, but the results are from "
            "classification. Use plot_confusion_matrix."
        )
    ax = get_or_create_axes(ax, (6.0, 4.4))
    n_folds = len(results.test_scores)
    for fold, table in results.predictions.groupby("outer_fold"):
        label = make_fold_label(fold, n_folds)
        ax.scatter(table["y_true"], table["y_pred"], 14, alpha=0.7, label=label)
    y_mean = results.predictions["y_true"].mean()
    ax.axline((y_mean, y_mean), slope=1, label="perfect", **CHANCE_LINE_STYLE)
    ax.set(xlabel="True value", ylabel="Predicted value")
    add_legend(ax, "right")
    return ax


def plot_optimism(results: ResultTables, *, ax: Axes | None = None) -> Axes:
    """Plot the best validation score and the test score of each outer fold.

    Parameters
    ----------
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    table = compute_optimism(results)
    ax = draw_paired_scores(
        get_or_create_axes(ax), table[["validation", "test"]], results.scoring
    )
    ax.set_title(f"Validation overstates by {table['overstatement'].mean():.3f}")
    return ax


def compute_confusion_size(classes: list[Any]) -> tuple[float, float]:
    """Return a figure size that fits the cells and the labels of a confusion matrix."""
    labels = [wrap_label(label).split("\n") for label in classes]
    line_length = max(len(line) for lines in labels for line in lines)
    cell_size = max(0.36, 0.17 * max(map(len, labels)))
    side = max(3.0, cell_size * len(classes)) + 0.08 * line_length
    return side + 1.6, side + 0.5


def plot_confusion_matrix(
    results: ResultTables, *, normalize: bool = False, ax: Axes | None = None
) -> Axes:
    """Plot true against predicted classes, pooled over the outer test folds.

    Parameters
    ----------
    normalize : bool, default=False
        Whether to show fractions of each true class instead of counts.
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    check_is_classification(results)
    table, classes = results.predictions, results.classes
    contingency_table = pd.crosstab(table["y_true"], table["y_pred"])
    counts = contingency_table.reindex(
        index=classes, columns=classes, fill_value=0
    ).to_numpy()
    cell_values = (
        counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        if normalize
        else counts
    )
    cell_labels = np.char.mod("%.2f" if normalize else "%d", cell_values)
    ax = get_or_create_axes(ax, compute_confusion_size(classes))
    image = draw_table(
        ax,
        cell_values,
        cell_labels,
        classes,
        classes,
        cmap="Blues",
        vmin=0,
        aspect="auto",
    )
    colorbar_label = "Share of the true class" if normalize else "Test samples"
    ax.figure.colorbar(image, ax=ax, label=colorbar_label, fraction=0.045)
    ax.set(xlabel="Predicted class", ylabel="True class")
    return ax
