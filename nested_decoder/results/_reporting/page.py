"""Render the report template, and write the page atomically."""

from __future__ import annotations

import base64
import re
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from nested_decoder._utils.atomic_write import write_text_atomically
from nested_decoder.results._class_scores import compute_class_scores
from nested_decoder.results._diagnostics import (
    advise_group_standardization,
    run_diagnostics,
)
from nested_decoder.results._formatting import make_fold_table
from nested_decoder.results._intervals import summarize_scores
from nested_decoder.results._methods import describe_methods
from nested_decoder.results._plotting.style import format_metric_names, format_name
from nested_decoder.results._reporting.figures import (
    Figures,
    render_performance_figures,
    render_tuning_figures,
)
from nested_decoder.results._tables import ResultTables, format_score

ReportPath = str | PathLike[str] | None
_NULL_FIGURE_CAPTION = "The null distribution"
_MAX_HALF_WIDTH = 480  # points; a wider figure spans both columns of the grid
_COLUMN_HEADINGS = {
    "std": "SD",
    "approx_low": "95% low",
    "approx_high": "95% high",
}


@dataclass
class Report:
    """Results, and the JSON-serializable content that other objects add to the page."""

    results: ResultTables
    pvalue: float | None = None
    remarks: list[str] = field(default_factory=list)
    methods: str = ""  # appended to the methods paragraph of the results
    tables: dict[str, str] = field(default_factory=dict)  # from caption to HTML
    figures: Figures = field(default_factory=dict)

    @cached_property
    def standard_figures(self) -> tuple[Figures, Figures]:
        return (
            render_tuning_figures(self.results),
            render_performance_figures(self.results),
        )

    def write(self, path: ReportPath, overwrite: bool) -> str:
        results, summary = self.results, summarize_scores(self.results)
        other_figures = dict(self.figures)
        performance_figures = list(self.standard_figures[1].items())
        if null_figure := other_figures.pop(_NULL_FIGURE_CAPTION, None):
            performance_figures.insert(1, (_NULL_FIGURE_CAPTION, null_figure))
        return write_page(
            "template.html",
            path,
            overwrite,
            report=self,
            score_text=format_score(results),
            results=results,
            summary=summary.rename(index=format_name).rename_axis("metric"),
            performance_figures=dict(performance_figures),
            other_figures=other_figures,
            score_summary=summary.loc[results.scoring].dropna().to_dict(),
            diagnostics=run_diagnostics(results).to_dict("records"),
            advice=advise_group_standardization(results),
            fold_table=make_fold_table(results).set_index("outer_fold"),
            class_scores=compute_class_scores(results),
            methods=describe_methods(results) if results.settings else None,
        )


def write_page(
    template_name: str, path: ReportPath, overwrite: bool, **context: Any
) -> str:
    """Render a template of this package, and write it to ``path`` unless it is None."""
    # Imported lazily: every estimator imports this module, also to predict.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    path = None if path is None else Path(path).expanduser()
    if path is not None and path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} already exists. Choose another path, or pass overwrite=True."
        )
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {
        "html_table": render_html_table,
        "data_uri": _encode_data_uri,
        "display_name": format_name,
        "metric_names": format_metric_names,
    }
    environment.tests["wide"] = _is_wide
    page = environment.get_template(template_name).render(context)
    if path is not None:
        write_text_atomically(path, page)
    return page


def render_html_table(table: pd.DataFrame) -> str:
    """Render a table whose column names are identifiers; its cells stay as they are."""
    flat_table = (
        table.reset_index()
        if table.index.names != [None]
        else table.reset_index(names="")
    )
    headings = [
        _COLUMN_HEADINGS.get(name) or format_name(format_metric_names(name))
        for name in map(str, flat_table)
    ]
    return str(
        flat_table.set_axis(headings, axis=1).to_html(
            index=False, border=0, float_format="{:.3f}".format, na_rep=""
        )
    )


def _is_wide(svg: str) -> bool:
    width = re.search(r'<svg [^>]*?width="([\d.]+)pt"', svg)
    return width is not None and float(width[1]) > _MAX_HALF_WIDTH


def _encode_data_uri(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
