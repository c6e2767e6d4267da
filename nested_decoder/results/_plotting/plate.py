"""Plot one value per well, in the layout of its plate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nested_decoder._utils.text_tables import find_columns
from nested_decoder._utils.wells import find_well_keys, format_plate_row, parse_well
from nested_decoder.results._aggregation import aggregate_predictions
from nested_decoder.results._plotting.style import escape_label, get_or_create_axes
from nested_decoder.results._tables import ResultTables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLATE_SHAPES = ((8, 12), (16, 24), (32, 48), (32, 99))
_MAX_TICK_COUNT = 12  # per plate, if there are several or it is large


def plot_plate(
    results: ResultTables,
    wells: pd.DataFrame | None = None,
    value: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot a heatmap of each plate. A cross marks a misclassified well.

    Parameters
    ----------
    wells : DataFrame, optional
        One row per well, such as the result of ``predict_aggregated`` for a new
        plate. By default ``aggregate_predictions()``.
    value : str, optional
        The column to show. By default the fraction of cells that are predicted
        positive if there are two classes, and otherwise ``y_pred``.
    ax : Axes, optional
        By default, a new figure is created.

    Returns
    -------
    Axes
    """
    wells = aggregate_predictions(results) if wells is None else wells
    if not has_plate_layout(wells):
        raise ValueError(
            "wells must have one row per plate and well, and a well column with names "
            f"such as 'A01'; got the columns {list(wells)}."
        )
    if value is None and len(results.classes) == 2:
        positive = (
            results.classes[1] if results.pos_label is None else results.pos_label
        )
        value = f"fraction_{positive}"
    names = find_columns(list(wells), [value or "y_pred"])
    if names is None:
        raise ValueError(f"value must be one of {list(wells)}, got {value!r}.")
    mosaic = _PlateMosaic(wells)
    ax = get_or_create_axes(ax, mosaic.figure_size)
    mosaic.draw_plates(ax)
    _draw_values(ax, mosaic, wells[names[0]], results.classes)
    if results.classes and {"y_true", "y_pred"} <= set(wells):
        is_wrong = wells["y_true"].notna() & (wells["y_true"] != wells["y_pred"])
        rows, columns = mosaic.positions[is_wrong.to_numpy()].T
        size = 0.5 * 72 * mosaic.figure_size[0] / mosaic.shape[1]
        for color, width in (("white", size / 5), ("black", size / 10)):
            ax.plot(columns, rows, "x", color=color, ms=0.8 * size, mew=width)
    return ax


def has_plate_layout(wells: pd.DataFrame) -> bool:
    keys = find_well_keys(wells)
    if not keys or wells.duplicated(keys).any():
        return False
    return bool(wells[keys[-1]].map(parse_well).notna().all())


def get_plate_figure_size(wells: pd.DataFrame) -> tuple[float, float]:
    return _PlateMosaic(wells).figure_size


class _PlateMosaic:
    """The coordinates of all wells in one image, in which the plates form a grid."""

    def __init__(self, wells: pd.DataFrame) -> None:
        *plate_keys, well_key = find_well_keys(wells)
        plates = wells[plate_keys[0]] if plate_keys else pd.Series("", wells.index)
        codes, self.names = plates.factorize(use_na_sentinel=False)
        positions = np.array(wells[well_key].map(parse_well).tolist())
        self.plate_shape = next(
            shape for shape in _PLATE_SHAPES if (positions < shape).all()
        )
        self.column_count = int(np.ceil(np.sqrt(len(self.names))))
        grid_positions = np.divmod(np.arange(len(self.names)), self.column_count)
        stride = np.add(self.plate_shape, self.plate_shape[0] // 4)
        self.corners = np.column_stack(grid_positions) * stride
        self.positions = self.corners[codes] + positions
        self.shape = tuple(self.corners.max(axis=0) + self.plate_shape)
        width = min(4 + 2 * self.column_count, 12)
        self.figure_size = width, 0.8 + 0.8 * width * self.shape[0] / self.shape[1]

    def draw_plates(self, ax: Axes) -> None:
        from matplotlib.patches import Rectangle

        height, width = self.plate_shape
        font_size = "medium" if self.column_count < 3 else "x-small"
        for name, (top, left) in zip(self.names, self.corners - 0.5, strict=True):
            ax.add_patch(Rectangle((left, top), width, height, color="0.93", zorder=-1))
            ax.text(left, top - 0.1, escape_label(name), size=font_size, va="bottom")
            rows, columns = top + np.arange(height), left + np.arange(width)
            style: dict[str, Any] = {"color": "white", "linewidth": 0.5}
            ax.hlines(rows, left, left + width, **style)
            ax.vlines(columns, top, top + height, **style)
        step = width * (self.column_count + 1) // 2 // _MAX_TICK_COUNT
        for axis, set_ticks, labels in (
            (0, ax.set_yticks, list(map(format_plate_row, range(height)))),
            (1, ax.set_xticks, list(map(str, range(1, width + 1)))),
        ):
            starts = np.unique(self.corners[:, axis])
            ticks = starts[:, None] + np.arange(0, len(labels), step)
            set_ticks(ticks.ravel(), labels[::step] * len(starts), size=font_size)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)


def _draw_values(
    ax: Axes, mosaic: _PlateMosaic, values: pd.Series, classes: list[Any]
) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    name, categories = str(values.name), None
    options: dict[str, Any] = {"cmap": "viridis"}
    if classes and name in ("y_true", "y_pred"):
        categories = pd.Index(classes)
    elif values.dtype.kind not in "iuf":
        categories = pd.Index(values.dropna().unique()).sort_values()
    elif name.startswith("fraction_"):
        options |= {"vmin": 0, "vmax": 1}
        name = f"Fraction of cells predicted as {name.removeprefix('fraction_')}"
    if categories is not None:
        count = len(categories)
        palette = colormaps["tab10" if count <= 10 else "tab20"]
        if count > palette.N:
            palette = colormaps["turbo"].resampled(count)
        colors = ListedColormap(palette(np.arange(count)))
        options = {"cmap": colors, "vmin": -0.5, "vmax": count - 0.5}
        values = pd.Series(categories.get_indexer(values)).replace(-1, np.nan)
    image = np.full(mosaic.shape, np.nan)
    image[*mosaic.positions.T] = values
    artist = ax.imshow(image, interpolation="nearest", **options)
    colorbar = ax.figure.colorbar(artist, ax=ax, shrink=0.8, label=escape_label(name))
    if categories is not None:
        labels = list(map(escape_label, categories))
        colorbar.set_ticks(range(len(labels)), labels=labels, size="small")
        colorbar.ax.invert_yaxis()
