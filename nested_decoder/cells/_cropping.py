"""Locate the objects of a label image, and cut a square crop around each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

_SIZE_PERCENTILE, _SIZE_MARGIN, _SIZE_MULTIPLE = 90, 1.5, 8


class FieldCrops(NamedTuple):
    crops: np.ndarray  # of the objects that are not at the border
    objects: np.ndarray  # label value, x and y of every object, shape (objects, 3)
    is_at_border: np.ndarray


def crop_objects(image: np.ndarray, labels: np.ndarray, size: int) -> FieldCrops:
    """Crop ``image``, of shape (channels, height, width), at each object's centroid.

    An object is at the border if it touches the edge, or its crop would cross it.
    """
    pixels = np.flatnonzero(labels != 0)
    rows, columns = np.divmod(pixels, labels.shape[1])
    codes, values = pd.factorize(labels.ravel()[pixels], sort=True)
    centroids = np.array(
        [np.bincount(codes, axis) / np.bincount(codes) for axis in (rows, columns)]
    )
    corners = np.floor(centroids + 1 - size / 2).astype(int)
    edge_values = np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()])
    is_at_border = np.isin(values, edge_values) | (
        (corners < 0) | (corners + size > np.array(labels.shape)[:, None])
    ).any(axis=0)
    crops = np.empty((0, len(image), size, size), image.dtype)
    if not is_at_border.all():
        windows = sliding_window_view(image, (len(image), size, size))[0]
        # Indexing with arrays copies, so the crops do not keep the field in memory.
        crops = np.ascontiguousarray(windows[*corners[:, ~is_at_border]])
    return FieldCrops(crops, np.column_stack([values, *centroids[::-1]]), is_at_border)


def choose_crop_size(label_images: Iterable[np.ndarray]) -> int | None:
    """Return a size that fits large objects with a margin; None without objects."""
    lengths = []
    for labels in label_images:
        pixels = pd.DataFrame(np.argwhere(labels)).groupby(labels[labels != 0])
        lengths += (pixels.max() - pixels.min() + 1).max(axis=1).tolist()
    if not lengths:
        return None
    size = _SIZE_MARGIN * np.percentile(lengths, _SIZE_PERCENTILE)
    return _SIZE_MULTIPLE * int(np.ceil(size / _SIZE_MULTIPLE))
