"""Convert command-line options to the parameters of ``load_runs``."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import fields
from typing import Any

from nested_decoder.cli._event_options import RUN_PARAMETERS
from nested_decoder.cli._options import Options
from nested_decoder.fmri._runs.options import RunOptions, StoredConditions
from nested_decoder.fmri._runs.strategies import PRESET_NAMES
from nested_decoder.fmri._runs.timing import StoredRepetitionTime

# These describe or filter the new data, so they may differ from the stored values.
_OVERRIDABLE_PARAMETERS = ("lag", "t_r", "conditions", "group_by")
# The behavior of the models that were saved before these parameters existed.
_LEGACY_SETTINGS = {"confound_strategy": None, "drop_non_steady_state": False}


def make_run_settings(options: Options) -> dict[str, Any]:
    """Return the parameters that ``options`` specify."""
    settings = {parameter: options[name] for name, parameter in RUN_PARAMETERS.items()}
    settings |= {
        "label_column": options.get("label_column"),
        "conditions": _parse_conditions(options),
        "confound_columns": options["confound_columns"],
        "confound_strategy": _parse_strategy(options),
        "drop_non_steady_state": False if options["keep_non_steady_state"] else None,
    }
    return {name: value for name, value in settings.items() if value is not None}


def restore_run_settings(
    stored_settings: dict[str, Any], overrides: dict[str, Any]
) -> dict[str, Any]:
    """Return the parameters of a saved fit, with the permitted ``overrides``."""
    stored_settings = _LEGACY_SETTINGS | stored_settings
    for name, value in overrides.items():
        stored_value = stored_settings.get(name, value)
        if name not in _OVERRIDABLE_PARAMETERS and value != stored_value:
            raise ValueError(
                f"The model was fitted with {name}={stored_value!r}, but the options "
                f"specify {value!r}. Omit the option to use the stored value."
            )
    settings = {
        field.name: stored_settings[field.name]
        for field in fields(RunOptions)
        if stored_settings.get(field.name) is not None
    }
    if "t_r" in settings:
        overridden_t_rs = stored_settings.get("stated_t_rs", [])
        settings["t_r"] = StoredRepetitionTime(settings["t_r"], overridden_t_rs)
    if "conditions" in settings:
        settings["conditions"] = StoredConditions(settings["conditions"])
    return settings | overrides


def parse_filters(options: Options) -> dict[str, list[str | None]]:
    """Parse ``--filter``. An empty value selects the files without that entity."""
    entries = _parse_assignments(options, "filter", "ENTITY=A,B, such as ses=01")
    return {
        entity: [value or None for value in values]
        for entity, values in entries.items()
    }


def _parse_assignments(
    options: Options, option_name: str, expected_form: str
) -> dict[str, list[str]]:
    assignments: dict[str, list[str]] = {}
    for entry in options[option_name]:
        name, separator, values = entry.partition("=")
        if not separator or not name.strip():
            raise ValueError(
                f"--{option_name.replace('_', '-')} must have the form "
                f"{expected_form}; got {entry!r}."
            )
        assignments.setdefault(name.strip(), []).extend(
            value.strip() for value in values.split(",")
        )
    return assignments


def _parse_conditions(options: Options) -> Any:
    merged = _parse_assignments(options, "merge", "LABEL=A,B, such as pet=cat,dog")
    if not merged:
        return options["conditions"]
    merged_values = {value for values in merged.values() for value in values}
    names = [name for name in options["conditions"] or [] if name not in merged_values]
    return {name: [name] for name in names} | merged


def _parse_strategy(options: Options) -> dict[str, Any] | None:
    names = options["confound_strategy"]
    parameters = _parse_assignments(
        options, "confound_option", "NAME=VALUE, such as fd_threshold=0.2"
    )
    if names is None:
        if parameters:
            raise ValueError("--confound-option requires --confound-strategy.")
        return None
    strategy: dict[str, Any] = {"strategy": names}
    if len(names) == 1 and names[0] in PRESET_NAMES:
        strategy = {"denoise_strategy": names[0]}
    for name, values in parameters.items():
        strategy[name] = ",".join(values)
        with suppress(ValueError):
            strategy[name] = json.loads(strategy[name])
    return strategy
