"""Serializable warnings, because those of a worker do not propagate to the caller."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nested_decoder._execution.serialization import register_serializable


@register_serializable
@dataclass(frozen=True)
class WarningRecord:
    category: type[Warning]
    message: str


@contextmanager
def record_warnings() -> Iterator[list[WarningRecord]]:
    """Yield a list that is filled with the distinct warnings when the block exits."""
    warning_records: list[WarningRecord] = []
    with warnings.catch_warnings(record=True) as caught_warnings:
        yield warning_records
    warning_records += dict.fromkeys(
        WarningRecord(warning.category, str(warning.message))
        for warning in caught_warnings
    )
