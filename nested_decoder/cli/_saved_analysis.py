"""Read the manifest of a saved analysis, and protect its files from ``--out``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nested_decoder._utils.paths import expand_paths
from nested_decoder.cli._destination import (
    ANALYSIS_FILE,
    ANALYSIS_FORMAT_VERSION,
    list_generated_files,
)
from nested_decoder.cli._options import Options
from nested_decoder.results import _storage


def read_analysis_manifest(results_directory: Path) -> dict[str, Any]:
    """Read ``analysis.json``, or return {} for results saved from Python."""
    path = results_directory / ANALYSIS_FILE
    return (
        _storage.read_manifest(path, ANALYSIS_FORMAT_VERSION, ["report"])
        if path.exists()
        else {}
    )


def check_output_path(path: Path | None, options: Options) -> None:
    """Raise FileExistsError if ``path`` exists and must not be replaced."""
    if path is None or not path.exists():
        return
    directory = options["results"]
    input_paths = [
        directory / name for name in list_generated_files(directory) - {"report.html"}
    ]
    for pattern in (*options.get("inputs", ()), *options.get("events", ())):
        input_paths += map(Path, expand_paths(pattern))
    if path.is_dir() or any(
        path.samefile(input_path) for input_path in input_paths if input_path.exists()
    ):
        raise FileExistsError(
            f"--out {path} is a directory or an input of this command. Choose "
            "another --out."
        )
    if not options["overwrite"]:
        raise FileExistsError(
            f"{path} exists. Choose another --out, or add --overwrite."
        )
