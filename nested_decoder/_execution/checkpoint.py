"""On-disk cache of results, keyed by the fingerprint of the function and its input."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nested_decoder._execution import serialization
from nested_decoder._execution.fingerprint import Fingerprinter
from nested_decoder._utils.atomic_write import write_atomically
from nested_decoder._utils.warn import emit_warning


class Checkpoint:
    """A directory with one NPZ file per result.

    Read and write failures warn and do not raise, because the affected results can be
    recomputed.
    """

    def __init__(self, directory: Any) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise TypeError(f"checkpoint must be a directory path, got {directory!r}.")
        self._directory = Path(directory).expanduser()
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._directory).close()
        except OSError as error:
            raise OSError(
                f"Cannot create a checkpoint in {directory}: {error}. Set checkpoint "
                "to a writable directory."
            ) from error
        self._fingerprinter = Fingerprinter()
        self._has_write_failed = False

    def compute_keys(
        self, function: Callable[[Any], Any], items: dict[int, Any]
    ) -> dict[int, str]:
        function_digest = self._fingerprinter(function) if items else None
        return {
            index: self._fingerprinter((function_digest, item))
            for index, item in items.items()
        }

    def read(self, keys: dict[int, str]) -> dict[int, Any]:
        """Return the stored results by index, omitting missing and corrupt files."""
        results, corrupt_count = {}, 0
        for index, key in keys.items():
            try:
                with self._get_path(key).open("rb") as file:
                    # The lookup fails if the file was written for another key.
                    results[index] = dict([serialization.load_result(file)])[key]
            except FileNotFoundError:
                continue
            except Exception:  # zipfile, NumPy and json raise many types if corrupt
                corrupt_count += 1
        if corrupt_count:
            emit_warning(
                f"{corrupt_count} of the checkpoint's files in {self._directory} "
                "are damaged. Their contents are recomputed; the results are not "
                "affected."
            )
        return results

    def write(self, key: str, result: Any) -> None:
        try:
            with write_atomically(self._get_path(key)) as path, path.open("wb") as file:
                serialization.dump_result((key, result), file)
        except OSError as error:
            if not self._has_write_failed:
                self._has_write_failed = True
                emit_warning(
                    f"Cannot write to the checkpoint in {self._directory}: {error}. "
                    "The analysis continues, but if it is interrupted, the unsaved "
                    "results must be recomputed."
                )

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{key}.npz"
