"""Normalize the size and intensity range of crops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from scipy import ndimage

from nested_decoder._utils.warn import emit_warning
from nested_decoder.cells._intensity import (
    PeakLevels,
    compute_hot_limits,
    compute_peaks,
    remove_hot_pixels,
)

# A percentile of the image maxima, so that a few bright images do not set the range.
_UPPER_LIMIT_PERCENTILE = 99
_OVERSIZED_RATIO = 1.5
_MAX_EAGER_BYTES = 2**29


def check_images(X: Any) -> list[np.ndarray]:
    """Validate ``X`` and return its images with shape (n_channels, height, width)."""
    if isinstance(X, str) or not np.iterable(X) or hasattr(X, "columns"):
        raise TypeError(
            "X must be a list of image arrays, such as load_cell_images(root).images; "
            f"got {type(X).__name__}."
        )
    images = []
    for index, item in enumerate(X):
        image = np.asarray(item)
        if image.ndim not in (2, 3) or image.dtype.kind not in "biuf" or not image.size:
            raise ValueError(
                f"Image {index} must be a numeric array of shape (height, width) or "
                f"(channels, height, width), got {image.dtype} of shape {image.shape}. "
                "Wrap a single image in a list."
            )
        if not np.isfinite(image).all():
            raise ValueError(f"Image {index} contains NaN or infinity.")
        images.append(image.reshape(-1, *image.shape[-2:]))
        if len(images[-1]) != len(images[0]):
            raise ValueError(
                f"Image {index} has {len(images[-1])} channels, but image 0 has "
                f"{len(images[0])}. Channels must be the first axis."
            )
    if not images:
        raise ValueError("X must contain at least one image, got 0.")
    n_channels, _, width = images[0].shape
    if width <= 4 < n_channels and all(image.shape[2] == width for image in images):
        raise ValueError(
            f"The images have shape {images[0].shape}, which looks like channels last; "
            "expected (channels, height, width). Use np.moveaxis(image, -1, 0)."
        )
    return images


@dataclass(frozen=True)
class Canvas:
    """The fitted size and intensity normalization of crops.

    Crops are centered and padded rather than stretched, because cell size is
    informative.
    """

    size: int
    ranges: list[list[float]]  # per channel, the values mapped to 0 and 1
    # Models of release 0.1.0 have these defaults.
    shrinks: bool = False  # whether oversized images are downscaled or cropped
    hot_limits: list[float] | None = None
    peak_levels: PeakLevels | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Canvas:
        levels = fields.get("peak_levels")
        return replace(cls(**fields), peak_levels=levels and PeakLevels(**levels))

    @classmethod
    def fit(
        cls,
        images: Sequence[np.ndarray],
        size: Any,
        ranges: Any,
        is_training: np.ndarray | None = None,
        peaks: np.ndarray | None = None,
    ) -> Canvas:
        """Fit the size on all images, and the intensities on ``is_training`` only.

        ``size`` and ``ranges`` are estimated if they are None. ``peaks`` is the
        precomputed result of ``compute_peaks(images)``, if available.
        """
        shrinks = size is None
        size = _choose_size(images) if shrinks else size
        if not isinstance(size, Integral) or int(size) < 1:
            raise ValueError(f"canvas_size must be a positive integer, got {size!r}.")
        peaks = compute_peaks(images) if peaks is None else peaks
        if is_training is not None:
            images, peaks = list(compress(images, is_training)), peaks[is_training]
        n_channels = len(images[0])
        low = np.min([image.min(axis=(1, 2)) for image in images], axis=0).astype(float)
        hot_limits = compute_hot_limits(low, peaks) if ranges is None else None
        if hot_limits is not None:
            maxima = [
                remove_hot_pixels(image, hot_limits).max((1, 2)) for image in images
            ]
            high = np.percentile(
                np.array(maxima, float), _UPPER_LIMIT_PERCENTILE, axis=0
            )
            ranges = np.column_stack([low, np.where(high > low, high, low + 1.0)])
        limits = np.array(ranges, dtype=float)
        if (
            limits.shape not in ((2,), (n_channels, 2))
            or not (np.diff(limits) > 0).all()
        ):
            raise ValueError(
                f"intensity_range must be (low, high), or one such pair for each of "
                f"the {n_channels} channels; got {ranges!r}."
            )
        limits = np.broadcast_to(limits, (n_channels, 2))
        if hot_limits is None:
            hot_limits = compute_hot_limits(limits[:, 0], limits[None, :, 1])
        return cls(
            int(size),
            limits.tolist(),
            shrinks,
            hot_limits,
            PeakLevels.fit(images, peaks),
        )

    def check_new_images(self, images: Sequence[np.ndarray]) -> None:
        if len(images[0]) != len(self.ranges):
            raise ValueError(
                f"The images have {len(images[0])} channels, but the model was fitted "
                f"on {len(self.ranges)}."
            )
        high = max(high for _, high in self.ranges)
        # Without stored levels, peaks are assumed to span a factor of ten.
        dtypes = [image.dtype.name for image in images]
        levels = self.peak_levels or PeakLevels(dtypes, high / 10, high / 2, high)
        levels.check_new_images(images, compute_peaks(images))

    def count_oversized(self, images: Sequence[np.ndarray]) -> int:
        return sum(max(image.shape[1:]) > self.size for image in images)

    def transform(
        self, images: Sequence[np.ndarray], *, allow_lazy: bool = False
    ) -> Any:
        """Return (n_images, n_channels, size, size) values, scaled but not clipped.

        With ``allow_lazy``, a large result is a ``LazyCanvases`` instead of an array.
        """
        if not self.shrinks and (n_cropped := self.count_oversized(images)):
            emit_warning(
                f"The canvas of {self.size} pixels crops {n_cropped} of the images. "
                "Fit with a larger canvas_size to avoid cropping."
            )
        byte_count = 4 * len(images) * len(self.ranges) * self.size**2
        if allow_lazy and byte_count > _MAX_EAGER_BYTES:
            return LazyCanvases(self, images)
        return self.render_images(images)

    def render_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        low, high = np.array(self.ranges).T[..., None, None]
        canvases = np.zeros((len(images), len(low), self.size, self.size), np.float32)
        for canvas, image in zip(canvases, images, strict=True):
            image = remove_hot_pixels(image, self.hot_limits)
            if self.shrinks and max(image.shape[1:]) > self.size:
                image = _downscale_image(image, self.size)
            overlap_shape = np.minimum(image.shape[1:], self.size)
            scaled = (_get_center_view(image, overlap_shape) - low) / (high - low)
            _get_center_view(canvas, overlap_shape)[:] = scaled
        return canvases


@dataclass(frozen=True)
class LazyCanvases:
    """Renders rows on access, because float32 canvases are larger than the crops."""

    canvas: Canvas
    images: Sequence[np.ndarray]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.canvas.render_images(
            [self.images[row] for row in np.arange(len(self))[rows]]
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), len(self.canvas.ranges), self.canvas.size, self.canvas.size


def _choose_size(images: Sequence[np.ndarray]) -> int:
    """Return the longest image side, excluding outliers among the largest 5%."""
    sides = np.sort([max(image.shape[1:]) for image in images])
    largest_sides = sides[-1 - max(1, len(sides) // 20) :]
    gap_indices = np.flatnonzero(
        largest_sides[1:] > _OVERSIZED_RATIO * largest_sides[:-1]
    )
    return int(largest_sides[gap_indices[0] if len(gap_indices) else -1])


def _downscale_image(image: np.ndarray, size: int) -> np.ndarray:
    shape = np.array(image.shape[1:])
    factors = np.maximum(np.round(shape * size / shape.max()), 1) / shape
    smoothed = ndimage.gaussian_filter(image.astype(float), (0, *(1 / factors - 1) / 2))
    zoomed = ndimage.zoom(
        smoothed, (1, *factors), order=1, mode="nearest", grid_mode=True
    )
    return np.asarray(zoomed)


def _get_center_view(image: np.ndarray, shape: np.ndarray) -> np.ndarray:
    top, left = (image.shape[1:] - shape) // 2
    return image[:, top : top + shape[0], left : left + shape[1]]
