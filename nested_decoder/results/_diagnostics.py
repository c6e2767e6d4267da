"""Diagnostics that detect common problems of an analysis and give advice."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nested_decoder.results._grid_edge import find_grid_edges
from nested_decoder.results._tables import ResultTables

_Finding = tuple[str, str, str]  # name, finding, advice

# A difference in validation score, as a fraction of _compute_score_scale.
_MAX_SELECTION_REGRET = 0.1
_GRID_STEP_RATIO = 1.7  # about the square root of a half-decade
_MAX_CRAMERS_V = 0.6
_MIN_GROUPS = 5
_MAX_OFFSET_FRACTION = 0.5
_MIN_OFFSET_FRACTION_FOR_ADVICE = 0.1
_MAX_DRIFT_FRACTION = 0.3
_MAX_EXPOSURE_RATIO = 1.5


def run_diagnostics(results: ResultTables) -> pd.DataFrame:
    """Check the analysis for common problems.

    Returns
    -------
    DataFrame
        One row per triggered diagnostic, with the columns ``name``, ``finding`` and
        ``advice``.
    """
    tuning_checks = _check_grid_edge, _check_selection_stability
    checks = (
        *(() if results.validation_scores.empty else tuning_checks),
        _check_group_confounding,
        _check_group_count,
        _check_group_offsets,
        _check_exposure,
        _check_drift,
    )
    rows = [finding for check in checks for finding in check(results)]
    return pd.DataFrame(rows, columns=["name", "finding", "advice"])


def compute_optimism(results: ResultTables) -> pd.DataFrame:
    """Compute how much the best validation score exceeds the test score.

    Returns
    -------
    DataFrame
        One row per outer fold, with the columns ``validation`` (the mean score of the
        best candidate), ``test`` and ``overstatement`` (their difference).
    """
    validation_scores = (
        compute_candidate_means(results.validation_scores)
        .groupby("outer_fold")["score"]
        .max()
    )
    test_scores = results.test_scores[results.scoring]
    return pd.DataFrame(
        {
            "validation": validation_scores,
            "test": test_scores,
            "overstatement": validation_scores - test_scores,
        }
    )


def compute_candidate_means(validation_scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row per outer fold and candidate, averaged over the inner folds."""
    table = validation_scores
    # Group by index, because parameter values may be None or of mixed types.
    candidate_index = table.groupby(["outer_fold", "inner_fold"]).cumcount()
    grouped = table.groupby([table["outer_fold"], candidate_index])
    means = grouped["score"].transform("mean")
    return table.assign(score=means)[table["inner_fold"] == 0].copy()


def align_grids(table: pd.DataFrame) -> pd.DataFrame:
    """Replace corresponding values of ``alpha`` in all outer folds with their median.

    The default lasso grid is scaled by the training target of each fold, so the folds
    have no value in common.
    """
    if "alpha" not in table or table["alpha"].dtype.kind != "f":
        return table
    fold_counts = table.groupby("alpha")["outer_fold"].nunique()
    if fold_counts.max() > 1 or table["outer_fold"].nunique() == 1:
        return table
    alphas = table["alpha"].sort_values()
    grid_indices = (alphas / alphas.shift() > _GRID_STEP_RATIO).cumsum()
    if grid_indices.groupby(table["outer_fold"]).nunique().sum() < len(fold_counts):
        return table  # the fold scales differ by more than one grid step
    medians = alphas.groupby(grid_indices).transform("median")
    return table.assign(alpha=medians.map(lambda alpha: float(f"{alpha:.2g}")))


def _compute_score_scale(results: ResultTables) -> float:
    """Return 1 for a bounded score, or the median of an error in the units of y."""
    if results.scoring.startswith("neg_"):
        return float(results.validation_scores["score"].abs().median()) or 1.0
    return 1.0


def _check_grid_edge(results: ResultTables) -> Iterator[_Finding]:
    means = compute_candidate_means(results.validation_scores)
    for edge in find_grid_edges(results, means, _compute_score_scale(results)):
        yield (
            "grid_edge",
            f"Most folds chose {edge.name} at the grid's edge, {edge.value:g}, where "
            f"the last step changed the score by {edge.gain:+.3f}.",
            f"Add {edge.direction} values of {edge.name}, and report that you did.",
        )


