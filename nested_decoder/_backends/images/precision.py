"""Detect native bfloat16 arithmetic, and keep float32 arithmetic exact on CUDA."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from nested_decoder._backends.devices import choose_device

_MIN_BFLOAT16_CUDA_CAPABILITY = (8, 0)
# The TF32 flags are global, and the tasks of a Dask worker's threads overlap.
_TF32_LOCK = threading.Lock()
_TF32_RESTORE_CALLBACKS = ExitStack()
_tf32_context_count = 0


def supports_bfloat16(requested_device: str | torch.device) -> bool:
    """Return whether the device has bfloat16 instructions; emulation is slow."""
    device = choose_device(requested_device)
    if device.type == "cuda":
        # On ROCm, the capability does not imply bfloat16 instructions.
        return (
            torch.version.hip is None
            and torch.cuda.get_device_capability(device)
            >= _MIN_BFLOAT16_CUDA_CAPABILITY
        )
    return device.type == "cpu" and _has_cpu_bfloat16() and _has_onednn_bfloat16()


def _has_cpu_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    # Older PyTorch has only private queries.
    names = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, name, bool)() for name in names)


def _has_onednn_bfloat16() -> bool:
    """Return False if oneDNN is absent, disabled, or limited to AVX2."""
    return bool(
        torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # noqa: SLF001
    )


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TF32, with which cuDNN by default rounds float32 inputs to 10 bits."""
    global _tf32_context_count
    with _TF32_LOCK:
        for owner, name, enabled_value, disabled_value in _list_tf32_flags():
            # Reading allow_tf32 raises if it disagrees with fp32_precision.
            with suppress(RuntimeError):
                if getattr(owner, name) == enabled_value:
                    setattr(owner, name, disabled_value)
                    _TF32_RESTORE_CALLBACKS.callback(
                        setattr, owner, name, enabled_value
                    )
        _tf32_context_count += 1
    try:
        yield
    finally:
        with _TF32_LOCK:
            _tf32_context_count -= 1
            if not _tf32_context_count:
                _TF32_RESTORE_CALLBACKS.close()


def _list_tf32_flags() -> list[tuple[Any, str, Any, Any]]:
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    flags: list[tuple[Any, str, Any, Any]] = [(cudnn, "allow_tf32", True, False)]
    if not hasattr(cudnn, "conv"):  # before PyTorch 2.9
        return [*flags, (matmul, "allow_tf32", True, False)]
    owners = (cudnn.conv, cudnn.rnn, matmul)
    return flags + [(owner, "fp32_precision", "tf32", "ieee") for owner in owners]
