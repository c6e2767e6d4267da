"""Detect duplicate images."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nested_decoder._utils.duplicates import find_near_duplicates

_MIN_PIXEL_COUNT = 64
_MAX_DISTANCE_RATIO = 0.5
_MIN_CORRELATION = 0.99


def find_original_rows(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return per image the row of the first equal image, up to rotations and flips."""
    # The checksum is invariant to rotations and flips, so only images with equal
    # checksums need to be hashed.
    checksums = [
        int(np.ascontiguousarray(image, np.float32).view(np.uint32).sum())
        for image in images
    ]
    counts, original_rows = Counter(checksums), np.arange(len(images))
    first_row_by_hash: dict[bytes, int] = {}
    for row, checksum in enumerate(checksums):
        if counts[checksum] > 1:
            original_rows[row] = first_row_by_hash.setdefault(
                _hash_image(images[row]), row
            )
    return original_rows


def find_converted_duplicates(
    images: Sequence[np.ndarray], paths: Sequence[Path]
) -> np.ndarray:
    """Return per image the row of its original in another file format or bit depth.

    An image that is not such a copy is mapped to itself.
    """
    formats = [
        (path.suffix.lower(), image.dtype)
        for path, image in zip(paths, images, strict=True)
    ]
    original_rows, rows_by_shape = np.arange(len(images)), defaultdict(list)
    for row, image in enumerate(images):
        if image.size >= _MIN_PIXEL_COUNT and image.min() < image.max():
            rows_by_shape[image.shape].append(row)
    for rows in rows_by_shape.values():
        if len({formats[row] for row in rows}) < 2:
            continue
        vectors = np.array([images[row].ravel() for row in rows], dtype=np.float32)
        for first, second in find_near_duplicates(vectors, _MAX_DISTANCE_RATIO):
            # Distinct cells can be similar, so also require a high correlation or an
            # equal file stem.
            correlation = np.corrcoef(vectors[first], vectors[second])[0, 1]
            original, copy = sorted((rows[first], rows[second]))
            has_same_stem = paths[original].stem == paths[copy].stem
            if formats[original] != formats[copy] and (
                correlation > _MIN_CORRELATION or (has_same_stem and len(rows) > 3)
            ):
                original_rows[copy] = original
    return original_rows


def _hash_image(image: np.ndarray) -> bytes:
    values = image.astype(np.float32)
    rotations = [np.rot90(values, k, axes=(-2, -1)) for k in range(4)]
    return min(
        hashlib.sha256(repr(view.shape[-2:]).encode() + view.tobytes()).digest()
        for view in rotations + [rotation[..., ::-1] for rotation in rotations]
    )


def check_no_duplicates_across_groups(
    original_rows: np.ndarray, groups: np.ndarray, names: Sequence[Any]
) -> None:
    cross_group_rows = np.flatnonzero(groups != groups[original_rows])
    if len(cross_group_rows):
        copy, original = cross_group_rows[0], original_rows[cross_group_rows[0]]
        raise ValueError(
            "The same image is in two groups, so it would be in both the training set "
            f"and the test set: {names[original]} in {groups[original]} and "
            f"{names[copy]} in {groups[copy]} ({len(cross_group_rows)} such copies in "
            "total). Remove the copies."
        )
