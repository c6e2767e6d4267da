"""Convert images, maskers and feature extractors to a tag and named parts, and back.

The tags and the names of the parts are stored in estimator.json.
"""

from __future__ import annotations

from dataclasses import fields
from inspect import signature
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nibabel.spatialimages import SpatialImage
from nilearn.maskers import NiftiMasker, SurfaceMasker
from nilearn.surface import InMemoryMesh, SurfaceImage

from nested_decoder.fmri._masking.extractor import FeatureExtractor

_MASKER_CLASSES = {"volume_masker": NiftiMasker, "surface_masker": SurfaceMasker}
_MASKER_TAGS = {masker_class: tag for tag, masker_class in _MASKER_CLASSES.items()}


def decompose_masking_object(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the tag and the named parts; None for a value of another type."""
    if type(value) is FeatureExtractor:
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return "feature_extractor", parts
    if type(value) in _MASKER_TAGS:
        return _MASKER_TAGS[type(value)], {
            "params": _get_masker_params(value),
            "fitted_mask": getattr(value, "mask_img_", None),
        }
    if isinstance(value, SpatialImage):
        return "volume", {"data": np.asarray(value.dataobj), "affine": value.affine}
    if isinstance(value, SurfaceImage):
        meshes = {
            name: [np.asarray(mesh.coordinates), np.asarray(mesh.faces)]
            for name, mesh in value.mesh.parts.items()
        }
        return "surface", {"meshes": meshes, "data": dict(value.data.parts)}
    return None


def compose_masking_object(tag: str, parts: dict[str, Any]) -> Any:
    match tag:
        case "feature_extractor":
            return FeatureExtractor(**parts)
        case "volume":
            return Nifti1Image(
                parts["data"], parts["affine"], dtype=_get_nifti_dtype(parts["data"])
            )
        case "surface":
            meshes = {
                name: InMemoryMesh(*mesh) for name, mesh in parts["meshes"].items()
            }
            return SurfaceImage(meshes, parts["data"])
    return _make_masker(_MASKER_CLASSES[tag], **parts)


def _get_nifti_dtype(data: np.ndarray) -> np.dtype:
    return np.dtype(np.uint8) if data.dtype == bool else data.dtype


def _get_masker_params(masker: Any) -> dict[str, Any]:
    """Return the non-default parameters, except the machine's cache directory."""
    defaults = signature(type(masker)).parameters
    return {
        name: value
        for name, value in masker.get_params(deep=False).items()
        if name != "memory" and repr(value) != repr(defaults[name].default)
    }


def _make_masker(masker_class: Any, params: dict[str, Any], fitted_mask: Any) -> Any:
    masker = masker_class(**params)
    if fitted_mask is None:
        return masker
    # The saved mask is resampled already, and resampling again can change its grid.
    overrides = dict.fromkeys({"target_affine", "target_shape"} & set(params))
    masker.set_params(mask_img=fitted_mask, **overrides).fit()
    return masker.set_params(**{"mask_img": None, **params})
