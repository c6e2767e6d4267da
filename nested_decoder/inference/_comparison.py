"""Comparison of several estimators on identical cross-validation splits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import PlanResult, find_best_indices
from nested_decoder._execution.runner import Runner
from nested_decoder.estimators._base import (
    BaseNestedEstimator,
    FitTask,
    build_report,
    prepare_fit,
    resolve_scoring,
    run_fit,
    store_results,
)
from nested_decoder.estimators._matrix import BaseMatrixEstimator, resolve_model
from nested_decoder.results._formatting import format_test_groups
from nested_decoder.results._intervals import (
    adjust_pvalues_holm,
    compute_corrected_t_test,
)
from nested_decoder.results._plotting.curves import plot_mean_curves
from nested_decoder.results._plotting.style import (
    draw_paired_scores,
    get_or_create_axes,
)
from nested_decoder.results._reporting.figures import render_svg
from nested_decoder.results._reporting.page import Report, ReportPath, render_html_table
from nested_decoder.results._results import NestedResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHARED_PARAMETERS = ("outer_cv", "inner_cv", "scoring", "pos_label")


@dataclass(repr=False, eq=False)
class Comparison:
    """Result of ``compare``.

    Attributes
    ----------
    estimators : dict
        The fitted clones, by name.
    validation_scores : Series
        The best mean inner score of each estimator, averaged over the outer folds.
    winner : str
        Name of the estimator with the best validation score. Ties go to the first.
    """

    estimators: dict[str, Any]
    validation_scores: pd.Series
    winner: str

    @property
    def results(self) -> dict[str, NestedResults]:
        """The results of each estimator, by name."""
        return {name: estimator.results_ for name, estimator in self.estimators.items()}

    @property
    def holdout_scores(self) -> pd.DataFrame | None:
        """The hold-out scores of ``winner``, the only estimator that has them."""
        return self.results[self.winner].holdout_scores

    @property
    def table(self) -> pd.DataFrame:
        """Test scores by estimator and test group, with a "mean" row per estimator."""
        tables = {}
        for name, results in self.results.items():
            group_labels = list(format_test_groups(results))
            scores = results.test_scores
            mean_row = scores.mean(skipna=False).to_frame("mean").T
            tables[name] = pd.concat([scores.set_axis(group_labels), mean_row])
        return pd.concat(tables, names=["estimator", "group"])

    @property
    def mean_scores(self) -> pd.DataFrame:
        """The "mean" rows of ``table``."""
        return self.table.groupby("estimator", sort=False).tail(1).droplevel("group")

    def _get_fold_scores(self, metric: str | None) -> tuple[pd.DataFrame, str]:
        winner_results = self.results[self.winner]
        metric = metric or winner_results.scoring
        if metric not in winner_results.test_scores:
            raise ValueError(
                f"metric must be one of {list(winner_results.test_scores)}, got "
                f"{metric!r}."
            )
        scores = {
            name: results.test_scores[metric] for name, results in self.results.items()
        }
        return pd.DataFrame(scores), metric

    def paired_tests(self, metric: str | None = None) -> pd.DataFrame:
        """Test the mean score difference over outer folds for each estimator pair.

        The test is an approximate two-sided t-test with the Nadeau-Bengio correction.

        Parameters
        ----------
        metric : str, optional
            A column of ``table``. By default the metric used for model selection.

        Returns
        -------
        DataFrame
            One row per pair: the names ``first`` and ``second``, their mean
            ``difference``, its unadjusted 95% interval from ``approx_low`` to
            ``approx_high``, and ``pvalue``, Holm-adjusted for the number of pairs.
        """
        scores, _ = self._get_fold_scores(metric)
        rows = []
        for first, second in combinations(scores, 2):
            differences = (scores[first] - scores[second]).to_numpy()
            rows.append(
                (
                    first,
                    second,
                    *compute_corrected_t_test(differences, self.results[first], 0.95),
                )
            )
        columns = [
            "first",
            "second",
            "difference",
            "approx_low",
            "approx_high",
            "pvalue",
        ]
        table = pd.DataFrame(rows, columns=columns)
        return table.assign(pvalue=adjust_pvalues_holm(table["pvalue"].to_numpy(float)))

    def plot_test_scores(
        self, metric: str | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Plot the test scores of all estimators, with one line per outer fold.

        Parameters
        ----------
        metric : str, optional
            A column of ``table``. By default the metric used for model selection.
        ax : Axes, optional
            Axes to draw on. By default a new figure is created.

        Returns
        -------
        Axes
        """
        scores, metric = self._get_fold_scores(metric)
        return draw_paired_scores(get_or_create_axes(ax), scores, f"Test {metric}")

    def plot_roc_curves(self, label: Any = None, *, ax: Axes | None = None) -> Axes:
        """Plot the ROC curve of each estimator, averaged over the outer folds.

        Parameters
        ----------
        label : class label, optional
            The positive class, as in ``NestedResults.plot_roc_curves``.
        ax : Axes, optional
            Axes to draw on. By default a new figure is created.

        Returns
        -------
        Axes
        """
        return plot_mean_curves(self.results, "roc", label, ax)

    def plot_pr_curves(self, label: Any = None, *, ax: Axes | None = None) -> Axes:
        """Plot each estimator's precision-recall curve, averaged over outer folds.

        Parameters
        ----------
        label : class label, optional
            The positive class, as in ``NestedResults.plot_pr_curves``.
        ax : Axes, optional
            Axes to draw on. By default a new figure is created.

        Returns
        -------
        Axes
        """
        return plot_mean_curves(self.results, "pr", label, ax)

    def report(
        self, path: ReportPath = None, *, images: Any = None, overwrite: bool = False
    ) -> str:
        """Render the HTML report of ``winner``, with the comparison tables and plots.

        Parameters
        ----------
        path : path, optional
            File to write the report to.
        images : list of arrays, optional
            Cell images that were passed as ``X``, for the gallery.
        overwrite : bool, default=False
            Whether to replace an existing file at ``path``.

        Returns
        -------
        str
            A self-contained HTML page.
        """
        return build_comparison_report(self, images).write(path, overwrite)

    def __repr__(self) -> str:
        scoring = self.results[self.winner].scoring
        lines = [
            "Mean test scores",
            self.mean_scores.to_string(float_format="{:.3f}".format),
            f"Winner by inner validation ({scoring}): {self.winner}",
        ]
        if self.holdout_scores is not None:
            lines.append(
                f"Its hold-out score: {self.holdout_scores[scoring].iloc[0]:.3f}"
            )
        for name, results in self.results.items():
            lines += [f"Note on {name}: {note}" for note in results.notes]
        return "\n".join(lines)


