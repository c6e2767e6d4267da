import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from scipy.stats import rankdata

from nested_decoder._utils.ranks import compute_ranks

ARRAYS = numpy_strategies.arrays(
    st.sampled_from([np.float32, np.float64]),
    numpy_strategies.array_shapes(max_dims=2, max_side=12),
    # The integers produce ties.
    elements=st.integers(-2, 2).map(float) | st.floats(width=32),
)


@pytest.mark.parametrize("ties", ["average", "max"])
@given(values=ARRAYS)
def test_compute_ranks_equals_scipy(ties, values):
    expected = rankdata(values, ties, axis=-1)
    np.testing.assert_array_equal(compute_ranks(values, ties), expected)


def test_compute_ranks_propagates_nan_within_a_row():
    ranks = compute_ranks(np.array([[2, np.nan, 1], [2, 2, 1]]))
    np.testing.assert_array_equal(ranks, [[np.nan] * 3, [2.5, 2.5, 1]])
