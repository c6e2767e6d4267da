import numpy as np
import pandas as pd
import pytest

from nested_decoder import NestedSearchCV, load_estimator
from tests.support.reference import make_data

X, y, groups = make_data()
SITES = pd.DataFrame(
    {"age": np.arange(48.0) % 7, "site": np.resize(["Oslo", "Rome", "Bern"], 48)}
)


def fit_search(confounds):
    search = NestedSearchCV(screening_percentile=100, outer_cv=3, inner_cv=2)
    return search.fit(X, y, groups, confounds=confounds)


def test_categorical_confounds_match_indicator_columns(tmp_path):
    indicators = pd.get_dummies(SITES)
    search, expected = fit_search(SITES), fit_search(indicators)
    pd.testing.assert_frame_equal(
        search.results_.predictions, expected.results_.predictions
    )
    assert "site=Bern" in search.results_.methods()
    search.save(tmp_path / "model")
    # The new samples lack one site, and have an unseen one.
    new_sites = SITES[:2].assign(site=["Oslo", "Lima"])
    np.testing.assert_allclose(
        load_estimator(tmp_path / "model").decision_function(
            X[:2], confounds=new_sites
        ),
        expected.decision_function(
            X[:2], confounds=indicators[:2].assign(site_Rome=False)
        ),
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["Oslo", None], "missing values"),
        (["Oslo", "oslo"], "differ only in letter case"),
        (["31", "45", "unknown"], r"astype\(float\)"),
        ([f"sub-{index}" for index in range(48)], "mostly distinct"),
    ],
)
def test_categorical_confounds_reject_ambiguous_values(values, message):
    with pytest.raises(ValueError, match=message):
        fit_search(SITES.assign(site=np.resize(values, 48)))
