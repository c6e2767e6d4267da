"""Open the pickles of release 0.1.0, whose module paths and attribute names differ."""

from __future__ import annotations

import pickle
import pkgutil
from collections.abc import Callable
from inspect import signature
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap

from nested_decoder.estimators._base import BaseNestedEstimator

_PACKAGE = "nested_decoder"
_MODULES = {
    "backends.deconfounded": "_backends.deconfounded",
    "backends.ensemble": "_backends.ensemble",
    "backends.features": "_backends.features",
    "backends.general": "_backends.sklearn_backend",
    "backends.images.architectures": "_backends.images.architectures",
    "backends.images.backbones": "_backends.images.backbones",
    "backends.images.encoders": "_backends.images.encoders",
    "backends.images.measurements": "_backends.images.measurements",
    "backends.images.model": "_backends.images.model",
    "backends.images.network_heads": "_backends.images.network_heads",
    "backends.linear.backend": "_backends.linear.backend",
    "backends.protocol": "_backends.protocol",
    "cells.canvas": "cells._canvas",
    "cells.quality": "cells._quality",
    "cohort": "inference._cohort",
    "comparison": "inference._comparison",
    "decoder": "estimators._decoder",
    "image_classifier": "estimators._image_classifier",
    "linear_files": "estimators._linear_predictor",
    "masking.extractor": "fmri._masking.extractor",
    "permutation": "inference._permutation",
    "regressor": "estimators._decoder",
    "results": "results._results",
    "search": "estimators._search",
}
_GLOBAL_NAMES = {
    "Extractor": "FeatureExtractor",
    "Features": "FeatureTransform",
    "Measured": "MeasurementEncoder",
    "Pooled": "PooledEncoder",
    "Removal": "ConfoundRegression",
    "Tail": "FineTunedHead",
    "Trunk": "TrunkEncoder",
    "_nothing": "_make_constant_feature",
    "cellprofiler_measurements": "measure_cellprofiler_features",
    "size_and_intensity": "measure_size_and_intensity",
}
_FIELD_NAMES = {
    "ConfoundRegression": {"centre": "confound_means", "explained": "is_explained"},
    "DeconfoundedModel": {"removals": "regressions"},
    "LinearModel": {"continuous": "is_regression"},
    "PriorModel": {"shares": "class_priors"},
}
_ADDED_FIELDS = {"Cohort": {"_has_maps": False}}
_ESTIMATOR_ATTRIBUTE_NAMES = {
    "_keys": "_map_labels",
    "_numeric": "_requires_numeric_input",
    "_selection": "_selection_frequency",
    "_settings": "_final_settings",
    "_shape": "_input_shape",
    "_standardize": "_standardize_mode",
}


def migrate_pickle(path: str | PathLike[str]) -> Any:
    """Open a file that ``pickle`` or ``joblib`` wrote with release 0.1.0.

    Unpickling can execute arbitrary code, so open only files that you trust. Call
    ``save`` on the result to store it in a format that later releases read.

    Parameters
    ----------
    path : path
        The file, which may be compressed. Classes and functions of your own that it
        refers to must be importable.

    Returns
    -------
    estimator
        The fitted estimator, or whichever object was pickled, such as a dict of
        estimators or a :class:`PermutationResult`.
    """
    filename = str(Path(path).expanduser())
    with (
        open(filename, "rb") as file,
        _validate_fileobject_and_memmap(file, filename) as (stream, _),
    ):
        try:
            return _MigratingUnpickler(filename, stream, True).load()
        except ImportError:
            raise
        except Exception as error:  # damaged opcodes raise many types
            raise ValueError(
                f"{filename} cannot be unpickled: {error!r}. It is damaged, is not a "
                "pickle, or requires other versions of the libraries."
            ) from error


class _MigratingUnpickler(NumpyUnpickler):
    """joblib's unpickler, which also reads the files of ``pickle``."""

    dispatch: ClassVar[dict[int, Callable[..., None]]] = NumpyUnpickler.dispatch.copy()

    def find_class(self, module: str, name: str) -> Any:
        package, _, submodule = module.partition(".")
        if package == _PACKAGE and submodule == "engine.scoring":
            return SimpleNamespace  # only its has_probabilities is still stored
        if package == _PACKAGE and submodule in _MODULES:
            name = _GLOBAL_NAMES.get(name, name)
            return pkgutil.resolve_name(f"{_PACKAGE}.{_MODULES[submodule]}:{name}")
        return super().find_class(module, name)

    def load_build(self) -> None:
        instance, state = self.stack[-2:]
        if isinstance(instance, BaseNestedEstimator):
            self.stack[-1] = _migrate_estimator_state(type(instance), state)
        elif type(instance).__module__.startswith(f"{_PACKAGE}."):
            names = _FIELD_NAMES.get(type(instance).__name__, {})
            state = {names.get(key, key): item for key, item in state.items()}
            self.stack[-1] = _ADDED_FIELDS.get(type(instance).__name__, {}) | state
        super().load_build()

    dispatch[pickle.BUILD[0]] = load_build


def _migrate_estimator_state(
    estimator_class: type, state: dict[str, Any]
) -> dict[str, Any]:
    parameters = signature(estimator_class).parameters
    for name in {"device", "normalize_by", "controls"} & set(parameters):
        state.setdefault(name, parameters[name].default)
    if "_scoring" not in state:
        return state  # not fitted, or already of this release
    state = {
        _ESTIMATOR_ATTRIBUTE_NAMES.get(key, key): item for key, item in state.items()
    }
    state["_has_probabilities"] = state.pop("_scoring").has_probabilities
    params = {name: state[name] for name in parameters}
    fitted_params = state.get("_fitted_params", {})
    state["_fitted_params"] = params | {"checkpoint": None} | fitted_params
    if "estimator_" in state:
        # These are now properties, computed from _extractor and _final_settings.
        for name in ("masker_", "mask_img_", "n_elements_", "estimator_"):
            del state[name]
        state["_final_settings"] = _recover_final_settings(state)
    return state


def _recover_final_settings(state: dict[str, Any]) -> dict[str, Any]:
    """Use the parameters, since another scikit-learn may not read ``estimator_``."""
    settings = dict(state["estimator_args"] or {})
    if state.get("class_weight") is not None:
        settings["class_weight"] = state["class_weight"]
    for name, value in state["best_params_"].items():
        # None also marks a parameter of a pipeline step that the grid replaced.
        is_absent = value is None and "__" in name
        if not is_absent and not name.startswith("screening_"):
            settings[name] = value
    return settings
