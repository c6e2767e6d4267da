"""Plot the role of each group in the cross-validation splits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nested_decoder.results._plotting.style import (
    add_legend,
    escape_label,
    get_or_create_axes,
)
from nested_decoder.results._tables import FINAL_FOLD, REFIT_FOLD, ResultTables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_ROLE_COLORS = {
    "train": "#b9d5ea",
    "validate": "#e69f00",
    "test": "#b2182b",
    "holdout": "#333333",
    "unused": "#f0f0f0",
}
_MAX_TICKS = 30


def plot_scheme(results: ResultTables, *, ax: Axes | None = None) -> Axes:
    """Plot the role of every group in every fit.

    Each block of rows is one parameter search: its inner folds, followed by the refit
    that is evaluated on the test groups.

    Parameters
    ----------
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    groups = pd.Index(results.splits["group"].unique())
    roles = list(_ROLE_COLORS)
    splits = results.splits.assign(
        column=groups.get_indexer(results.splits["group"]),
        code=results.splits["role"].map(roles.index),
    )
    rows: list[np.ndarray] = []
    block_centers = {}
    for fold, fold_splits in splits.groupby("outer_fold", sort=False):
        refit_roles = fold_splits.loc[
            fold_splits["inner_fold"] == REFIT_FOLD, "code"
        ].to_numpy(float)
        # The inner folds do not use the test groups.
        inner_roles = np.where(
            refit_roles == roles.index("test"), roles.index("unused"), refit_roles
        )
        first_row = len(rows)
        inner_splits = fold_splits[fold_splits["inner_fold"] != REFIT_FOLD]
        for _, changed_roles in inner_splits.groupby("inner_fold"):
            rows.append(inner_roles.copy())
            rows[-1][changed_roles["column"].to_numpy()] = changed_roles["code"]
        rows += [refit_roles, np.full(len(groups), np.nan)]
        name = "final model" if fold == FINAL_FOLD else f"outer fold {fold}"
        block_centers[name] = (first_row + len(rows) - 2) / 2

    role_matrix = np.array(rows[:-1])
    ax = get_or_create_axes(
        ax, (6.8, float(np.clip(1.4 + 0.16 * len(role_matrix), 3, 9)))
    )
    colormap = ListedColormap(list(_ROLE_COLORS.values()))
    ax.imshow(
        role_matrix,
        colormap,
        vmin=0,
        vmax=len(roles) - 1,
        aspect="auto",
        interpolation="none",
    )
    if len(groups) <= 2 * _MAX_TICKS:
        ax.vlines(
            np.arange(1, len(groups)) - 0.5, -0.5, len(role_matrix) - 0.5, "w", lw=1
        )
    if len(role_matrix) <= 2 * _MAX_TICKS:
        ax.hlines(
            np.arange(1, len(role_matrix)) - 0.5, -0.5, len(groups) - 0.5, "w", lw=1
        )
    x_ticks = range(0, len(groups), -(-len(groups) // _MAX_TICKS))
    x_labels = [escape_label(groups[index]) for index in x_ticks]
    ax.set_xticks(x_ticks, x_labels, rotation=90 if sum(map(len, x_labels)) > 40 else 0)
    y_labels = list(block_centers)[:: -max(1, len(block_centers) // 15)]
    ax.set_yticks([block_centers[name] for name in y_labels], y_labels)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("Group")
    present_roles = [
        role for code, role in enumerate(roles) if (role_matrix == code).any()
    ]
    handles = [Patch(color=_ROLE_COLORS[role], label=role) for role in present_roles]
    add_legend(ax, "top", handles=handles, ncols=len(handles), columnspacing=1)
    return ax
