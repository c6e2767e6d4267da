"""Gaussian smoothing of the masked region of a volume, as three matrix products.

The result equals that of nilearn. Matrix products are several times faster than a
filter, and skip the voxels that are farther from the mask than the kernel radius.
"""

from __future__ import annotations

import numpy as np
from nibabel.affines import voxel_sizes
from scipy.ndimage import gaussian_filter1d

_FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


class MaskedSmoother:
    """Smoother that computes only the voxels within a mask.

    Input volumes are cropped to ``input_box`` and have the axis order (z, y, x), which
    is the storage order of NIfTI. By default, that is the box that the kernel reaches.
    """

    def __init__(
        self,
        mask: np.ndarray,
        affine: np.ndarray,
        fwhm: float | None,
        input_box: tuple[slice, ...] | None = None,
    ) -> None:
        sigmas = (fwhm or 0) / _FWHM_PER_SIGMA / voxel_sizes(affine)
        self.is_enabled = bool(sigmas.any())
        coordinates = np.argwhere(mask)
        box_start, box_stop = coordinates.min(axis=0), coordinates.max(axis=0) + 1
        kernels = [
            (gaussian_filter1d(np.eye(size), sigma, axis=0) if sigma else np.eye(size))[
                start:stop
            ]
            for size, sigma, start, stop in zip(
                mask.shape, sigmas, box_start, box_stop, strict=True
            )
        ]
        supports = [np.flatnonzero(kernel.any(axis=0)) for kernel in kernels]
        self.input_box = input_box or tuple(
            slice(support[0], support[-1] + 1) for support in supports
        )
        self._kernels = [
            kernel[:, axis_slice]
            for kernel, axis_slice in zip(kernels, self.input_box, strict=True)
        ]
        input_origin = [axis_slice.start for axis_slice in self.input_box]
        # Flat indices of the mask voxels (nilearn's order) before and after smoothing.
        self.input_indices = _ravel_indices(
            coordinates - input_origin, mask[self.input_box].shape
        )
        self._output_indices = _ravel_indices(
            coordinates - box_start, tuple(box_stop - box_start)
        )

    def __call__(self, volumes: np.ndarray) -> np.ndarray:
        """Smooth and mask, from (n_volumes, z, y, x) to (n_volumes, n_voxels)."""
        volume_count, depth = volumes.shape[:2]
        if not self.is_enabled:
            return volumes.reshape(volume_count, -1).take(self.input_indices, axis=1)
        x_kernel, y_kernel, z_kernel = (
            kernel.astype(volumes.dtype) for kernel in self._kernels
        )
        volumes = y_kernel @ (volumes @ x_kernel.T)
        volumes = z_kernel @ volumes.reshape(volume_count, depth, -1)
        return volumes.reshape(volume_count, -1).take(self._output_indices, axis=1)


def _ravel_indices(coordinates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.ravel_multi_index(tuple(coordinates.T), shape, order="F")
