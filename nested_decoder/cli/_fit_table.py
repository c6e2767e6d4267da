"""The ``table`` command."""

from __future__ import annotations

from typing import Any

import click
import numpy as np
import pandas as pd

import nested_decoder as nd
from nested_decoder._utils.column_roles import MEASUREMENT_COLUMNS_KEY
from nested_decoder._utils.text_tables import MISSING_VALUES, find_columns
from nested_decoder._utils.validation import format_values
from nested_decoder._utils.wells import find_well_keys
from nested_decoder.cells._plate_map import join_columns
from nested_decoder.cli import _inputs
from nested_decoder.cli._analysis import (
    AnalysisInputs,
    make_command,
)
from nested_decoder.cli._cell_tables import CellTable
from nested_decoder.cli._options import (
    Options,
    make_linear_params,
    make_normalization_params,
)
from nested_decoder.cli._sample_tables import (
    make_row_metadata,
    select_features,
)
from nested_decoder.inference._block_columns import find_block_columns, find_well_column


@make_command
def run_table(options: Options) -> AnalysisInputs:
    group_columns = [name.strip() for name in options["group_column"].split(",")]
    other_columns = {
        name: options[name]
        for name in ("block_column", "strata_column")
        if options[name]
    }
    table = CellTable(
        options["tables"],
        [options["label_column"], *group_columns, *other_columns.values()],
        options["plate_map"],
    )
    label_column, *names = table.names
    group_columns = names[: len(group_columns)]
    other_columns = dict(zip(other_columns, names[len(group_columns) :], strict=True))
    remarks = _drop_unlabeled_rows(table, label_column)
    row_mask, y, _ = _inputs.select_labeled_rows(
        table.rows, [label_column, group_columns[0]], table.source, options
    )
    table.rows = table.rows[row_mask]
    groups = table.parse_keys(group_columns)
    params = make_linear_params(options, y) | make_normalization_params(options)
    batch_columns = _find_batch_columns(table, options, params["controls"])
    candidate_table, included = _select_candidates(table, batch_columns, options)
    X = select_features(candidate_table, table.source, y, groups, included)
    unused_columns = np.array([name for name in candidate_table if name not in X])
    remarks.append(f"Used {X.shape[1]} columns as features.")
    if len(unused_columns):
        remarks.append(f"Left out: {format_values(unused_columns)}.")
    # The predictions have their own columns for the label and for the group.
    redundant_columns = {label_column, *group_columns * (len(group_columns) == 1)}
    metadata = table.rows.drop(columns=[*redundant_columns - set(batch_columns), *X])
    block_columns = [other_columns[n] for n in ["block_column"] if n in other_columns]
    strata_columns = [other_columns[n] for n in ["strata_column"] if n in other_columns]
    permutes_blocks = options["permutations"] and options["permute"] in (
        "auto",
        "blocks",
    )
    if permutes_blocks and not block_columns:
        block_columns = _choose_block_columns(
            metadata.drop(columns=strata_columns, errors="ignore"), y, groups
        )
        if block_columns:
            remarks.append(f"Permutations keep each {block_columns[-1]} together.")
    click.echo(" ".join(remarks))
    blocks, strata = (
        table.parse_keys(columns) if columns else None
        for columns in (block_columns, strata_columns)
    )
    X.attrs[MEASUREMENT_COLUMNS_KEY] = list(X)
    searches = {name: nd.NestedSearchCV(name, **params) for name in options["models"]}
    return AnalysisInputs(
        searches, X, y, groups, make_row_metadata(metadata), blocks, strata, remarks
    )


def _drop_unlabeled_rows(table: CellTable, label_column: str) -> list[str]:
    """Return a remark that counts the dropped rows, if there are any."""
    is_unlabeled = table.rows[label_column].isin(MISSING_VALUES)
    if is_unlabeled.all():
        raise ValueError(f"No row of {table.source} has a {label_column}.")
    table.rows = table.rows[~is_unlabeled]
    remark = f"{is_unlabeled.sum()} rows have no label, and are left for prediction."
    return [remark] if is_unlabeled.any() else []


def _find_batch_columns(
    table: CellTable, options: Options, controls: dict[str, Any] | None
) -> list[str]:
    """Return the columns that normalization and aggregation read from the metadata."""
    requested = [
        *(options["normalize_by"] or []),
        *(options["aggregate_by"] or []),
        *(controls or {}),
    ]
    names = list(table.rows)
    matches = [
        match for item in requested for match in find_columns(names, [item]) or []
    ]
    return [*find_well_keys(names), *matches]


def _select_candidates(
    table: CellTable, batch_columns: list[str], options: Options
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns that may be features, and those that ``--include`` forces."""
    selected, ignored, included = (
        table.match_columns(options[name], f"--{name}")
        for name in ("features", "ignore", "include")
    )
    annotations = {*table.annotation_columns, *batch_columns} - set(included)
    names = {*(selected or table.rows), *included} - {
        *table.names,
        *ignored,
        *annotations,
    }
    candidates = table.rows.loc[:, table.rows.columns.isin(names)]
    return candidates, [name for name in included if name in names]


def _choose_block_columns(
    metadata: pd.DataFrame, y: np.ndarray, groups: np.ndarray
) -> list[str]:
    if keys := find_well_keys(metadata):
        wells = pd.DataFrame({"well": join_columns(metadata[keys])})
        if find_well_column(wells, y, groups):
            return keys
    if block_columns := find_block_columns(metadata, y, groups):
        raise ValueError(
            f"Rows with equal values in {block_columns} also have the same label, "
            "so they may be dependent. Set --block-column to the unit of label "
            "assignment or, if the rows are independent, pass --permute samples."
        )
    return []
