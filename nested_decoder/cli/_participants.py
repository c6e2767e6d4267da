"""Between-subject analyses: match maps to the rows of ``participants.tsv``."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from nested_decoder._utils.fast_tables import is_numeric_column
from nested_decoder._utils.metadata import join_metadata
from nested_decoder._utils.text_tables import (
    MISSING_VALUES,
    convert_numeric_columns,
    find_columns,
)
from nested_decoder._utils.validation import format_values
from nested_decoder.cli._analysis import AnalysisInputs
from nested_decoder.cli._event_options import uses_events
from nested_decoder.cli._inputs import make_volume_metadata, select_labeled_rows
from nested_decoder.cli._options import Options
from nested_decoder.cli._sample_tables import (
    parse_categories,
    parse_numeric_columns,
    read_sample_table,
)
from nested_decoder.fmri._masking.images import count_samples, open_images
from nested_decoder.fmri._runs.timing import read_json

_ID_COLUMN = "participant_id"
_SITE_NAME_PATTERN = re.compile(
    "(^|_)(site|scanner|center|centre)(_?id)?$", re.IGNORECASE
)


def load_participant_inputs(
    options: Options,
) -> tuple[AnalysisInputs, PredefinedSplit | None]:
    """Return the data, without estimators, and the leave-site-out folds, if any."""
    path = options["participants"]
    _check_options(options)
    requested_columns = {
        "id": _ID_COLUMN,
        "label": options["label_column"],
        "group": options["group_column"] or _ID_COLUMN,
        "site": options["site_column"],
        "strata": options["strata_column"] or options["site_column"],
    }
    requested_columns = {key: name for key, name in requested_columns.items() if name}
    table, names = read_sample_table(
        path, [*requested_columns.values(), *(options["confound_columns"] or [])]
    )
    columns = dict(zip(requested_columns, names, strict=False))
    confound_names = names[len(columns) :]
    images = open_images(list(options["images"]))
    row_indices = _match_images_to_rows(images, table[columns["id"]], path)
    # Sort by subject, so that neither the order of rows nor that of images matters.
    order = np.argsort(table[columns["id"]].to_numpy(str)[row_indices], kind="stable")
    images, matched_table = [images[i] for i in order], table.iloc[row_indices[order]]
    row_mask, y, groups = select_labeled_rows(
        matched_table, [columns["label"], columns["group"]], path, options
    )
    selected_table = matched_table[row_mask]
    images = [images[index] for index in np.flatnonzero(row_mask)]

    remarks = [f"Matched {len(images)} maps to {path.name}."]
    for reason, subjects in (
        ("no map", table[columns["id"]].drop(matched_table.index)),
        ("no selected label", matched_table[columns["id"]][~row_mask]),
    ):
        if len(subjects):
            remarks.append(
                f"Left out {len(subjects)} with {reason}: "
                f"{format_values(subjects.to_numpy(str))}."
            )
    metadata = join_metadata(
        make_volume_metadata(images)[["path"]], convert_numeric_columns(selected_table)
    )
    inputs = AnalysisInputs({}, images, y, groups, metadata, remarks=remarks)
    if "strata" in columns:
        inputs.strata = parse_categories(selected_table[columns["strata"]], path)
    if confound_names:
        categorical_names = [columns.get("site"), columns.get("strata")]
        inputs.confounds = pd.DataFrame(
            {
                name: _parse_confound(selected_table, name, categorical_names, path)
                for name in confound_names
            }
        )
        if names := list(inputs.confounds.select_dtypes("category")):
            remarks.append(f"Categorical confounds: {', '.join(names)}.")
    outer_cv = None
    if "site" in columns:
        sites = parse_categories(selected_table[columns["site"]], path)
        site_names, site_indices = np.unique(sites, return_inverse=True)
        if len(site_names) < 2:
            raise ValueError(
                f"--site-column needs at least 2 sites, got {site_names.tolist()}."
            )
        outer_cv = PredefinedSplit(site_indices)
        remarks.append(
            f"Each outer fold tests one {columns['site']}, in the order "
            f"{format_values(site_names, len(site_names))}."
        )
    click.echo(" ".join(remarks))
    return inputs, outer_cv


def _parse_confound(
    table: pd.DataFrame, name: str, categorical_names: list[str | None], path: Path
) -> Any:
    """Parse a column as categories if it is text, a site or has BIDS ``Levels``."""
    sidecar_path = path.with_suffix(".json")
    sidecar = read_json(sidecar_path) if sidecar_path.is_file() else {}
    if (
        name in categorical_names
        or _SITE_NAME_PATTERN.search(name)
        or "Levels" in sidecar.get(name, ())
        or not is_numeric_column(table[name][~table[name].isin(MISSING_VALUES)])
    ):
        return pd.Categorical(parse_categories(table[name], path))
    values = parse_numeric_columns(table, [name], path)[name].to_numpy()
    if np.isnan(values).any():
        line_number = table.index[np.isnan(values).argmax()]
        raise ValueError(f"Line {line_number} of {path} has no {name}.")
    return values


def _check_options(options: Options) -> None:
    if options["labels"] or uses_events(options | {"confound_columns": None}):
        raise ValueError(
            "--participants labels each map, and cannot be combined with --labels or "
            "event options."
        )
    if not options["label_column"]:
        raise ValueError("--participants requires --label-column.")
    if options["site_column"] and options["outer_folds"]:
        raise ValueError("--site-column sets the outer folds, so omit --outer-folds.")


def _parse_subject(image: Any) -> str | None:
    """Return the label in the last sub- entity of the image's path."""
    labels = re.findall(r"(?<![a-zA-Z0-9])sub-([a-zA-Z0-9]+)", image.get_filename())
    return labels[-1] if labels else None


