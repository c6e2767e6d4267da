"""Measure how much the brightness of cells of one class differs between batches."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._engine.samples import Samples
from nested_decoder._utils.metadata import check_metadata
from nested_decoder._utils.wells import PLATE_COLUMN_PATTERN, find_column
from nested_decoder.results._tables import AnalysisSettings

_INTENSITY_COLUMN_PATTERN = re.compile(
    r"(?!.*location).*(mean[_ ]?intensity|intensity[_ ]?mean)(?!edge).*", re.IGNORECASE
)
_MAX_COLUMN_COUNT = 32
_MIN_BATCH_SIZE = 5
_STANDARD_ERROR_COUNT = 2


def estimate_table_exposure(
    matrix: np.ndarray, X: Any, samples: Samples, metadata: Any
) -> AnalysisSettings:
    """Use the columns of ``X`` that are named as mean intensities."""
    names = list(map(str, getattr(X, "columns", ())))
    columns = [
        index
        for index, name in enumerate(names)
        if _INTENSITY_COLUMN_PATTERN.fullmatch(name)
    ][:_MAX_COLUMN_COUNT]
    # Values that were centered are not proportional to the exposure.
    columns = [index for index in columns if not (matrix[:, index] < 0).any()]
    return estimate_exposure(
        matrix[:, columns], [names[index] for index in columns], samples, metadata
    )


def estimate_exposure(
    levels: np.ndarray, names: Sequence[str], samples: Samples, metadata: Any
) -> AnalysisSettings:
    """Return a lower bound on the ratio of the brightest batch to the dimmest.

    ``levels`` has one column per item of ``names``. Batches are the plates in
    ``metadata`` if there are several, and otherwise the groups.
    """
    if samples.groups is None or not len(names):
        return {}
    column, batches = "group", samples.get_group_names(np.arange(len(samples)))
    if (table := check_metadata(metadata, len(samples))) is not None:
        plate_column = find_column(table, PLATE_COLUMN_PATTERN)
        if plate_column and table[plate_column].nunique() > 1:
            column, batches = plate_column, table[plate_column].to_numpy()
    labels = np.zeros(len(samples)) if samples.is_regression else samples.labels
    if pd.Series(labels).groupby(batches).nunique().max() == 1 < len(set(labels)):
        return {}  # each batch has one class, so its brightness may be the signal
    logs = pd.DataFrame(np.log(np.where(levels > 0, levels, np.nan)), columns=names)
    effects = _remove_class_effects(logs, labels, batches).groupby(batches)
    means = effects.mean().where(effects.count() >= _MIN_BATCH_SIZE)
    margins = _STANDARD_ERROR_COUNT * effects.sem()
    ratios = np.exp((means - margins).max() - (means + margins).min()).dropna()
    if ratios.empty:
        return {}
    name = ratios.idxmax()
    return {
        "exposure": {
            "ratio": float(ratios[name]),
            "source": name,
            "column": column,
            "brightest": str((means - margins)[name].idxmax()),
            "dimmest": str((means + margins)[name].idxmin()),
        }
    }


def _remove_class_effects(
    values: pd.DataFrame, labels: np.ndarray, batches: np.ndarray
) -> pd.DataFrame:
    """Subtract the class effects of an additive model of classes and batches."""
    indicators = pd.get_dummies(labels, dtype=float)
    design, targets = (
        (table - table.groupby(batches).transform("mean")).fillna(0).to_numpy()
        for table in (indicators, values)
    )
    effects = np.linalg.lstsq(design, targets, rcond=1e-8)[0]
    return values - indicators.to_numpy() @ effects
