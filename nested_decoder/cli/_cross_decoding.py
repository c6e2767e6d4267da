"""Convert ``--train-on`` and ``--test-on`` to masks of the samples."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nested_decoder._utils.text_tables import find_columns
from nested_decoder.cli._options import Options, parse_labels


def select_cross_decoding_samples(
    options: Options, metadata: pd.DataFrame | None, groups: np.ndarray
) -> dict[str, np.ndarray]:
    """Return ``train_samples`` and ``test_samples`` for ``fit``, if requested."""
    train_entry, test_entry = options["train_on"], options["test_on"]
    if train_entry is None and test_entry is None:
        return {}
    if train_entry is None or test_entry is None:
        raise ValueError("Cross-decoding requires both --train-on and --test-on.")
    columns = {"group": groups}
    if metadata is not None:
        columns |= {str(name): column.to_numpy() for name, column in metadata.items()}
    return {
        "train_samples": _select_samples(columns, train_entry, "--train-on"),
        "test_samples": _select_samples(columns, test_entry, "--test-on"),
    }


def _select_samples(
    columns: dict[str, np.ndarray], entry: str, option_name: str
) -> np.ndarray:
    name, separator, texts = entry.partition("=")
    names = find_columns(list(columns), [name.strip()])
    if not separator or names is None:
        raise ValueError(
            f"{option_name} must have the form COLUMN=A,B, with a column among "
            f"{list(columns)}; got {entry!r}."
        )
    column = pd.Series(columns[names[0]])
    values = column.dropna().convert_dtypes().to_numpy()
    requested_texts = [text.strip() for text in texts.split(",")]
    return np.asarray(column.isin(parse_labels(requested_texts, values, option_name)))
