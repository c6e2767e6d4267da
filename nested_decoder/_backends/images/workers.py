"""Query the devices that run a fit: the local one, or those of a Dask cluster."""

from __future__ import annotations

from nested_decoder._backends.devices import choose_device
from nested_decoder._backends.images.precision import supports_bfloat16
from nested_decoder._execution.cluster import get_active_client
from nested_decoder._execution.runner import Runner


def get_worker_device_type(requested_device: str) -> str:
    (device,) = Runner.create().map(choose_device, [requested_device])
    return device.type


def all_workers_support_bfloat16(requested_device: str) -> bool:
    # This also waits for the first worker of a cluster.
    (is_supported,) = Runner.create().map(supports_bfloat16, [requested_device])
    client = get_active_client()
    if client is None or not is_supported:
        return is_supported
    answers = client.run(supports_bfloat16, requested_device, on_error="ignore")
    return all(answers.values())
