"""Convert parameters and fitted attributes to JSON nodes and arrays, and back.

A node is a JSON scalar, a list of nodes, or ``{"type": tag, "value": ...}``. Tags do
not depend on module paths or class names, so the package can be restructured.

The tags of images and maskers are in ``fmri._masking.serialization``. It is imported
lazily, so that an estimator without them does not import nilearn.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from nested_decoder._backends.deconfounded import ConfoundRegression, DeconfoundedModel
from nested_decoder._backends.ensemble import Ensemble
from nested_decoder._backends.features import FeatureTransform
from nested_decoder._backends.linear.backend import LinearModel
from nested_decoder._backends.protocol import Weights
from nested_decoder._backends.scaled_target import ScaledTargetModel
from nested_decoder._backends.sklearn_backend import EstimatorModel
from nested_decoder.estimators._input_scale import InputScale
from nested_decoder.estimators._skops import dump_object, load_object


@dataclass(frozen=True)
class UnavailableValue:
    """Replaces a parameter value that could not be saved, or is not trusted."""

    reason: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(f"{self.reason} Pass this parameter to load_estimator.")


def find_unavailable_value(value: Any) -> UnavailableValue | None:
    """Return the first placeholder in ``value``, at any depth of its containers."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return next(filter(None, map(find_unavailable_value, value)), None)
    return value if isinstance(value, UnavailableValue) else None


# The field names of these classes are keys of estimator.json.
_RECORD_CLASSES: dict[str, Any] = {
    "confound_regression": ConfoundRegression,
    "deconfounded_model": DeconfoundedModel,
    "ensemble": Ensemble,
    "estimator_model": EstimatorModel,
    "feature_transform": FeatureTransform,
    "input_scale": InputScale,
    "linear_model": LinearModel,
    "scaled_target_model": ScaledTargetModel,
    "unavailable": UnavailableValue,
    "weights": Weights,
}
_RECORD_TAGS = {record_class: tag for tag, record_class in _RECORD_CLASSES.items()}


class StateEncoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def encode(self, value: Any, is_required: bool = False) -> Any:
        """Return a node. An ``Ensemble`` is required, because it predicts."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.encode(item, is_required) for item in value]
        tag, content = self._encode_object(
            value, is_required or type(value) is Ensemble
        )
        return {"type": tag, "value": content}

    def _encode_object(self, value: Any, is_required: bool) -> tuple[str, Any]:
        if isinstance(value, np.generic):
            return "scalar", self._add_array(np.asarray(value))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return "array", self._add_array(value)
        if isinstance(value, PurePath):
            return "path", str(value)
        if decomposition := _decompose_object(value):
            tag, parts = decomposition
            return tag, {k: self.encode(v, is_required) for k, v in parts.items()}
        try:
            content = dump_object(value)
        except ValueError as error:
            if is_required:
                raise
            return "unavailable", {"reason": str(error)}
        return "skops", self._add_array(np.frombuffer(content, np.uint8))

    def _add_array(self, array: np.ndarray) -> str:
        key = str(len(self.arrays))
        self.arrays[key] = array
        return key


class StateDecoder:
    def __init__(
        self, arrays: Mapping[str, np.ndarray], trusted: Sequence[str]
    ) -> None:
        self._arrays = arrays
        self._trusted = trusted

    def decode(self, node: Any, is_required: bool = False) -> Any:
        if isinstance(node, list):
            return [self.decode(item, is_required) for item in node]
        if not isinstance(node, dict):
            return node
        tag, content = node["type"], node["value"]
        match tag:
            case "scalar":
                return self._arrays[content][()]
            case "array":
                return self._arrays[content]
            case "path":
                return Path(content)
            case "skops":
                try:
                    return load_object(self._arrays[content].tobytes(), self._trusted)
                except ValueError as error:
                    if is_required:
                        raise
                    return UnavailableValue(str(error))
        is_required |= tag == "ensemble"
        parts = {k: self.decode(v, is_required) for k, v in content.items()}
        return _compose_object(tag, parts)


def _decompose_object(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the tag and the named parts; None for a type that needs skops."""
    if type(value) in _RECORD_TAGS:
        names = getattr(value, "_fields", None) or [
            field.name for field in fields(value)
        ]
        return _RECORD_TAGS[type(value)], {name: getattr(value, name) for name in names}
    if type(value) is dict:
        return "dict", {"keys": list(value), "values": list(value.values())}
    if type(value) is tuple:
        return "tuple", {"items": list(value)}
    if type(value) is range:
        return "range", {"bounds": [value.start, value.stop, value.step]}
    if isinstance(value, np.ndarray):
        return "object_array", {"items": list(value.flat), "shape": list(value.shape)}
    if "nibabel" not in sys.modules:
        return None  # no image or masker exists, because their classes import nibabel
    from nested_decoder.fmri._masking.serialization import decompose_masking_object

    return decompose_masking_object(value)


def _compose_object(tag: str, parts: dict[str, Any]) -> Any:
    match tag:
        case "dict":
            return dict(zip(parts["keys"], parts["values"], strict=True))
        case "tuple":
            return tuple(parts["items"])
        case "range":
            return range(*parts["bounds"])
        case "object_array":
            return np.fromiter(parts["items"], object).reshape(parts["shape"])
    if tag in _RECORD_CLASSES:
        return _RECORD_CLASSES[tag](**parts)
    from nested_decoder.fmri._masking.serialization import compose_masking_object

    return compose_masking_object(tag, parts)
