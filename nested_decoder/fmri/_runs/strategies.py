"""Validate ``confound_strategy``, and apply it with nilearn."""

from __future__ import annotations

import re
from collections.abc import Mapping
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nilearn.interfaces.fmriprep import load_confounds, load_confounds_strategy

from nested_decoder._utils.validation import suggest_closest_match

PRESET_NAMES = ("simple", "scrubbing", "compcor", "ica_aroma")
AROMA_DESCRIPTION = "smoothAROMAnonaggr"
_COMPONENT_NAMES = (
    *("motion", "high_pass", "wm_csf", "global_signal"),
    *("compcor", "ica_aroma", "scrub"),
)
_CONFOUNDS_SUFFIX_PATTERN = re.compile(r"desc-confounds_(timeseries|regressors)\.tsv$")


def normalize_strategy(strategy: Any) -> dict[str, Any] | None:
    """Return the keyword arguments of one of nilearn's two loaders of confounds."""
    if strategy is None:
        return None
    if isinstance(strategy, str):
        strategy = {"denoise_strategy": strategy}
    elif not isinstance(strategy, Mapping):
        strategy = {"strategy": strategy}
    arguments = dict(strategy)
    if "strategy" in arguments and "denoise_strategy" not in arguments:
        arguments["strategy"] = np.atleast_1d(arguments["strategy"]).tolist()
        is_valid = bool(arguments["strategy"]) and all(
            name in _COMPONENT_NAMES for name in arguments["strategy"]
        )
    else:
        is_valid = arguments.get("denoise_strategy") in PRESET_NAMES
    if not is_valid:
        raise ValueError(
            f"confound_strategy must be one of {PRESET_NAMES}, a list of "
            f"{_COMPONENT_NAMES}, or a dict with one of those as 'denoise_strategy' or "
            f"'strategy'; got {arguments}."
        )
    # load_confounds_strategy would ignore a misspelled parameter.
    valid_names = ["denoise_strategy", *list(signature(load_confounds).parameters)[1:]]
    for name in arguments.keys() - valid_names:
        raise ValueError(
            f"confound_strategy has the unknown parameter {name!r}."
            f"{suggest_closest_match(str(name), valid_names)}"
        )
    return arguments


def requires_aroma_images(strategy: dict[str, Any] | None) -> bool:
    """Return whether the strategy applies to runs that ICA-AROMA has denoised."""
    return strategy is not None and (
        strategy.get("denoise_strategy") == "ica_aroma"
        or (
            "ica_aroma" in strategy.get("strategy", ())
            and strategy.get("ica_aroma", "full") == "full"
        )
    )


def load_strategy_confounds(
    source: Any, run_name: str, strategy: dict[str, Any], volume_count: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the regressors of a run, and the mask of its retained volumes."""
    if not isinstance(source, str | PathLike) or not _CONFOUNDS_SUFFIX_PATTERN.search(
        str(source)
    ):
        raise ValueError(
            "confound_strategy requires the *_desc-confounds_timeseries.tsv files of "
            f"fMRIPrep 1.2 or later. For the confounds of {run_name}, use "
            "confound_columns."
        )
    # nilearn finds the table from an image name, which it never opens. It rejects
    # uncompressed images and single hemispheres, so derive a name from the table's.
    description = (
        AROMA_DESCRIPTION if AROMA_DESCRIPTION in Path(run_name).name else "preproc"
    )
    image_path = _CONFOUNDS_SUFFIX_PATTERN.sub(
        f"desc-{description}_bold.nii.gz", str(source)
    )
    load = load_confounds_strategy if "denoise_strategy" in strategy else load_confounds
    try:
        regressors, retained_indices = load(image_path, **strategy)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot apply confound_strategy={strategy} to {source}: "
            f"{'it has no column ' * isinstance(error, KeyError)}{error}"
        ) from error
    is_retained = np.full(volume_count, retained_indices is None)
    if retained_indices is not None:
        is_retained[retained_indices] = True
    return regressors.reindex(range(volume_count)), is_retained
