"""The features within a radius of each searchlight center."""

from __future__ import annotations

from typing import Any

import numpy as np
from nilearn.surface import SurfaceImage
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from nested_decoder._execution.memory import check_free_memory
from nested_decoder._utils.slices import make_slices
from nested_decoder.fmri._regions.geometry import (
    flatten_image,
    get_coordinates,
    make_adjacency,
)

_CENTERS_PER_SEARCH = 256
_BYTES_PER_MEMBER = 40  # at the peak of the neighbor search


def find_spheres(mask: Any, centers: np.ndarray, radius: float) -> sparse.csr_array:
    """Return a (centers, features of ``mask``) membership matrix.

    ``centers`` are elements of the image. On a surface, distance is the length of the
    shortest path along the edges of the mesh.
    """
    features = np.flatnonzero(flatten_image(mask))
    positions, center_positions = (
        get_coordinates(mask, elements) for elements in (features, centers)
    )
    sampled_sizes = KDTree(positions).query_ball_point(
        center_positions[:: 1 + len(centers) // 100], radius, return_length=True
    )
    check_free_memory(
        int(_BYTES_PER_MEMBER * sampled_sizes.mean() * len(centers)),
        f"{len(centers)} spheres of about {sampled_sizes.mean():.0f} features",
        f"Use a radius below {radius:g} mm, or a smaller process_mask.",
    )
    if isinstance(mask, SurfaceImage):
        spheres = _find_patches(mask, centers, radius)[:, features]
    else:
        # nilearn makes the same call, so both agree on voxels at exactly the radius.
        neighbors = NearestNeighbors(radius=radius).fit(positions)
        spheres = sparse.csr_array(
            neighbors.radius_neighbors_graph(center_positions), dtype=bool
        )
    is_empty = np.diff(spheres.indptr) == 0
    if is_empty.any():
        raise ValueError(
            f"{is_empty.sum()} of {len(centers)} spheres are empty, the first at "
            f"{center_positions[is_empty][0].round(1).tolist()} mm: process_mask "
            f"extends more than radius={radius:g} mm beyond mask. Intersect the two."
        )
    return spheres


def order_by_proximity(image: Any, elements: np.ndarray) -> np.ndarray:
    """Return an order of ``elements`` in which consecutive ones are close in space."""
    return np.asarray(KDTree(get_coordinates(image, elements), leafsize=8).indices)


def _find_patches(
    mask: SurfaceImage, centers: np.ndarray, radius: float
) -> sparse.csr_array:
    vertices = np.arange(len(flatten_image(mask)))
    positions, edges = (
        get_coordinates(mask, vertices),
        make_adjacency(mask, vertices).tocoo(),
    )
    lengths = np.linalg.norm(positions[edges.row] - positions[edges.col], axis=1)
    # csr_matrix has 32-bit indices, which dijkstra requires in SciPy 1.13.
    graph = sparse.csr_matrix((lengths, (edges.row, edges.col)), edges.shape)
    tree, order = KDTree(positions), order_by_proximity(mask, centers)
    rows, columns = [], []
    for batch in make_slices(0, len(centers), _CENTERS_PER_SEARCH):
        sources = centers[order[batch]]
        # A path within the radius stays inside the Euclidean ball of its source.
        balls = tree.query_ball_point(positions[sources], radius * (1 + 1e-9))
        nearby = np.unique(np.concatenate(balls))
        distances = dijkstra(
            graph[nearby][:, nearby],
            indices=np.searchsorted(nearby, sources),
            limit=radius,
        )
        source_indices, nearby_indices = np.isfinite(distances).nonzero()
        rows.append(order[batch][source_indices])
        columns.append(nearby[nearby_indices])
    pairs = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array(
        (np.ones(len(pairs[0]), dtype=bool), pairs), (len(centers), len(vertices))
    )
