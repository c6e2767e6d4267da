"""Average the subjects' pattern and selection maps, reading one subject at a time."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nested_decoder as nd
from nested_decoder.cli._outputs import make_slug
from nested_decoder.cli._study.summary import GroupSummary, Section
from nested_decoder.fmri._masking.images import write_image
from nested_decoder.fmri._regions.geometry import (
    flatten_image,
    has_same_elements,
    make_image,
)
from nested_decoder.results._plotting.brain import plot_brain_map
from nested_decoder.results._reporting.figures import Figures, render_brain_figures

_SELECTION_KEY = "Selection across folds and subjects"


def add_mean_maps(summary: GroupSummary, directories: dict[str, Path]) -> None:
    """Add the mean maps, within the intersection of the subjects' masks."""
    totals: dict[str, Any] = {}
    reference, in_mask = None, np.True_
    for subject, directory in directories.items():
        decoder = nd.load_estimator(directory)
        reference = reference or decoder.mask_img_
        if not has_same_elements(decoder.mask_img_, reference):
            summary.remarks.append(
                f"There are no mean maps, because {subject} has another voxel grid."
            )
            return
        in_mask = in_mask & (flatten_image(decoder.mask_img_) != 0)
        for caption, values in _get_subject_maps(decoder).items():
            totals[caption] = totals.get(caption, 0) + values
    if not in_mask.any():
        summary.remarks.append("There are no mean maps: the masks do not intersect.")
        return
    mask = make_image(np.asarray(in_mask, np.uint8), reference)
    images = {
        caption: make_image(
            (in_mask * total / len(directories)).astype(np.float32), reference
        )
        for caption, total in totals.items()
    }
    figures: Figures = {}
    for caption, image in images.items():
        is_selection = caption == _SELECTION_KEY
        options = {"cmap": "YlOrRd", "vmin": 0, "vmax": 1} if is_selection else {}
        plot = partial(_plot_map, image, mask, **options)
        figures |= render_brain_figures(caption, plot, image)
    text = (
        "The final models' Haufe patterns were scaled to a root mean square of 1, and "
        "averaged within the intersection of the masks. These maps are descriptive."
    )
    summary.methods.append(text)
    summary.sections.append(
        Section(
            "Group maps",
            f"{text} A searchlight or an atlas gives corrected p-values.",
            figures,
        )
    )
    summary.writers.append(partial(_write_maps, images))


def _plot_map(image: Any, mask: Any, *, ax: Any, **options: Any) -> None:
    plot_brain_map(image, mask, "", ax, options)


def _get_subject_maps(decoder: Any) -> dict[str, np.ndarray]:
    maps = {_SELECTION_KEY: flatten_image(decoder.selection_img_)}
    # With two classes, the first pattern is the negative of the second.
    for label, image in list(decoder.pattern_img_.items())[-len(decoder.coef_) :]:
        values = flatten_image(image)
        scale = np.linalg.norm(values) / np.sqrt(decoder.n_elements_)
        maps[f"Mean pattern: {label}"] = values / (scale or 1)
    return maps


def _write_maps(images: dict[str, Any], directory: Path) -> None:
    (directory / "maps").mkdir()
    for number, (caption, image) in enumerate(images.items()):
        label = make_slug(caption.partition(": ")[2])
        stem = f"pattern_{number}_{label}" if number else "selection"
        write_image(image, directory / "maps" / stem)
