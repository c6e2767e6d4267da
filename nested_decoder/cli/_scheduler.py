"""Connect a command to a Dask cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from joblib import parallel_config

from nested_decoder._utils.extras import require_extra


@contextmanager
def connect_to_scheduler(scheduler: str | None) -> Iterator[None]:
    """Use the Dask cluster at ``scheduler``, if any, as the joblib backend."""
    if scheduler is None:
        yield
        return
    require_extra("dask", "distributed")
    from distributed import Client

    client_kwargs: dict[str, Any] = {"address": scheduler}
    if scheduler.endswith(".json"):
        scheduler = str(Path(scheduler).expanduser())
        # Dask would block silently until the file exists.
        if not Path(scheduler).is_file():
            raise FileNotFoundError(f"--scheduler names no file: {scheduler}")
        client_kwargs = {"scheduler_file": scheduler}
    try:
        client = Client(**client_kwargs)
    except (OSError, ValueError) as error:
        raise OSError(
            f"Cannot connect to the Dask scheduler at {scheduler}: {error}"
        ) from error
    with client, parallel_config("dask", client=client):
        yield
