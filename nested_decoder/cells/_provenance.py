"""Carry the loader's parameters with the images, so that a model can store them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

# New images must have been loaded with the same values of these parameters.
_FIXED_PARAMETERS = ("channels", "crop_size", "z_projection")


class LoadedImages(list[np.ndarray]):
    """A list of images, with the resolved parameters of the loader that read them."""

    def __init__(
        self, images: Iterable[np.ndarray] = (), params: dict[str, Any] | None = None
    ) -> None:
        super().__init__(images)
        self.params = params

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return LoadedImages(item, self.params) if isinstance(index, slice) else item


def get_loader_params(X: Any) -> dict[str, Any] | None:
    return X.params if isinstance(X, LoadedImages) else None


def check_loader_params(X: Any, fitted_params: dict[str, Any] | None) -> None:
    """Raise if ``X`` was loaded differently from the training images."""
    params = get_loader_params(X) or {}
    for name in _FIXED_PARAMETERS:
        value, expected = params.get(name), (fitted_params or {}).get(name)
        if None not in (value, expected) and value != expected:
            raise ValueError(
                f"The images were loaded with {name}={value!r}, but the model was "
                f"fitted with {name}={expected!r}. Pass that value to the loader or, "
                "if they are equivalent, predict on list(images)."
            )
