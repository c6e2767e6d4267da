"""The content of a group report, which depends on the type of analysis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from nested_decoder.results._reporting.figures import Figures

# Maps in these spaces are not aligned across subjects. None has no space entity.
_NATIVE_SPACES = (None, "T1w", "T2w", "anat", "individual", "fsnative", "boldref")


@dataclass
class Section:
    title: str
    text: str = ""
    figures: Figures = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by caption
    links: dict[str, str] = field(default_factory=dict)  # relative URLs, by text


@dataclass
class GroupSummary:
    subtitle: str
    methods: list[str] = field(default_factory=list)
    headlines: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    messages: dict[str, list[str]] = field(default_factory=dict)  # by subject
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by file stem
    writers: list[Callable[[Path], None]] = field(default_factory=list)


def is_standard_space(space: str | None) -> bool:
    return space not in _NATIVE_SPACES
