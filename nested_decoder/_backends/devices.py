"""PyTorch device selection and device memory queries."""

from __future__ import annotations

import warnings

import numpy as np
import torch

from nested_decoder._execution.cluster import get_rank_on_host
from nested_decoder._execution.memory import get_free_memory


def choose_device(device: str | torch.device) -> torch.device:
    if device in ("auto", "cuda") and torch.cuda.is_available():
        rank = get_rank_on_host()
        # Assign the visible GPUs round-robin to the Dask workers of a host.
        if rank is not None:
            return torch.device("cuda", rank % torch.cuda.device_count())
        return torch.device("cuda")
    if device == "auto":
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(f"device={device!r} is not available: {error}") from error


def get_free_device_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reserved_bytes = torch.cuda.memory_reserved(device)
        cached_bytes = reserved_bytes - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return get_free_memory()


def move_array_to_device(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return ``values`` as a tensor, on ``device`` if it has enough free memory.

    Training needs memory too, so an array that exceeds half of the free memory stays
    on the CPU and is transferred batch by batch.
    """
    # PyTorch warns about the read-only arrays of workers; the tensor is never written.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        tensor = torch.as_tensor(values)
    return (
        tensor.to(device)
        if tensor.nbytes < get_free_device_bytes(device) / 2
        else tensor
    )
