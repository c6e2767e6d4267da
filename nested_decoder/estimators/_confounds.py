"""Validate the ``confounds`` argument, and build the confound-only baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._backends.linear.backend import LinearBackend
from nested_decoder._backends.protocol import Backend
from nested_decoder._engine.samples import Samples
from nested_decoder._engine.search import CandidateFactory
from nested_decoder._utils.text_tables import MISSING_VALUES, check_name_collisions
from nested_decoder._utils.validation import format_values
from nested_decoder.estimators._default_grids import make_l2_grid
from nested_decoder.estimators._grid import CandidateGrid
from nested_decoder.estimators._registry import make_estimator_spec

_LEVEL_SEPARATOR = "="  # an indicator column is named "site=Oslo"


@dataclass(frozen=True)
class Confounds:
    values: np.ndarray  # (samples, confounds)
    names: list[str]


def check_confounds(
    confounds: Any, sample_count: int, fitted_names: list[str] | None = None
) -> Confounds | None:
    """Validate ``confounds``, and encode each category as an indicator column.

    At prediction, the columns must be those of ``fitted_names``. A category that the
    fit did not see has no indicator, like the test site of a leave-site-out fold.
    """
    if confounds is None:
        return None
    if np.ndim(confounds) not in (1, 2) or len(confounds) != sample_count:
        raise ValueError(
            f"confounds must have a row for each of the {sample_count} samples, got "
            f"shape {np.shape(confounds)}."
        )
    table = pd.DataFrame(confounds).infer_objects()
    table.columns = [
        name if isinstance(name, str) else f"column {name}" for name in table
    ]
    if table.columns.empty:
        raise ValueError("confounds must have one or more columns, got none.")
    table = pd.concat(
        [
            column
            if column.dtype.kind in "biuf"
            else _encode_categories(column, fitted_names)
            for _, column in table.items()
        ],
        axis=1,
    )
    names = list(table)
    values = table.to_numpy(float, na_value=np.nan)
    non_finite_names = np.array(names)[~np.isfinite(values).all(axis=0)].tolist()
    if non_finite_names:
        raise ValueError(
            f"confounds must be finite, but the columns {non_finite_names} contain "
            "NaN or infinity. Impute those values."
        )
    if fitted_names is not None:
        has_names = hasattr(confounds, "columns")
        if len(names) != len(fitted_names) or (has_names and names != fitted_names):
            raise ValueError(f"Expected the confounds {fitted_names}, got {names}.")
    return Confounds(values, names)


def _encode_categories(
    column: pd.Series, fitted_names: list[str] | None
) -> pd.DataFrame:
    prefix, text = f"{column.name}{_LEVEL_SEPARATOR}", column.astype(str)
    if (column.isna() | text.isin(MISSING_VALUES)).any():
        raise ValueError(
            f"The categorical confound {column.name!r} has missing values. Assign them "
            "a category, or drop those samples."
        )
    if fitted_names is None:
        _check_is_categorical(column, text)
        names = [prefix + level for level in sorted(set(text))]
    else:
        names = [name for name in fitted_names if name.startswith(prefix)]
        if not names:
            raise ValueError(
                f"Expected the confounds {fitted_names}, got the categorical column "
                f"{column.name!r}."
            )
    return pd.DataFrame({name: prefix + text == name for name in names})


def _check_is_categorical(column: pd.Series, text: pd.Series) -> None:
    check_name_collisions(text, str(column.name))
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    is_number = pd.to_numeric(text, errors="coerce").notna()
    if is_number.mean() > 0.5 or text.nunique() > len(text) / 2:
        raise ValueError(
            f"The confound {column.name!r} is not of a numeric dtype, but its values "
            f"{format_values(text.unique())} are numbers or mostly distinct. Convert "
            "it with astype(float) if it is a quantity, or with astype('category')."
        )


def make_confound_baseline(
    confounds: Confounds, samples: Samples, class_weight: Any
) -> tuple[Backend, CandidateFactory]:
    """Return the backend and the candidates that predict y from the confounds only."""
    name = "ridge" if samples.is_regression else "logistic"
    spec = make_estimator_spec(
        name, None, "balanced" if class_weight == "balanced_subsample" else class_weight
    )
    assert spec.problem is not None
    grid = CandidateGrid(spec, None, None, samples.classes)
    strengths = make_l2_grid(spec.problem, *confounds.values.shape)
    candidates = grid.make_candidates([None], lambda *_: strengths)
    backend = LinearBackend(
        confounds.values, spec.problem, samples.classes, standardize=True, n_jobs=1
    )
    return backend, lambda _: candidates
