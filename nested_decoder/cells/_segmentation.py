"""Segment stained nuclei by a threshold, and split touching ones by a watershed."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

# These sizes are multiples of the nucleus diameter.
_BACKGROUND_WINDOW, _SHAPE_SIGMA, _MIN_SEED_DISTANCE, _MIN_DIAMETER = 4, 0.25, 0.3, 0.5
_BACKGROUND_GRID_SIZE = 12  # samples per window
# In standard deviations of the pixel noise, which smoothing reduces 3.5-fold.
_MIN_CONTRAST = 2.0
_BINNED_DIAMETER, _MIN_ESTIMATION_AREA = 8, 12  # pixels


def segment_nuclei(image: np.ndarray, diameter: float) -> np.ndarray:
    """Return a label image of bright objects that are about ``diameter`` wide."""
    weights = _weight_foreground(image, _BACKGROUND_WINDOW * diameter)
    # Nuclei are split on a coarser grid, which is faster and locates them as well.
    step = max(1, round(diameter / _BINNED_DIAMETER))
    binned, binned_diameter = _bin_image(weights, step), diameter / step
    # Unlike the distance transform, this has a single peak in an elongated nucleus.
    depth = ndimage.gaussian_filter(binned, _SHAPE_SIGMA * binned_diameter, truncate=3)
    window = 2 * round(_MIN_SEED_DISTANCE * binned_diameter) + 1
    is_seed = (binned > 0) & (depth == ndimage.maximum_filter(depth, window))
    seeds, _ = ndimage.label(is_seed, np.ones((3, 3)))
    labels = watershed(-depth, seeds, mask=binned > 0)
    areas = np.bincount(labels.ravel())
    labels *= (areas >= np.pi / 4 * (_MIN_DIAMETER * binned_diameter) ** 2)[labels]
    return np.asarray(_expand_grid(labels, step, image.shape) * (weights > 0))


def estimate_nucleus_diameter(images: Iterable[np.ndarray]) -> float | None:
    """Return the median width of the nuclei in pixels, or None without nuclei.

    The width is that of the largest inscribed circle, which touching does not change.
    """
    widths, areas = [], []
    for image in images:
        is_foreground = _weight_foreground(image, max(image.shape) / 2) > 0
        labels, count = ndimage.label(is_foreground)
        radii = np.zeros(count + 1)
        np.maximum.at(radii, labels, ndimage.distance_transform_edt(is_foreground))
        widths += (2 * radii[1:]).tolist()
        areas += np.bincount(labels.ravel())[1:].tolist()
    weights = np.where(np.array(areas) >= _MIN_ESTIMATION_AREA, np.sqrt(areas), 0)
    if not weights.any():
        return None
    median = np.quantile(widths, 0.5, method="inverted_cdf", weights=weights)
    return round(float(median), 1)


def _weight_foreground(image: np.ndarray, background_window: float) -> np.ndarray:
    """Return 0 for the background, and from 1 at a nucleus's edge to 3 inside it."""
    values = image.astype(np.float32)
    smoothed = ndimage.gaussian_filter(values, 1, truncate=3)
    contrast = smoothed - _estimate_background(smoothed, background_window)
    sample = contrast[::3, ::3]
    # The square root keeps a few very bright objects from raising the threshold.
    threshold = threshold_otsu(np.sqrt(sample.clip(0))) ** 2
    # In an empty field, Otsu's method would split the noise.
    noise = np.median(np.abs(np.diff(values[::8], axis=1))) / (0.6745 * np.sqrt(2))
    if np.issubdtype(image.dtype, np.integer):
        noise = max(noise, 0.5)  # quantization can make most differences zero
    background = np.median(sample[sample <= max(threshold, sample.min())])
    threshold = max(threshold, background + _MIN_CONTRAST * noise, np.float32(1e-30))
    is_foreground = _fill_holes(contrast > threshold)
    return np.asarray(
        is_foreground * contrast.clip(threshold, 3 * threshold) / threshold
    )


def _estimate_background(image: np.ndarray, window: float) -> np.ndarray:
    """Return a morphological opening of ``image``, computed on a coarse grid."""
    step = max(1, round(window / _BACKGROUND_GRID_SIZE))
    grid = ndimage.grey_opening(
        image[::step, ::step], size=round(window / step) | 1, mode="nearest"
    )
    return _expand_grid(grid, step, image.shape)


def _bin_image(image: np.ndarray, step: int) -> np.ndarray:
    padded = np.pad(image, [(0, -size % step) for size in image.shape])
    rows = padded.reshape(-1, step, padded.shape[1]).sum(axis=1)
    return np.sum([rows[:, offset::step] for offset in range(step)], axis=0)


def _expand_grid(grid: np.ndarray, step: int, shape: tuple[int, ...]) -> np.ndarray:
    return grid.repeat(step, axis=1).repeat(step, axis=0)[: shape[0], : shape[1]]


def _fill_holes(is_foreground: np.ndarray) -> np.ndarray:
    """Like ``binary_fill_holes``, whose iterative dilation is several times slower."""
    regions, _ = ndimage.label(np.pad(~is_foreground, 1, constant_values=True))
    return np.asarray(regions[1:-1, 1:-1] != regions[0, 0])
