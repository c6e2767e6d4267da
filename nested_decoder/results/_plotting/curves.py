"""ROC and precision-recall curves of the outer test folds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nested_decoder.results._curve_points import compute_pr_points, compute_roc_points
from nested_decoder.results._plotting.style import (
    CHANCE_LINE_STYLE,
    add_legend,
    check_is_classification,
    get_or_create_axes,
    make_fold_label,
    wrap_label,
)
from nested_decoder.results._tables import ResultTables, get_class_evidence

if TYPE_CHECKING:
    from matplotlib.axes import Axes


CurveType = Literal["roc", "pr"]
_BinaryProblem = tuple[np.ndarray, np.ndarray]  # (is_positive, scores)
_FIGURE_SIZE = (6.4, 4.4)


def plot_roc_curves(
    results: ResultTables, label: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Plot one ROC curve per outer fold.

    Parameters
    ----------
    label : class label, optional
        The positive class, one versus rest. The default is ``pos_label`` if it is set,
        and otherwise the second of two classes. With more classes, their curves are
        averaged.
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    return _plot_fold_curves(results, "roc", label, ax)


def plot_pr_curves(
    results: ResultTables, label: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Plot one precision-recall curve per outer fold.

    Parameters
    ----------
    label : class label, optional
        The positive class, one versus rest. The default is ``pos_label`` if it is set.
        Otherwise the curves of all classes are averaged.
    ax : Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    Axes
    """
    return _plot_fold_curves(results, "pr", label, ax)


def _plot_fold_curves(
    results: ResultTables, curve_type: CurveType, label: Any, ax: Axes | None
) -> Axes:
    positive_classes = _select_positive_classes(results, curve_type, label)
    problems_by_fold = _make_binary_problems(results, positive_classes)
    ax = get_or_create_axes(ax, _FIGURE_SIZE)
    for fold, problems in problems_by_fold.items():
        _draw_curve(
            ax, curve_type, problems, make_fold_label(fold, len(problems_by_fold))
        )
    return _decorate_axes(ax, curve_type, results, positive_classes)


def plot_mean_curves(
    results_by_name: Mapping[str, ResultTables],
    curve_type: CurveType,
    label: Any,
    ax: Axes | None,
) -> Axes:
    """Plot one curve per analysis, averaged over its outer folds."""
    first_results = next(iter(results_by_name.values()))
    positive_classes = _select_positive_classes(first_results, curve_type, label)
    ax = get_or_create_axes(ax, _FIGURE_SIZE)
    for name, results in results_by_name.items():
        folds = _make_binary_problems(results, positive_classes).values()
        # Matplotlib hides a label that starts with an underscore.
        legend_label = " " * str(name).startswith("_") + wrap_label(name)
        problems = [problem for fold in folds for problem in fold]
        _draw_curve(ax, curve_type, problems, legend_label)
    return _decorate_axes(ax, curve_type, first_results, positive_classes)


def _select_positive_classes(
    results: ResultTables, curve_type: CurveType, label: Any
) -> list[Any]:
    check_is_classification(results)
    classes = results.classes
    label = results.pos_label if label is None else label
    if label is None:
        return classes[1:] if curve_type == "roc" and len(classes) == 2 else classes
    if label not in classes:
        raise ValueError(f"label must be one of {classes}, got {label!r}.")
    return [label]


def _make_binary_problems(
    results: ResultTables, positive_classes: list[Any]
) -> dict[int, list[_BinaryProblem]]:
    classes, problems_by_fold = results.classes, {}
    for fold, table in results.predictions.groupby("outer_fold"):
        fold_classes = set(table["y_true"])
        if len(fold_classes) > 1 and fold_classes & set(positive_classes):
            scores = get_class_evidence(table, classes)
            problems_by_fold[fold] = [
                (
                    (table["y_true"] == positive_class).to_numpy(),
                    scores[:, classes.index(positive_class)],
                )
                for positive_class in positive_classes
                if positive_class in fold_classes
            ]
    if not problems_by_fold:
        raise ValueError(
            f"A curve requires a test fold that contains one of {positive_classes} "
            "and another class, but there is none."
        )
    return problems_by_fold


def _draw_curve(
    ax: Axes, curve_type: CurveType, problems: list[_BinaryProblem], name: str | None
) -> None:
    if curve_type == "roc":
        curves = [compute_roc_points(*problem) for problem in problems]
        fpr, tpr = curves[0]
        if len(curves) > 1:
            fpr = np.linspace(0, 1, 501)
            tpr = np.mean([np.interp(fpr, *curve) for curve in curves], axis=0)
        area = np.mean([np.trapezoid(tprs, fprs) for fprs, tprs in curves])
        ax.plot(np.r_[0, fpr], np.r_[0, tpr], label=name and f"{name} (AUC {area:.3f})")
    else:
        curves = [compute_pr_points(*problem) for problem in problems]
        recall = np.unique(np.concatenate([recalls for _, recalls in curves]))
        precision = np.mean(
            [
                precisions[::-1][np.searchsorted(recalls[::-1], recall)]
                for precisions, recalls in curves
            ],
            axis=0,
        )
        area = np.mean(
            [-np.diff(recalls) @ precisions[:-1] for precisions, recalls in curves]
        )
        ax.step(
            recall, precision, where="pre", label=name and f"{name} (AP {area:.3f})"
        )


def _decorate_axes(
    ax: Axes, curve_type: CurveType, results: ResultTables, positive_classes: list[Any]
) -> Axes:
    if curve_type == "roc":
        ax.plot([0, 1], [0, 1], label="chance", **CHANCE_LINE_STYLE)
        ax.set(xlabel="False positive rate", ylabel="True positive rate")
    else:
        folds = _make_binary_problems(results, positive_classes).values()
        prevalences = [
            np.mean([is_positive for is_positive, _ in problems]) for problems in folds
        ]
        ax.axhline(float(np.mean(prevalences)), label="chance", **CHANCE_LINE_STYLE)
        ax.set(xlabel="Recall", ylabel="Precision")
    title = (
        f"Positive: {wrap_label(positive_classes[0])}"
        if len(positive_classes) == 1
        else "Mean of classes"
    )
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), title=title)
    add_legend(ax, "right")
    return ax
