"""Simulated surface images."""

import numpy as np
from nilearn.surface import InMemoryMesh, SurfaceImage
from scipy.spatial import ConvexHull


def make_surface(X):
    """Return a surface image of the first 80 columns of ``X``, 40 per hemisphere."""
    points = np.random.default_rng(0).normal(size=(40, 3))
    points *= 10 / np.linalg.norm(points, axis=1, keepdims=True)
    mesh = InMemoryMesh(points, ConvexHull(points).simplices)
    return SurfaceImage(
        {"left": mesh, "right": mesh}, {"left": X[..., :40].T, "right": X[..., 40:80].T}
    )
