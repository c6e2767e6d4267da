"""Select and label events by ``label_column`` and ``conditions``."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nested_decoder._utils.text_tables import check_name_collisions
from nested_decoder._utils.validation import format_values
from nested_decoder.fmri._runs.options import RunOptions, StoredConditions


class LabeledEvents(NamedTuple):
    """The events of one run."""

    selected: pd.DataFrame
    labels: np.ndarray  # of the selected events, with conditions merged
    unselected: pd.DataFrame  # those that a GLM must model


def label_events(
    tables: list[pd.DataFrame], options: RunOptions
) -> tuple[list[LabeledEvents], Any]:
    """Return the events of each run, and the value of ``conditions`` to store."""
    label_column, conditions = options.label_column, options.conditions
    events = pd.concat(tables, ignore_index=True)
    labels = events[label_column].dropna().astype(object)
    if label_column != "trial_type":
        labels = _unify_label_types(labels)
    check_name_collisions(labels, _describe_column(label_column))
    if isinstance(conditions, StoredConditions):
        conditions = conditions.value
        column = _find_condition_column(events, label_column, conditions)
        if not _to_keys(events[column]).isin(_map_conditions(conditions)).any():
            conditions = None
    elif conditions is not None:
        column = _find_condition_column(events, label_column, conditions)
        _check_conditions_exist(events[column], conditions)

    trial_types = events.get("trial_type", events[label_column])
    is_rest = _to_keys(trial_types).str.lower() == "rest"
    if conditions is None:
        is_selected = ~is_rest & (_to_keys(events[label_column]).str.lower() != "rest")
    else:
        label_by_key, keys = _map_conditions(conditions), _to_keys(events[column])
        is_selected = keys.isin(label_by_key)
        if isinstance(conditions, Mapping):
            labels = keys[is_selected].map(label_by_key).astype(object)
    is_selected &= events.index.isin(labels.index)
    # Rest is the baseline: its regressor would be collinear with the constant.
    is_modeled = ~is_selected & ~is_rest & events["onset"].notna()

    labeled_runs, start = [], 0
    for table in tables:
        rows = slice(start, start := start + len(table))
        selected_mask = is_selected.to_numpy()[rows]
        labeled_runs.append(
            LabeledEvents(
                table[selected_mask].reset_index(drop=True),
                labels[events.index[rows][selected_mask]].to_numpy(),
                table[is_modeled.to_numpy()[rows]],
            )
        )
    if conditions is None and label_column == "trial_type":
        conditions = labels[is_selected].unique()
    return labeled_runs, _serialize_conditions(conditions)


def _to_keys(values: Any) -> pd.Series:
    """Convert to text, so that 1, 1.0 and "1" are equal: files hold only text."""
    series = pd.Series(values, dtype=object)
    keys = series.map(str).astype(str).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return keys.mask(series.isna(), "")


def _unify_label_types(labels: pd.Series) -> pd.Series:
    """Return integers, floats or text, although each run is parsed separately."""
    if not all(isinstance(value, Real) for value in labels):
        return _to_keys(labels).astype(object)
    numbers = labels.astype(float)
    is_integer = (numbers % 1 == 0).all()
    return (numbers.astype(int) if is_integer else numbers).astype(object)


def _map_conditions(conditions: Any) -> dict[str, Any]:
    """Return the merged label of each condition, keyed as by ``_to_keys``."""
    if not isinstance(conditions, Mapping):
        return dict.fromkeys(_to_keys(conditions))
    label_by_key: dict[str, Any] = {}
    for label, values in conditions.items():
        for key in _to_keys(values):
            if label_by_key.setdefault(key, label) != label:
                raise ValueError(
                    f"conditions assigns {key!r} to both {label_by_key[key]!r} and "
                    f"{label!r}."
                )
    return label_by_key


def _find_condition_column(
    events: pd.DataFrame, label_column: str, conditions: Any
) -> str:
    """Return ``label_column``, or "trial_type" if that has more of a list's values."""
    if isinstance(conditions, Mapping) or "trial_type" not in events:
        return label_column
    keys = set(_map_conditions(conditions))
    return max(
        (label_column, "trial_type"),
        key=lambda name: len(keys.intersection(_to_keys(events[name]))),
    )


def _check_conditions_exist(column: pd.Series, conditions: Any) -> None:
    keys = set(_to_keys(column.dropna()))
    unknown_keys = [key for key in _map_conditions(conditions) if key not in keys]
    if unknown_keys:
        raise ValueError(
            f"conditions contains {unknown_keys}, which no event has; the "
            f"{_describe_column(str(column.name))}s are "
            f"{format_values(np.array(sorted(keys)), 40)}."
        )


def _describe_column(name: str) -> str:
    return "trial type" if name == "trial_type" else f"{name} label"


def _serialize_conditions(conditions: Any) -> Any:
    if isinstance(conditions, Mapping):
        return {
            str(label): list(map(str, values)) for label, values in conditions.items()
        }
    return None if conditions is None else list(map(str, conditions))
