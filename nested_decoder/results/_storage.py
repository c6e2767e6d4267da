"""Save results and models into a directory, and verify them on loading."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nested_decoder._utils.atomic_write import publish_files, reserve_staging_path
from nested_decoder.results._saved_files import (
    MANIFEST_FILE,
    MAP_FORMAT,
    MODEL_FILES,
    ModelFormat,
    check_no_dependent_files,
    check_no_untracked_files,
    list_saved_files,
)
from nested_decoder.results._tables import ResultTables
from nested_decoder.results._tsv import read_saved_table, write_table

FORMAT_VERSION = 2
_FIELD_NAMES = [field.name for field in fields(ResultTables)]


class SerializedModel(NamedTuple):
    format: ModelFormat
    description: dict[str, Any]
    content: bytes  # the bytes of format.array_file

    def read_arrays(self) -> dict[str, np.ndarray]:
        """Parse ``content`` as an NPZ archive."""
        try:
            return dict(np.load(io.BytesIO(self.content), allow_pickle=False))
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(
                f"{self.format.array_file} is damaged or truncated: it is not a valid "
                "NPZ archive."
            ) from error


def save_results(
    directory: Path,
    results: ResultTables,
    model: SerializedModel | None = None,
    *,
    overwrite: bool,
) -> None:
    field_values = {name: getattr(results, name) for name in _FIELD_NAMES}
    tables = {
        name: value
        for name, value in field_values.items()
        if isinstance(value, pd.DataFrame)
    }
    values = {name: value for name, value in field_values.items() if name not in tables}
    file_names = [
        *(f"{name}.tsv" for name in tables),
        *(model.format.file_names if model else ()),
        MANIFEST_FILE,
    ]
    saved_names = list_saved_files(directory)
    check_destination(directory, file_names, overwrite)

    with reserve_staging_path(directory) as staging_directory:
        staging_directory.mkdir()
        layouts = {
            name: write_table(staging_directory / f"{name}.tsv", table)
            for name, table in tables.items()
        }
        manifest = {
            "format_version": FORMAT_VERSION,
            "values": values,
            "tables": layouts,
        }
        manifest_text = json.dumps(manifest, indent=2, ensure_ascii=False)
        (staging_directory / MANIFEST_FILE).write_text(
            manifest_text + "\n", encoding="utf-8"
        )
        digests = _compute_results_digests(staging_directory)
        if model:
            write_model(staging_directory, model, digests)
        obsolete_names = saved_names - set(file_names)
        if MANIFEST_FILE in saved_names:
            if _compute_results_digests(directory) == digests:
                obsolete_names -= set(MODEL_FILES)  # same results, so keep the model
            else:
                check_no_dependent_files(
                    directory, saved_names, replaces_model=model is not None
                )
        elif MAP_FORMAT.description_file in saved_names:
            check_no_dependent_files(directory, saved_names, replaces_model=True)
        elif model is None:
            obsolete_names.clear()
        publish_files(staging_directory, directory, file_names, obsolete_names)


def check_destination(
    directory: Path, file_names: Sequence[str], overwrite: bool
) -> None:
    """Raise if a user's file, or without ``overwrite`` any file, would be replaced."""
    saved_names = list_saved_files(directory)
    existing_names = sorted(
        name for name in {*file_names, *saved_names} if (directory / name).exists()
    )
    if existing_names and not overwrite:
        raise FileExistsError(
            f"{directory} already contains {existing_names[0]}. Choose another "
            "directory, or pass overwrite=True."
        )
    check_no_untracked_files(directory, file_names, saved_names)


def load_result_fields(directory: Path) -> dict[str, Any]:
    """Return the saved fields, omitting those that an earlier format version lacks."""
    manifest = _read_results_manifest(directory)
    layouts, values = manifest["tables"], manifest["values"]
    return {name: values[name] for name in _FIELD_NAMES if name in values} | {
        name: read_saved_table(directory / f"{name}.tsv", layouts[name])
        for name in _FIELD_NAMES
        if name in layouts
    }


def write_model(
    directory: Path, model: SerializedModel, results_digests: dict[str, str]
) -> None:
    description = {
        "format_version": model.format.version,
        **model.description,
        "sha256": _hash_bytes(model.content),
        **results_digests,
    }
    description["description_sha256"] = _hash_json(description)
    (directory / model.format.description_file).write_text(json.dumps(description))
    (directory / model.format.array_file).write_bytes(model.content)


def read_model(directory: Path, model_format: ModelFormat) -> SerializedModel:
    """Read the description and array files, and verify every stored digest."""
    description_path, array_path = (
        directory / name for name in model_format.file_names
    )
    description = read_manifest(
        description_path, model_format.version, [model_format.required_key]
    )
    # Release 0.1.0 stored at most the digest of the arrays.
    if "values_sha256" in description or "description_sha256" in description:
        stored_digest = description.pop("description_sha256", None)
        if stored_digest != _hash_json(description):
            raise ValueError(
                f"{description_path} is damaged or was edited: its content does not "
                "match description_sha256."
            )
    content = array_path.read_bytes()
    if description.get("sha256") not in (None, _hash_bytes(content)):
        raise ValueError(
            f"{array_path} is truncated or damaged, or belongs to another model: its "
            "content does not match the stored sha256."
        )
    digests = {} if model_format == MAP_FORMAT else _compute_results_digests(directory)
    for key, digest in digests.items():
        if description.get(key, digest) != digest:
            raise ValueError(
                f"The model in {directory} was saved with other results: its {key} "
                f"does not match {MANIFEST_FILE}."
            )
    return SerializedModel(model_format, description, content)


def read_manifest(
    path: Path, max_version: int, required_keys: Sequence[str]
) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} does not contain {path.name}.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged or truncated: {error!r}") from error
    if version not in range(1, max_version + 1):
        raise ValueError(
            f"{path} has format version {version}, but this release supports versions "
            f"1 to {max_version}. Upgrade nested_decoder."
        )
    if missing_keys := [key for key in required_keys if key not in manifest]:
        raise ValueError(f"{path} is damaged: it lacks the keys {missing_keys}.")
    return manifest


def _read_results_manifest(directory: Path) -> dict[str, Any]:
    return read_manifest(
        directory / MANIFEST_FILE, FORMAT_VERSION, ["tables", "values"]
    )


def _compute_results_digests(directory: Path) -> dict[str, str]:
    manifest = _read_results_manifest(directory)
    return {
        "results_sha256": _hash_json(manifest["tables"]),
        "values_sha256": _hash_json(manifest["values"]),
    }


def _hash_json(value: Any) -> str:
    return _hash_bytes(json.dumps(value, sort_keys=True).encode())


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
