"""Check the available memory before a large allocation."""

from __future__ import annotations

from pathlib import Path

import psutil

_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_free_memory() -> int:
    """Return the free bytes, within any cgroup v2 limit (SLURM job or container)."""
    upper_bounds = [psutil.virtual_memory().available]
    if _PROCESS_CGROUP_FILE.exists():
        process_cgroup = Path(
            _PROCESS_CGROUP_FILE.read_text().rpartition("::/")[2].strip()
        )
        for cgroup in (process_cgroup, *process_cgroup.parents):
            path = _CGROUP_ROOT / cgroup / "memory.max"
            if path.exists() and (limit := path.read_text().strip()).isdigit():
                upper_bounds.append(int(limit) - psutil.Process().memory_info().rss)
    return int(min(upper_bounds))


def check_free_memory(required_bytes: int, description: str, remedy: str) -> None:
    """Raise MemoryError if ``required_bytes`` exceeds the free memory."""
    if required_bytes > (free_bytes := get_free_memory()):
        raise MemoryError(
            f"{description} would need at least {required_bytes / 1e9:.1f} GB of "
            f"memory, but only {free_bytes / 1e9:.1f} GB are free. {remedy}"
        )
