"""Describe the wells or files that a loader left out."""

from __future__ import annotations

from typing import Any

import numpy as np

from nested_decoder._utils.validation import format_values

_MAX_LISTED_NAMES = 6


def make_count_note(description: str, names: Any) -> str:
    listing = format_values(np.asarray(names), _MAX_LISTED_NAMES)
    return f"{description}: {len(names)}, {listing}."
