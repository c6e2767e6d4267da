"""Map a function in threads or processes without oversubscribing the cores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

from joblib import effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from nested_decoder._execution.cluster import get_active_client

Item = TypeVar("Item")
Result = TypeVar("Result")

# Additional threads mostly wait for the GIL.
_MAX_DEFAULT_THREADS = 4


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _count_blas_threads() -> int:
    return max(
        (pool["num_threads"] for pool in _get_blas_controller().info()), default=1
    )


def limit_blas_threads(thread_count: int) -> AbstractContextManager[Any]:
    return _get_blas_controller().limit(limits=thread_count)


def count_local_workers(n_jobs: int | None) -> int:
    """Resolve ``n_jobs`` for this machine, even if joblib's backend is Dask."""
    with parallel_config(backend="loky") if get_active_client() else nullcontext():
        return int(effective_n_jobs(n_jobs))


def count_threads(n_jobs: int | None) -> int:
    """Return the worker count if it exceeds 1, else the capped BLAS thread count."""
    worker_count = count_local_workers(n_jobs)
    return (
        worker_count
        if worker_count > 1
        else min(_count_blas_threads(), _MAX_DEFAULT_THREADS)
    )


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_threads: int,
    *,
    use_threaded_blas: bool = False,
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, using up to ``n_threads`` threads.

    BLAS is limited to one thread per call. If ``use_threaded_blas``, its threads are
    instead divided equally among the concurrent calls.
    """
    n_threads = max(1, min(n_threads, len(items)))
    blas_thread_limit = (
        max(1, _count_blas_threads() // n_threads) if use_threaded_blas else 1
    )
    with limit_blas_threads(blas_thread_limit):
        if n_threads == 1:
            yield from map(function, items)
        else:
            with ThreadPoolExecutor(n_threads) as pool:
                yield from pool.map(function, items)


def map_in_processes(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, using joblib's active backend."""
    # The multiprocessing backend can only return all results at once.
    supports_generator = get_active_backend()[0].supports_return_generator
    parallel = Parallel(
        n_jobs if len(items) > 1 else 1,
        return_as="generator" if supports_generator else "list",
    )
    yield from parallel(delayed(function)(item) for item in items)
