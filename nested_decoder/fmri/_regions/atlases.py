"""Convert the forms of the ``atlas`` parameter to named sets of features."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nilearn.maskers import NiftiLabelsMasker, SurfaceLabelsMasker
from nilearn.surface import SurfaceImage

from nested_decoder._utils.table_numbers import parse_numbers
from nested_decoder._utils.text_tables import find_columns, read_columns
from nested_decoder.fmri._regions.alignment import align_labels, open_label_image
from nested_decoder.fmri._regions.geometry import flatten_image, make_image

_TABLE_COLUMNS = ["index", "name"]  # as in a BIDS dseg.tsv
_BACKGROUND_NAMES = ("background", "unknown")
# Labels that were stored as scaled integers are not exact.
_LABEL_TOLERANCE = 0.01


@dataclass(frozen=True)
class Atlas:
    """One label image with the name of each label, or named masks."""

    images: Any  # an image, or a dict of them by name
    names: dict[int, Any] | None  # None for masks

    def find_regions(self, mask: Any) -> dict[Any, np.ndarray]:
        """Return the indices of each region's features, among those of ``mask``."""
        in_mask = flatten_image(mask) != 0
        if self.names is None:
            return {
                name: np.flatnonzero(
                    align_labels(image, mask, f"atlas[{name!r}]")[in_mask]
                )
                for name, image in self.images.items()
            }
        labels = align_labels(self.images, mask, "atlas")[in_mask]
        return {
            name: np.flatnonzero(labels == label) for label, name in self.names.items()
        }


def get_masker_params(atlas: Any) -> dict[str, Any]:
    """Return the decoder parameters that a labels masker sets."""
    if not isinstance(atlas, NiftiLabelsMasker | SurfaceLabelsMasker):
        return {}
    names = ("smoothing_fwhm", "low_pass", "high_pass", "t_r")
    return {"mask": atlas.mask_img} | {name: getattr(atlas, name) for name in names}


def open_atlas(atlas: Any, region_names: Any, reference: Any) -> Atlas:
    """Validate ``atlas`` and ``region_names``. ``reference`` is an image of X."""
    if atlas is None:
        raise ValueError("atlas is required, got None.")
    own_names, background_label = None, 0
    if isinstance(atlas, NiftiLabelsMasker | SurfaceLabelsMasker):
        own_names = atlas.labels if atlas.lut is None else atlas.lut
        atlas, background_label = atlas.labels_img, atlas.background_label
    elif hasattr(atlas, "maps") or hasattr(atlas, "map_left"):
        own_names = atlas.get("lut", atlas.get("labels"))
        if "indices" in atlas and "lut" not in atlas:
            own_names = dict(zip(atlas["indices"], own_names, strict=True))
        atlas = _get_fetched_labels(atlas, reference)
    elif isinstance(atlas, Mapping):
        if region_names is not None:
            raise ValueError(
                "region_names must be None if atlas is a dict of named masks."
            )
        return Atlas(
            {
                name: _open_mask(name, source, reference)
                for name, source in atlas.items()
            },
            None,
        )
    image = open_label_image(atlas, reference, "atlas")
    values = flatten_image(image)
    if np.abs(values - values.round()).max() > _LABEL_TOLERANCE:
        raise ValueError(
            "atlas must contain integer labels, but has values such as "
            f"{values[np.abs(values - values.round()).argmax()]:g}. If it was "
            "resampled, use interpolation='nearest'."
        )
    values = values.round().astype(np.int32)
    labels = sorted(set(np.unique(values).tolist()) - {background_label})
    names = _match_names(own_names if region_names is None else region_names, labels)
    names.pop(background_label, None)
    name_counts = Counter(names.values())
    return Atlas(
        make_image(values, image),
        {
            label: name if name_counts[name] == 1 else f"{name} ({label})"
            for label, name in sorted(names.items())
        },
    )


def _get_fetched_labels(atlas: Any, reference: Any) -> Any:
    if "maps" in atlas:
        return atlas["maps"]
    if not isinstance(reference, SurfaceImage):
        raise TypeError("atlas is a surface parcellation, but X contains volumes.")
    parts = {name: atlas[f"map_{name}"] for name in reference.data.parts}
    return SurfaceImage(reference.mesh, parts)


def _open_mask(name: Any, source: Any, reference: Any) -> Any:
    image = open_label_image(source, reference, f"atlas[{name!r}]")
    values = flatten_image(image)
    if len(np.unique(values[values != 0])) > 1:
        raise ValueError(
            f"atlas[{name!r}] must be a binary mask, but has several nonzero values. "
            "Threshold it, for example with nilearn.image.binarize_img."
        )
    return make_image((values != 0).astype(np.uint8), image)


def _match_names(names: Any, labels: list[int]) -> dict[int, Any]:
    """Return the name of each label, and of labels that only ``names`` lists."""
    if names is None:
        return {label: label for label in labels}
    if isinstance(names, str | PathLike | pd.DataFrame):
        names = _read_name_table(names)
    if not isinstance(names, Mapping | pd.Series):
        names = _index_name_list(list(names), labels)
    names = {
        int(label): _format_name(name) or str(label) for label, name in names.items()
    }
    if unnamed_labels := [label for label in labels if label not in names]:
        raise ValueError(
            f"region_names has no name for the labels {unnamed_labels[:12]} of atlas."
        )
    return names


def _format_name(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _index_name_list(names: list[Any], labels: list[int]) -> dict[int, Any]:
    first_name = _format_name(names[0]).lower() if names else ""
    if len(names) == len(labels) and first_name not in _BACKGROUND_NAMES:
        return dict(zip(labels, names, strict=True))
    if first_name in _BACKGROUND_NAMES:
        names = names[1:]
    if len(names) == len(labels):
        return dict(zip(labels, names, strict=True))
    if len(names) == max(labels, default=0):
        return dict(enumerate(names, 1))
    raise ValueError(
        f"region_names has {len(names)} names, but atlas has {len(labels)} labels, up "
        f"to {max(labels, default=0)}. Pass a dict from each label to its name."
    )


def _read_name_table(source: Any) -> dict[int, Any]:
    if isinstance(source, pd.DataFrame):
        columns = find_columns(list(map(str, source)), _TABLE_COLUMNS)
        if columns is None:
            raise ValueError(
                f"region_names needs the columns {_TABLE_COLUMNS}, got {list(source)}."
            )
        labels, names = (source[column] for column in columns)
    else:
        path = Path(source).expanduser()
        table = read_columns(path, _TABLE_COLUMNS)
        labels = parse_numbers(table[["index"]], table.attrs["separator"], path)[
            "index"
        ]
        names = table["name"]
    if labels.duplicated().any() or (labels.astype(float) % 1 != 0).any():
        raise ValueError(
            "The column 'index' of region_names must contain distinct integers, got "
            f"{labels.tolist()[:12]}."
        )
    return dict(zip(labels, names, strict=True))
