"""Lock the output directory, and check which of its files a command may replace."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

from nested_decoder._utils.atomic_write import STAGING_NAME_PATTERN
from nested_decoder.cli._options import Options
from nested_decoder.cli._workspace import get_workspace_path, lock_workspace
from nested_decoder.results import _saved_files
from nested_decoder.results._results import NestedResults

ANALYSIS_FILE = "analysis.json"
ANALYSIS_FORMAT_VERSION = 1
# Lists the files of the previous and the new analysis. It is in the workspace only
# while the new files are moved to the output directory.
MOVE_JOURNAL_FILE = "moving.flag"
_CHECKPOINT_FILE_PATTERN = re.compile(
    rf"[0-9a-f]{{64}}\.npz|{STAGING_NAME_PATTERN.pattern}"
)
_TABLE_NAMES = [
    *(field.name for field in fields(NestedResults) if "DataFrame" in str(field.type)),
    *("class_scores", "null_scores", "comparison", "feature_importances"),
    *("aggregated_predictions", "aggregated_holdout_predictions", "aggregated_scores"),
]
_OUTPUT_PATTERNS = (
    *(f"{name}.tsv" for name in _TABLE_NAMES),
    ANALYSIS_FILE,
    _saved_files.MANIFEST_FILE,
    "report.html",
    *_saved_files.MODEL_FILES,
    "figures/[0-9][0-9]_*.svg",
    "maps/selection.nii.gz",
    "maps/weights_[0-9]*.nii.gz",
    "maps/pattern_[0-9]*.nii.gz",
    "estimators/*/*.tsv",
    "estimators/*/results.json",
)


@contextmanager
def reserve_output_directory(options: Options) -> Iterator[None]:
    """Lock and validate ``--out``, so that a conflict is reported before fitting."""
    directory = options["out"]
    if options["dry_run"]:
        yield
        return
    if directory.is_file():
        raise FileExistsError(f"--out must be a directory, but {directory} is a file.")
    with lock_workspace(directory):
        # A command that was killed while moving its files reruns without --overwrite.
        can_overwrite = (
            options["overwrite"]
            or (get_workspace_path(directory) / MOVE_JOURNAL_FILE).exists()
        )
        if not can_overwrite and _is_occupied(
            directory.resolve(), options["checkpoint"]
        ):
            raise FileExistsError(
                f"{directory} is not empty. Choose another --out, or add --overwrite."
            )
        paths = (
            path for pattern in _OUTPUT_PATTERNS for path in directory.glob(pattern)
        )
        check_replaceable(
            directory, [path.relative_to(directory).as_posix() for path in paths]
        )
        yield


def _is_occupied(directory: Path, checkpoint: Path | None) -> bool:
    """Return whether ``directory`` has content besides the workspace and checkpoint."""
    workspace = get_workspace_path(directory)
    checkpoint = checkpoint and checkpoint.resolve()

    def is_temporary(path: Path) -> bool:
        if checkpoint and checkpoint.is_relative_to(path):
            return all(map(is_temporary, path.iterdir()))
        return path == workspace or (
            path.parent == checkpoint
            and bool(_CHECKPOINT_FILE_PATTERN.fullmatch(path.name))
        )

    return directory.exists() and not all(map(is_temporary, directory.iterdir()))


def list_generated_files(directory: Path) -> set[str]:
    """Return the relative paths that a previous analysis or ``save`` wrote."""
    names = _saved_files.list_saved_files(directory)
    if manifest := _saved_files.read_manifest_if_valid(
        directory / ANALYSIS_FILE, "files"
    ):
        names |= {ANALYSIS_FILE, *manifest["files"]}
    journal_path = get_workspace_path(directory) / MOVE_JOURNAL_FILE
    if journal_path.exists():
        names |= set(json.loads(journal_path.read_bytes() or "[]"))
    return names


def check_replaceable(directory: Path, names: Iterable[str]) -> None:
    """Raise FileExistsError if writing ``names`` would replace a file of the user."""
    _saved_files.check_no_untracked_files(
        directory, names, list_generated_files(directory)
    )
    for name in ("figures", "maps", "estimators"):
        if (directory / name).is_file():
            raise FileExistsError(f"{directory / name} is a file, not a directory.")
