"""Serialize the state of an estimator, as ``estimator.json`` and ``estimator.npz``."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nested_decoder.estimators._state_codec import StateDecoder, StateEncoder
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import ESTIMATOR_FORMAT
from nested_decoder.results._storage import SerializedModel


class EstimatorState(NamedTuple):
    class_name: str
    params: dict[str, Any]
    attributes: dict[str, Any]
    results: NestedResults


def get_class_name(estimator_class: type) -> str:
    """Return a public class's bare name, which is independent of the layout."""
    module, name = estimator_class.__module__, estimator_class.__qualname__
    return name if module.startswith("nested_decoder.") else f"{module}.{name}"


def serialize_state(state: EstimatorState) -> SerializedModel:
    encoder = StateEncoder()
    description = {
        "class": state.class_name,
        "params": {name: encoder.encode(value) for name, value in state.params.items()},
        "attributes": {
            name: encoder.encode(value) for name, value in state.attributes.items()
        },
    }
    np.savez_compressed(archive := io.BytesIO(), **encoder.arrays)
    return SerializedModel(ESTIMATOR_FORMAT, description, archive.getvalue())


def deserialize_state(
    model: SerializedModel,
    results: NestedResults,
    trusted: Sequence[str],
    params: Mapping[str, Any],
) -> EstimatorState:
    """Decode ``model``; ``params`` replace the saved parameters."""
    decoder, description = StateDecoder(model.read_arrays(), trusted), model.description
    saved_params, attributes = (
        {name: decoder.decode(node) for name, node in description[key].items()}
        for key in ("params", "attributes")
    )
    return EstimatorState(
        description["class"],
        {**saved_params, **params},
        attributes,
        results,
    )
