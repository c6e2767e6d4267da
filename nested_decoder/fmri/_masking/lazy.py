"""Images that read their volumes from disk on demand."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from nested_decoder.fmri._masking.images import get_masked_dtype, make_volume_reader

_MAX_BYTES_IN_MEMORY = 2**26


@dataclass(frozen=True, eq=False)
class LazyVolumes:
    """A minimal array proxy for nibabel. Copying or pickling it gives an ndarray."""

    read_slice: Callable[[slice], np.ndarray]  # reads consecutive volumes
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim = 4

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple) and len(key) == 2 and key[0] is Ellipsis:
            if isinstance(key[1], int):
                index = range(self.shape[3])[key[1]]
                return self.read_slice(slice(index, index + 1))[..., 0]
            if isinstance(key[1], slice):
                indices = range(self.shape[3])[key[1]]
                if indices and indices.step == 1:
                    return self.read_slice(slice(indices.start, indices.stop))
        return np.asarray(np.asarray(self)[key])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.read_slice(slice(0, self.shape[3])), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)


def select_volumes(image: Any, is_selected: np.ndarray) -> Nifti1Image:
    """Select volumes by a boolean mask, like ``index_img``, without reading data."""
    selected_indices = np.flatnonzero(is_selected)
    read_source = make_volume_reader(image, stop=selected_indices[-1] + 1)

    def read_slice(volume_slice: slice) -> np.ndarray:
        indices = selected_indices[volume_slice]
        segments = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        batches = [
            read_source(slice(segment[0], segment[-1] + 1)).T for segment in segments
        ]
        return np.concatenate(batches).T

    shape = (*image.shape[:3], len(selected_indices))
    selected_image = Nifti1Image(
        LazyVolumes(read_slice, shape, get_masked_dtype([image])), image.affine
    )
    selected_image.header.extensions += getattr(image.header, "extensions", [])
    return selected_image


def spool_volumes(batches: Iterable[np.ndarray], reference_image: Any) -> Nifti1Image:
    """Concatenate ``batches`` into a 4-D image on the grid of ``reference_image``.

    Each batch is a float32 array of shape (n_volumes, n_voxels). Large images are
    stored in a temporary file.
    """
    file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
    grid_shape, lock, volume_count = reference_image.shape[:3], threading.Lock(), 0

    def read_slice(volume_slice: slice) -> np.ndarray:
        volumes = np.empty(
            (volume_slice.stop - volume_slice.start, *grid_shape[::-1]), np.float32
        )
        with lock:
            file.seek(volume_slice.start * volumes[0].nbytes)
            file.readinto(volumes.data)
        return volumes.T

    weakref.finalize(read_slice, file.close)
    for batch in batches:
        try:
            for volume in batch:
                file.write(volume.data)
        except OSError as error:
            raise OSError(
                f"Cannot write the cleaned runs to {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a directory with more free space."
            ) from error
        volume_count += len(batch)
    shape = (*grid_shape, volume_count)
    return Nifti1Image(
        LazyVolumes(read_slice, shape, np.dtype(np.float32)), reference_image.affine
    )
