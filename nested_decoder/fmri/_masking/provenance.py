"""Store the preprocessing of ``load_runs`` in a NIfTI header extension.

The record is preserved by ``index_img``, by ``concat_imgs``, and in saved files. A
surface image has no header, so its record is an attribute, which those discard.
"""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nibabel.nifti1 import Nifti1Extension
from nilearn.image import resample_img
from nilearn.surface import SurfaceImage

from nested_decoder.fmri._masking.surfaces import make_surface_image

_RECORD_PREFIX = b"nested_decoder.load_runs "
_COMMENT_CODE = 6  # the NIfTI extension code of "comment"
_SURFACE_ATTRIBUTE = "_nested_decoder_record"


def attach_provenance(
    image: Nifti1Image | SurfaceImage, preprocessing: dict[str, Any], mask: np.ndarray
) -> None:
    record = {
        "preprocessing": preprocessing,
        "shape": mask.shape,
        "affine": getattr(image, "affine", np.eye(4)).tolist(),
        "mask": base64.b64encode(zlib.compress(mask.tobytes())).decode(),
    }
    content = _RECORD_PREFIX + json.dumps(record).encode()
    if isinstance(image, SurfaceImage):
        setattr(image, _SURFACE_ATTRIBUTE, content)
    else:
        image.header.extensions.append(Nifti1Extension("comment", content))


def _read_records(images: list[Any]) -> list[dict[str, Any]]:
    """Return the distinct records, or an empty list if any image has no record."""
    contents: dict[bytes, None] = {}
    for image in images:
        extensions = getattr(getattr(image, "header", None), "extensions", [])
        comments = [
            extension.get_content()
            for extension in extensions
            if extension.get_code() == _COMMENT_CODE
        ]
        comments.append(getattr(image, _SURFACE_ATTRIBUTE, b""))
        matches = [
            content for content in comments if content.startswith(_RECORD_PREFIX)
        ]
        if not matches:
            return []
        contents[matches[0]] = None
    return [json.loads(content.removeprefix(_RECORD_PREFIX)) for content in contents]


def read_preprocessing(images: list[Any]) -> dict[str, Any] | None:
    """Return the options of ``load_runs`` that are equal in all ``images``."""
    records = [record["preprocessing"] for record in _read_records(images)]
    if not records:
        return None
    return {
        name: value
        for name, value in records[0].items()
        if all(record.get(name) == value for record in records)
    }


def read_brain_mask(images: list[Any]) -> Nifti1Image | SurfaceImage | None:
    """Return the intersection of the recorded masks, on the first image's grid."""
    first_image, masks = images[0], []
    is_surface = isinstance(first_image, SurfaceImage)
    for record in _read_records(images):
        content = zlib.decompress(base64.b64decode(record["mask"]))
        data = np.frombuffer(content, np.uint8).reshape(record["shape"])
        if not is_surface:
            data = resample_img(
                Nifti1Image(data, np.array(record["affine"])),
                first_image.affine,
                first_image.shape[:3],
                interpolation="nearest",
            ).dataobj
        masks.append(np.asarray(data))
    if not masks:
        return None
    intersection = np.min(masks, axis=0)
    if is_surface:
        return make_surface_image(intersection.ravel(), first_image.mesh)
    return Nifti1Image(intersection, first_image.affine)
