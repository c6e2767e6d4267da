"""Run tasks on the Dask cluster of joblib's active backend.

Only the backend's client is used, because joblib would resend the data with each batch
of tasks, and would fail if a worker that stores the data died.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from joblib import parallel_config
from joblib.parallel import get_active_backend

_MIN_SHARED_ARRAY_BYTES = 2**16
_MAX_ATTEMPTS_WITHOUT_PROGRESS = 3
_IS_ON_WORKER = ContextVar("on_worker", default=False)
_WORKERS_LOST_MESSAGE = (
    "The Dask workers repeatedly died or disconnected, possibly for lack of memory. "
    "Each worker needs memory for about three times the size of the data."
)


def get_active_client() -> Any:
    """Return the Dask client of joblib's active backend, or None."""
    return getattr(get_active_backend()[0], "client", None)


class Cluster:
    """A Dask client that sends each large array once, however many functions use it."""

    def __init__(self, client: Any) -> None:
        self._client = client
        # Keyed by id(array). The reference to the array prevents reuse of its id.
        self._scattered_arrays: dict[int, tuple[np.ndarray, Any]] = {}

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Yield ``(index, function(items[index]))`` in order of completion."""
        from distributed import KilledWorker

        pending_items, attempt_count = dict(enumerate(items)), 0
        while pending_items:
            attempt_count += 1
            if attempt_count > _MAX_ATTEMPTS_WITHOUT_PROGRESS:
                raise ConnectionError(_WORKERS_LOST_MESSAGE)
            try:
                for index, result in self._run_items(function, dict(pending_items)):
                    del pending_items[index]
                    attempt_count = 0
                    yield index, result
            except KilledWorker as error:
                raise ConnectionError(_WORKERS_LOST_MESSAGE) from error

    def _run_items(
        self, function: Callable[[Any], Any], items: dict[int, Any]
    ) -> Iterator[tuple[int, Any]]:
        """Yield ``(index, result)``, omitting the items whose scattered data were lost.

        Dask itself retries the other tasks of a lost worker.
        """
        from distributed import as_completed
        from distributed.comm import CommClosedError

        client = self._client
        # This waits for a first worker, and makes an adaptive cluster start one.
        client.submit(int, pure=False).result()
        try:
            function_futures = self._scatter_function(function)
        except (CommClosedError, CancelledError):
            return
        futures = {
            client.submit(_call_function, item, *function_futures, pure=False): index
            for index, item in items.items()
        }
        try:
            for future in as_completed(futures, loop=client.loop):
                try:
                    result = future.result()
                except CancelledError:
                    continue
                yield futures.pop(future), result
        finally:
            client.cancel(list(futures))

    def _scatter_function(self, function: Callable[[Any], Any]) -> list[Any]:
        """Return the futures of the pickled ``function`` and of its large arrays."""
        import cloudpickle

        arrays: list[np.ndarray] = []

        class ArrayExtractingPickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                is_non_object_array = (
                    isinstance(value, np.ndarray) and not value.dtype.hasobject
                )
                if not is_non_object_array or value.nbytes < _MIN_SHARED_ARRAY_BYTES:
                    return None
                arrays.append(value)
                return len(arrays) - 1

        buffer = io.BytesIO()
        ArrayExtractingPickler(buffer).dump(function)
        for array in arrays:
            _, future = self._scattered_arrays.get(id(array), (None, None))
            if future is None or future.status != "finished":
                self._scattered_arrays[id(array)] = array, self._broadcast_value(array)
        array_futures = [self._scattered_arrays[id(array)][1] for array in arrays]
        return [self._broadcast_value(buffer.getvalue()), *array_futures]

    def _broadcast_value(self, value: Any) -> Any:
        return self._client.scatter([value], broadcast=True, hash=False)[0]


def _call_function(item: Any, pickled_function: bytes, *arrays: np.ndarray) -> Any:
    class ArrayRestoringUnpickler(pickle.Unpickler):
        def persistent_load(self, index: Any) -> Any:
            return arrays[index]

    token = _IS_ON_WORKER.set(True)
    try:
        # Dask already allocates the cores, so nested parallelism would oversubscribe.
        with parallel_config(backend="sequential"):
            return ArrayRestoringUnpickler(io.BytesIO(pickled_function)).load()(item)
    finally:
        _IS_ON_WORKER.reset(token)


def get_rank_on_host() -> int | None:
    """Return this Dask worker's index on its host, or None outside a Dask task."""
    return _compute_rank() if _IS_ON_WORKER.get() else None


@cache
def _compute_rank() -> int:
    from distributed import get_client, get_worker

    current_worker = get_worker()
    workers = get_client().scheduler_info(n_workers=-1)["workers"]
    # A worker's name is stable across restarts, unlike its address.
    worker_names = sorted(
        str(worker["name"])
        for address, worker in workers.items()
        if urlsplit(address).hostname == urlsplit(current_worker.address).hostname
    )
    return worker_names.index(str(current_worker.name))
