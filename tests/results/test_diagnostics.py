"""True and false positives of ``NestedResults.diagnostics``."""

import numpy as np
import pytest
from sklearn.model_selection import GroupShuffleSplit

from nested_decoder import (
    NestedDecoder,
    NestedSearchCV,
)
from nested_decoder.datasets import simulate_fmri
from tests.support.reference import make_data


def fit_and_diagnose(estimator, *data):
    table = estimator.fit(*data).results_.diagnostics()
    assert table["advice"].str.len().gt(20).all()
    return set(table["name"])


@pytest.mark.parametrize("seed", range(8))
def test_diagnostics_are_empty_for_valid_analysis(seed):
    data = simulate_fmri((14, 14, 14), effect=0.7, random_state=seed)
    assert not fit_and_diagnose(
        NestedDecoder(mask=data.mask), data.imgs, data.labels, data.groups
    )
    X, y, _ = make_data(12, effect=1.5, seed=seed)
    assert not fit_and_diagnose(NestedSearchCV(), X, y, np.arange(len(y)) // 4)


@pytest.mark.parametrize("name", ["cost", "fold", "regret", "key"])
def test_diagnostics_ignore_parameter_names(name):
    search = NestedSearchCV(
        "svc", inner_cv=GroupShuffleSplit(1, test_size=1, random_state=0)
    )
    results = search.fit(*make_data(10, 3, 300, effect=0)).results_
    expected = results.diagnostics().set_index("name").loc["unstable_choice"]
    for table in (results.validation_scores, results.best_params):
        table.rename(columns={"C": name}, inplace=True)
    assert (
        results.diagnostics().set_index("name").loc["unstable_choice"].equals(expected)
    )


def test_diagnostics_detect_simulated_problems():
    X, y, groups = make_data(10, 10, 300, effect=1.2)
    rng, default_search = np.random.default_rng(0), NestedSearchCV()
    assert fit_and_diagnose(
        NestedSearchCV("svc", screening_percentile=[3, 80, 100]),
        *make_data(10, 10, 300, effect=1.5, seed=1),
    ) == {"grid_edge"}
    assert fit_and_diagnose(default_search, X, y, groups % 4) == {"few_test_groups"}
    X_shifted = X + 5 * rng.normal(size=(10, 300))[groups]
    assert "group_offsets" in fit_and_diagnose(default_search, X_shifted, y, groups)
    assert "group_offsets" not in fit_and_diagnose(
        NestedSearchCV(standardize="group"), X_shifted, y, groups
    )
    order = np.concatenate([20 * group + rng.permutation(20) for group in range(10)])
    X_drifting = X[order] + (np.arange(200) % 20)[:, None] * rng.normal(size=300)
    assert "drift" in fit_and_diagnose(default_search, X_drifting, y[order], groups)
    sample_mask = (y == np.where(groups % 2, "a", "b")) | (np.arange(200) % 10 == 0)
    assert "class_confounded_with_groups" in fit_and_diagnose(
        default_search, X[sample_mask], y[sample_mask], groups[sample_mask]
    )
    single_split_search = NestedSearchCV(
        "svc", inner_cv=GroupShuffleSplit(1, test_size=1, random_state=0)
    )
    assert "unstable_choice" in fit_and_diagnose(
        single_split_search, *make_data(10, 3, 300, effect=0)
    )


def test_grid_edge_detects_misplaced_grid_on_wide_data():
    data = make_data(10, 4, 2000, effect=1.0)
    misplaced_search = NestedSearchCV(
        "svc", {"C": [1, 10, 100]}, screening_percentile=100
    )
    assert "grid_edge" in fit_and_diagnose(misplaced_search, *data)
    assert "grid_edge" not in fit_and_diagnose(
        misplaced_search, *make_data(10, effect=9)
    )


def test_default_grids_contain_most_winners_on_haxby(haxby):
    data, is_inside = haxby("cat", "chair", "face"), []
    for estimator in ("lda", "svc", "logistic", "ridge_classifier"):
        search = NestedSearchCV(estimator, standardize="group", inner_cv=3)
        assert "grid_edge" not in fit_and_diagnose(search, data.X, data.y, data.groups)
        grids = search.results_.validation_scores.groupby("screening_percentile")
        for percentile, value in search.results_.best_params.to_numpy():
            values = grids.get_group(percentile)[
                search.results_.best_params.columns[-1]
            ]
            is_inside.append(values.min() < value < values.max())
    assert np.mean(is_inside) >= 0.7


def test_group_standardization_is_advised_only_if_applicable():
    X, y, groups = make_data(10, 10, 50)
    X_shifted = X + np.random.default_rng(0).normal(size=(10, 50))[groups]

    def is_advised(X, rows=slice(None), **params):
        search = NestedSearchCV(outer_cv=2, inner_cv=2, **params)
        text = str(search.fit(X[rows], y[rows], groups[rows]).results_)
        return "standardize='group' (--standardize group)" in text

    assert is_advised(X_shifted)
    assert not is_advised(X)
    assert not is_advised(X_shifted, standardize="group")
    is_majority = y == np.where(groups % 2, "a", "b")
    assert not is_advised(X_shifted, is_majority | (np.arange(200) % 10 == 0))
    page = NestedSearchCV().fit(X_shifted, y, groups).report()
    assert "not for a single new sample" in page
