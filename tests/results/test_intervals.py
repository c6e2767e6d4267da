"""Confidence intervals and chance levels of ``NestedResults.summary``."""

import numpy as np
from scipy import stats

from nested_decoder import (
    NestedSearchCV,
)
from tests.support.reference import make_data


def test_summary_reports_corrected_interval_and_chance():
    X, y, groups = make_data(8, effect=0.3)
    y = np.where(np.arange(len(y)) % 8 == 4, "a", y)
    results = NestedSearchCV(outer_cv=4, pos_label="b").fit(X, y, groups).results_
    summary, scores = results.summary(0.8), results.test_scores["roc_auc"].to_numpy()
    standard_error = np.sqrt((1 / 4 + 2 / 6) * scores.var(ddof=1))
    # The mean is z standard errors from each Wilson limit.
    z, mean = stats.norm.ppf(0.9), scores.mean()
    sample_size = mean * (1 - mean) / (standard_error * stats.t.ppf(0.9, 3) / z) ** 2
    sample_size = min(sample_size, 4 / (1 / 40 + 1 / 24) / (1 + 4 * 2 / 6))
    expected_interval = np.sort(
        np.roots(
            [sample_size + z**2, -2 * sample_size * mean - z**2, sample_size * mean**2]
        )
    )
    np.testing.assert_allclose(
        summary.loc["roc_auc"], [scores.mean(), scores.std(), *expected_interval, 0.5]
    )
    metrics = ["accuracy", "balanced_accuracy", "average_precision"]
    assert summary["chance"][metrics].tolist() == [5 / 8, 0.5, 3 / 8]


def test_summary_omits_interval_for_constant_predictor():
    summary = NestedSearchCV("dummy_classifier").fit(*make_data()).results_.summary()
    assert summary["approx_low"].isna().all()
