"""Run an encoder on the views of many canvases, in chunks and batches."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nested_decoder._backends.devices import (
    choose_device,
    get_free_device_bytes,
    move_array_to_device,
)
from nested_decoder._backends.images.batching import concatenate_on_host
from nested_decoder._backends.images.encoders import Encoder
from nested_decoder._backends.images.inference_copy import get_inference_copy
from nested_decoder._backends.images.precision import disable_tf32, supports_bfloat16
from nested_decoder._backends.images.views import make_view
from nested_decoder._execution.memory import check_free_memory
from nested_decoder._execution.runner import Mapper
from nested_decoder._utils.progress import make_progress_bar

# Batches are measured in input pixels of a backbone. Larger ones exceed a CPU's cache,
# and are no faster on a GPU.
_MAX_BATCH_PIXELS_BY_DEVICE = {"cpu": 2**19, "cuda": 2**25}
_DEFAULT_MAX_BATCH_PIXELS = 2**21
# A generous estimate of the peak activations: those of ResNet-18 take about 200.
_BYTES_PER_PIXEL = 512
# A chunk must fill several of a GPU's batches.
_CUDA_CHUNK_FACTOR = 8


def encode_views(
    encoder: Encoder,
    canvases: np.ndarray,
    view_mask: np.ndarray,
    device: str | torch.device,
    *,
    device_type: str | None = None,
    mapper: Mapper = map,
    is_fitting: bool = False,
    column_major: bool = False,
    verbose: int | None = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Encode each (view, row) pair that is True in ``view_mask``.

    Return ``values`` and ``view_indices``; ``values[view_indices[view, row]]`` is the
    encoding of a pair. The indices of unselected pairs are out of range, so that using
    them raises an error.

    ``device_type`` is that of the workers of ``mapper``, by default the local one. On a
    device without bfloat16, a bfloat16 encoder runs in float32 unless ``is_fitting``.
    """
    pair_count = int(view_mask.sum())
    view_indices = np.full(view_mask.shape, pair_count)
    view_indices[view_mask] = np.arange(pair_count)
    chunk_size = encoder.chunk_size
    if encoder.has_weights and (device_type or choose_device(device).type) == "cuda":
        chunk_size *= _CUDA_CHUNK_FACTOR
    chunks = [
        (view, rows[start : start + chunk_size])
        for view, rows in enumerate(map(np.flatnonzero, view_mask))
        for start in range(0, len(rows), chunk_size)
    ]
    encode_chunk = partial(_encode_chunk, encoder, canvases, device, is_fitting)
    encoded_chunks = mapper(encode_chunk, chunks)
    values = None
    with make_progress_bar(pair_count, "Encoding", verbose) as progress_bar:
        for (view, rows), encoded in zip(chunks, encoded_chunks, strict=True):
            if values is None:
                check_free_memory(
                    pair_count * encoded[0].nbytes,
                    f"The cache of {pair_count} encoded views",
                    "Use a smaller input_size or depth, or augment=False.",
                )
                order: Any = "F" if column_major and encoded.ndim == 2 else "C"
                values = np.empty(
                    (pair_count, *encoded.shape[1:]), encoded.dtype, order
                )
            values[view_indices[view, rows]] = encoded
            progress_bar.update(len(rows))
    assert values is not None
    return values, view_indices


def compute_batch_size(pixels_per_canvas: int, device: torch.device) -> int:
    """Return the number of canvases per batch, for half of a GPU's free memory."""
    pixel_count = _MAX_BATCH_PIXELS_BY_DEVICE.get(
        device.type, _DEFAULT_MAX_BATCH_PIXELS
    )
    if device.type != "cpu":
        pixel_budget = max(1, get_free_device_bytes(device) // 2 // _BYTES_PER_PIXEL)
        # A power of two, so that small changes of the free memory change no rounding.
        pixel_count = min(pixel_count, 2 ** (pixel_budget.bit_length() - 1))
    return max(1, pixel_count // pixels_per_canvas)


def _encode_chunk(
    encoder: Encoder,
    canvases: np.ndarray,
    requested_device: str | torch.device,
    is_fitting: bool,
    chunk: tuple[int, np.ndarray],
) -> np.ndarray:
    view, rows = chunk
    if not encoder.has_weights:
        encoded = encoder(make_view(torch.as_tensor(canvases[rows]), view))
        return encoded.contiguous().numpy()
    device = choose_device(requested_device)
    dtype = _choose_dtype(encoder.precision, device, is_fitting)
    encode = get_inference_copy(encoder, device, dtype)
    inputs = move_array_to_device(canvases[rows], device)

    def encode_batch(batch_slice: slice) -> Tensor:
        return encode(make_view(inputs[batch_slice].to(device), view)).float()

    batch_size = compute_batch_size(encoder.count_pixels(inputs.shape[1]), device)
    autocast = (
        nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
    )
    with torch.inference_mode(), disable_tf32(), autocast:
        return concatenate_on_host(encode_batch, len(rows), batch_size).numpy()


def _choose_dtype(
    precision: str, device: torch.device, is_fitting: bool
) -> torch.dtype:
    if precision == "float32":
        return torch.float32
    if supports_bfloat16(device):
        return torch.bfloat16
    if is_fitting:
        raise ValueError(
            f"The fit uses precision='bfloat16', but the {device.type} device of one "
            "worker has no bfloat16 instructions. Set "
            "estimator_args={'precision': 'float32'}."
        )
    return torch.float32
