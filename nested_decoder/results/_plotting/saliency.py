"""Plot cells beside the saliency map of each channel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import ndimage

from nested_decoder.results._plotting.cell_tiles import (
    blend_channels,
    describe_colors,
    describe_source,
    get_channel_names,
    hide_frame,
)
from nested_decoder.results._plotting.style import escape_label, get_or_create_axes
from nested_decoder.results._tables import ResultTables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STRIDE = 1.05  # in tiles
_SIGMA_FRACTION = 1 / 32  # of the canvas


def select_examples(rows: pd.DataFrame, classes: list[Any], n: int) -> pd.DataFrame:
    """Return ``n`` of ``rows``, which are sorted by confidence, per predicted class.

    They start at the upper quartile, because the most confident are often artifacts.
    """
    subsets = [rows[rows["y_pred"] == label] for label in classes]
    return pd.concat([table.iloc[len(table) // 4 :].head(n) for table in subsets])


def plot_saliency(
    results: ResultTables,
    examples: pd.DataFrame,
    canvases: np.ndarray,
    saliency: np.ndarray,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw one row per example. Its maps share a color scale."""
    row_count, channel_count, *_ = canvases.shape
    ax = get_or_create_axes(ax, (3.6 + 1.3 * channel_count, 1 + 1.3 * row_count))
    sigma = _SIGMA_FRACTION * canvases.shape[-1]
    magnitudes = ndimage.gaussian_filter(np.abs(saliency), sigma, axes=(2, 3))
    for row, tile in enumerate(blend_channels(canvases)):
        limit = magnitudes[row].max() or 1
        for column, image in enumerate([tile, *magnitudes[row] / limit]):
            left, top = column * _STRIDE, row * _STRIDE
            extent = (left, left + 1, top + 1, top)
            ax.imshow(image, "inferno", vmin=0, vmax=1, extent=extent)
    ax.set_xticks(
        np.arange(channel_count + 1) * _STRIDE + 0.5,
        ["image", *get_channel_names(results, channel_count)],
    )
    labels = [
        f"predicted {escape_label(cell['y_pred'])}\n{describe_source(cell)}"
        for _, cell in examples.iterrows()
    ]
    ax.set_yticks(np.arange(row_count) * _STRIDE + 0.5, labels, size="small")
    ax.xaxis.tick_top()
    ax.set(xlim=(0, (channel_count + 1) * _STRIDE), ylim=(row_count * _STRIDE, 0))
    ax.set_xlabel(
        "Magnitude of integrated gradients" + describe_colors(results, channel_count),
        size="small",
    )
    hide_frame(ax)
    return ax
