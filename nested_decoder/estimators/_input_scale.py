"""Detect intensity scales that differ between groups, or from the training data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nested_decoder._engine.samples import Samples
from nested_decoder._utils.duplicates import select_probe_columns
from nested_decoder.cells import _intensity

# The level of a sample with fewer features can be extreme by chance.
_MIN_FEATURE_COUNT = 5
_MAX_REFERENCE_ROW_COUNT = 1000
_MAX_PREDICTION_RATIO, _MAX_GROUP_RATIO = 8, 30


@dataclass(frozen=True)
class InputScale:
    """The levels of the training samples.

    A sample's level is the median over ``columns`` of its absolute values, each
    divided by that column's entry of ``magnitudes``.
    """

    columns: list[int]
    magnitudes: list[float]
    level_range: list[float]

    @classmethod
    def fit(cls, X: np.ndarray, rows: np.ndarray) -> InputScale | None:
        """Measure the levels of ``X[rows]``; None if too few columns are nonzero."""
        columns = select_probe_columns(np.arange(X.shape[1]))
        row_step = -(-len(rows) // _MAX_REFERENCE_ROW_COUNT)
        values = np.abs(X[np.ix_(rows[::row_step], columns)]).astype(float)
        magnitudes = np.median(values, axis=0)
        is_nonzero = magnitudes > 0
        if is_nonzero.sum() < _MIN_FEATURE_COUNT:
            return None
        levels = np.median(values[:, is_nonzero] / magnitudes[is_nonzero], axis=1)
        return cls(
            columns[is_nonzero].tolist(),
            magnitudes[is_nonzero].tolist(),
            np.quantile(levels[levels > 0], [0, 1]).tolist(),
        )

    def compute_levels(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(np.median(np.abs(X[:, self.columns]) / self.magnitudes, 1))

    def check_new_samples(self, X: np.ndarray, *, per_sample: bool) -> None:
        """Check the median level or, with ``per_sample``, every nonzero level."""
        levels = self.compute_levels(X)
        levels = levels[levels > 0]
        if not len(levels):
            return
        low, high = self.level_range
        for level in np.quantile(levels, [0, 1] if per_sample else [0.5]):
            if not low / _MAX_PREDICTION_RATIO < level < high * _MAX_PREDICTION_RATIO:
                raise ValueError(
                    "X is on a different scale than the training data: its values are "
                    f"about {level:.3g} times the training values. Apply the same "
                    "units and preprocessing, such as load_runs, as for fit."
                )

    def check_groups(self, X: np.ndarray, samples: Samples) -> None:
        rows = np.arange(0, len(X), -(-len(X) // (10 * _MAX_REFERENCE_ROW_COUNT)))
        _check_group_levels(
            self.compute_levels(X[rows] if len(rows) < len(X) else X),
            samples,
            rows,
            _MAX_GROUP_RATIO,
            "Apply the same units and preprocessing to every group, or set "
            "standardize='group'.",
        )


def _check_group_levels(
    levels: np.ndarray,
    samples: Samples,
    rows: np.ndarray,
    max_ratio: float,
    remedy: str,
) -> None:
    """Raise if the ratio of consecutive sorted group medians exceeds ``max_ratio``.

    Groups are compared within each class, because the level may depend on the class.
    """
    if samples.groups is None:
        return
    table = pd.DataFrame(
        {
            "label": 0 if samples.is_regression else samples.labels[rows],
            "group": samples.get_group_names(rows),
            "level": levels,
        }
    )
    medians = table[levels > 0].groupby(["label", "group"])["level"].median()
    for _, class_medians in medians.groupby("label"):
        sorted_medians = class_medians.droplevel("label").sort_values()
        ratios = sorted_medians.to_numpy()[1:] / sorted_medians.to_numpy()[:-1]
        if (ratios > max_ratio).any():
            low_group, high_group = sorted_medians.index[ratios.argmax() :][:2].tolist()
            raise ValueError(
                "The groups of X are on different scales: the values of "
                f"{high_group!r} are about {ratios.max():.3g} times those of "
                f"{low_group!r}. {remedy}"
            )


def check_image_scales(
    images: Sequence[np.ndarray], peaks: np.ndarray, samples: Samples
) -> None:
    """Raise if the peak intensities differ in scale between dtypes or groups."""
    dtypes, levels = np.array([image.dtype.name for image in images]), peaks.max(axis=1)
    medians = {
        str(dtype): float(np.median(levels[dtypes == dtype]))
        for dtype in np.unique(dtypes)
    }
    if max(medians.values()) > _intensity.MAX_DTYPE_RATIO * min(medians.values()) > 0:
        raise ValueError(
            f"X mixes bit depths: median peaks by data type are {medians}. "
            f"{_intensity.SCALE_ERROR_HINT}"
        )
    _check_group_levels(
        levels,
        samples,
        np.arange(len(images)),
        _intensity.MAX_GROUP_RATIO,
        _intensity.SCALE_ERROR_HINT,
    )
