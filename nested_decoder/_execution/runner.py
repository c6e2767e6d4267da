"""Map a function over items, locally or on a cluster, with optional checkpointing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nested_decoder._execution.checkpoint import Checkpoint
from nested_decoder._execution.cluster import Cluster, get_active_client

Item = TypeVar("Item")
Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]


@dataclass(frozen=True)
class Runner:
    """An executor with an optional Dask cluster and an optional checkpoint.

    ``Runner()`` has neither. Use it for calls nested inside a mapped function.
    """

    cluster: Cluster | None = None
    checkpoint: Checkpoint | None = None

    @classmethod
    def create(cls, checkpoint: Any = None) -> Runner:
        """Create a runner, which uses Dask if that is joblib's active backend."""
        client = get_active_client()
        return cls(
            None if client is None else Cluster(client),
            None if checkpoint is None else Checkpoint(checkpoint),
        )

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        local_map: Mapper = map,
        *,
        is_cacheable: Callable[[Item], bool] = lambda _: True,
    ) -> Iterator[Result]:
        """Yield ``function(item)`` for each of ``items``, in order.

        ``local_map`` computes the results if there is no cluster. The checkpoint is
        read and written only for the items for which ``is_cacheable`` is true.
        """
        checkpoint, keys, results = self.checkpoint, {}, {}
        if checkpoint is not None:
            cacheable_items = {
                index: item for index, item in enumerate(items) if is_cacheable(item)
            }
            keys = checkpoint.compute_keys(function, cacheable_items)
            results = checkpoint.read(keys)
        pending_indices = [index for index in range(len(items)) if index not in results]
        pending_items = [items[index] for index in pending_indices]
        completed_results = (
            enumerate(local_map(function, pending_items))
            if self.cluster is None
            else self.cluster.map(function, pending_items)
        )
        next_index = 0
        for submission_index, result in completed_results:
            index = pending_indices[submission_index]
            if checkpoint is not None and index in keys:
                checkpoint.write(keys[index], result)
            results[index] = result
            while next_index in results:
                yield results.pop(next_index)
                next_index += 1
        yield from (results.pop(index) for index in range(next_index, len(items)))
