"""Replay a training step as a CUDA graph, which launches all its kernels at once."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import nn

from nested_decoder._backends.images.architectures import (
    ChannelsLast,
    Dense,
    FineTunedHead,
)
from nested_decoder._utils.warn import emit_warning

# These steps initialize the libraries. Their number avoids a capture that costs more
# than it saves, when networks leave a stack in quick succession.
_EAGER_STEP_COUNT = 16


def supports_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def is_capturable(module: nn.Module) -> bool:
    """Return whether each training step of ``module`` launches the same kernels.

    A replay runs no Python, so it would silently freeze a counter, a branch or a NumPy
    random number in the user's code. Only known layers without hooks qualify.
    """
    if type(module) is FineTunedHead:
        return True  # timm's blocks, in evaluation mode
    layer_class, attributes = type(module), vars(module)
    is_known_layer = layer_class in (Dense, ChannelsLast) or (
        layer_class.__module__.startswith("torch.nn.modules.")
    )
    has_user_code = any(
        value if name.endswith("_hooks") else callable(value)
        for name, value in attributes.items()
    )
    # Such a batch norm reads its batch count on the host.
    is_cumulative_average = attributes.get("momentum", 0) is None
    return (
        is_known_layer
        and not (has_user_code or is_cumulative_average)
        and all(map(is_capturable, module.children()))
    )


class StepRunner:
    """Runs ``step`` eagerly at first, and then as a graph if ``use_graph`` is true.

    ``step`` must keep all of its inputs and state in tensors on ``device``, which are
    modified only in place.
    """

    def __init__(
        self, step: Callable[[], None], device: torch.device, use_graph: bool
    ) -> None:
        self._step, self._device = step, device
        self.use_graph = use_graph  # False after a failed capture
        self._graph: torch.cuda.CUDAGraph | None = None
        self._step_count = 0

    def run_step(self) -> None:
        self._step_count += 1
        if self._graph is not None:
            self._graph.replay()
        elif self.use_graph and self._step_count == _EAGER_STEP_COUNT:
            self._run_and_capture_step()
        else:
            self._step()

    def _run_and_capture_step(self) -> None:
        main_stream = torch.cuda.current_stream(self._device)
        stream = _get_capture_stream(main_stream.device)
        stream.wait_stream(main_stream)
        try:
            with torch.cuda.device(stream.device), torch.cuda.stream(stream):
                # cuBLAS allocates a workspace per stream, which must outlive the graph.
                self._step()
                self._graph = _capture_graph(self._step)
        finally:
            main_stream.wait_stream(stream)
        self.use_graph = self._graph is not None


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _capture_graph(step: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
    """Record ``step``, or return None. No kernel runs, so no tensor changes."""
    # A graph has a private memory pool, and a capture cannot release cached memory.
    torch.cuda.current_stream().synchronize()
    torch.cuda.empty_cache()
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    try:
        _record_kernels(graph, pool, step)
    except RuntimeError as error:
        _reset_capture_state(pool)
        emit_warning(
            "A training step could not be captured as a CUDA graph. Training continues "
            f"more slowly, with the same results. {error}"
        )
        return None
    return graph


def _record_kernels(
    graph: torch.cuda.CUDAGraph, pool: Any, step: Callable[[], object]
) -> None:
    # Unlike torch.cuda.graph, this leaves the stream to the caller, who restores it
    # after an error. Other threads may use the device meanwhile.
    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
    try:
        step()
    finally:
        graph.capture_end()


def _reset_capture_state(pool: Any) -> None:
    """Do the cleanup that some PyTorch versions omit if ``capture_end`` raises."""
    with suppress(AttributeError, RuntimeError):
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)  # noqa: SLF001
    # The random generator refuses eager draws until a capture ends successfully.
    with suppress(RuntimeError):
        _record_kernels(
            torch.cuda.CUDAGraph(),
            torch.cuda.graph_pool_handle(),
            lambda: torch.zeros(1, device="cuda"),
        )
