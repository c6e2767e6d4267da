"""Tests of nested cross-validation: splits, model selection and data leakage."""

import linecache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    LeaveOneGroupOut,
    PredefinedSplit,
    StratifiedKFold,
)
from sklearn.naive_bayes import GaussianNB

from nested_decoder import NestedSearchCV, compare_with_untuned
from nested_decoder._backends.linear.backend import LinearBackend
from tests.support import reference
from tests.support.reference import CONVERGED_ESTIMATORS, make_data

FOLDS = {"inner_cv": 3, "outer_cv": 3}
SMALL_SEARCH_PARAMS = {"screening_percentile": [10, 100], **FOLDS}


def fit_reference_model(params, X, y):
    model = reference.make_reference_pipeline(clone(CONVERGED_ESTIMATORS["svc"]))
    return model.set_params(
        screen__percentile=params["screening_percentile"], model__C=params["C"]
    ).fit(X, y)


@pytest.mark.parametrize("inner_cv", [2, 3])
def test_outer_scores_match_refit_of_best_candidate(inner_cv):
    X, y, groups = make_data(n_features=100)
    search = NestedSearchCV(
        "svc", {"C": [0.001, 0.1, 10]}, inner_cv=inner_cv, outer_cv=3
    ).fit(X, y, groups)
    results, scores = search.results_, []
    for fold, (train, test) in enumerate(GroupKFold(3).split(X, y, groups)):
        table = results.validation_scores.query("outer_fold == @fold")
        mean_scores = (
            table.groupby(["screening_percentile", "C"])["score"].mean().round(10)
        )
        assert tuple(results.best_params.loc[fold]) == mean_scores.idxmax()
        model = fit_reference_model(results.best_params.loc[fold], X[train], y[train])
        fold_predictions = results.predictions.query("outer_fold == @fold")
        assert fold_predictions["sample"].tolist() == test.tolist()
        assert fold_predictions["group"].tolist() == groups[test].tolist()
        assert fold_predictions["y_pred"].tolist() == model.predict(X[test]).tolist()
        np.testing.assert_allclose(
            fold_predictions["decision"], model.decision_function(X[test]), atol=1e-5
        )
        scores.append(reference.score_macro_auc(model, X[test], y[test]))
    np.testing.assert_allclose(results.test_scores["roc_auc"], scores)
    summary = (
        f"Mean ± std test score (roc_auc): {np.mean(scores):.3f} ± {np.std(scores):.3f}"
    )
    assert summary in str(results)
    expected = fit_reference_model(search.best_params_, X, y).decision_function(X)
    np.testing.assert_allclose(search.decision_function(X), expected, atol=1e-5)


def test_bagging_averages_models_of_cv_folds():
    X, y, groups = make_data(n_groups=9, n_features=100)
    search = NestedSearchCV("svc", {"C": [0.1]}, screening_percentile=20, cv=2, **FOLDS)
    results = search.fit(X, y, groups).results_

    def compute_bagged_decision(train, test):
        bags = [
            train[bag] for bag, _ in GroupKFold(2).split(train, groups=groups[train])
        ]
        models = [
            fit_reference_model(search.best_params_, X[bag], y[bag]) for bag in bags
        ]
        return np.mean([model.decision_function(X[test]) for model in models], axis=0)

    train, test = next(GroupKFold(3).split(X, y, groups))
    decision = results.predictions.query("outer_fold == 0")["decision"]
    np.testing.assert_allclose(
        decision, compute_bagged_decision(train, test), atol=1e-5
    )
    inner_train, validation = (
        train[indices]
        for indices in next(GroupKFold(3).split(train, groups=groups[train]))
    )
    expected = reference.roc_auc_score(
        y[validation], compute_bagged_decision(inner_train, validation)
    )
    assert results.validation_scores["score"][0] == pytest.approx(expected)
    all_rows = np.arange(len(y))
    np.testing.assert_allclose(
        search.decision_function(X),
        compute_bagged_decision(all_rows, all_rows),
        atol=1e-5,
    )
    np.testing.assert_allclose(
        X @ search.coef_[0] + search.intercept_, search.decision_function(X)
    )


@pytest.mark.parametrize("estimator", [*CONVERGED_ESTIMATORS, GaussianNB()], ids=str)
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), fold=st.integers(0, 2), cv=st.sampled_from([None, 2]))
def test_selection_ignores_outer_test_fold(estimator, seed, fold, cv):
    X, y, groups = make_data(n_features=250, seed=seed)
    search = NestedSearchCV(estimator, standardize=True, cv=cv, **SMALL_SEARCH_PARAMS)
    original_results = search.fit(X, y, groups).results_
    fold_predictions = original_results.predictions.query("outer_fold == @fold")
    test = fold_predictions["sample"].to_numpy()
    rng, X, y = np.random.default_rng(seed), X.copy(), y.copy()
    y[test] = rng.permutation(y[test])
    X[test] = 50 * rng.normal(size=X[test].shape) + 500 * (y[test] == "a")[:, None]
    perturbed_results = search.fit(X, y, groups).results_
    original_scores, perturbed_scores = (
        results.validation_scores.set_index("outer_fold").loc[fold]
        for results in (original_results, perturbed_results)
    )
    pd.testing.assert_frame_equal(original_scores, perturbed_scores, check_exact=True)
    assert original_results.best_params.loc[fold].equals(
        perturbed_results.best_params.loc[fold]
    )
    assert not original_results.predictions.equals(perturbed_results.predictions)


