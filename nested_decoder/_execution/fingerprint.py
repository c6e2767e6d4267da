"""Recursive digest of a value, reproducible across processes.

Pickle stores the name of a function but not its body, so an edited model would have an
unchanged digest. Here, installed code is hashed by version and user code by content.
"""

from __future__ import annotations

import copyreg
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import scipy
import sklearn

_PACKAGE_DIRECTORY = Path(str(files(__name__.partition(".")[0])))
_LARGE_ARRAY_BYTES = 2**16


class Fingerprinter:
    """A callable that returns the digest of a value.

    Attributes that do not affect results are excluded if their class lists them in
    ``not_fingerprinted``.
    """

    def __init__(self) -> None:
        # Keyed by id(value). The reference to the value prevents reuse of its id.
        self._digest_cache: dict[int, tuple[Any, str]] = {}
        self._id_stack: list[int] = []  # ids being hashed, to detect cycles

    def __call__(self, value: Any) -> str:
        if value is None or isinstance(value, str | bytes | int | float | np.generic):
            return repr(value)
        if id(value) in self._digest_cache:
            return self._digest_cache[id(value)][1]
        if id(value) in self._id_stack:
            return f"cycle {self._id_stack[::-1].index(id(value))}"
        self._id_stack.append(id(value))
        try:
            components = [
                _compute_release_digest(),
                type(value).__name__,
                *map(self, _iter_components(value)),
            ]
        finally:
            self._id_stack.pop()
        digest = hashlib.sha256(repr(components).encode()).hexdigest()
        is_large_array = (
            isinstance(value, np.ndarray) and value.nbytes > _LARGE_ARRAY_BYTES
        )
        if is_large_array or isinstance(value, type | ModuleType | FunctionType):
            self._digest_cache[id(value)] = value, digest
        return digest


def _iter_components(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield from (str(value.dtype), value.shape)
        yield value.tolist() if value.dtype.hasobject else _compute_array_digest(value)
    elif isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        tensor: Any = value
        yield from (str(tensor.dtype), tuple(tensor.shape))
        yield _compute_array_digest(tensor.detach().cpu().double().numpy())
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(map(Fingerprinter(), value))
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, type | ModuleType | FunctionType):
        yield from _iter_code_components(value)
    elif hasattr(value, "not_fingerprinted"):
        yield type(value)
        yield {
            name: attribute
            for name, attribute in vars(value).items()
            if name not in value.not_fingerprinted
        }
    else:
        yield from _iter_pickle_components(value)


def _iter_pickle_components(value: Any) -> Iterator[Any]:
    reducer: Any = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        raise TypeError(
            "checkpoint requires picklable inputs to detect changes, but the analysis "
            f"refers to a {type(value).__name__}, which cannot be pickled ({error}). "
            "Remove that object, or set checkpoint=None."
        ) from error
    # A functools.cache wrapper reduces to its name, so add the wrapped function.
    yield getattr(value, "__wrapped__", None) if isinstance(reduced, str) else None
    for component in [reduced] if isinstance(reduced, str) else reduced:
        yield list(component) if isinstance(component, Iterator) else component


def _iter_code_components(value: Any) -> Iterator[Any]:
    is_module = isinstance(value, ModuleType)
    module_name, name = (
        (value.__name__, "") if is_module else (value.__module__, value.__qualname__)
    )
    version = _get_installed_version(module_name or "")
    yield from (module_name, name, version)
    if isinstance(value, FunctionType):
        if version is None or "<locals>" in name:
            yield [cell.cell_contents for cell in value.__closure__ or ()]
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        if version is None:
            global_names = sorted(
                set(_iter_referenced_names(value.__code__)) & set(value.__globals__)
            )
            yield {key: value.__globals__[key] for key in global_names}
    elif version is None:
        yield getattr(value, "__bases__", None)
        yield {
            key: member
            for key, member in vars(value).items()
            if isinstance(member, FunctionType) or not key.startswith(("__", "_abc_"))
        }


def _iter_referenced_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_referenced_names(constant)


def _get_installed_version(module_name: str) -> str | None:
    """Return the version of the package of ``module_name``, or None for user code."""
    package_name = module_name.partition(".")[0]
    if (
        package_name in sys.stdlib_module_names
        or package_name == _PACKAGE_DIRECTORY.name
    ):
        return "in the release"
    package = sys.modules.get(package_name)
    path = Path(getattr(package, "__file__", None) or "")
    if {"site-packages", "dist-packages"} & set(path.parts):
        return str(getattr(package, "__version__", None) or path.stat().st_mtime)
    return None


@cache
def _compute_release_digest() -> str:
    """Hash the versions of Python and the numerical libraries, and the package source.

    The source is included because installs from git can differ at the same version.
    """
    versions = [sys.version, np.__version__, scipy.__version__, sklearn.__version__]
    digest = hashlib.sha256(repr(versions).encode())
    for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _compute_array_digest(array: np.ndarray) -> str:
    is_fortran_order = array.flags.f_contiguous
    flat_array = np.ascontiguousarray(array.T if is_fortran_order else array).ravel()
    digest = hashlib.sha256(flat_array.view(np.uint8).data).hexdigest()
    return f"{is_fortran_order} {digest}"
