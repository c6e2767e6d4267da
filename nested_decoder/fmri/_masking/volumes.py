"""Mask and smooth volumes in batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nilearn.image import get_data, resample_img
from nilearn.maskers import NiftiMasker
from sklearn.utils import gen_batches

from nested_decoder._execution.workers import map_in_threads
from nested_decoder.fmri._masking.images import (
    count_samples,
    get_masked_dtype,
    read_volumes,
    stream_volumes,
)
from nested_decoder.fmri._masking.missing import check_no_missing_values
from nested_decoder.fmri._masking.smoothing import MaskedSmoother

# Sixteen single-precision values fill a cache line of the column-major result.
_VOLUMES_PER_BLOCK = 16
# In voxels. A full block of larger volumes would use too much memory.
_LARGE_VOLUME_SIZE = 2**19


def compute_mean_volume(images: list[Any], is_training: np.ndarray) -> Nifti1Image:
    """Return the mean of the training volumes, the only input of an automatic mask."""
    first_image = images[0]
    total = np.zeros(first_image.shape[:3], order="F")
    for image, rows in _iter_image_rows(images):
        check_same_grid(image, first_image, "the first image")
        batches = stream_volumes(image) if is_training[rows].any() else ()
        for data, volume_slice in batches:
            with np.errstate(invalid="ignore"):
                total += data.sum(
                    axis=3, dtype=float, where=is_training[rows][volume_slice]
                )
    return Nifti1Image(total / is_training.sum(), first_image.affine)


def extract_volumes(
    images: list[Any],
    masker: NiftiMasker,
    fwhms: Sequence[float],
    is_training: np.ndarray,
    n_threads: int,
) -> list[np.ndarray]:
    """Return a column-major (n_volumes, n_voxels) matrix for each of ``fwhms``.

    Non-finite voxels outside the mask are set to 0 before smoothing. A voxel that is
    non-finite in only some training volumes is set to 0 in all volumes, because
    smoothing would otherwise spread the signal dropout into the mask.
    """
    mask = masker.mask_img_
    needs_resampling = (
        masker.target_affine is not None or masker.target_shape is not None
    )
    if not needs_resampling:
        for image in images:
            check_same_grid(image, mask, "the mask")
    make_smoother = partial(MaskedSmoother, get_data(mask) != 0, mask.affine)
    widest_smoother = make_smoother(max(fwhms))
    box = widest_smoother.input_box
    smoothers = [
        widest_smoother if fwhm == max(fwhms) else make_smoother(fwhm, box)
        for fwhm in fwhms
    ]
    dtype = get_masked_dtype(images)
    matrices = [
        np.empty((len(is_training), masker.n_elements_), dtype, order="F")
        for _ in fwhms
    ]

    def fill_matrices(zero_mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Fill ``matrices``, with the voxels in ``zero_mask`` set to 0 beforehand.

        Return, for each input voxel, whether it is non-finite in any volume, and the
        number of training volumes in which it is.
        """
        voxel_count = np.prod(
            [axis_slice.stop - axis_slice.start for axis_slice in box]
        )
        is_ever_missing = np.zeros(voxel_count, dtype=bool)
        missing_counts = np.zeros(voxel_count, dtype=int)

        def fill_block(block: tuple[np.ndarray, slice]) -> np.ndarray | None:
            volumes = np.array(block[0].T, dtype, order="C")
            flat_volumes = volumes.reshape(len(volumes), -1)
            is_missing = (
                None if np.isfinite(flat_volumes).all() else ~np.isfinite(flat_volumes)
            )
            if is_missing is not None:
                flat_volumes[is_missing] = 0
            if zero_mask is not None:
                flat_volumes[:, zero_mask] = 0
            for X, smoother in zip(matrices, smoothers, strict=True):
                X[block[1]] = smoother(volumes)
            return is_missing

        resampler = masker if needs_resampling else None
        for blocks in _iter_block_batches(images, resampler, box):
            missing_masks = map_in_threads(fill_block, blocks, n_threads)
            for (_, rows), is_missing in zip(blocks, missing_masks, strict=True):
                if is_missing is not None:
                    is_ever_missing |= is_missing.any(axis=0)
                    missing_counts += is_missing[is_training[rows]].sum(axis=0)
        return is_ever_missing, missing_counts

    is_ever_missing, missing_counts = fill_matrices(None)
    check_no_missing_values(is_ever_missing[widest_smoother.input_indices], "voxels")
    is_intermittent = (missing_counts > 0) & (missing_counts < is_training.sum())
    if widest_smoother.is_enabled and is_intermittent.any():
        fill_matrices(is_intermittent)
    return matrices


def _iter_block_batches(
    images: list[Any], resampler: NiftiMasker | None, box: tuple[slice, ...]
) -> Iterator[list[tuple[np.ndarray, slice]]]:
    """Yield lists of blocks. A block is a pair of cropped volumes and their rows."""
    batch = []
    for image, data, rows in _stream_images(images):
        if resampler is not None:
            mask = resampler.mask_img_
            float_data = data.astype(
                np.promote_types(data.dtype, np.float32), copy=False
            )
            # Clipping to the range of the batch would make its volumes interdependent.
            resampled = resampler.memory_.cache(resample_img)(
                Nifti1Image(float_data, image.affine),
                mask.affine,
                mask.shape,
                clip=False,
            )
            data = read_volumes(resampled)
        for volume_slice in gen_batches(data.shape[3], _VOLUMES_PER_BLOCK):
            block_rows = _shift_slice(volume_slice, rows.start)
            batch.append((data[box][..., volume_slice], block_rows))
        volume_count = rows.stop - batch[0][1].start
        if volume_count >= _VOLUMES_PER_BLOCK or data[..., 0].size > _LARGE_VOLUME_SIZE:
            yield batch
            batch = []
    yield batch


def _stream_images(images: list[Any]) -> Iterator[tuple[Any, np.ndarray, slice]]:
    for image, rows in _iter_image_rows(images):
        for data, volume_slice in stream_volumes(image):
            yield image, data, _shift_slice(volume_slice, rows.start)


def _shift_slice(volume_slice: slice, offset: int) -> slice:
    return slice(offset + volume_slice.start, offset + volume_slice.stop)


def _iter_image_rows(images: list[Any]) -> Iterator[tuple[Any, slice]]:
    start = 0
    for image in images:
        stop = start + count_samples(image)
        yield image, slice(start, stop)
        start = stop


def check_same_grid(image: Any, reference: Any, reference_name: str) -> None:
    if image.shape[:3] != reference.shape[:3]:
        difference = f"shape {image.shape[:3]}, expected {reference.shape[:3]}"
    elif not np.allclose(image.affine, reference.affine, atol=1e-3):
        difference = f"affine\n{image.affine}\nexpected\n{reference.affine}\n"
    else:
        return
    raise ValueError(
        f"{image.get_filename() or 'An image'} is not aligned with "
        f"{reference_name}: {difference}. If both are in the same space, resample one "
        "with nilearn.image.resample_to_img, or pass a mask and target_affine."
    )
