"""A simulated block-design fMRI experiment."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from nibabel import Nifti1Image
from scipy.ndimage import gaussian_filter
from sklearn.utils import Bunch

_BASELINE = 1000.0
_NOISE_STD = 10.0
_AUTOCORRELATION = 0.3
_RUN_OFFSET_STD = 0.5  # in standard deviations of the noise
_ACTIVE_FRACTION = 0.03


def simulate_fmri(
    shape: tuple[int, int, int] = (20, 24, 20),
    *,
    classes: Sequence[str] = ("face", "house"),
    n_runs: int = 12,
    block_length: int = 9,
    effect: float = 0.3,
    random_state: int | None = 0,
) -> Bunch:
    """Simulate fMRI runs, each with one block of volumes per class.

    The brain is an ellipsoid. The noise is autocorrelated in time, each run has a
    random offset per voxel, and each class has a smooth pattern in one small region.

    Parameters
    ----------
    shape : tuple of three ints, default=(20, 24, 20)
        The shape of the grid of 3.5 mm voxels. With (40, 64, 64), the mask has about
        40,000 voxels.
    classes : sequence of str, default=("face", "house")
        The class labels.
    n_runs : int, default=12
        The number of runs.
    block_length : int, default=9
        The number of volumes per block.
    effect : float, default=0.3
        The standard deviation of the patterns, relative to that of the noise. With 0,
        the data contain no signal.
    random_state : int or None, default=0
        The seed of the random number generator.

    Returns
    -------
    Bunch
        - ``imgs``: the 4-D image.
        - ``mask``: the brain mask.
        - ``region``: the mask of the voxels that contain the signal.
        - ``labels``, ``groups``: the class and the run of each volume.
    """
    rng = np.random.default_rng(random_state)
    grid = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"))
    mask = np.linalg.norm(grid, axis=0) <= 0.79
    distance = np.linalg.norm(grid[:, mask].T - [0.25, -0.3, -0.1], axis=1)
    is_active = distance <= np.quantile(distance, _ACTIVE_FRACTION)
    patterns = np.array(
        [gaussian_filter(rng.standard_normal(shape), 1)[mask] for _ in classes]
    )
    patterns *= effect * is_active / patterns[:, is_active].std()

    block_classes = np.concatenate(
        [rng.permutation(len(classes)) for _ in range(n_runs)]
    )
    class_indices = np.repeat(block_classes, block_length)
    groups = np.repeat(np.arange(n_runs), len(classes) * block_length)
    data = np.zeros((*shape, len(class_indices)), dtype=np.float32, order="F")
    innovation_std = np.sqrt(1 - _AUTOCORRELATION**2)
    for run in range(n_runs):
        offset, noise = rng.standard_normal((2, mask.sum()))
        for volume in np.flatnonzero(groups == run):
            innovation = innovation_std * rng.standard_normal(len(noise))
            noise = _AUTOCORRELATION * noise + innovation
            signal = noise + _RUN_OFFSET_STD * offset + patterns[class_indices[volume]]
            data[..., volume][mask] = _BASELINE + _NOISE_STD * signal

    affine = np.diag([3.5, 3.5, 3.5, 1])
    affine[:3, 3] = -3.5 * (np.array(shape) - 1) / 2
    region = np.zeros(shape, dtype=np.uint8)
    region[mask] = is_active
    return Bunch(
        imgs=Nifti1Image(data, affine),
        mask=Nifti1Image(mask.astype(np.uint8), affine),
        region=Nifti1Image(region, affine),
        labels=np.asarray(classes)[class_indices],
        groups=groups,
    )
