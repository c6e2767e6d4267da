"""Render the figures of a report as SVG, without registering them with pyplot."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder.results._plotting.curves import plot_pr_curves, plot_roc_curves
from nested_decoder.results._plotting.null_distributions import plot_subject_scores
from nested_decoder.results._plotting.performance import (
    compute_confusion_size,
    plot_confusion_matrix,
    plot_predictions,
    plot_test_scores,
)
from nested_decoder.results._plotting.scheme import plot_scheme
from nested_decoder.results._plotting.style import format_metric_names, format_name
from nested_decoder.results._plotting.tuning import plot_validation_curves
from nested_decoder.results._tables import ResultTables

Figures = dict[str, str]  # from caption to SVG
_PANEL_SIZE = (5.2, 3.7)  # inches
_BRAIN_FIGURE_SIZE = (6, 2.8)


def render_svg(
    plot: Callable[..., Any],
    figure_size: tuple[float, float] | None = None,
    **subplot_kwargs: Any,
) -> str:
    """Render a plot without its title, because the page gives it a caption.

    By default the figure has the size of a cell of the page's grid. With
    ``figure_size``, it is cropped or extended to its content.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, svg = Figure(figure_size or _PANEL_SIZE), io.StringIO()
    # Emit text elements, not paths, so that the browser selects a font for any script.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot(ax=(ax := figure.add_subplot(**subplot_kwargs)))
        if ax.name == "3d":
            # As vector graphics, a cortical mesh takes tens of megabytes.
            ax.set_rasterized(True)
        if ax.get_title() and (legend := ax.get_legend()):
            legend.set_title(ax.get_title(), {"size": "small"})
        ax.set(
            title="",
            xlabel=format_metric_names(ax.get_xlabel()),
            ylabel=format_metric_names(ax.get_ylabel()),
        )
        # A layout engine or bbox_inches="tight" would render the figure twice.
        bounding_box = None
        if figure_size is None:
            figure.tight_layout(pad=0.6)
            figure.set_layout_engine(None)
        else:
            bounding_box = figure.get_tightbbox().padded(0.1)
        figure.savefig(
            svg,
            format="svg",
            bbox_inches=bounding_box,
            dpi=150,
            metadata={"Date": None},
        )
    return svg.getvalue()


def render_brain_figures(caption: str, plot: Callable[..., Any], image: Any) -> Figures:
    """Render a volume, or each hemisphere of a surface with ``plot(hemi=...)``."""
    if not hasattr(image, "mesh"):
        return {caption: render_svg(plot, _BRAIN_FIGURE_SIZE)}
    return {
        f"{caption}, {name} hemisphere": render_svg(
            partial(plot, hemi=name), _BRAIN_FIGURE_SIZE, projection="3d"
        )
        for name in image.data.parts
    }


def render_tuning_figures(results: ResultTables) -> Figures:
    figures = {"The scheme": render_svg(partial(plot_scheme, results))}
    for name in results.best_params:
        if results.validation_scores[name].nunique(dropna=False) > 1:
            plot = partial(plot_validation_curves, results, name)
            figures[f"Validation along {format_name(name)}"] = render_svg(plot)
    return figures


def render_performance_figures(results: ResultTables) -> Figures:
    plots: dict[str, Any] = {"Test scores": plot_test_scores}
    if not results.classes:
        plots["Predictions"] = plot_predictions
    else:
        if results.test_scores["roc_auc"].notna().any():
            plots["ROC curves"] = plot_roc_curves
            plots["Precision-recall curves"] = plot_pr_curves
    figures = {
        caption: render_svg(partial(plot, results)) for caption, plot in plots.items()
    }
    if results.classes:
        figures["Confusion matrix"] = render_confusion_matrix(results)
    return figures


def render_subject_scores(
    table: pd.DataFrame, null_distributions: list[np.ndarray], metric: str
) -> str:
    return render_svg(
        partial(plot_subject_scores, table, null_distributions, metric),
        (9.5 if len(table) > 12 else 8.2, 3.2),
    )


def render_confusion_matrix(results: ResultTables, *, normalize: bool = False) -> str:
    return render_svg(
        partial(plot_confusion_matrix, results, normalize=normalize),
        compute_confusion_size(results.classes),
    )
