"""Store a result as JSON and arrays in one NPZ file, without pickle.

The file is a zip archive, so its CRC checksums detect corruption.
"""

from __future__ import annotations

import json
import sys
from dataclasses import fields
from typing import IO, Any, TypeVar

import numpy as np

RecordClass = TypeVar("RecordClass", bound=type)
_RECORD_CLASSES: dict[str, type] = {}


def register_serializable(record_class: RecordClass) -> RecordClass:
    """Register a dataclass. ``load_result`` instantiates only registered classes."""
    _RECORD_CLASSES[record_class.__name__] = record_class
    return record_class


def dump_result(result: Any, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {}

    def encode_value(value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = value
            return {"array": name}
        if isinstance(value, type):
            return {"warning": [value.__module__, value.__name__]}
        field_values = [getattr(value, field.name) for field in fields(value)]
        return {"record": type(value).__name__, "values": field_values}

    json_bytes = json.dumps(result, default=encode_value).encode()
    np.savez(file, layout=np.frombuffer(json_bytes, np.uint8), **arrays)


def load_result(file: IO[bytes]) -> Any:
    with np.load(file) as arrays:
        if arrays.zip.testzip() is not None:
            raise ValueError("The NPZ file is corrupt: a CRC checksum does not match.")

        def decode_node(node: dict[str, Any]) -> Any:
            if "array" in node:
                return arrays[node["array"]]
            if "warning" in node:
                module_name, class_name = node["warning"]
                category = getattr(
                    sys.modules.get(module_name), class_name, UserWarning
                )
                return category if issubclass(category, Warning) else UserWarning
            return _RECORD_CLASSES[node["record"]](*node["values"])

        return json.loads(arrays["layout"].tobytes(), object_hook=decode_node)
