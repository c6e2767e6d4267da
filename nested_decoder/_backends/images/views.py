"""The six augmented views of an image, and stores indexed by (row, view)."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from nested_decoder._backends.devices import move_array_to_device

VIEW_COUNT = 6


def make_view(images: Tensor, view: int) -> Tensor:
    """Return ``images`` unchanged (view 0), rotated (1 to 3) or flipped (4 and 5)."""
    if view < 4:
        return images.rot90(view, dims=(-2, -1))
    return images.flip(-1 if view == 4 else -2)


class ViewStore(Protocol):
    @property
    def storage_device(self) -> torch.device:
        """The device of the stored values, on which indices should be created."""

    def get_batch(self, rows: Tensor, views: Tensor) -> Tensor:
        """Return one sample per (row, view) pair, on the training device."""


class PixelStore:
    """A store that keeps each image once, and computes its views on access."""

    def __init__(self, images: np.ndarray, device: torch.device) -> None:
        self._images, self._device = move_array_to_device(images, device), device
        self.storage_device = self._images.device
        pixel_indices = torch.arange(images[0].size).reshape(images.shape[1:])
        permutations = [
            make_view(pixel_indices, view).flatten() for view in range(VIEW_COUNT)
        ]
        self._permutations = torch.stack(permutations).to(device)

    def get_batch(self, rows: Tensor, views: Tensor) -> Tensor:
        images = self._images[rows].to(self._device)
        permuted = images.flatten(-3).gather(
            -1, self._permutations[views.to(self._device)]
        )
        return permuted.reshape(images.shape)


class CacheStore:
    """A store of encoder outputs, at ``values[view_indices[view, row]]``."""

    def __init__(
        self, values: np.ndarray, view_indices: np.ndarray, device: torch.device
    ) -> None:
        self._values, self._device = move_array_to_device(values, device), device
        self.storage_device = self._values.device
        self._view_indices = torch.tensor(view_indices, device=self.storage_device)

    def get_batch(self, rows: Tensor, views: Tensor) -> Tensor:
        return self._values[self._view_indices[views, rows]].to(self._device)
