"""Feature statistics and screening, compared with scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import SelectPercentile, f_classif

from nested_decoder._backends.arrays.ranking import rank_features
from nested_decoder._backends.moments import Moments
from nested_decoder._backends.protocol import TrainingSet
from nested_decoder.estimators._grid import make_screening
from tests.support.reference import make_data


@given(
    per_class=st.sampled_from([1, 5]),
    n_classes=st.integers(2, 4),
    offset=st.sampled_from([0, 1e8]),
    seed=st.integers(0, 1000),
)
def test_compute_statistics_matches_training_rows(per_class, n_classes, offset, seed):
    X, y, groups = make_data(6, per_class, 12, n_classes, seed=seed)
    labels = np.unique(y, return_inverse=True)[1]
    row_sets = [np.flatnonzero(groups != group) for group in range(3)]
    row_sets.append(np.sort(np.r_[row_sets[0], np.flatnonzero(groups == 4)]))
    training_sets = [TrainingSet(rows, labels[rows]) for rows in row_sets]
    moments = Moments(X + offset, training_sets)
    for train in training_sets:
        stats, X_train = moments.compute_statistics(train), X[train.rows]
        np.testing.assert_allclose(stats.mean - offset, X_train.mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(stats.scale, X_train.std(axis=0), rtol=1e-6)
        variance_ratio = stats.relevance / (1 - stats.relevance)
        f_scores = variance_ratio * (len(X_train) - n_classes) / (n_classes - 1)
        np.testing.assert_allclose(
            f_scores, f_classif(X_train, train.labels)[0], atol=1e-4
        )


@given(
    n_features=st.integers(2, 1200),
    percentile=st.one_of(st.integers(1, 100), st.sampled_from([0.5, 12.5, 33.3])),
)
def test_rank_features_matches_select_percentile(n_features, percentile):
    scores = np.random.default_rng(n_features).uniform(1, 2, n_features)
    selector = SelectPercentile(lambda X, y: scores, percentile=percentile)
    expected = selector.fit(np.zeros((2, n_features)), [0, 1]).get_support(indices=True)
    feature_counts = make_screening(
        percentile, None, enabled_by_default=True
    ).count_features(n_features, None)
    np.testing.assert_array_equal(rank_features(scores, feature_counts), expected)


@pytest.mark.parametrize("n_features", [10, 5000])
def test_rank_features_breaks_ties_by_index(n_features):
    np.testing.assert_array_equal(
        rank_features(np.ones(n_features), [2, 5]), np.arange(5)
    )
