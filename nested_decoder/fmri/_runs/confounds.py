"""Select the nuisance regressors and the censored volumes of each run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nested_decoder._utils.table_numbers import parse_numbers
from nested_decoder._utils.text_tables import read_positional_table, read_table
from nested_decoder._utils.validation import suggest_closest_match
from nested_decoder._utils.warn import emit_warning
from nested_decoder.fmri._runs.options import RunOptions
from nested_decoder.fmri._runs.strategies import load_strategy_confounds

_NUMBER_PATTERN = re.compile(
    r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|n/a|nan", re.IGNORECASE
)
# The second name is that of fMRIPrep < 1.2.
_NON_STEADY_PATTERNS = ["non_steady_state_outlier*", "NonSteadyStateOutlier*"]
# fMRIPrep writes one indicator column per flagged volume, so a run may have none.
_INDICATOR_PATTERNS = ["motion_outlier*", "non_steady_state*", "NonSteadyState*"]


class RunConfounds(NamedTuple):
    regressors: pd.DataFrame  # one row per volume, without missing values
    is_non_steady: np.ndarray
    is_censored: np.ndarray  # includes the non-steady-state volumes
    column_names: list[str]  # all columns of the source table


def make_empty_confounds(volume_count: int) -> RunConfounds:
    all_false = np.zeros(volume_count, dtype=bool)
    return RunConfounds(
        pd.DataFrame(index=range(volume_count)), all_false, all_false, []
    )


def read_confounds(source: Any, run_name: str, options: RunOptions) -> RunConfounds:
    """Apply the confound options to the table of one run, a path or an array."""
    patterns = options.confound_columns
    non_steady_patterns = _NON_STEADY_PATTERNS * options.drop_non_steady_state
    table, column_names = _read_numeric_columns(
        source, None if patterns is None else [*patterns, *non_steady_patterns]
    )
    indicator_names = _match_columns(list(table), _INDICATOR_PATTERNS)
    is_flagged = table[indicator_names].fillna(0) != 0
    is_censored = is_flagged.any(axis=1).to_numpy()
    non_steady_names = _match_columns(indicator_names, _NON_STEADY_PATTERNS)
    regressors = table.drop(columns=indicator_names)
    if options.confound_strategy is not None:
        strategy_regressors, is_retained = load_strategy_confounds(
            source, run_name, options.confound_strategy, len(table)
        )
        regressors = regressors.drop(columns=list(strategy_regressors), errors="ignore")
        regressors = pd.concat([strategy_regressors, regressors], axis=1)
        is_censored = is_censored | ~is_retained
    values = regressors.to_numpy(float)
    if np.isinf(values).any():
        raise ValueError(
            f"The confounds of {run_name} must be finite or missing, got an infinite "
            "value."
        )
    # The first row of a temporal derivative, for example, is missing.
    means = pd.DataFrame(values[~is_censored]).mean().fillna(0).to_numpy()
    values = np.where(np.isnan(values), means, values)
    regressors = pd.DataFrame(values, columns=regressors.columns)
    is_non_steady = is_flagged[non_steady_names].any(axis=1).to_numpy()
    return RunConfounds(regressors, is_non_steady, is_censored, column_names)


def check_confound_columns(
    patterns: Sequence[str], column_names_by_run: dict[str, list[str]]
) -> None:
    """Raise ValueError if a pattern matches no column of any run."""
    for pattern in patterns:
        if _match_columns([pattern], _INDICATOR_PATTERNS):
            continue
        unmatched_runs = [
            run_name
            for run_name, names in column_names_by_run.items()
            if not _match_columns(names, [pattern])
        ]
        if len(unmatched_runs) == len(column_names_by_run):
            names = column_names_by_run[unmatched_runs[0]]
            raise ValueError(
                f"confound_columns contains {pattern!r}, which matches no column of "
                f"any run's confounds.{suggest_closest_match(pattern, names)}"
            )
        # The count of numbered columns, such as cosine03, depends on the run.
        if unmatched_runs and not re.search(r"\d\d$", pattern):
            emit_warning(
                f"The confounds of {unmatched_runs} have no column {pattern!r}. It is "
                "regressed out of the other runs only."
            )


def _match_columns(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the names that match a pattern, ignoring letter case.

    A wildcard matches no separator, so that it cannot match an unsplit header line.
    """
    return [
        name
        for name in names
        if any(
            name.lower() == pattern.lower()
            or (
                fnmatchcase(name.lower(), pattern.lower())
                and not re.search(r"[\s,;|]", name)
            )
            for pattern in patterns
        )
    ]


def _read_numeric_columns(
    source: Any, patterns: list[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns that match ``patterns`` (None for all), and all names."""
    is_file = isinstance(source, str | PathLike)
    table = (
        _read_text_table(Path(source), patterns)
        if is_file
        else pd.DataFrame(source).rename(columns=str).reset_index(drop=True)
    )
    names = list(table)
    if patterns is not None:
        table = table[_match_columns(list(dict.fromkeys(names)), patterns)]
    if is_file:
        return parse_numbers(table, table.attrs["separator"], Path(source)), names
    return table.astype(float), names


def _read_text_table(path: Path, patterns: list[str] | None) -> pd.DataFrame:
    if patterns is not None:
        # A run may have none of the columns. Other errors recur in the second read.
        with suppress(ValueError):
            return read_table(
                path,
                lambda row: bool(_match_columns(row, patterns)),
                str(patterns),
                is_text_column=lambda _: False,
            )
    table = read_positional_table(
        path,
        lambda row: all(map(_NUMBER_PATTERN.fullmatch, filter(None, row))),
        f"the columns {patterns}, or only numbers" if patterns else "numbers",
    )
    table.columns = table.attrs["header"] or table.columns
    return table
