"""Identify the files that an earlier ``save`` wrote, which may be overwritten."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

MANIFEST_FILE = "results.json"


class ModelFormat(NamedTuple):
    description_file: str
    array_file: str
    version: int
    required_key: str  # distinguishes the description from an unrelated JSON file

    @property
    def file_names(self) -> tuple[str, str]:
        return self.description_file, self.array_file

    def has_files_in(self, directory: Path) -> bool:
        return any((directory / name).exists() for name in self.file_names)


ESTIMATOR_FORMAT = ModelFormat("estimator.json", "estimator.npz", 1, "attributes")
IMAGE_MODEL_FORMAT = ModelFormat("model.json", "model.safetensors", 1, "feature_names")
LINEAR_MODEL_FORMAT = ModelFormat(
    "linear_model.json", "linear_model.npz", 1, "feature_names"
)
MAP_FORMAT = ModelFormat("map.json", "map.npz", 1, "files")
MODEL_FORMATS = (ESTIMATOR_FORMAT, IMAGE_MODEL_FORMAT, LINEAR_MODEL_FORMAT)
MODEL_FILES = [
    name for model_format in MODEL_FORMATS for name in model_format.file_names
]


def check_no_dependent_files(
    directory: Path, saved_names: set[str], *, replaces_model: bool
) -> None:
    """Raise if a model or a command's p-value would remain beside different results."""
    if read_manifest_if_valid(directory / "analysis.json", "files"):
        dependent_output = "a command's analysis"
    elif saved_names & set(MODEL_FILES) and not replaces_model:
        dependent_output = "a saved model"
    else:
        return
    raise FileExistsError(
        f"{directory} contains {dependent_output}, which belongs to other results. "
        "Choose another directory."
    )


def read_manifest_if_valid(path: Path, key: str) -> dict[str, Any] | None:
    """Return the JSON file's content if it has a format version and ``key``."""
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    required_keys = {"format_version", key}
    is_manifest = isinstance(manifest, dict) and required_keys <= set(manifest)
    return manifest if is_manifest else None


def list_saved_files(directory: Path) -> set[str]:
    names: set[str] = set()
    if manifest := read_manifest_if_valid(directory / MANIFEST_FILE, "tables"):
        names |= {
            MANIFEST_FILE,
            *(f"{Path(name).name}.tsv" for name in manifest["tables"]),
        }
    if manifest := read_manifest_if_valid(
        directory / MAP_FORMAT.description_file, "files"
    ):
        names |= {*MAP_FORMAT.file_names, *manifest["files"]}
    for model_format in MODEL_FORMATS:
        if read_manifest_if_valid(
            directory / model_format.description_file, model_format.required_key
        ):
            names |= set(model_format.file_names)
    return names


def check_no_untracked_files(
    directory: Path, names: Iterable[str], saved_names: set[str]
) -> None:
    untracked_names = sorted(
        name for name in set(names) - saved_names if (directory / name).exists()
    )
    if untracked_names:
        raise FileExistsError(
            f"{directory} contains {untracked_names}, which no manifest of a saved "
            "analysis lists, so they are not overwritten. Move them, or choose another "
            "directory."
        )
