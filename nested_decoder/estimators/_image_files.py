"""Convert the state of an image classifier to and from ``model.json``."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nested_decoder.estimators._persistence import (
    EstimatorState,
    deserialize_state,
    serialize_state,
)
from nested_decoder.estimators._state_codec import (
    UnavailableValue,
    find_unavailable_value,
)
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import ESTIMATOR_FORMAT
from nested_decoder.results._storage import SerializedModel


def select_json_items(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items that JSON can represent; splitters and code are omitted."""
    items = {}
    for name, value in values.items():
        # JSON would convert the keys of {0: 1, 1: 5} to strings.
        if not isinstance(value, dict) or all(isinstance(key, str) for key in value):
            with suppress(TypeError):
                items[name] = json.loads(json.dumps(value, default=_convert_array))
    return items


def _convert_array(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError


def embed_state(state: EstimatorState) -> dict[str, Any]:
    """Return the content of estimator.json and estimator.npz, as one JSON value."""
    model = serialize_state(state)
    return model.description | {"arrays": base64.b64encode(model.content).decode()}


def extract_state(
    description: dict[str, Any],
    results: NestedResults,
    trusted: Sequence[str],
    params: Mapping[str, Any],
) -> EstimatorState:
    if embedded := description.get("estimator"):
        content = base64.b64decode(embedded["arrays"])
        model = SerializedModel(ESTIMATOR_FORMAT, embedded, content)
        return deserialize_state(model, results, trusted, params)

    # Release 0.1.0 stored only the values that JSON can represent.
    settings = description["settings"]
    unavailable = UnavailableValue("model.json stores no code.")
    attributes = {
        "classes": np.array(results.classes),
        "best_params": {
            name: settings.get(name, unavailable) for name in description["tuned"]
        },
        "has_probabilities": True,
        "final_settings": settings,
    }
    saved_params = {"model": unavailable, "scoring": unavailable} | description[
        "params"
    ]
    return EstimatorState(
        "NestedImageClassifier", {**saved_params, **params}, attributes, results
    )


def complete_settings(
    state: EstimatorState, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the final settings, with unsaved values from ``estimator_args``."""
    fixed_settings = state.params.get("estimator_args") or {}
    settings = {**defaults, **state.attributes["best_params"], **fixed_settings}
    for name, value in state.attributes["final_settings"].items():
        # A value that is neither tuned nor fixed is the factory's default.
        if find_unavailable_value(value) is None:
            settings[name] = value
    for name, value in settings.items():
        if unavailable := find_unavailable_value(value):
            raise ValueError(
                f"The network requires {name}; pass it in estimator_args=. "
                f"{unavailable.reason}"
            )
    return settings