@pytest.mark.parametrize(
    "estimator", ["svc", "logistic_l1", RidgeClassifier()], ids=str
)
def test_holdout_affects_only_holdout_results(estimator):
    X, y, groups = make_data(n_groups=8)
    is_holdout = groups >= 6
    search = NestedSearchCV(estimator, standardize=True, **SMALL_SEARCH_PARAMS)
    with_holdout = clone(search).fit(X, y, groups, holdout_groups=[6, 7])
    without_holdout = clone(search).fit(
        X[~is_holdout], y[~is_holdout], groups[~is_holdout]
    )
    for table_name in (
        "validation_scores",
        "test_scores",
        "predictions",
        "final_validation_scores",
    ):
        pd.testing.assert_frame_equal(
            getattr(with_holdout.results_, table_name),
            getattr(without_holdout.results_, table_name),
        )
    np.testing.assert_allclose(with_holdout.coef_, without_holdout.coef_)
    assert with_holdout.results_.holdout_scores["roc_auc"].item() == pytest.approx(
        without_holdout.score(X[is_holdout], y[is_holdout])
    )
    table = with_holdout.results_.holdout_predictions
    assert table["sample"].tolist() == np.flatnonzero(is_holdout).tolist()
    np.testing.assert_allclose(
        table["decision"], without_holdout.decision_function(X[is_holdout])
    )
    assert without_holdout.results_.holdout_scores is None


@pytest.mark.parametrize("one_sample_per_group", [False, True])
def test_mean_score_equals_chance_on_noise(one_sample_per_group):
    scores, best_validation_scores = [], []
    for seed in range(20):
        X, y, groups = make_data(n_features=400, effect=0, seed=seed)
        groups = np.arange(len(y)) if one_sample_per_group else groups
        results = NestedSearchCV(**FOLDS).fit(X, y, groups).results_
        scores.append(results.mean_score)
        best_validation_scores.append(
            results.validation_scores.groupby(
                ["outer_fold", "screening_percentile", "shrinkage"]
            )["score"]
            .mean()
            .groupby("outer_fold")
            .max()
            .mean()
        )
    assert abs(np.mean(scores) - 0.5) < 0.06
    assert np.mean(best_validation_scores) > np.mean(scores) + 0.05


@pytest.mark.parametrize(
    ("name", "simplest_params"),
    [("svc", {"C": 0.1}), ("ridge_classifier", {"alpha": 10})],
)
def test_selection_breaks_ties_by_simplest_candidate(name, simplest_params):
    X, y, groups = make_data()
    X += 50 * (y == "a")[:, None]
    grid = {key: [1, 10, 0.1] for key in simplest_params}
    search = NestedSearchCV(name, grid, screening_percentile=[50, 10, 100]).fit(
        X, y, groups
    )
    assert search.best_params_ == {"screening_percentile": 10, **simplest_params}


def test_dispatch_merges_identical_training_sets(monkeypatch):
    recorded_jobs, original_run = [], LinearBackend.run

    def record_jobs(self, jobs, runner):
        recorded_jobs.extend(jobs)
        return original_run(self, jobs, runner)

    monkeypatch.setattr(LinearBackend, "run", record_jobs)
    splitter = LeaveOneGroupOut()
    NestedSearchCV(inner_cv=splitter, outer_cv=splitter).fit(*make_data(n_groups=5))
    assert (
        len(recorded_jobs)
        == len({job.train.rows.tobytes() for job in recorded_jobs})
        == 10 + 5 + 1
    )
    assert not any(
        np.isin(job.test_rows, job.train.rows).any() for job in recorded_jobs
    )


@pytest.mark.parametrize(
    ("group_count", "outer_fold_count", "inner_fold_count"),
    [(3, 3, 2), (5, 5, 4), (12, 5, 4)],
)
def test_default_folds_use_at_most_five_splits(
    group_count, outer_fold_count, inner_fold_count
):
    table = NestedSearchCV().fit(*make_data(group_count)).results_.validation_scores
    assert (table["outer_fold"].nunique(), table["inner_fold"].nunique()) == (
        outer_fold_count,
        inner_fold_count,
    )


def test_default_folds_stratify_single_class_groups():
    X, y, _ = make_data(n_groups=4)
    subjects = np.arange(len(y)) // 4
    table = NestedSearchCV().fit(X, y, subjects).results_.predictions
    assert table.groupby("outer_fold")["y_true"].nunique().tolist() == [2] * 4


