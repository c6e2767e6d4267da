"""Time a function and its baseline, and print the results as a Markdown table."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

_MAX_REPEATS = 5
_TIME_BUDGET_SECONDS = 3


def measure_time(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the median duration in seconds, and the result of the last call.

    Call ``function`` up to ``_MAX_REPEATS`` times, starting no call after
    ``_TIME_BUDGET_SECONDS``.
    """
    durations: list[float] = []
    while len(durations) < _MAX_REPEATS and sum(durations) < _TIME_BUDGET_SECONDS:
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
    return float(np.median(durations)), result


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def format_timings(our_seconds: float, baseline_seconds: float) -> tuple[str, str, str]:
    speedup = baseline_seconds / our_seconds
    return (
        f"{our_seconds:.3g} s",
        f"{baseline_seconds:.3g} s",
        f"{speedup:.{0 if speedup >= 10 else 2}f}x",
    )


def compare_timings(
    case: str, function: Callable[[], Any], baseline: Callable[[], Any]
) -> None:
    """Time ``function`` and ``baseline``, and print one row.

    Short measurements are interleaved, so that a load spike affects both.
    """
    timings = [(measure_time(function)[0], measure_time(baseline)[0])]
    while len(timings) < _MAX_REPEATS and sum(timings[0]) < 1:
        timings.append((measure_time(function)[0], measure_time(baseline)[0]))
    print_row(case, *format_timings(*np.median(timings, axis=0)))
