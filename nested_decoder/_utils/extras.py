"""Check that optional dependencies are installed."""

from __future__ import annotations

from importlib import import_module


def require_extra(extra: str, *modules: str) -> None:
    """Import ``modules``; on failure, raise an ImportError that names ``extra``."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise ImportError(
                f"This feature requires the extra '{extra}', but {module} cannot be "
                f'imported. In a clone of the project, run: pip install ".[{extra}]"'
            ) from error