def build_comparison_report(comparison: Comparison, images: Any) -> Report:
    report = build_report(comparison.estimators[comparison.winner], images)
    report.remarks.append(
        f"These are the results of {comparison.winner}, the best of "
        f"{len(comparison.estimators)} estimators by inner validation."
    )
    report.methods = f"It was chosen from {', '.join(map(str, comparison.estimators))}."
    report.tables |= {
        "Test scores of all estimators": render_html_table(comparison.table),
        "Paired tests, corrected and approximate": render_html_table(
            comparison.paired_tests().set_index("first")
        ),
    }
    plot_functions: dict[str, Any] = {
        "All estimators, fold by fold": comparison.plot_test_scores
    }
    if "roc_auc" in comparison.table and comparison.table["roc_auc"].notna().any():
        plot_functions["ROC of all estimators"] = comparison.plot_roc_curves
        plot_functions["Precision and recall of all estimators"] = (
            comparison.plot_pr_curves
        )
    report.figures = {
        name: render_svg(plot) for name, plot in plot_functions.items()
    } | report.figures
    return report


def compare(
    estimators: Mapping[str, Any],
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    holdout_groups: Any = None,
    confounds: Any = None,
    sample_metadata: Any = None,
    train_samples: Any = None,
    test_samples: Any = None,
    **shared: Any,
) -> Comparison:
    """Fit several estimators on identical splits and select one by inner validation.

    Parameters
    ----------
    estimators : dict
        Maps names to instances of ``NestedDecoder``, ``NestedDecoderRegressor``,
        ``NestedSearchCV`` or ``NestedImageClassifier``. They are cloned.
    X : object or dict
        As in ``fit``. A dict maps each name to the representation of the same samples
        for that estimator.
    y, groups, holdout_groups, confounds, sample_metadata, train_samples, test_samples
        As in ``fit``. Only the selected estimator is scored on the hold-out set.
    **shared
        Values of ``outer_cv``, ``inner_cv``, ``scoring`` or ``pos_label`` for all
        estimators. If one is omitted, all estimators that set it must use the same
        value.

    Returns
    -------
    Comparison
        The fitted estimators, their scores and the name of the selected one.
    """
    estimator_mapping = isinstance(estimators, Mapping) and estimators
    if not estimator_mapping or not all(
        isinstance(estimator, BaseNestedEstimator)
        for estimator in estimator_mapping.values()
    ):
        raise TypeError(
            "estimators must map names to NestedDecoder, NestedSearchCV or "
            f"NestedImageClassifier objects; got {estimators!r}."
        )
    if set(shared) - set(_SHARED_PARAMETERS):
        raise TypeError(
            f"Extra keyword arguments of compare must be in {_SHARED_PARAMETERS}, got "
            f"{sorted(shared)}."
        )
    X_by_name = X if isinstance(X, Mapping) else dict.fromkeys(estimators, X)
    if missing_names := set(estimators) - set(X_by_name):
        raise ValueError(f"X has no entry for the estimators {sorted(missing_names)}.")
    shared |= {
        name: _get_shared_param(estimators, name)
        for name in _SHARED_PARAMETERS
        if name not in shared
    }
    if shared["pos_label"] is None:
        del shared["pos_label"]  # regressors do not have this parameter
    clones = {
        name: clone(estimator).set_params(**shared)
        for name, estimator in estimators.items()
    }

    # Validate all estimators before fitting any. All reuse the splits of the first.
    runners = {
        name: Runner.create(estimator.checkpoint) for name, estimator in clones.items()
    }
    tasks: dict[str, FitTask] = {}
    splitters = None
    for name, estimator in clones.items():
        tasks[name] = prepare_fit(
            estimator,
            FitInputs(
                X_by_name[name],
                y,
                groups,
                holdout_groups,
                confounds,
                sample_metadata,
                train_samples,
                test_samples,
            ),
            splitters,
        )
        splitters = tasks[name].design.splitters
        if not tasks[name].design.plan.final.inner:
            raise ValueError(
                "compare selects an estimator on inner folds, but the groups allow "
                "none. It needs at least 3 groups outside holdout_groups."
            )
    plan_results = {}
    for name, task in tasks.items():
        plan_results[name] = run_fit(clones[name], task, runners[name])
    validation_scores = pd.Series(
        {
            name: _compute_validation_score(result)
            for name, result in plan_results.items()
        }
    )
    winner = validation_scores.index[
        int(find_best_indices(validation_scores.to_numpy()))
    ]
    for name, estimator in clones.items():
        store_results(
            estimator,
            tasks[name],
            plan_results[name],
            runners[name],
            score_holdout=name == winner,
        )
    return Comparison(clones, validation_scores, winner)


