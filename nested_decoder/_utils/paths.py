"""Expand glob patterns, and sort paths by the numbers in them."""

from __future__ import annotations

import glob
import os
import re


def expand_paths(source: str | os.PathLike[str]) -> list[str]:
    path = os.path.expanduser(source)
    paths = [path] if os.path.exists(path) else glob.glob(path)
    if not paths:
        raise FileNotFoundError(f"No such file: {path}")
    return sorted(paths, key=make_natural_sort_key)


def make_natural_sort_key(path: str) -> str:
    """Pad numbers with zeros, so that run2 sorts before run10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), path)
