import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nested_decoder import NestedResults, NestedSearchCV, compare, permutation_test
from nested_decoder._engine.samples import FitInputs, check_samples
from nested_decoder.estimators._base import prepare_fit
from nested_decoder.inference._shuffles import make_shuffle
from tests.support.commands import run_command
from tests.support.reference import make_data

ALPHAS = [1000.0, 30.0, 1.0]
X, y, GROUPS = make_data(n_groups=5, per_class=6, effect=0.6)
IS_EVEN = np.arange(len(y)) % 2 == 0
MASKS = {"train_samples": IS_EVEN, "test_samples": ~IS_EVEN}


def make_search(**params):
    params = {"screening_percentile": None, "scoring": "accuracy"} | params
    return NestedSearchCV("ridge_classifier", {"alpha": ALPHAS}, **params)


def test_cross_decoding_matches_a_loop_in_scikit_learn():
    search = make_search().fit(X, y, GROUPS, **MASKS)
    predictions = search.results_.predictions
    assert sorted(predictions["sample"]) == list(np.flatnonzero(~IS_EVEN))

    def fit_reference(rows):
        return GridSearchCV(
            make_pipeline(StandardScaler(), RidgeClassifier()),
            {"ridgeclassifier__alpha": ALPHAS},
            cv=LeaveOneGroupOut(),
        ).fit(X[rows], y[rows], groups=GROUPS[rows])

    for group, table in predictions.groupby("group"):
        expected = fit_reference(IS_EVEN & (group != GROUPS))
        np.testing.assert_allclose(
            table["decision"], expected.decision_function(X[table["sample"]]), atol=1e-5
        )
    np.testing.assert_allclose(
        search.decision_function(X),
        fit_reference(IS_EVEN).decision_function(X),
        atol=1e-5,
    )
    assert "cross-decoding" in search.results_.methods()


@given(
    st.lists(st.sampled_from(["train", "test", "both"]), min_size=4, max_size=4),
    st.sampled_from([None, LeaveOneGroupOut()]),
)
def test_cross_decoding_plan_separates_groups_and_roles(roles, outer_cv):
    X, y, groups = make_data(n_groups=8)
    roles = np.array(["train", "train", "both", "test", *roles])[groups]
    is_even = np.arange(len(y)) % 2 == 0
    is_train = (roles == "train") | ((roles == "both") & is_even)
    inputs = FitInputs(X, y, groups, None, None, None, is_train, ~is_train)
    plan = prepare_fit(make_search(outer_cv=outer_cv), inputs).design.plan
    test_rows = np.concatenate([search.outer.test for search in plan.outer])
    assert sorted(test_rows) == list(np.flatnonzero(~is_train))
    for search in plan.outer:
        is_other_group = ~np.isin(groups, groups[search.outer.test])
        assert set(search.outer.train) == set(np.flatnonzero(is_train & is_other_group))
        for fold in search.inner:
            assert {*fold.train, *fold.test} == set(search.outer.train)


def test_cross_decoding_tests_a_single_group_without_a_spread():
    masks = {"train_samples": GROUPS < 4, "test_samples": GROUPS == 4}
    search = make_search().fit(X, y, GROUPS, **masks)
    results = search.results_
    assert results.mean_score == search.score(X[GROUPS == 4], y[GROUPS == 4])
    for text in (repr(results), results.methods(), search.report()):
        assert "± 0.000" not in text


def test_cross_decoding_without_groups_uses_the_splitter():
    search = make_search(outer_cv=StratifiedKFold(3), inner_cv=StratifiedKFold(2))
    predictions = search.fit(X, y, **MASKS).results_.predictions
    assert sorted(predictions["sample"]) == list(np.flatnonzero(~IS_EVEN))


def test_cross_decoding_scores_a_reversed_pattern_below_chance():
    X, y, groups = make_data(effect=2)
    is_even = np.arange(len(y)) % 2 == 0
    y = np.where(is_even == (y == "a"), "a", "b")
    masks = {"train_samples": is_even, "test_samples": ~is_even}
    result = permutation_test(make_search(), X, y, groups, **masks, n_permutations=19)
    assert result.score < 0.25
    assert result.pvalue > 0.9
    comparison = compare(
        {"a": make_search(), "b": make_search()}, X, y, groups, **masks
    )
    assert comparison.results["a"].mean_score == result.score


def test_shuffle_keeps_labels_within_train_and_test_samples():
    is_train, is_test = np.arange(len(y)) % 12 < 8, np.arange(len(y)) % 12 > 8
    inputs = FitInputs(X, y, GROUPS, None, None, None, is_train, is_test)
    samples = check_samples(len(y), inputs)
    shuffle = make_shuffle(samples, None, "samples", in_time_order=True)
    labels = shuffle.draw(np.random.default_rng(0))
    assert (labels != samples.labels).any()
    np.testing.assert_array_equal(labels[~is_train], samples.labels[~is_train])


def test_shuffle_moves_blocks_with_train_and_test_samples_whole():
    samples = check_samples(len(y), FitInputs(X, y, GROUPS, **MASKS))
    shuffle = make_shuffle(samples, None, "auto", in_time_order=True)
    labels = shuffle.draw(np.random.default_rng(0))
    assert (labels != samples.labels).any()
    np.testing.assert_array_equal(labels[IS_EVEN], labels[~IS_EVEN])


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"train_samples": y == "a", "test_samples": y == "b"}, r"classes \['b'\]"),
        ({"train_samples": IS_EVEN}, "requires both"),
        (MASKS | {"test_samples": [0, 1]}, "test_samples must be a boolean mask"),
        (MASKS | {"test_samples": GROUPS < 0}, "test_samples is False for all"),
    ],
)
def test_cross_decoding_rejects_invalid_masks(masks, message):
    with pytest.raises(ValueError, match=message):
        make_search().fit(X, y, GROUPS, **masks)


def test_table_command_cross_decodes_by_a_metadata_column(tmp_path):
    table = pd.DataFrame(X).add_prefix("feature_")
    table = table.assign(label=y, group=GROUPS, task=np.where(IS_EVEN, "see", "think"))
    table.to_csv(tmp_path / "table.csv", index=False)
    command = f"table {tmp_path}/table.csv --out {tmp_path}/out --train-on task=see"
    assert "['other']" in run_command(
        command, "--test-on", "task=other", expect_failure=True
    )
    run_command(command, "--test-on", "Task=think")
    predictions = NestedResults.load(tmp_path / "out").predictions
    assert set(predictions["task"]) == {"think"}


def test_two_groups_suffice_for_a_single_candidate(tmp_path):
    X, y, groups = make_data(n_groups=2, per_class=8)
    with pytest.raises(ValueError, match="at least 3 groups"):
        make_search().fit(X, y, groups)
    search = make_search().set_params(param_grid={"alpha": [30.0]})
    result = permutation_test(search, X, y, groups, scheme="samples", n_permutations=19)
    reference = make_pipeline(StandardScaler(), RidgeClassifier(30.0))
    expected = [
        reference.fit(X[groups != group], y[groups != group]).score(
            X[groups == group], y[groups == group]
        )
        for group in (0, 1)
    ]
    assert result.score == pytest.approx(np.mean(expected))
    result.estimator.save(tmp_path)
    results = NestedResults.load(tmp_path)
    assert "No parameter was tuned" in results.report()
    assert "few_test_groups" in repr(results)
    with pytest.raises(ValueError, match="allow none"):
        compare({"a": search, "b": search}, X, y, groups)
