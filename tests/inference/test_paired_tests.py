"""Paired tests of a ``Comparison``, and the comparison with an untuned model."""

import numpy as np
import pytest
from scipy import stats

from nested_decoder import (
    NestedSearchCV,
    compare,
    compare_with_untuned,
)
from tests.support.reference import make_data


def test_paired_tests_apply_nadeau_bengio_and_holm_corrections():
    names = ("svc", "dummy_classifier", "ridge_classifier")
    comparison = compare({name: NestedSearchCV(name) for name in names}, *make_data(10))
    table, raw_pvalues = comparison.paired_tests(), []
    for pair in table.itertuples():
        first_scores, second_scores = (
            comparison.results[name].test_scores["roc_auc"]
            for name in (pair.first, pair.second)
        )
        t_statistic = stats.ttest_rel(first_scores, second_scores).statistic * np.sqrt(
            (1 / 5) / (1 / 5 + 1 / 4)
        )
        raw_pvalues.append(2 * stats.t.sf(abs(t_statistic), 4))
        assert pair.difference == pytest.approx((first_scores - second_scores).mean())
    min_pvalue, median_pvalue, max_pvalue = np.sort(raw_pvalues)
    expected = np.minimum(
        np.maximum.accumulate([3 * min_pvalue, 2 * median_pvalue, max_pvalue]), 1
    )
    np.testing.assert_allclose(np.sort(table["pvalue"]), expected)


@pytest.mark.parametrize(
    ("grid", "untuned_grid"),
    [(None, {"shrinkage": [0.5]}), ({"C": [0.01, 1]}, {"C": [1]})],
)
def test_compare_with_untuned_matches_default_fit_and_optimism(grid, untuned_grid):
    data = make_data(10, n_features=800, effect=1.5)
    comparison = compare_with_untuned(NestedSearchCV(param_grid=grid), *data)
    untuned_results = (
        NestedSearchCV(param_grid=untuned_grid, screening_percentile=100)
        .fit(*data)
        .results_
    )
    assert comparison.results["untuned"].mean_score == untuned_results.mean_score
    tuned_results = comparison.results["tuned"]
    np.testing.assert_allclose(
        comparison.plot_test_scores().lines[-1].get_ydata(),
        [untuned_results.mean_score, tuned_results.mean_score],
    )
    assert tuned_results.optimism()["overstatement"].mean() == pytest.approx(
        comparison.validation_scores["tuned"] - tuned_results.mean_score
    )
