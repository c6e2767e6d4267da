"""Load runs, volumes and labels from command-line options."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder.cli._event_options import BIDS_OPTIONS
from nested_decoder.cli._options import Options, parse_labels
from nested_decoder.cli._run_settings import (
    make_run_settings,
    parse_filters,
    restore_run_settings,
)
from nested_decoder.cli._sample_tables import parse_categories, parse_numeric_columns
from nested_decoder.estimators._registry import is_regression_estimator
from nested_decoder.fmri._masking.images import count_samples
from nested_decoder.fmri._masking.lazy import select_volumes
from nested_decoder.fmri._runs.bids import load_bids
from nested_decoder.fmri._runs.loader import Runs, load_runs


def load_runs_from_options(
    images: list[str], options: Options, stored_settings: dict[str, Any] | None = None
) -> Runs:
    """Load the runs of a BIDS directory, or of ``images`` and ``--events``.

    For prediction, ``stored_settings`` holds the preprocessing settings of the fit.
    """
    settings = make_run_settings(options)
    if stored_settings:
        settings = restore_run_settings(stored_settings, settings)
    if len(images) == 1 and Path(images[0]).expanduser().is_dir():
        if not options["subject"] or not options["task"] or options["events"]:
            raise ValueError(
                f"The BIDS directory {images[0]} requires --subject and --task, and "
                "cannot be combined with --events."
            )
        return load_bids(
            images[0],
            options["subject"],
            options["task"],
            space=options["space"],
            filters=parse_filters(options),
            exclude_runs=options["exclude_runs"],
            derivatives=options["derivatives"],
            **settings,
        )
    if not options["events"]:
        raise ValueError(
            "The volumes have no labels. Pass --labels, --events or a BIDS directory."
        )
    for name in BIDS_OPTIONS:
        if value := settings.get(name, options[name]):
            raise ValueError(
                f"--{name.replace('_', '-')} ({value}) requires a BIDS directory."
            )
    return load_runs(images, list(options["events"]), **settings)


def select_labeled_rows(
    table: pd.DataFrame, columns: list[str], path: Path, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a boolean mask of the selected rows, and their labels and groups.

    ``columns`` names the label column and the group column. Rows are excluded if their
    label is "n/a" or is not in ``--conditions``.
    """
    label_column = table[columns[0]]
    row_mask = (label_column != "n/a").to_numpy()
    if options["conditions"]:
        labels = parse_categories(label_column[row_mask], path)
        is_selected = np.isin(
            labels, parse_labels(options["conditions"], labels, "--conditions")
        )
        row_mask = label_column.index.isin(label_column.index[row_mask][is_selected])
    if is_regression_estimator(options["models"][0]):
        y = parse_numeric_columns(table[row_mask], columns[:1], path).to_numpy().ravel()
    else:
        y = parse_categories(label_column[row_mask], path)
    return row_mask, y, parse_categories(table[columns[1]][row_mask], path)


def make_volume_metadata(images: list[Any]) -> pd.DataFrame:
    rows = [
        (str(image.get_filename()), volume)
        for image in images
        for volume in range(count_samples(image))
    ]
    return pd.DataFrame(rows, columns=["path", "volume"])


def select_labeled_volumes(
    images: list[Any], row_mask: np.ndarray, labels_path: Path
) -> list[Any]:
    volume_counts = [count_samples(image) for image in images]
    if sum(volume_counts) != len(row_mask):
        raise ValueError(
            f"The images have {sum(volume_counts)} volumes, but {labels_path} has "
            f"{len(row_mask)} rows. --labels must have one row per volume."
        )
    return [
        image if volume_mask.all() else select_volumes(image, volume_mask)
        for image, volume_mask in zip(
            images, np.split(row_mask, np.cumsum(volume_counts)[:-1]), strict=True
        )
        if volume_mask.any()
    ]
