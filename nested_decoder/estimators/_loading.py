"""Load any saved estimator, by the files in its directory."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nested_decoder.estimators._base import restore_estimator
from nested_decoder.estimators._image_classifier import restore_image_classifier
from nested_decoder.estimators._image_files import extract_state
from nested_decoder.estimators._linear_predictor import LinearPredictor
from nested_decoder.estimators._persistence import deserialize_state
from nested_decoder.estimators._skops import check_trusted
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import (
    ESTIMATOR_FORMAT,
    IMAGE_MODEL_FORMAT,
    LINEAR_MODEL_FORMAT,
    MAP_FORMAT,
    MODEL_FORMATS,
    ModelFormat,
    list_saved_files,
)
from nested_decoder.results._storage import read_model

# A class is imported only when it is loaded, because the decoders import nilearn.
_ESTIMATOR_CLASS_NAMES = (
    "NestedDecoder",
    "NestedDecoderRegressor",
    "NestedImageClassifier",
    "NestedRegionDecoder",
    "NestedSearchCV",
    "NestedSearchLight",
)


def load_estimator(
    directory: str | PathLike[str], *, trusted: Sequence[str] = (), **params: Any
) -> Any:
    """Load a fitted estimator, without pickle.

    Parameters
    ----------
    directory : path
        The output of an estimator's ``save``, or of a command.
    trusted : list of str, optional
        Your own classes and functions that may be imported and called, such as
        "my_module.MyClassifier". Those of scikit-learn need not be listed.
    **params
        Parameters that replace the saved ones, such as ``n_jobs``, or a ``scoring``
        or ``model`` function that could not be saved.

    Returns
    -------
    estimator
        An instance of the class that was saved. A directory that contains only a
        linear model gives a :class:`LinearPredictor`.
    """
    path = Path(directory).expanduser()
    if MAP_FORMAT.has_files_in(path):
        from nested_decoder.estimators._map_files import load_map

        return restore_map(load_map(path, trusted), trusted, params)
    model_format = _find_model_format(path)
    if model_format == LINEAR_MODEL_FORMAT:
        if params:
            raise TypeError(f"A LinearPredictor has no parameters, got {list(params)}.")
        return LinearPredictor.load(path)
    model, results = read_model(path, model_format), NestedResults.load(path)
    if model_format == ESTIMATOR_FORMAT:
        state = deserialize_state(model, results, trusted, params)
        return restore_estimator(_resolve_class(state.class_name, trusted), state)
    state = extract_state(model.description, results, trusted, params)
    classifier_class = _resolve_class(state.class_name, trusted)
    device = params.get("device", "auto")
    return restore_image_classifier(classifier_class, state, model, device)


def is_map_estimator(estimator: Any) -> bool:
    """Test for a searchlight or a region decoder, without importing nilearn."""
    module = sys.modules.get(f"{__package__}._map_base")
    return module is not None and isinstance(estimator, module.BaseNestedMap)


def restore_map(saved: Any, trusted: Sequence[str], params: dict[str, Any]) -> Any:
    from nested_decoder.estimators._map_base import restore_map_estimator

    if saved.class_name is None:
        raise ValueError("The saved map is a group map. Use GroupMap.load.")
    return restore_map_estimator(
        _resolve_class(saved.class_name, trusted), saved, params
    )


def _find_model_format(directory: Path) -> ModelFormat:
    saved_files = list_saved_files(directory)
    valid = [item for item in MODEL_FORMATS if item.description_file in saved_files]
    if IMAGE_MODEL_FORMAT in valid:
        if len(valid) > 1:
            raise ValueError(
                f"{directory} contains two saved models. Remove the outdated one."
            )
        return IMAGE_MODEL_FORMAT
    # In this order, a damaged estimator is reported, not replaced by its linear export.
    for model_format in (ESTIMATOR_FORMAT, LINEAR_MODEL_FORMAT, IMAGE_MODEL_FORMAT):
        if model_format.has_files_in(directory):
            return model_format
    raise FileNotFoundError(f"{directory} contains no saved model.")


def _resolve_class(name: str, trusted: Sequence[str]) -> Any:
    if name in _ESTIMATOR_CLASS_NAMES:
        return pkgutil.resolve_name(f"nested_decoder:{name}")
    check_trusted([name], trusted)
    return pkgutil.resolve_name(name)
