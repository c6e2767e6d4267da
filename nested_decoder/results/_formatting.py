"""Format the values and the per-fold table of printed results and reports."""

from __future__ import annotations

from typing import Any

import pandas as pd

from nested_decoder.results._plotting.style import format_value
from nested_decoder.results._tables import ResultTables

_MAX_GROUP_LIST_LENGTH = 30  # characters


def format_test_groups(results: ResultTables) -> pd.Series:
    """Return the comma-separated test groups of each outer fold."""
    groups = results.predictions.groupby("outer_fold")["group"].unique()
    return groups.map(lambda names: ", ".join(map(str, sorted(names))))


def make_fold_table(results: ResultTables) -> pd.DataFrame:
    scores = results.test_scores[results.scoring].map("{:.3f}".format)
    table = results.best_params.map(format_value)
    test_groups = format_test_groups(results)
    if test_groups.str.len().max() <= _MAX_GROUP_LIST_LENGTH:
        table.insert(0, "tested on", test_groups)
    return table.assign(**{f"test {results.scoring}": scores}).reset_index()


def format_range(values: Any) -> str:
    """Return "3" or "3 to 5"."""
    return " to ".join(map(str, dict.fromkeys([min(values), max(values)])))


def join_unique(values: Any) -> str:
    return ", ".join(
        f"{value:g}" if isinstance(value, float) else str(value)
        for value in dict.fromkeys(values)
    )
