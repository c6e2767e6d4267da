"""The ``cells`` command."""

from __future__ import annotations

import click

import nested_decoder as nd
from nested_decoder.cells._fields import load_cell_fields
from nested_decoder.cells._loader import CellImages, load_cell_images
from nested_decoder.cli._analysis import (
    AnalysisInputs,
    make_command,
)
from nested_decoder.cli._options import (
    Options,
    make_common_params,
    make_normalization_params,
)

_SHARED_OPTIONS = ("pattern", "channels", "z_projection")
_CROP_OPTIONS = ("quality_filter", "block_pattern", "block_column")
_FIELD_OPTIONS = (
    "masks",
    "segment_channel",
    "plate_map",
    "label_column",
    "group_column",
    "conditions",
    "crop_size",
    "nucleus_diameter",
)


@make_command
def run_cells(options: Options) -> AnalysisInputs:
    data = _load_cells(options)
    click.echo(data)
    params = make_common_params(options, data.labels) | {
        "random_state": options["seed"],
        **make_normalization_params(options),
    }
    backbone_params = {name: options[name] for name in ("backbone", "weights")}
    backbone_flags = [
        name in ("embedding", "pretrained", "finetuned") for name in options["models"]
    ]
    classifiers = {
        # If no model uses a backbone, pass its options to all, which reject them.
        name: nd.NestedImageClassifier(
            name,
            **params,
            **backbone_params if uses_backbone or not any(backbone_flags) else {},
        )
        for name, uses_backbone in zip(options["models"], backbone_flags, strict=True)
    }
    remarks = list(data.notes)
    if options["quality_filter"]:
        remarks.append(f"The quality filter dropped {len(data.dropped)} images.")
    elif len(data.dropped):
        remarks.append(f"{len(data.dropped)} cells at a field's border were dropped.")
    return AnalysisInputs(
        classifiers,
        data.images,
        data.labels,
        data.groups,
        data.metadata,
        data.blocks,
        remarks=remarks,
    )


def _load_cells(options: Options) -> CellImages:
    """Load whole fields if any of their options is set, and otherwise crops."""
    shared_params, crop_params, field_params = (
        {name: options[name] for name in names if options[name]}
        for names in (_SHARED_OPTIONS, _CROP_OPTIONS, _FIELD_OPTIONS)
    )
    if not field_params:
        return load_cell_images(options["root"], **shared_params, **crop_params)
    field_option, *crop_options = (
        f"--{name.replace('_', '-')}"
        for name in [next(iter(field_params)), *crop_params]
    )
    if crop_options:
        raise ValueError(
            f"{field_option} applies to whole fields, and {crop_options[0]} to crops. "
            "Pass only one of them."
        )
    field_params.setdefault("label_column", "label")
    return load_cell_fields(options["root"], **shared_params, **field_params)
