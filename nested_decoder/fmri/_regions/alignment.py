"""Open a label image, and resample it to the elements of the data."""

from __future__ import annotations

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from nilearn.surface import SurfaceImage

from nested_decoder.fmri._masking.file_names import parse_entities
from nested_decoder.fmri._masking.images import count_samples, open_images
from nested_decoder.fmri._regions.geometry import (
    flatten_image,
    get_coordinates,
    has_same_elements,
    make_image,
)

_HEMISPHERE_PATTERN = re.compile(r"(?<=hemi-)[LR]|^[lr](?=h\.)")
_SCANNER_CODE, _TEMPLATE_CODES = 1, (3, 4, 5)  # of the NIfTI sform
# A label image may be cropped, or the mask may cover a part of the brain. If neither
# explains their overlap, they are in different spaces.
_MIN_MASK_IN_VIEW = 0.9
_MIN_LABELS_IN_MASK = 0.5


def open_label_image(source: Any, reference: Any, name: str) -> Any:
    """Open one image of the same kind as ``reference``, with 0 for non-finite values.

    For surfaces, a path names the file of one hemisphere, which locates the other.
    """
    if isinstance(reference, SurfaceImage) and isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        paths = {
            part: path.with_name(
                _HEMISPHERE_PATTERN.sub(
                    part[0].upper() if "hemi-" in path.name else part[0], path.name
                )
            )
            for part in reference.data.parts
        }
        if len(set(paths.values())) < len(paths):
            raise ValueError(
                f"X contains surfaces, so {name} must be a SurfaceImage, or a file "
                f"whose name contains hemi-L or starts with lh.; got {source}."
            )
        source = SurfaceImage(reference.mesh, paths)
    image, *other_images = open_images(source)
    if isinstance(image, SurfaceImage) != isinstance(reference, SurfaceImage):
        raise TypeError(
            f"{name} and X must both be volumes, or both surfaces; got "
            f"{type(image).__name__} and {type(reference).__name__}."
        )
    if other_images or count_samples(image) > 1:
        raise ValueError(
            f"{name} must be a single 3-D image, got shape {image.shape}. Threshold "
            "each map of a probabilistic atlas, and pass them as a dict of masks."
        )
    if not isinstance(image, SurfaceImage):
        _check_declared_spaces(image, reference, name)
    values = np.nan_to_num(flatten_image(image).astype(float), posinf=0, neginf=0)
    return make_image(values, image)


def align_labels(image: Any, mask: Any, name: str) -> np.ndarray:
    """Return the value of ``image`` at each element of ``mask``'s grid or mesh."""
    values = flatten_image(image)
    if has_same_elements(image, mask):
        return values
    if isinstance(mask, SurfaceImage):
        raise ValueError(
            f"{name} is in another space than X: it has {len(values)} vertices, and X "
            f"has {len(flatten_image(mask))}. Resample it to the mesh of X."
        )
    in_mask = flatten_image(mask) != 0
    nearest = _find_nearest_voxels(mask, np.arange(len(in_mask)), image)
    label_voxels = _find_nearest_voxels(image, np.flatnonzero(values), mask)
    mask_in_view = np.mean(nearest[in_mask] >= 0)
    labels_in_mask = np.append(in_mask, False)[label_voxels].sum() / max(
        1, len(label_voxels)
    )
    if mask_in_view < _MIN_MASK_IN_VIEW and labels_in_mask < _MIN_LABELS_IN_MASK:
        raise ValueError(
            f"{name} is in another space than X: its field of view contains "
            f"{mask_in_view:.0%} of mask, and mask contains {labels_in_mask:.0%} of "
            "its labeled voxels. Register it to the space of X or, if the space is the "
            "same, resample it with nilearn.image.resample_to_img."
        )
    return np.asarray(np.append(values, 0)[nearest])


def _find_nearest_voxels(image: Any, elements: np.ndarray, target: Any) -> np.ndarray:
    """Return the nearest element of ``target``, or -1 outside its field of view."""
    positions = apply_affine(
        np.linalg.inv(target.affine), get_coordinates(image, elements)
    )
    # Rounding first makes ties independent of the error of the inverse.
    voxels, shape = np.floor(positions.round(4) + 0.5).astype(int), target.shape[:3]
    is_inside = ((voxels >= 0) & (voxels < shape)).all(axis=1)
    return np.where(is_inside, np.ravel_multi_index(voxels.T, shape, mode="clip"), -1)


def _check_declared_spaces(image: Any, reference: Any, name: str) -> None:
    """Raise if the file names or the headers declare different spaces."""
    spaces = [
        parse_entities(Path(item.get_filename() or "")).get("space")
        for item in (image, reference)
    ]
    # The variants of the MNI152 template agree to within a few millimeters.
    families = {space and re.sub("^MNI.*", "MNI", space) for space in spaces}
    codes = [int(dict(item.header).get("sform_code", 0)) for item in (image, reference)]
    if None not in spaces and len(families) > 1:
        evidence = f"the file names declare space-{spaces[0]} and space-{spaces[1]}"
    elif (
        spaces[1] is None
        and codes[0] in _TEMPLATE_CODES
        and codes[1] == _SCANNER_CODE
        and not has_same_elements(image, reference)
    ):
        evidence = "the headers declare a template space and scanner space"
    else:
        return
    raise ValueError(
        f"{name} is in another space than X: {evidence}. Register it to the space of X "
        "or, if the space is the same, resample it with nilearn.image.resample_to_img."
    )
