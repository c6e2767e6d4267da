"""Plot the most important features of a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nested_decoder.results._plotting.style import (
    add_legend,
    escape_label,
    get_or_create_axes,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_importances(table: pd.DataFrame, n: int, *, ax: Axes | None = None) -> Axes:
    """Draw the first ``n`` rows as bars; the colors show the sign of any weight."""
    table = table[table["importance"] > 0].head(n)
    ax = get_or_create_axes(ax, (7, 1.2 + 0.22 * len(table)))
    positions = np.arange(len(table))
    if "weight" in table:
        for label, is_selected in (
            ("positive weight", table["weight"] > 0),
            ("negative weight", table["weight"] < 0),
        ):
            ax.barh(positions, table["importance"] * is_selected, label=label)
        add_legend(ax, "top")
    else:
        ax.barh(positions, table["importance"])
    ax.set_yticks(positions, list(map(escape_label, table.index)), size="small")
    ax.set(xlabel="Share of the final model's importance")
    ax.set_ylim(max(len(table), 1) - 0.4, -0.6)
    return ax
