"""Plotting utilities: axes, line styles and label escaping."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nested_decoder.results._tables import ResultTables

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage


_MAX_LEGEND_ENTRIES = 10
CHANCE_LINE_STYLE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 1}
_MAX_ANNOTATED_CELLS = 400
_LABEL_LINE_LENGTH = 28  # characters
_METRIC_NAMES = {
    "roc_auc": "ROC AUC",
    "r2": "R²",
    "f1": "F1",
    "auc": "AUC",
    "matthews_corrcoef": "Matthews correlation",
}
# A class may be named f1 or r2, so those match only after a word that precedes metrics.
_METRIC_PATTERN = re.compile(
    r"(?<![\w'\"])(roc_auc\w*|balanced_accuracy|average_precision|neg_\w+_(error|loss)"
    r"|f1_(macro|micro|weighted)|matthews_corrcoef)\b"
    r"|((?<=[Tt]est )|(?<=mean )|(?<=validation ))(r2|f1)\b"
)


def get_or_create_axes(
    ax: Axes | None, figure_size: tuple[float, float] = (6.0, 4.2)
) -> Axes:
    if ax is not None:
        return ax
    # Imported lazily: pyplot is slow to import, and many analyses plot nothing.
    from matplotlib import pyplot

    return pyplot.subplots(figsize=figure_size, layout="constrained")[1]


def format_value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def escape_label(value: Any) -> str:
    """Format ``value`` so that matplotlib does not parse it as mathtext."""
    return format_value(value).replace("$", r"\$")


def wrap_label(value: Any) -> str:
    """Escape ``value``, and break a long one into lines, preferably between words."""
    text = format_value(value)
    if len(text) <= _LABEL_LINE_LENGTH:
        return escape_label(text)
    # textwrap breaks only at whitespace and hyphens, so put a tab after an underscore.
    marked_text = text.replace("_", "_\t")
    lines = textwrap.wrap(
        marked_text,
        _LABEL_LINE_LENGTH,
        expand_tabs=False,
        replace_whitespace=False,
        break_long_words=max(map(len, marked_text.split())) > 2 * _LABEL_LINE_LENGTH,
    )
    return escape_label("\n".join(lines).replace("\t", ""))


def format_name(name: str) -> str:
    """Return the display name of a metric or a parameter."""
    for identifier, display_name in _METRIC_NAMES.items():
        if name == identifier or name.startswith(f"{identifier}_"):
            name = display_name + name.removeprefix(identifier)
    name = name.replace("pvalue", "p-value")
    # A double underscore separates a pipeline's step from its parameter.
    return re.sub("^neg_", "negative_", name).replace("__", ": ").replace("_", " ")


def format_metric_names(text: str) -> str:
    """Replace the identifiers of metrics in ``text``, unless they are quoted."""
    return _METRIC_PATTERN.sub(lambda match: format_name(match[0]), text)


def add_legend(ax: Axes, side: Literal["right", "top"], **kwargs: Any) -> None:
    """Add a legend outside the axes, where it cannot cover data."""
    placement: dict[str, Any] = (
        {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
        if side == "right"
        else {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}
    )
    ax.legend(fontsize="small", frameon=False, handlelength=1.5, **placement | kwargs)


def make_fold_label(fold: Any, n_folds: int) -> str | None:
    """Return the legend label, or None if ``n_folds`` is too large for a legend."""
    return f"fold {fold}" if n_folds <= _MAX_LEGEND_ENTRIES else None


def draw_table(
    ax: Axes,
    values: np.ndarray,
    cell_labels: np.ndarray,
    columns: Sequence[Any],
    rows: Sequence[Any],
    **imshow_kwargs: Any,
) -> AxesImage:
    """Draw ``values`` as a heatmap, with ``cell_labels`` if it has few enough cells."""
    image = ax.imshow(values, **imshow_kwargs)
    column_labels = [wrap_label(column) for column in columns]
    tick_kwargs: dict[str, Any] = {}
    if sum(map(len, column_labels)) > 36:
        tick_kwargs = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        if any("\n" in label for label in column_labels):
            tick_kwargs |= {"rotation": 90, "va": "center"}
    ax.set_xticks(range(len(columns)), column_labels, **tick_kwargs)
    ax.set_yticks(range(len(rows)), [wrap_label(row) for row in rows])
    if values.size <= _MAX_ANNOTATED_CELLS:
        luminance = image.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11]
        for row, column in np.argwhere(np.isfinite(values)):
            text_color = "black" if luminance[row, column] > 0.5 else "white"
            ax.annotate(
                cell_labels[row, column],
                (column, row),
                color=text_color,
                ha="center",
                va="center",
                size="small" if len(columns) <= 12 else "x-small",
                in_layout=False,
            )
    return image


def draw_paired_scores(ax: Axes, scores: pd.DataFrame, y_label: str) -> Axes:
    """Draw one line per fold (row of ``scores``) across the columns, and the mean."""
    x_positions = range(scores.shape[1])
    lines = ax.plot(x_positions, scores.to_numpy().T, ".-", color="0.65", linewidth=1)
    lines[0].set_label("outer fold")
    ax.plot(x_positions, scores.mean().to_numpy(), "o-", linewidth=2, label="mean")
    ax.set_xticks(
        x_positions,
        [wrap_label(name) for name in scores],
        rotation=30 * (len(x_positions) > 3),
    )
    ax.margins(x=0.2)
    ax.set_ylabel(format_metric_names(y_label))
    add_legend(ax, "right")
    return ax


def check_is_classification(results: ResultTables) -> None:
    if not results.classes:
        raise ValueError(
            "This plot requires classification results, but got those of a "
            "regression. Use plot_predictions."
        )
