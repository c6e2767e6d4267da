"""The tables and the plate heatmap that aggregated predictions add to a report."""

from __future__ import annotations

from functools import partial

import pandas as pd

from nested_decoder._utils.wells import find_well_keys
from nested_decoder.results._aggregation import (
    aggregate_predictions,
    find_mixed_key,
    score_aggregated_predictions,
)
from nested_decoder.results._plotting.plate import (
    get_plate_figure_size,
    has_plate_layout,
    plot_plate,
)
from nested_decoder.results._reporting.figures import Figures, render_svg
from nested_decoder.results._reporting.page import Report, render_html_table
from nested_decoder.results._tables import ResultTables

_MAX_ROW_COUNT = 24


def find_default_keys(results: ResultTables) -> list[str]:
    """Return the plate and well columns, if each well has one class; otherwise []."""
    keys = find_well_keys(results.predictions)
    is_mixed = keys and results.classes and find_mixed_key(results.predictions, keys)
    return [] if is_mixed else keys


def tabulate_aggregated_scores(results: ResultTables, keys: list[str]) -> pd.DataFrame:
    """Return one row for the outer test folds, and one for any hold-out set."""
    rows = {"test": score_aggregated_predictions(results, keys)}
    if results.holdout_predictions is not None:
        rows["holdout"] = score_aggregated_predictions(results, keys, holdout=True)
    return pd.DataFrame(rows).T.rename_axis("set")


def add_aggregated_content(report: Report) -> None:
    if keys := find_default_keys(report.results):
        add_aggregated_tables(report, keys)
        wells = aggregate_predictions(report.results, keys)
        report.figures |= render_plate_figure(report.results, wells)


def add_aggregated_tables(report: Report, keys: list[str]) -> None:
    results, unit = report.results, " and ".join(keys)
    table = aggregate_predictions(results, keys)
    report.tables[f"Scores by {unit}, pooled over the folds"] = render_html_table(
        tabulate_aggregated_scores(results, keys)
    )
    caption, shown_rows = f"Test predictions by {unit}", table
    if results.classes and len(table) > _MAX_ROW_COUNT:
        shown_rows = table[table["y_true"] != table["y_pred"]]
        caption = f"Errors by {unit}: {len(shown_rows)} of {len(table)}"
    if len(shown_rows) > _MAX_ROW_COUNT:
        caption += f" (the first {_MAX_ROW_COUNT})"
    report.tables[caption] = render_aggregated_table(
        shown_rows.head(_MAX_ROW_COUNT), keys
    )


def render_aggregated_table(table: pd.DataFrame, keys: list[str]) -> str:
    """Omit the metadata and, for more than three classes, the per-class columns."""
    fractions = [name for name in table if name.startswith("fraction_")]
    names = ["y_true", "y_pred", "decision", "cell_count"]
    names += fractions if len(fractions) <= 3 else []
    return render_html_table(table.set_index(keys).filter(names))


def render_plate_figure(results: ResultTables, wells: pd.DataFrame) -> Figures:
    if not has_plate_layout(wells):
        return {}
    plot = partial(plot_plate, results, wells)
    return {"Predictions by well": render_svg(plot, get_plate_figure_size(wells))}
