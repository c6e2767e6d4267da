"""Treat a volume or a surface as one array of elements: its voxels or vertices."""

from __future__ import annotations

from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nilearn.image import coord_transform
from nilearn.surface import SurfaceImage
from scipy import sparse
from sklearn.feature_extraction.image import grid_to_graph

from nested_decoder.fmri._masking.images import read_volumes


def flatten_image(image: Any) -> np.ndarray:
    """Return one value per element, in the order in which a mask selects features."""
    if isinstance(image, SurfaceImage):
        return np.concatenate([data.ravel() for data in image.data.parts.values()])
    return read_volumes(image).ravel()


def make_image(values: np.ndarray, reference: Any) -> Any:
    """Invert ``flatten_image``, on the grid or mesh of ``reference``."""
    if isinstance(reference, SurfaceImage):
        sizes = list(map(len, reference.data.parts.values()))
        parts = np.split(values, np.cumsum(sizes)[:-1])
        return SurfaceImage(
            reference.mesh, dict(zip(reference.data.parts, parts, strict=True))
        )
    return Nifti1Image(values.reshape(reference.shape[:3]), reference.affine)


def has_same_elements(image: Any, reference: Any) -> bool:
    """Return whether both have the same grid, or the same number of vertices."""
    if isinstance(image, SurfaceImage) != isinstance(reference, SurfaceImage):
        return False
    if isinstance(image, SurfaceImage):
        first, second = (
            {name: len(data) for name, data in surface.data.parts.items()}
            for surface in (image, reference)
        )
        return first == second
    return image.shape[:3] == reference.shape[:3] and np.allclose(
        image.affine, reference.affine, atol=1e-3
    )


def get_coordinates(image: Any, elements: np.ndarray) -> np.ndarray:
    """Return the (elements, 3) positions in millimeters."""
    if isinstance(image, SurfaceImage):
        meshes = [image.mesh.parts[name] for name in image.data.parts]
        return np.vstack([mesh.coordinates for mesh in meshes]).astype(float)[elements]
    voxels = np.unravel_index(elements, image.shape[:3])
    return np.column_stack(coord_transform(*voxels, image.affine))


def make_adjacency(image: Any, elements: np.ndarray) -> sparse.csr_array:
    """Connect the sorted ``elements`` that share a face, or an edge of the mesh."""
    if not isinstance(image, SurfaceImage):
        mask = np.zeros(image.shape[:3], dtype=bool)
        mask.flat[elements] = True
        return sparse.csr_array(grid_to_graph(*mask.shape, mask=mask, dtype=bool))
    blocks = []
    for name in image.data.parts:
        mesh = image.mesh.parts[name]
        edges = mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()
        graph = sparse.csr_array(
            (np.ones(mesh.faces.size, dtype=bool), edges), (mesh.n_vertices,) * 2
        )
        blocks.append(graph + graph.T)
    return sparse.csr_array(sparse.block_diag(blocks))[elements][:, elements]
