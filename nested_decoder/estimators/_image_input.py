"""Prepare the images, or the CellProfiler table, that an image classifier fits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nested_decoder._backends.imputed import compute_fill_values, fill_missing_values
from nested_decoder._engine.samples import FitInputs, Samples
from nested_decoder.cells._canvas import Canvas
from nested_decoder.cells._cellprofiler import find_measurement_columns
from nested_decoder.cells._duplicates import (
    check_no_duplicates_across_groups,
    find_original_rows,
)
from nested_decoder.cells._intensity import compute_peaks, remove_hot_pixels
from nested_decoder.cells._provenance import get_loader_params
from nested_decoder.estimators._exposure import estimate_exposure
from nested_decoder.estimators._feature_tables import prepare_features
from nested_decoder.estimators._input_scale import InputScale, check_image_scales
from nested_decoder.estimators._missing_values import check_incomplete_matrix
from nested_decoder.estimators._normalization import Batches, normalize_images
from nested_decoder.results._tables import AnalysisSettings


@dataclass(frozen=True)
class ModelInput:
    values: Any  # canvases, or the rows of a table
    first_copies: np.ndarray  # per image, the row of the first identical image
    settings: AnalysisSettings
    notes: list[str]
    canvas: Canvas | None = None  # None for a table
    feature_names: list[str] | None = None  # this and the following: None for images
    input_scale: InputScale | None = None
    fill_values: np.ndarray | None = None


def prepare_table(
    inputs: FitInputs, samples: Samples, params: Mapping[str, Any]
) -> ModelInput:
    if params["canvas_size"] is not None or params["intensity_range"] is not None:
        raise ValueError(
            "canvas_size and intensity_range must be None if X is a table, got "
            f"{params['canvas_size']!r} and {params['intensity_range']!r}."
        )
    table = inputs.X[find_measurement_columns(inputs.X)]
    values, settings, notes = prepare_features(
        check_incomplete_matrix(table).copy(), inputs._replace(X=table), samples, params
    )
    rows = np.flatnonzero(samples.train_mask & ~samples.holdout_mask)
    fill_values = compute_fill_values(values, rows)
    return ModelInput(
        values,
        np.arange(len(samples)),
        settings,
        notes,
        feature_names=list(table),
        input_scale=InputScale.fit(fill_missing_values(values, fill_values), rows),
        fill_values=fill_values,
    )


def prepare_images(
    images: list[np.ndarray],
    inputs: FitInputs,
    samples: Samples,
    params: Mapping[str, Any],
    allow_lazy: bool,
) -> ModelInput:
    first_copies, rows = find_original_rows(images), np.arange(len(samples))
    check_no_duplicates_across_groups(
        first_copies, samples.get_group_names(rows), [f"image {row}" for row in rows]
    )
    loader_params = get_loader_params(inputs.X)
    settings: AnalysisSettings = (
        {"loader_params": loader_params} if loader_params else {}
    )
    batches = Batches.create(params, inputs.groups, inputs.sample_metadata, len(images))
    if batches is not None:
        images = normalize_images(images, batches)
        settings["normalization"] = (
            "The background was subtracted from each channel, which was then divided "
            f"by its geometric mean peak, in {batches.description}."
        )
    peaks = compute_peaks(images)
    check_image_scales(images, peaks, samples)
    if batches is None:
        channels = (loader_params or {}).get("channels") or range(1, len(images[0]) + 1)
        names = [f"channel {name}" for name in channels]
        settings |= estimate_exposure(peaks, names, samples, inputs.sample_metadata)
    canvas = Canvas.fit(
        images,
        params["canvas_size"],
        params["intensity_range"],
        ~samples.holdout_mask,
        peaks,
    )
    settings["shrunk_crops"] = canvas.shrinks * canvas.count_oversized(images)
    settings["hot_pixels"] = any(
        remove_hot_pixels(image, canvas.hot_limits) is not image for image in images
    )
    values = canvas.transform(images, allow_lazy=allow_lazy)
    notes = [] if batches is None else [batches.note]
    return ModelInput(values, first_copies, settings, notes, canvas)
