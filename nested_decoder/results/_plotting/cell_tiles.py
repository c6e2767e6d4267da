"""Select test cells, and render their channels in color."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nested_decoder.cells._canvas import Canvas, check_images
from nested_decoder.results._plotting.style import escape_label
from nested_decoder.results._tables import ResultTables, get_class_evidence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLORS = {
    "green": (0, 1, 0),
    "magenta": (1, 0, 1),
    "cyan": (0, 1, 1),
    "yellow": (1, 1, 0),
    "red": (1, 0, 0),
    "blue": (0, 0, 1),
    "orange": (1, 0.5, 0),
    "gray": (1, 1, 1),
}
_MAX_NAME_LENGTH = 28


def collect_sample_rows(
    results: ResultTables, images: Any
) -> tuple[list[np.ndarray], pd.DataFrame]:
    """Return the validated ``images``, and their test rows by confidence."""
    images, table = check_images(images), results.predictions
    min_image_count = 1 + max(
        predictions["sample"].max()
        for predictions in (table, results.holdout_predictions)
        if predictions is not None
    )
    if len(images) < min_image_count:
        raise ValueError(
            f"images must contain all fitted images (at least {min_image_count}), got "
            f"{len(images)}."
        )
    confidence = get_class_evidence(table, results.classes).max(axis=1)
    table = table.iloc[np.argsort(-confidence, kind="stable")]
    return images, table.drop_duplicates("sample").reset_index(drop=True)


def render_tiles(images: list[np.ndarray]) -> np.ndarray:
    """Return RGB tiles with a common spatial scale and intensity range."""
    # An explicit size, because the default would shrink the largest cells.
    canvas = Canvas.fit(images, max(max(image.shape[1:]) for image in images), None)
    return blend_channels(canvas.render_images(images))


def blend_channels(canvases: np.ndarray) -> np.ndarray:
    """Map (n, channels, height, width) values from 0 to 1 to (n, height, width, 3)."""
    colors = np.array([_COLORS[name] for name in _choose_colors(canvases.shape[1])])
    return np.asarray(
        np.einsum("nchw,ck->nhwk", canvases.clip(0, 1), colors).clip(0, 1)
    )


def get_channel_names(results: ResultTables, channel_count: int) -> list[str]:
    names = (results.settings.get("loader_params") or {}).get("channels")
    return [
        f"channel {escape_label(name)}" for name in names or range(1, channel_count + 1)
    ]


def describe_colors(results: ResultTables, channel_count: int) -> str:
    """Return a line that names the color of each channel; "" for one channel."""
    pairs = zip(
        get_channel_names(results, channel_count),
        _choose_colors(channel_count),
        strict=True,
    )
    text = "\n" + ", ".join(f"{name}: {color}" for name, color in pairs)
    return text if channel_count > 1 else ""


def describe_source(row: pd.Series) -> str:
    """Return the file name of a cell, and its position if it was cut from a field."""
    if "path" not in row:
        return f"sample {row['sample']}"
    name = PurePath(str(row["path"])).name
    if len(name) > _MAX_NAME_LENGTH:
        half = _MAX_NAME_LENGTH // 2
        name = f"{name[:half]}…{name[-half:]}"
    position = ""
    if all(isinstance(row.get(axis), float) for axis in "xy"):
        position = f"\nx {row['x']:.0f}, y {row['y']:.0f}"
    return escape_label(name) + position


def hide_frame(ax: Axes) -> None:
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def _choose_colors(channel_count: int) -> list[str]:
    presets = {1: ["gray"], 3: ["red", "green", "blue"]}
    names = np.resize(list(_COLORS), channel_count).tolist()
    return presets.get(channel_count, names)
