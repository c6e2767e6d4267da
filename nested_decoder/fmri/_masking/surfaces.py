"""Mask and smooth surface images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from nilearn.image import smooth_img
from nilearn.surface import PolyMesh, SurfaceImage

from nested_decoder.fmri._masking.missing import check_no_missing_values


def make_surface_image(values: np.ndarray, mesh: PolyMesh) -> SurfaceImage:
    """Split the first axis of ``values`` among the hemispheres of ``mesh``."""
    boundaries = np.cumsum([part.n_vertices for part in mesh.parts.values()])[:-1]
    return SurfaceImage(
        mesh, dict(zip(mesh.parts, np.split(values, boundaries), strict=True))
    )


def compute_finite_vertex_mask(
    images: list[SurfaceImage], is_training: np.ndarray
) -> SurfaceImage:
    """Return the mask of the vertices that are finite in all training samples."""
    hemispheres = _stack_hemispheres(images, images[0], "the first image")
    mask = {
        name: np.isfinite(data[:, is_training]).all(axis=1)
        for name, data in hemispheres.items()
    }
    return SurfaceImage(images[0].mesh, mask)


def extract_surfaces(
    images: list[SurfaceImage],
    mask: SurfaceImage,
    fwhms: Sequence[float],
    is_training: np.ndarray,
) -> list[np.ndarray]:
    """Return an (n_samples, n_vertices) matrix for each of ``fwhms``.

    Non-finite values are handled as in ``extract_volumes``.
    """
    hemispheres = _stack_hemispheres(images, mask, "the mask")
    in_mask = {name: data.ravel() != 0 for name, data in mask.data.parts.items()}
    is_missing = {name: ~np.isfinite(data) for name, data in hemispheres.items()}
    check_no_missing_values(
        np.concatenate(
            [is_missing[name][in_mask[name]].any(axis=1) for name in in_mask]
        ),
        "vertices",
    )
    if any(fwhms):
        for name, data in hemispheres.items():
            has_dropout = is_missing[name][:, is_training].any(axis=1, keepdims=True)
            data[is_missing[name] | has_dropout] = 0
    matrices = []
    for fwhm in fwhms:
        parts = hemispheres
        if fwhm:
            parts = smooth_img(SurfaceImage(mask.mesh, hemispheres), fwhm).data.parts
        matrices.append(
            np.concatenate([parts[name][in_mask[name]] for name in in_mask]).T
        )
    return matrices


def _stack_hemispheres(
    images: list[SurfaceImage], reference: SurfaceImage, reference_name: str
) -> dict[str, np.ndarray]:
    """Return a new float array of shape (n_vertices, n_samples) per hemisphere."""
    vertex_counts = _count_vertices(reference)
    for image in images:
        if _count_vertices(image) != vertex_counts:
            raise ValueError(
                f"A surface image is not aligned with {reference_name}: expected the "
                f"vertex counts {vertex_counts}, got {_count_vertices(image)}."
            )
    stacked = {
        name: np.column_stack([image.data.parts[name] for image in images])
        for name in vertex_counts
    }
    return {
        name: data.astype(np.promote_types(data.dtype, np.float32), copy=False)
        for name, data in stacked.items()
    }


def _count_vertices(image: SurfaceImage) -> dict[str, int]:
    return {name: len(data) for name, data in image.data.parts.items()}
