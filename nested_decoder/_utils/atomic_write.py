"""Write files and directories so that a failure leaves no partial output."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

STAGING_NAME_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")


@contextmanager
def reserve_staging_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in ``directory``; delete it on exit if it exists."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f".{uuid.uuid4().hex}.partial"
    try:
        yield path
    finally:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path (file or directory); rename it to ``path`` on success."""
    with reserve_staging_path(path.parent) as staging_path:
        yield staging_path
        staging_path.replace(path)


def write_text_atomically(path: Path, text: str) -> None:
    with write_atomically(path) as staging_path:
        staging_path.write_text(text, encoding="utf-8")


def publish_files(
    staging_directory: Path,
    output_directory: Path,
    names: Iterable[str],
    obsolete_names: Iterable[str],
) -> None:
    """Move ``names`` to ``output_directory`` in order; delete ``obsolete_names``."""
    for name in names:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / name).replace(output_directory / name)
    for name in obsolete_names:
        # The names come from a manifest on disk, which may point outside the directory.
        path = output_directory / name
        if path.resolve().is_relative_to(output_directory.resolve()):
            path.unlink(missing_ok=True)
