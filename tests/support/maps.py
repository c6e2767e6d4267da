"""Simulated volumes and surfaces with a localized effect, and a reference LDA."""

import numpy as np
from nibabel import Nifti1Image
from nilearn.surface import InMemoryMesh, SurfaceImage
from scipy.ndimage import gaussian_filter
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils import Bunch

AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])


def make_volume(values, affine=AFFINE):
    return Nifti1Image(np.asarray(values, dtype=float), affine)


def simulate_volumes(
    shape=(5, 4, 3), run_count=5, class_count=2, block_length=4, effect=1.0, seed=0
):
    """Return smooth noise in blocks, with an effect in the first 2 x 2 x 2 voxels."""
    rng = np.random.default_rng(seed)
    y = np.concatenate([rng.permutation(class_count) for _ in range(run_count)])
    groups = np.repeat(np.arange(run_count), class_count * block_length)
    noise = rng.normal(size=(*shape, len(groups)))
    noise += 0.5 * rng.normal(size=(*shape, len(y))).repeat(block_length, axis=3)
    noise = gaussian_filter(noise, (0.7, 0.7, 0.7, 0), mode="wrap")
    y = y.repeat(block_length)
    data = noise / noise.std()
    data[:2, :2, :2] += (
        effect * 0.7 * (np.arange(8).reshape(2, 2, 2, 1) % class_count == y)
    )
    data = (data + 50) * rng.uniform(0.5, 2, (*shape, 1))
    image = make_volume(data)
    return Bunch(
        data=data,
        X=image,
        y=y,
        groups=groups,
        mask=make_volume(np.ones(shape)),
        args=(image, y, groups),
    )


def make_strip_surface(values):
    """Return two parallel strips, 1 mm apart, of 2 x n vertices at 2 mm spacing."""
    count = len(values) // 2
    indices = np.arange(count)
    points = np.column_stack([2.0 * (indices // 2), 2.0 * (indices % 2), 0 * indices])
    faces = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    meshes = {
        "left": InMemoryMesh(points, faces),
        "right": InMemoryMesh(points + np.array([0, 0, 1]), faces),
    }
    return SurfaceImage(meshes, {"left": values[:count], "right": values[count:]})


class ShrunkToIdentity(BaseEstimator):
    def __init__(self, shrinkage=0.5):
        self.shrinkage = shrinkage

    def fit(self, X):
        covariance = np.atleast_2d(np.cov(X.T, bias=True))
        identity = np.eye(X.shape[1])
        self.covariance_ = (1 - self.shrinkage) * covariance + self.shrinkage * identity
        return self


def make_reference_lda(shrinkage=0.5, priors=None):
    return LinearDiscriminantAnalysis(
        solver="lsqr", priors=priors, covariance_estimator=ShrunkToIdentity(shrinkage)
    )
