"""Process items in batches that shrink when the device runs out of memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


def map_batches(
    function: Callable[[slice], Result], item_count: int, batch_size: int
) -> Iterator[Result]:
    """Yield ``function(batch_slice)`` for consecutive slices of ``item_count`` items.

    An out-of-memory error halves the batch size, and is raised only for a single item.
    """
    start = 0
    while start < item_count:
        stop = min(start + batch_size, item_count)
        try:
            result = function(slice(start, stop))
        except torch.OutOfMemoryError:
            if stop - start == 1:
                raise
            # Retry outside this block: the traceback references the batch's tensors.
            batch_size = (stop - start) // 2
        else:
            yield result
            start = stop


def concatenate_on_host(
    function: Callable[[slice], Tensor], item_count: int, batch_size: int
) -> Tensor:
    """Concatenate the outputs of ``map_batches`` on the CPU.

    A transfer waits for the device, so outputs stay there until the last batch is
    queued, or until their memory is needed.
    """
    outputs: list[Tensor] = []

    def move_outputs_to_host() -> None:
        outputs[:] = [output.cpu() for output in outputs]

    def append_output(batch_slice: slice) -> None:
        try:
            outputs.append(function(batch_slice))
        except torch.OutOfMemoryError:
            move_outputs_to_host()
            raise

    list(map_batches(append_output, item_count, batch_size))
    move_outputs_to_host()
    return torch.cat(outputs)
