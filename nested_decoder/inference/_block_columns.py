"""Find metadata columns that define the blocks of a permutation test."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nested_decoder._utils.wells import WELL_COLUMN_PATTERN


def find_block_columns(
    metadata: pd.DataFrame, y: np.ndarray, groups: np.ndarray
) -> list[str]:
    """Return the names of the columns that define blocks.

    A column defines blocks if, within each group, each of its values has a single
    label, and it is finer than ``y`` but not unique per row.
    """
    labels = pd.Series(y, metadata.index)
    group_label_pair_count = labels.groupby(groups).nunique().sum()
    if group_label_pair_count == len(np.unique(groups)):
        return []  # one label per group, so groups are permuted instead of blocks
    names = []
    for name, column in metadata.items():
        label_counts = labels.groupby([groups, column], dropna=False).nunique()
        if (
            label_counts.max() == 1
            and group_label_pair_count < len(label_counts) <= len(labels) / 1.5
        ):
            names.append(name)
    return names


def find_well_column(
    metadata: pd.DataFrame, y: np.ndarray, groups: np.ndarray
) -> str | None:
    """Return the name of a well column with a single label per well and group.

    Return None if there is no such column, or if each group has a single label.
    """
    labels = pd.Series(y, metadata.index)
    if labels.groupby(groups).nunique().max() > 1:
        for name in filter(WELL_COLUMN_PATTERN.fullmatch, metadata):
            if labels.groupby([groups, metadata[name]]).nunique().max() == 1:
                return str(name)
    return None