@pytest.mark.parametrize(
    "split_format", ["pair", "list", "masks", "predefined", "generator"]
)
def test_inner_cv_accepts_single_split_of_row_indices(split_format):
    X, y, groups = make_data(n_groups=12)
    pair = np.flatnonzero(groups < 10), np.flatnonzero(groups >= 10)
    inner_cv = {
        "pair": pair,
        "list": [pair],
        "masks": [(groups < 10, groups >= 10)],
        "predefined": PredefinedSplit(np.where(groups < 10, -1, 0)),
        "generator": iter([pair]),
    }[split_format]
    results = (
        NestedSearchCV("svc", inner_cv=inner_cv, outer_cv=3).fit(X, y, groups).results_
    )
    assert set(results.splits.query("role == 'validate'")["group"]) == {10, 11}
    assert set(results.validation_scores["inner_fold"]) == {0}
    for _, row in results.final_validation_scores.iloc[::9].iterrows():
        model = fit_reference_model(row, X[pair[0]], y[pair[0]])
        assert row["score"] == pytest.approx(
            reference.score_macro_auc(model, X[pair[1]], y[pair[1]])
        )


def test_fit_accepts_group_shuffle_split():
    X, y, groups = make_data()
    search = NestedSearchCV(
        inner_cv=GroupShuffleSplit(1, random_state=0),
        outer_cv=GroupShuffleSplit(4, test_size=2, random_state=0),
    )
    assert len(search.fit(X, y, groups).results_.predictions) == 4 * 2 * 8


def test_fit_accepts_stratified_kfold_without_groups():
    X, y, _ = make_data()
    search = NestedSearchCV(inner_cv=StratifiedKFold(2), outer_cv=StratifiedKFold(3))
    assert sorted(search.fit(X, y).results_.predictions["sample"]) == list(
        range(len(y))
    )


@pytest.mark.parametrize("estimator", ["svc", "logistic_l1", GaussianNB()], ids=str)
def test_fit_is_invariant_to_n_jobs(estimator):
    data = make_data(n_features=11_000)
    search = NestedSearchCV(estimator, **SMALL_SEARCH_PARAMS)
    serial, parallel = (
        search.set_params(n_jobs=n_jobs).fit(*data).results_ for n_jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(serial.validation_scores, parallel.validation_scores)
    pd.testing.assert_frame_equal(serial.predictions, parallel.predictions)


@pytest.mark.parametrize("estimator", ["svc", LogisticRegression()], ids=str)
def test_run_plan_warning_points_at_caller_of_fit(estimator):
    search = NestedSearchCV(estimator, estimator_args={"max_iter": 1}, **FOLDS)
    with pytest.warns(ConvergenceWarning) as caught_warnings:
        search.fit(*make_data())
    source_lines = {
        (warning.filename, linecache.getline(warning.filename, warning.lineno).strip())
        for warning in caught_warnings
    }
    assert source_lines == {(__file__, "search.fit(*make_data())")}


def test_compare_with_untuned_warning_points_at_caller():
    search = NestedSearchCV(estimator_args={"max_iter": 1}, **FOLDS)
    with pytest.warns(ConvergenceWarning) as caught_warnings:
        compare_with_untuned(search, *make_data())
    assert {warning.filename for warning in caught_warnings} == {__file__}


def test_progress_bar_requires_verbose(capsys):
    NestedSearchCV(**FOLDS).fit(*make_data())
    assert capsys.readouterr() == ("", "")
    NestedSearchCV(verbose=1, **FOLDS).fit(*make_data())
    assert "100%" in capsys.readouterr().err


def test_default_inner_folds_reuse_outer_folds():
    X, y, groups = make_data(n_groups=13)
    arguments = {"groups": groups, "holdout_groups": 12}
    search = NestedSearchCV()
    assert "on 16 distinct training sets" in search.dry_run(X, y, **arguments)
    results = search.fit(X, y, **arguments).results_
    assert "inner folds (the other outer folds)" in results.methods()
    rows = np.flatnonzero(groups < 12)
    outer_splits = list(GroupKFold(5).split(rows, groups=groups[rows]))
    expected = NestedSearchCV(inner_cv=outer_splits).fit(X, y, **arguments).results_
    assert results.splits.equals(expected.splits)
    assert results.validation_scores.equals(expected.validation_scores)


@pytest.mark.parametrize("case", ["three_folds", "overlap", "rare_class"])
def test_default_inner_folds_split_anew_if_reuse_is_invalid(case):
    X, y, groups = make_data(n_groups=10, n_classes=3)
    outer_cv = {"three_folds": 3, "overlap": GroupShuffleSplit(5, random_state=0)}.get(
        case
    )
    if case == "rare_class":
        y[(y == "c") & (groups > 1)] = "a"
    results = NestedSearchCV(outer_cv=outer_cv).fit(X, y, groups).results_
    assert "GroupKFold" in results.settings["inner_cv"]