def compare_with_untuned(
    estimator: Any, X: Any, y: Any, groups: Any = None, **options: Any
) -> Comparison:
    """Compare an estimator with an untuned copy on identical splits.

    The untuned copy uses the default parameters of its model. It omits screening and
    smoothing, unless they are fixed at a single value.

    Parameters
    ----------
    estimator : estimator
        Any estimator that ``compare`` accepts. It is cloned.
    X, y, groups
        As in ``fit``.
    **options
        Keyword arguments of ``compare``.

    Returns
    -------
    Comparison
        A comparison of the estimators named "untuned" and "tuned".
    """
    untuned = clone(estimator).set_params(param_grid={})
    if isinstance(estimator, BaseMatrixEstimator):
        untuned.set_params(estimator=resolve_model(estimator))
    for name in ("screening_percentile", "screening_n_features", "smoothing_fwhm"):
        if np.iterable(getattr(untuned, name, None)):
            untuned.set_params(**{name: None})
    return compare({"untuned": untuned, "tuned": estimator}, X, y, groups, **options)


def _get_shared_param(estimators: Mapping[str, Any], name: str) -> Any:
    values = [
        resolve_scoring(estimator) if name == "scoring" else getattr(estimator, name)
        for estimator in estimators.values()
    ]
    distinct_values = {repr(value): value for value in values if value is not None}
    if len(distinct_values) > 1:
        raise ValueError(
            f"The estimators differ in {name}: {', '.join(distinct_values)}. Pass "
            f"{name}= to compare to set it for all estimators."
        )
    return next(iter(distinct_values.values()), None)


def _compute_validation_score(result: PlanResult) -> float:
    best_scores = [fold.validation_scores.mean(axis=0).max() for fold in result.outer]
    return float(np.mean(best_scores))
