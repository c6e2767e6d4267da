"""Hot pixel removal, and checks of the intensity scale of images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from nested_decoder._utils.warn import emit_warning

_NEIGHBOR_FOOTPRINT = np.pad(
    [[[False]]], [(0, 0), (1, 1), (1, 1)], constant_values=True
)
_HOT_PIXEL_RATIO = 3
# 12-bit and 16-bit images, or 8-bit and 12-bit ones, differ by a factor of 16.
MAX_DTYPE_RATIO, MAX_GROUP_RATIO = 4, 12
_MIN_BATCH_SIZE = 10
SCALE_ERROR_HINT = "Convert all images to one bit depth and intensity scale."


def compute_peaks(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the highest value that two adjacent pixels both reach.

    The result has shape (n_images, n_channels).
    """
    peaks = np.empty((len(images), len(images[0])))
    for peak, image in zip(peaks, images, strict=True):
        pair_minima = (
            np.minimum(image[:, 1:], image[:, :-1]),
            np.minimum(image[:, :, 1:], image[:, :, :-1]),
        )
        maxima = [minima.max(axis=(1, 2)) for minima in pair_minima if minima.size]
        peak[:] = np.max(maxima or [image[:, 0, 0]], axis=0)
    return peaks


def compute_hot_limits(low: np.ndarray, peaks: np.ndarray) -> list[float]:
    """Return per channel the value above which an isolated pixel is a defect."""
    span = np.percentile(peaks, 99, axis=0) - low
    limits = np.where(span > 0, low + _HOT_PIXEL_RATIO * span, np.finfo(float).max)
    return list(limits.tolist())


def remove_hot_pixels(image: np.ndarray, limits: Sequence[float] | None) -> np.ndarray:
    """Replace isolated pixels above ``limits`` with the median of their neighbors."""
    if limits is None or not (is_hot := image > np.array(limits)[:, None, None]).any():
        return image
    is_hot &= ~ndimage.maximum_filter(
        is_hot, footprint=_NEIGHBOR_FOOTPRINT, mode="mirror"
    )
    if not is_hot.any():
        return image
    medians = ndimage.median_filter(image, footprint=_NEIGHBOR_FOOTPRINT, mode="mirror")
    return np.where(is_hot, medians, image)


@dataclass(frozen=True)
class PeakLevels:
    """The data types of the training images, and percentiles of their peaks."""

    dtypes: list[str]
    low: float
    median: float
    high: float

    @classmethod
    def fit(cls, images: Sequence[np.ndarray], peaks: np.ndarray) -> PeakLevels:
        dtypes = sorted({image.dtype.name for image in images})
        return cls(dtypes, *np.percentile(peaks.max(axis=1), [1, 50, 99]).tolist())

    def check_new_images(self, images: Sequence[np.ndarray], peaks: np.ndarray) -> None:
        dtypes = np.array([image.dtype.name for image in images])
        image_peaks = peaks.max(axis=1)
        for dtype in np.unique(dtypes):
            median_peak = np.median(image_peaks[dtypes == dtype])
            low, high = self.low, self.high
            if dtype not in self.dtypes:
                low = high = self.median
            elif np.sum(dtypes == dtype) < _MIN_BATCH_SIZE:
                low /= MAX_DTYPE_RATIO  # a small batch may have only blank crops
            is_in_range = low / MAX_DTYPE_RATIO <= median_peak <= high * MAX_DTYPE_RATIO
            if median_peak > 0 and self.median > 0 and not is_in_range:
                raise ValueError(
                    f"The {dtype} images are on a different scale than the "
                    f"training images "
                    f"({', '.join(self.dtypes)}): their median peak is "
                    f"{median_peak:.3g}, expected about {self.median:.3g}. "
                    f"{SCALE_ERROR_HINT}"
                )
        median_peak = np.median(image_peaks)
        if len(images) >= _MIN_BATCH_SIZE and not self.low <= median_peak <= self.high:
            emit_warning(
                f"The images' median peak is {median_peak:.3g}, but 98% of the "
                f"training images have peaks from {self.low:.3g} to {self.high:.3g}. "
                "If the exposure differs, fit with normalize_by."
            )
