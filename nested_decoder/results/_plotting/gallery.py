"""Plot the cell images with the most confident correct and incorrect predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nested_decoder.results._plotting.cell_tiles import (
    collect_sample_rows,
    describe_colors,
    describe_source,
    hide_frame,
    render_tiles,
)
from nested_decoder.results._plotting.style import escape_label, get_or_create_axes
from nested_decoder.results._tables import ResultTables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_TILE_GAP = 2  # pixels
_ERROR_COLUMN_COUNT = 4
_ERROR_STRIDES = 1.3, 1.65  # horizontal and vertical, in tiles; the rest is for text


def plot_gallery(
    results: ResultTables, images: Any, n: int = 8, *, ax: Axes | None = None
) -> Axes:
    """Plot the ``n`` most confident correct and incorrect test cells of each class."""
    (images, table), classes = collect_sample_rows(results, images), results.classes
    is_correct = table["y_true"] == table["y_pred"]
    rows = {
        f"{escape_label(label)},\n{outcome}": table[
            outcome_mask & (table["y_true"] == label)
        ].head(n)
        for label in classes
        for outcome, outcome_mask in (("right", is_correct), ("wrong", ~is_correct))
    }
    if len(classes) > 2:
        rows = {name: row for name, row in rows.items() if len(row)}
    samples = [index for row in rows.values() for index in row["sample"]]
    tiles = dict(
        zip(samples, render_tiles([images[index] for index in samples]), strict=True)
    )
    size = len(tiles[samples[0]])
    stride = size + _TILE_GAP
    mosaic = np.ones((len(rows) * stride - _TILE_GAP, n * stride - _TILE_GAP, 3))
    ax = get_or_create_axes(ax, (1.3 + 0.9 * n, 0.6 + 0.9 * len(rows)))
    for row_index, row in enumerate(rows.values()):
        for column_index, cell in enumerate(row.itertuples()):
            top, left = row_index * stride, column_index * stride
            mosaic[top : top + size, left : left + size] = tiles[cell.sample]
            annotation = escape_label(cell.group)
            if cell.y_pred != cell.y_true and len(classes) > 2:
                annotation += f"\nas {escape_label(cell.y_pred)}"
            ax.text(left + 1, top + 1, annotation, color="yellow", size=6, va="top")
    ax.imshow(mosaic, interpolation="nearest")
    ax.set_yticks((np.arange(len(rows)) + 0.5) * stride, list(rows))
    legend = describe_colors(results, len(images[0]))
    ax.set(xticks=[], xlabel=f"Most confident first{legend}")
    hide_frame(ax)
    return ax


def plot_errors(
    results: ResultTables, images: Any, n: int = 12, *, ax: Axes | None = None
) -> Axes:
    """Plot ``n`` misclassified test cells, taking the classes in turn."""
    images, table = collect_sample_rows(results, images)
    errors = table[table["y_true"] != table["y_pred"]]
    ranks = errors.groupby("y_true").cumcount()
    errors = errors.iloc[np.argsort(ranks.to_numpy(), kind="stable")[:n]]
    row_count = max(1, -(-len(errors) // _ERROR_COLUMN_COUNT))
    ax = get_or_create_axes(ax, (7, 0.6 + 2.2 * row_count))
    x_stride, y_stride = _ERROR_STRIDES
    tiles = [images[index] for index in errors["sample"]]
    for index, tile in enumerate(render_tiles(tiles) if tiles else ()):
        row, column = divmod(index, _ERROR_COLUMN_COUNT)
        left, top, cell = column * x_stride, row * y_stride, errors.iloc[index]
        ax.imshow(tile, extent=(left, left + 1, top + 1, top), interpolation="nearest")
        y_true, y_pred, group = map(escape_label, cell[["y_true", "y_pred", "group"]])
        caption = f"true {y_true}\npredicted {y_pred}\ngroup {group}\n"
        caption += describe_source(cell)
        ax.text(left, top + 1.03, caption, size=7, va="top")
    title = "The most confident errors of each class" if tiles else "No errors"
    ax.set(
        xlim=(0, _ERROR_COLUMN_COUNT * x_stride),
        ylim=(row_count * y_stride, 0),
        xticks=[],
        yticks=[],
        xlabel=title + describe_colors(results, len(images[0])),
    )
    hide_frame(ax)
    return ax
