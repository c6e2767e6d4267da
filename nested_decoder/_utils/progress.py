"""Progress bars, for ``verbose`` and for computations that turn out to be long."""

from __future__ import annotations

import sys
from typing import Any

from tqdm.auto import tqdm

_DELAY_SECONDS = 10


def make_progress_bar(total: int, description: str, verbose: int | None) -> Any:
    """Return a bar that appears at once if ``verbose``, and never if it is None.

    With ``verbose=0`` it appears after a delay, and only in a terminal or a notebook.
    """
    is_interactive = "ipykernel" in sys.modules or bool(
        sys.stderr and sys.stderr.isatty()
    )
    return tqdm(
        total=total,
        desc=description,
        delay=0 if verbose else _DELAY_SECONDS,
        disable=verbose is None or not (verbose or is_interactive),
    )
