"""Temporary directory for the lock, checkpoint and staging files of a command."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
from filelock import FileLock, Timeout

from nested_decoder.cli._options import Options

_LOCK_FILE = "lock"


def get_workspace_path(output_directory: Path) -> Path:
    """Return the workspace path, next to or inside ``output_directory``.

    Both are on the same file system, so that completed files can be moved atomically.
    """
    output_directory = output_directory.resolve()
    name = f".{output_directory.name}.unfinished"
    sibling_path = output_directory.with_name(name)
    return (
        output_directory / name
        if output_directory.exists() and not sibling_path.exists()
        else sibling_path
    )


@contextmanager
def lock_workspace(output_directory: Path) -> Iterator[None]:
    """Create and lock the workspace of ``output_directory``.

    The workspace is removed on exit, unless the command failed and left files to
    resume from.
    """
    workspace = get_workspace_path(output_directory)
    new_directories = [path for path in workspace.parents if not path.exists()]
    workspace.mkdir(parents=True, exist_ok=True)
    # The operating system releases the lock if the process is killed.
    lock = FileLock(workspace / _LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise FileExistsError(
            f"Another command is writing to {output_directory}. Choose another --out."
        ) from error
    has_succeeded = False
    try:
        yield
        has_succeeded = True
    finally:
        # Clean up before releasing the lock, or the next command's workspace could be
        # removed.
        if has_succeeded or not any(workspace.rglob("*.*")):
            shutil.rmtree(workspace, ignore_errors=True)
        with suppress(OSError):
            (workspace / _LOCK_FILE).unlink()
        lock.release()
        for directory in (workspace, *new_directories):
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def open_checkpoint(options: Options) -> Iterator[Path | None]:
    """Yield the checkpoint directory or None, and print a notice if it has results."""
    user_directory = options["checkpoint"]
    if user_directory and options["no_checkpoint"]:
        raise ValueError("--checkpoint and --no-checkpoint are mutually exclusive.")
    directory = user_directory or get_workspace_path(options["out"]) / "checkpoint"

    def has_saved_results() -> bool:
        return not options["no_checkpoint"] and any(directory.glob("*.npz"))

    if has_saved_results():
        click.echo(
            f"Resuming from {directory}. Results are reused if their inputs are "
            "unchanged.",
            err=True,
        )
    try:
        yield None if options["no_checkpoint"] else directory
    except BaseException:
        if has_saved_results():
            click.echo(
                f"Completed results are saved in {directory}. Run the command again "
                "to resume.",
                err=True,
            )
        raise
