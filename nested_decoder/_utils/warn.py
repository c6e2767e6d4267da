"""Attribute warnings to the user's call, at any depth within the package."""

from __future__ import annotations

import inspect
import warnings

_MODULE_PREFIX = "nested_decoder."


def emit_warning(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller of the outermost frame that belongs to this package."""
    frame, depth, stacklevel = inspect.currentframe(), 1, 2
    while frame is not None:
        depth += 1
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX):
            stacklevel = depth
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=stacklevel)