def _check_selection_stability(results: ResultTables) -> Iterator[_Finding]:
    param_names = list(results.best_params)
    if not param_names:
        return
    means = compute_candidate_means(align_grids(results.validation_scores))
    folds = means["outer_fold"]
    regrets = means.groupby("outer_fold")["score"].transform("max") - means["score"]
    # One key column, because a parameter may have the name of any other column.
    keys = [repr(row) for row in means[param_names].map(str).to_numpy().tolist()]
    candidates = pd.DataFrame({"key": keys, "fold": folds, "regret": regrets})
    winners = candidates.loc[regrets.groupby(folds).idxmin(), ["key", "fold"]]
    pairs = candidates.merge(winners, on="key", suffixes=("", "_of_winner"))
    mean_regret = pairs["regret"][pairs["fold"] != pairs["fold_of_winner"]].mean()
    if mean_regret > _MAX_SELECTION_REGRET * _compute_score_scale(results):
        yield (
            "unstable_choice",
            f"The folds disagree: one fold's winner validates {mean_regret:.3f} "
            "below the best in the others.",
            "Do not interpret the chosen values. Use more inner folds, a smaller grid, "
            "or bagging (cv).",
        )


def _check_group_confounding(results: ResultTables) -> Iterator[_Finding]:
    table = results.predictions.drop_duplicates("sample")
    if not results.classes or not results.settings.get("grouped", True):
        return
    counts = pd.crosstab(table["group"], table["y_true"]).to_numpy()
    is_present = counts > 0
    if min(counts.shape) < 2:
        return
    # One label per subject is a valid design if each class has enough subjects.
    if (is_present.sum(axis=1) == 1).all() and is_present.sum(
        axis=0
    ).min() >= _MIN_GROUPS:
        return
    expected_counts = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    chi2 = ((counts - expected_counts) ** 2 / expected_counts).sum()
    cramers_v = np.sqrt(chi2 / counts.sum() / (min(counts.shape) - 1))
    rarest_class = is_present.sum(axis=0).argmin()
    is_in_few_groups = is_present[:, rarest_class].sum() < min(
        _MIN_GROUPS, len(counts) / 2
    )
    if cramers_v > _MAX_CRAMERS_V or is_in_few_groups:
        yield (
            "class_confounded_with_groups",
            f"Class follows group (Cramér's V {cramers_v:.2f}); one class is in only "
            f"{is_present[:, rarest_class].sum()} of {len(counts)} groups.",
            "A model may learn the groups instead. Balance the classes within groups, "
            "or add groups; and confirm with permutation_test.",
        )


def _check_group_count(results: ResultTables) -> Iterator[_Finding]:
    group_count = results.predictions["group"].nunique()
    if group_count < _MIN_GROUPS:
        yield (
            "few_test_groups",
            f"Only {group_count} groups were tested.",
            "Precision comes from groups, not samples. Report each group's score, and "
            "add runs or donors.",
        )


def _check_group_offsets(results: ResultTables) -> Iterator[_Finding]:
    offset_fraction = results.settings.get("offset_share", 0)
    if offset_fraction > _MAX_OFFSET_FRACTION:
        is_balanced = results.settings.get("balanced_groups", True)
        yield (
            "group_offsets",
            f"Group offsets are {offset_fraction:.0%} of a typical feature's variance.",
            "Z-score each whole run beforehand"
            + (", or set standardize='group'." if is_balanced else "."),
        )


def advise_group_standardization(results: ResultTables) -> list[str]:
    """Return one paragraph if ``standardize="group"`` is likely to help, else none."""
    offset_fraction = results.settings.get("offset_share", 0)
    if (
        not results.settings.get("balanced_groups")
        or offset_fraction <= _MIN_OFFSET_FRACTION_FOR_ADVICE
    ):
        return []
    return [
        f"Tip: group offsets are {offset_fraction:.0%} of a typical feature's "
        "variance, and every group has about the same mix of labels, so "
        "standardize='group' (--standardize group) may score higher. It z-scores each "
        "test group with its own unlabeled samples, so the score then holds for a "
        "whole new group with that mix, not for a single new sample."
    ]


def _check_exposure(results: ResultTables) -> Iterator[_Finding]:
    exposure = results.settings.get("exposure")
    if exposure and exposure["ratio"] > _MAX_EXPOSURE_RATIO:
        yield (
            "exposure_differences",
            "For cells of the same class, {source} is at least {ratio:.1f} times as "
            "bright in {brightest} as in {dimmest}.".format(**exposure),
            "If exposure or staining differed, set normalize_by={column!r} "
            "(--normalize-by), with controls if the mix of classes varies.".format(
                **exposure
            ),
        )


def _check_drift(results: ResultTables) -> Iterator[_Finding]:
    drift_fraction = results.settings.get("drift_share", 0)
    if drift_fraction > _MAX_DRIFT_FRACTION:
        yield (
            "drift",
            f"A linear trend is {drift_fraction:.0%} of a typical feature's variance "
            "within groups.",
            "Detrend each whole run before you pick its volumes, or set high_pass.",
        )
