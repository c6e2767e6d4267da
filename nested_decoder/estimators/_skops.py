"""Serialize scikit-learn objects with skops, and decide which types are trusted.

skops is imported lazily, because it imports every scikit-learn estimator.
"""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Sequence
from typing import Any

_TRUSTED_NAMES = ("numpy.dtype", "numpy.mean", "sklearn.utils._bunch.Bunch")
# A file can call any trusted name, so modules with file or network access are excluded.
_SKLEARN_NAME = re.compile(
    r"sklearn\.(?!datasets|utils|externals|conftest|_build_utils|.*\btests\b)[\w.]+"
)
_SCORE_FUNCTION_MODULES = ("sklearn.metrics.", "sklearn.feature_selection.")


def dump_object(value: Any) -> bytes:
    """Serialize ``value``; raise ``ValueError`` unless it can be loaded again."""
    from skops import io as skops_io

    try:
        content: bytes = skops_io.dumps(value)
        # skops stores a lambda or a local class by name, and fails only on loading.
        skops_io.loads(content, trusted=skops_io.get_untrusted_types(data=content))
    except Exception as error:  # the object's own methods can raise any type
        raise ValueError(
            f"skops cannot store {value!r}: {error}. It needs supported types, and "
            "functions and classes that are defined at the top level of a module."
        ) from error
    return content


def load_object(content: bytes, trusted: Sequence[str]) -> Any:
    from skops import io as skops_io

    names = skops_io.get_untrusted_types(data=content)
    check_trusted([name for name in names if not _is_trusted_by_default(name)], trusted)
    try:
        return skops_io.loads(content, trusted=names)
    except (AttributeError, ImportError) as error:
        raise ValueError(f"A saved type cannot be imported: {error}.") from error


def check_trusted(names: Sequence[str], trusted: Sequence[str]) -> None:
    trusted = [trusted] if isinstance(trusted, str) else trusted
    if not set(names) <= set(trusted):
        raise ValueError(
            "The saved estimator refers to code that is not trusted by default. If you "
            f"trust it, pass trusted={sorted({*names, *trusted})} to load_estimator."
        )


def _is_trusted_by_default(name: str) -> bool:
    """Accept scikit-learn's classes, and its score functions."""
    if name in _TRUSTED_NAMES:
        return True
    if not _SKLEARN_NAME.fullmatch(name):
        return False
    try:
        target = pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError):
        return False
    # A module's attributes include what it imports from other libraries.
    is_defined_there = getattr(target, "__module__", None) == name.rpartition(".")[0]
    return is_defined_there and (
        isinstance(target, type) or name.startswith(_SCORE_FUNCTION_MODULES)
    )
