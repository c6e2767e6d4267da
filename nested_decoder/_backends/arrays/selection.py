"""Map the ``device`` parameter of a linear model to its array operations."""

from __future__ import annotations

from typing import Any

from nested_decoder._backends.arrays.base import ArrayOps
from nested_decoder._backends.arrays.numpy_ops import NUMPY_OPS
from nested_decoder._utils.extras import require_extra


def uses_numpy(device: Any) -> bool:
    return device is None or (isinstance(device, str) and device in ("auto", "cpu"))


def make_array_ops(device: Any) -> ArrayOps:
    """Return the operations for ``device``, or raise if it is unavailable."""
    if uses_numpy(device):
        return NUMPY_OPS
    require_extra("gpu", "torch")
    from nested_decoder._backends.arrays.torch_ops import TorchOps

    return TorchOps(device)
