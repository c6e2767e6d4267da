"""Simulated cells, and small backbones with random weights, for the image tests."""

import numpy as np


def make_cells(n_groups=4, per_class=6, n_classes=2, channels=None, seed=0):
    """Return images, labels and groups.

    The images are Gaussian blobs with random sizes and class-dependent brightness.
    """
    rng, images = np.random.default_rng(seed), []
    y = np.tile(np.repeat(np.arange(n_classes), per_class), n_groups)
    for label in y:
        height, width = rng.integers(12, 19, size=2)
        rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        blob = (40 + 70 * label + rng.uniform(0, 15)) * np.exp(
            -2 * (rows**2 + columns**2)
        )
        shape = (height, width) if channels is None else (channels, height, width)
        images.append((blob + rng.uniform(0, 20, shape)).astype(np.uint8))
    groups = np.repeat(np.arange(n_groups), n_classes * per_class)
    return images, np.array(list("abc"))[y], groups


def save_random_weights(name, directory):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = directory / f"{name}.safetensors"
    save_file(timm.create_model(name).state_dict(), path)
    return path
