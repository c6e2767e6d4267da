"""Segmentation and measurement of the cell on a canvas."""

from __future__ import annotations

import warnings

import numpy as np
from cp_measure.bulk import get_core_measurements
from scipy import ndimage
from skimage.filters import threshold_otsu

_SHAPE_MEASUREMENTS = ("sizeshape", "zernike", "feret")
_INTENSITY_MEASUREMENTS = ("intensity", "texture", "radial_distribution")
# The position of a cell on the canvas is not a property of the cell.
_POSITION_PREFIXES = ("Location_", "Center_", "BoundingBoxM")


def segment_cell(canvas: np.ndarray) -> np.ndarray:
    """Return the mask of the largest object above Otsu's threshold of the crop."""
    brightness = canvas.mean(axis=0)
    crop_values = brightness[brightness > 0]  # excludes the padding
    if not crop_values.size or crop_values.min() == crop_values.max():
        return brightness >= brightness.max()
    is_foreground = ndimage.binary_fill_holes(
        brightness > threshold_otsu(crop_values.astype(float))
    )
    object_labels, _ = ndimage.label(is_foreground)
    return np.asarray(
        object_labels == np.bincount(object_labels[is_foreground], minlength=1).argmax()
    )


def measure_size_and_intensity(canvas: np.ndarray) -> np.ndarray:
    """Return the cell's area and the total intensity of each channel."""
    return np.array([segment_cell(canvas).sum(), *canvas.sum(axis=(1, 2))])


def measure_cellprofiler_features(canvas: np.ndarray) -> np.ndarray:
    """Return shape features, and intensity and texture features per channel.

    Undefined features are 0.
    """
    mask, functions = segment_cell(canvas).astype(np.int32), get_core_measurements()
    channels = canvas.clip(0, 1).astype(float)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        tables = [functions[name](mask, channels[0]) for name in _SHAPE_MEASUREMENTS]
        tables += [
            functions[name](mask, channel)
            for channel in channels
            for name in _INTENSITY_MEASUREMENTS
        ]
    values = [
        value[0]
        for table in tables
        for name, value in table.items()
        if not name.startswith(_POSITION_PREFIXES)
    ]
    return np.nan_to_num(np.array(values, dtype=float), nan=0, posinf=0, neginf=0)
