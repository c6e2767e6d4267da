"""Convert command-line options to estimator parameters."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

Options = dict[str, Any]


def _parse_value(text: str) -> Any:
    try:
        return json.loads(
            {"None": "null", "True": "true", "False": "false"}.get(text, text)
        )
    except ValueError:
        try:
            return float(text)
        except ValueError:
            return text


def parse_labels(texts: list[str], values: np.ndarray, option_name: str) -> list[Any]:
    """Convert ``texts`` to the matching labels or groups in ``values``."""
    values_by_text = {str(value): value for value in np.unique(values).tolist()}
    if values.dtype.kind in "iu":
        values_by_text |= {
            f"{text}.0": value
            for text, value in values_by_text.items()
            if f"{text}.0" in texts
        }
    unknown_texts = [text for text in texts if text not in values_by_text]
    if unknown_texts:
        raise ValueError(
            f"{option_name} names {unknown_texts}, which the data do not contain. "
            f"Valid values include {list(values_by_text)[:30]}."
        )
    return [values_by_text[text] for text in texts]


def make_common_params(options: Options, y: np.ndarray) -> dict[str, Any]:
    grid = {}
    for entry in options["grid"]:
        name, separator, values = entry.partition("=")
        if not separator and entry != "study":
            raise ValueError(
                f"--grid must have the form NAME=A,B, such as C=0.1,1; got {entry!r}."
            )
        grid[name.strip()] = [_parse_value(text.strip()) for text in values.split(",")]
    if "study" in grid and len(grid) > 1:
        raise ValueError(
            "--grid study is a predefined grid and cannot be combined with other "
            f"--grid options; got {list(options['grid'])}."
        )
    pos_label = options["pos_label"]
    params = {
        "param_grid": "study" if "study" in grid else grid or None,
        "outer_cv": options["outer_folds"],
        "inner_cv": options["inner_folds"],
        "scoring": options["scoring"],
        "pos_label": pos_label and parse_labels([pos_label], y, "--pos-label")[0],
        "n_jobs": options["jobs"],
        "device": options["device"],
        "verbose": 1,
    }
    return {name: value for name, value in params.items() if value is not None}


def make_linear_params(options: Options, y: np.ndarray) -> dict[str, Any]:
    if any(name.startswith("dummy") for name in options["models"]):
        raise ValueError(
            "--estimator does not accept dummy estimators, because the report "
            f"already shows the chance level; got {options['models']}."
        )
    params = make_common_params(options, y)
    params["standardize"] = {"train": True, "none": False}.get(
        options["standardize"], "group"
    )
    if options["percentiles"]:
        params["screening_percentile"] = list(map(_parse_value, options["percentiles"]))
    if options["balanced"]:
        params["class_weight"] = "balanced"
    return params


def make_normalization_params(options: Options) -> dict[str, Any]:
    controls = {}
    for entry in options["controls"]:
        name, separator, values = entry.partition("=")
        if not separator:
            raise ValueError(
                "--controls must have the form COLUMN=A,B, such as compound=DMSO; got "
                f"{entry!r}."
            )
        controls[name.strip()] = [value.strip() for value in values.split(",")]
    if controls and not options["normalize_by"]:
        raise ValueError("--controls requires --normalize-by.")
    return {"normalize_by": options["normalize_by"], "controls": controls or None}
