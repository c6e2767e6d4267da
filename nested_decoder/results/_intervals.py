"""Approximate intervals and tests over the outer folds."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special  # scipy.stats is several times slower to import

from nested_decoder._engine import metrics
from nested_decoder.results._chance import compute_chance
from nested_decoder.results._tables import (
    FINAL_FOLD,
    REFIT_FOLD,
    ResultTables,
    get_decision_columns,
)

# For each error metric: its optimum, and its squared coefficient of variation for one
# sample with a normally distributed residual.
_ERROR_METRICS = {
    "r2": (1.0, 4.0),
    "neg_mean_squared_error": (0.0, 2.0),
    "neg_mean_absolute_error": (0.0, np.pi / 2 - 1),
}


def summarize_scores(results: ResultTables, confidence: float = 0.95) -> pd.DataFrame:
    """Summarize the test scores of each metric over the outer folds.

    Folds on which a metric is undefined are excluded. The approximate interval is
    computed from the variance of the fold scores, with the Nadeau-Bengio correction
    because the training sets overlap. The number of test samples or subjects sets a
    lower bound on its width.

    Parameters
    ----------
    confidence : float, default=0.95
        The confidence level of the interval, strictly between 0 and 1.

    Returns
    -------
    DataFrame
        One row per metric, with the columns ``mean``, ``std``, ``approx_low``,
        ``approx_high`` and ``chance``.
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, got {confidence!r}.")
    rows = {}
    for metric, column in results.test_scores.items():
        scores = column.dropna()
        interval = _compute_interval(results, metric, scores.to_numpy(), confidence)
        chance = compute_chance(results, metric)
        rows[metric] = scores.mean(), scores.std(ddof=0), *interval, chance
    columns = ["mean", "std", "approx_low", "approx_high", "chance"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def _compute_interval(
    results: ResultTables, metric: str, scores: np.ndarray, confidence: float
) -> tuple[float, float]:
    columns = get_decision_columns(results.classes) or ["y_pred"]
    distinct_counts = results.predictions.groupby("outer_fold")[columns].nunique()
    if len(scores) < 2 or (not np.ptp(scores) and distinct_counts.max(axis=None) == 1):
        return np.nan, np.nan  # no interval for a model that ignores X
    mean, low, high, _ = compute_corrected_t_test(scores, results, confidence)
    z = special.ndtri((1 + confidence) / 2)  # the normal quantile
    standard_error = (high - mean) / z
    variance_inflation = 1 + len(scores) * _compute_test_train_ratio(results)
    max_sample_size = _count_independent_units(results, metric) / variance_inflation
    if metric.startswith(metrics.CLASSIFICATION_METRICS):
        return _compute_wilson_interval(mean, standard_error, max_sample_size, z)
    if metric == "correlation":
        low, high = _compute_wilson_interval(
            (mean + 1) / 2, standard_error / 2, max_sample_size, z
        )
        return 2 * low - 1, 2 * high - 1
    if metric in _ERROR_METRICS and (loss := _ERROR_METRICS[metric][0] - mean) > 0:
        # Errors are skewed, so the interval is symmetric in their logarithm.
        optimum, relative_variance = _ERROR_METRICS[metric]
        factor = np.exp(
            z * max(standard_error / loss, np.sqrt(relative_variance / max_sample_size))
        )
        return optimum - loss * factor, optimum - loss / factor
    return (low, high) if standard_error else (np.nan, np.nan)


def _count_independent_units(results: ResultTables, metric: str) -> float:
    """Count groups if each has one label, else samples, adjusted for imbalance."""
    table = results.predictions.drop_duplicates("sample")
    group_labels = table.drop_duplicates(["group", "y_true"])
    labels = (group_labels if group_labels["group"].is_unique else table)["y_true"]
    if not results.classes or metric == "accuracy":
        return len(labels)
    class_counts = labels.value_counts()
    return float(len(class_counts) ** 2 / (1 / class_counts).sum())


def _compute_wilson_interval(
    mean: float, standard_error: float, max_sample_size: float, z: float
) -> tuple[float, float]:
    """Compute the Wilson interval at the sample size that gives ``standard_error``."""
    variance = mean * (1 - mean)
    sample_size = (
        min(max_sample_size, variance / standard_error**2)
        if standard_error > 1e-12
        else max_sample_size
    )
    center = (sample_size * mean + z**2 / 2) / (sample_size + z**2)
    half_width = (
        z * np.sqrt(sample_size * max(variance, 0) + z**2 / 4) / (sample_size + z**2)
    )
    low, high = np.clip([center - half_width, center + half_width], 0, 1)
    return min(low, mean), max(high, mean)


def compute_corrected_t_test(
    scores: np.ndarray, results: ResultTables, confidence: float
) -> tuple[float, float, float, float]:
    """Return the mean of per-fold ``scores``, its limits and its two-sided p-value.

    The null hypothesis is a mean of 0. The variance has the Nadeau-Bengio correction.
    """
    mean, n_folds = float(scores.mean()), len(scores)
    if n_folds < 2:
        return mean, np.nan, np.nan, np.nan
    standard_error = np.sqrt(
        (1 / n_folds + _compute_test_train_ratio(results)) * scores.var(ddof=1)
    )
    # stdtr is the distribution function of Student's t, and stdtrit is its inverse.
    half_width = standard_error * special.stdtrit(n_folds - 1, (1 + confidence) / 2)
    t_statistic = (
        abs(mean) / standard_error if standard_error else np.inf if mean else 0.0
    )
    pvalue = float(2 * special.stdtr(n_folds - 1, -t_statistic))
    return mean, mean - half_width, mean + half_width, pvalue


def _compute_test_train_ratio(results: ResultTables) -> float:
    if "test_to_train" in results.settings:
        return float(results.settings["test_to_train"])
    # Format version 1 stores no sample counts, so count groups in splits.
    splits = results.splits
    roles = splits["role"][
        (splits["inner_fold"] == REFIT_FOLD) & (splits["outer_fold"] != FINAL_FOLD)
    ]
    return float((roles == "test").sum() / (roles == "train").sum())


def adjust_pvalues_holm(pvalues: np.ndarray) -> np.ndarray:
    order = np.argsort(pvalues)
    adjusted = np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(
        pvalues[order] * np.arange(len(order), 0, -1)
    )
    return np.minimum(adjusted, 1)
