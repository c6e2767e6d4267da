"""Normalize each plate or donor by its own samples, or by its controls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._engine.samples import Samples, encode_labels
from nested_decoder._utils.metadata import check_metadata
from nested_decoder._utils.text_tables import find_columns
from nested_decoder._utils.validation import format_values
from nested_decoder._utils.wells import WELL_COLUMN_PATTERN, normalize_well
from nested_decoder.cells._intensity import compute_peaks
from nested_decoder.cells._plate_map import (
    find_blank_cells,
    join_columns,
    normalize_value,
)

_MIN_REFERENCE_COUNT = 4
# A variance below this fraction of the batch's variance is rounding error.
_MIN_VARIANCE_FRACTION = 1e-10


@dataclass(frozen=True)
class Batches:
    """The plate or donor of each sample, and the samples that set its level."""

    names: np.ndarray
    codes: np.ndarray  # indices into ``names``
    is_control: np.ndarray | None
    description: str

    @classmethod
    def create(
        cls, params: Mapping[str, Any], groups: Any, metadata: Any, sample_count: int
    ) -> Batches | None:
        """Apply ``normalize_by`` and ``controls`` of an estimator's ``params``."""
        normalize_by, controls = params["normalize_by"], params["controls"]
        if normalize_by is None:
            if controls is not None:
                raise ValueError("controls requires normalize_by, got None.")
            return None
        table = check_metadata(metadata, sample_count)
        table = pd.DataFrame(index=range(sample_count)) if table is None else table
        if groups is not None:
            group_names, group_codes = encode_labels(groups, "groups", sample_count)
            table = table.assign(group=group_names[group_codes])
        keys = _select_columns(table, np.ravel(normalize_by).tolist(), "normalize_by")
        if (is_blank := find_blank_cells(keys).any(axis=1)).any():
            raise ValueError(
                f"normalize_by={normalize_by!r} is blank in row {is_blank.argmax()}."
            )
        codes, names = join_columns(keys).factorize()
        description = f"each {' and '.join(keys)}, by "
        if controls is None:
            batches = cls(np.array(names), codes, None, f"{description}all its samples")
        else:
            description += f"its controls ({controls})"
            batches = cls(
                np.array(names), codes, _find_controls(table, controls), description
            )
        counts = np.bincount(codes, batches.is_control)
        if (is_small := counts < _MIN_REFERENCE_COUNT).any():
            raise ValueError(
                f"Normalizing {batches.description} requires at least "
                f"{_MIN_REFERENCE_COUNT} of them, but "
                f"{format_values(batches.names[is_small])} "
                f"have {format_values(counts[is_small].astype(int))}."
                + " In a fit, controls need a label too."
                * (controls is not None)
            )
        return batches

    @property
    def note(self) -> str:
        return (
            f"Normalized {self.description}, test samples included, so a prediction "
            "depends on the rest of its batch."
        )

    def iter_rows(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each batch's rows, and a mask of the reference samples among them."""
        for rows in pd.Series(self.codes).groupby(self.codes).indices.values():
            is_control = self.is_control
            yield (
                rows,
                np.ones(len(rows), bool) if is_control is None else is_control[rows],
            )

    def check_labels_vary(self, samples: Samples) -> None:
        label_counts = pd.Series(samples.labels).groupby(self.codes).nunique()
        if self.is_control is None and (label_counts == 1).any():
            raise ValueError(
                "normalize_by would remove the signal of batches that hold one class "
                f"or target value: {format_values(self.names[label_counts == 1])}. "
                "Normalize larger batches, or set controls."
            )


def _select_columns(
    table: pd.DataFrame, requested_columns: list[Any], parameter: str
) -> pd.DataFrame:
    names = find_columns(list(table), list(map(str, requested_columns)))
    if not names:
        raise ValueError(
            f"{parameter} names the columns {requested_columns}, but groups and "
            f"sample_metadata provide {list(table)}. Pass them in fit and in predict."
        )
    return table[names]


def _find_controls(table: pd.DataFrame, controls: Any) -> np.ndarray:
    if not isinstance(controls, Mapping):
        raise TypeError(
            "controls must be a dict from a column of sample_metadata to the controls' "
            f"values, such as {{'compound': 'DMSO'}}; got {controls!r}."
        )
    is_control = np.ones(len(table), bool)
    for (name, column), values in zip(
        _select_columns(table, list(controls), "controls").items(),
        controls.values(),
        strict=True,
    ):
        is_well = WELL_COLUMN_PATTERN.fullmatch(str(name))
        normalize = normalize_well if is_well else normalize_value
        is_control &= column.map(normalize).isin(set(map(normalize, np.ravel(values))))
    return np.asarray(is_control)


def normalize_images(
    images: Sequence[np.ndarray], batches: Batches
) -> list[np.ndarray]:
    """Subtract each batch's background, and divide by its typical peak, per channel."""
    normalized = list(images)
    for rows, is_reference in batches.iter_rows():
        references = [images[row] for row in rows[is_reference]]
        background = np.median([image.min(axis=(1, 2)) for image in references], axis=0)
        # Unlike the median, the geometric mean changes smoothly with the class mix.
        peaks = np.ma.masked_less_equal(compute_peaks(references) - background, 0)
        scale = np.ma.exp(np.ma.log(peaks).mean(axis=0)).filled(1)
        background, scale = np.array([background, scale], np.float32)[..., None, None]
        for row in rows:
            normalized[row] = (images[row].astype(np.float32) - background) / scale
    return normalized


def normalize_features(X: np.ndarray, batches: Batches) -> np.ndarray:
    """Z-score each batch with its reference samples. NaN is ignored, and kept.

    Each control is z-scored with the other controls. Otherwise controls would vary
    less than the other samples, which a classifier could detect even in noise.
    """
    normalized = np.empty_like(X, order="F")
    for rows, is_reference in batches.iter_rows():
        values = pd.DataFrame(X[rows].astype(float))
        references = values[is_reference]
        count, centered = references.count(), values - references.mean()
        squares = (centered[is_reference] ** 2).sum()
        batch_variance = values.var().where(values.max() > values.min(), np.inf)
        variance = np.tile(squares / (count - 1), (len(rows), 1))
        if batches.is_control is not None:
            deviations = centered[is_reference]
            centered[is_reference] = deviations * count / (count - 1)
            variance[is_reference] = (squares - deviations * centered[is_reference]) / (
                count - 2
            )
        min_variance = _MIN_VARIANCE_FRACTION * batch_variance.to_numpy()
        is_usable = np.isfinite(variance) & (variance > min_variance)
        normalized[rows] = centered / np.sqrt(
            np.where(is_usable, variance, batch_variance)
        )
    return normalized
