"""NestedResults: the result tables with statistics, plots and storage as methods."""

from __future__ import annotations

import html
from os import PathLike
from pathlib import Path

import pandas as pd

from nested_decoder.results import _aggregation
from nested_decoder.results._class_scores import compute_class_scores
from nested_decoder.results._diagnostics import (
    advise_group_standardization,
    compute_optimism,
    run_diagnostics,
)
from nested_decoder.results._formatting import make_fold_table
from nested_decoder.results._intervals import summarize_scores
from nested_decoder.results._methods import describe_methods
from nested_decoder.results._plotting import curves, performance, plate, scheme, tuning
from nested_decoder.results._reporting.page import Report, ReportPath
from nested_decoder.results._storage import load_result_fields, save_results
from nested_decoder.results._tables import ResultTables, format_score


class NestedResults(ResultTables):
    """Scores, selected parameters and predictions of a nested analysis.

    Attributes
    ----------
    test_scores : DataFrame
        One row per outer fold. This is the estimate of performance.
    validation_scores : DataFrame
        One row per outer fold, inner fold and candidate.
    best_params : DataFrame
        One row per outer fold.
    predictions : DataFrame
        One row per sample tested in an outer fold.
    final_validation_scores, final_params : DataFrame
        The validation scores and the selected parameters of the final model.
    splits : DataFrame
        The role of each group in each fold.
    holdout_scores, holdout_predictions : DataFrame or None
        The scores and predictions of the final model on the hold-out set, if any.
    scoring : str
        The column of ``test_scores`` that was used for model selection.
    classes : list
        The class labels. Empty in regression.
    pos_label : label or None
        The positive class of binary metrics.
    notes : list of str
        Messages that qualify the scores, such as solver warnings.
    confound_scores : DataFrame or None
        The test scores of a model fitted on the confounds only, one row per outer
        fold. None without confounds.
    settings : dict
        The configuration of the analysis, used by ``methods`` and ``diagnostics``.
    """

    plot_validation_curves = tuning.plot_validation_curves
    plot_heatmap = tuning.plot_heatmap
    plot_test_scores = performance.plot_test_scores
    plot_scheme = scheme.plot_scheme
    plot_roc_curves = curves.plot_roc_curves
    plot_pr_curves = curves.plot_pr_curves
    plot_confusion_matrix = performance.plot_confusion_matrix
    plot_predictions = performance.plot_predictions
    plot_optimism = performance.plot_optimism
    plot_plate = plate.plot_plate
    summary = summarize_scores
    optimism = compute_optimism
    methods = describe_methods
    diagnostics = run_diagnostics
    aggregate_predictions = _aggregation.aggregate_predictions
    score_aggregated_predictions = _aggregation.score_aggregated_predictions

    @property
    def class_scores(self) -> pd.DataFrame | None:
        """Precision, recall, F1 and AUC per class, from the pooled test predictions."""
        return compute_class_scores(self)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one TSV file per table, and ``results.json``.

        Parameters
        ----------
        folder : path
            The output directory. It is created if necessary.
        overwrite : bool, default=False
            Whether the files of an earlier ``save`` are replaced.
        """
        save_results(Path(folder).expanduser(), self, overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> NestedResults:
        """Load saved results.

        Parameters
        ----------
        folder : path
            The directory that contains ``results.json``.

        Returns
        -------
        NestedResults
        """
        return cls(**load_result_fields(Path(folder).expanduser()))

    def report(self, path: ReportPath = None, *, overwrite: bool = False) -> str:
        """Render the HTML report.

        The ``report`` method of an estimator adds its brain maps or cell gallery, and
        that of a permutation test adds its p-value.

        Parameters
        ----------
        path : path, optional
            The output file. By default, no file is written.
        overwrite : bool, default=False
            Whether an existing file at ``path`` is replaced.

        Returns
        -------
        str
            One self-contained HTML page.
        """
        return Report(self).write(path, overwrite)

    def __repr__(self) -> str:
        table = make_fold_table(self).to_string(index=False)
        return "\n".join([table, *_format_summary_lines(self)])

    def _repr_html_(self) -> str:
        return render_results_html(self)


def render_results_html(results: NestedResults) -> str:
    headline, *other_lines = map(html.escape, _format_summary_lines(results))
    lines = "<br>".join([f"<strong>{headline}</strong>", *other_lines])
    table = make_fold_table(results).to_html(index=False, border=0)
    # These CSS classes stop MathJax from typesetting labels that contain $.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{lines}</p>{table}</div>'


def _format_summary_lines(results: NestedResults) -> list[str]:
    label = "Mean ± std test score" if len(results.test_scores) > 1 else "Test score"
    lines = [f"{label} ({results.scoring}): {format_score(results)}"]
    if results.holdout_scores is not None:
        score = results.holdout_scores[results.scoring].iloc[0]
        lines.append(f"Hold-out score ({results.scoring}): {score:.3f}")
    if results.confound_scores is not None:
        score = results.confound_scores[results.scoring].mean()
        lines.append(f"The confounds alone score ({results.scoring}): {score:.3f}")
    diagnostic_names = ", ".join(results.diagnostics()["name"])
    if diagnostic_names:
        lines.append(f"See diagnostics() for: {diagnostic_names}")
    lines += advise_group_standardization(results)
    return lines + [f"Note: {note}" for note in results.notes]
