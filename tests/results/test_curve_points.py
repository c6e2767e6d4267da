import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve, roc_curve

from nested_decoder.results._curve_points import compute_pr_points, compute_roc_points

# The integers produce ties.
SCORES = st.integers(-2, 2).map(float) | st.floats(-1e6, 1e6)
SCORE_LISTS = st.lists(SCORES, min_size=1, max_size=30)


@pytest.mark.parametrize(
    ("compute_points", "compute_expected"),
    [(compute_roc_points, roc_curve), (compute_pr_points, precision_recall_curve)],
)
@given(positive_scores=SCORE_LISTS, negative_scores=SCORE_LISTS)
def test_curve_points_equal_scikit_learn(
    compute_points, compute_expected, positive_scores, negative_scores
):
    scores = np.array(positive_scores + negative_scores)
    is_positive = np.arange(len(scores)) < len(positive_scores)
    np.testing.assert_array_equal(
        compute_points(is_positive, scores), compute_expected(is_positive, scores)[:2]
    )


@pytest.mark.parametrize("compute_points", [compute_roc_points, compute_pr_points])
@pytest.mark.parametrize("score", [np.nan, np.inf])
def test_curve_points_refuse_non_finite_scores(compute_points, score):
    with pytest.raises(ValueError, match="finite scores"):
        compute_points(np.array([True, False]), np.array([0, score]))