def _normalize_subject(label: str) -> str:
    """Drop the prefix and the zero padding, which a spreadsheet may have removed."""
    return re.sub(r"^(sub-)?(0+(?=\d+$))?", "", label.lower())


def _match_images_to_rows(images: list[Any], ids: pd.Series, path: Path) -> np.ndarray:
    """Return the row index of each image."""
    keys = pd.Index(ids.map(_normalize_subject))
    if keys.has_duplicates:
        raise ValueError(
            f"{path} has several rows for {sorted(set(ids[keys.duplicated()]))}."
        )
    path_by_row: dict[int, str] = {}
    for image in images:
        filename, subject = image.get_filename(), _parse_subject(image)
        if subject is None or count_samples(image) != 1:
            raise ValueError(
                "--participants requires one volume per file, with sub-LABEL in its "
                f"path; got {filename}, of shape {image.shape}."
            )
        if _normalize_subject(subject) not in keys:
            raise ValueError(f"{path} has no row for sub-{subject}, of {filename}.")
        row_index = keys.get_loc(_normalize_subject(subject))
        if row_index in path_by_row:
            raise ValueError(
                f"--participants requires one map per subject, got "
                f"{path_by_row[row_index]} and {filename}. For several, use --labels."
            )
        path_by_row[row_index] = filename
    return np.array(list(path_by_row))


def check_row_order(table: pd.DataFrame, images: list[Any], path: Path) -> None:
    """Raise ValueError if a row of ``--labels`` names another subject than its file."""
    columns = find_columns(list(table), [_ID_COLUMN])
    if columns is None:
        return
    row_subjects = table[columns[0]].astype(str).map(_normalize_subject)
    image_subjects = np.repeat(
        [_normalize_subject(_parse_subject(image) or "") for image in images],
        list(map(count_samples, images)),
    )
    is_mismatch = (row_subjects != image_subjects) & np.isin(
        image_subjects, row_subjects
    )
    if is_mismatch.any():
        raise ValueError(
            f"Line {is_mismatch.idxmax()} of {path} names another subject than the "
            "image at its position. --labels pairs them by position; to pair them by "
            f"{_ID_COLUMN}, use --participants."
        )
