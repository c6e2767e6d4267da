"""Tests of folds, metrics, chance and intervals with rare classes or few groups."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from nested_decoder import NestedSearchCV
from tests.support import nulls

SINGLE_CANDIDATE_PARAMS = {"param_grid": {"alpha": [1]}, "screening_percentile": None}


def make_plates(plate_counts, seed=0):
    """Return X, y and groups of plates with 5 controls and 4 samples of one compound.

    Compound ``i + 1`` occurs on ``plate_counts[i]`` plates.
    """
    rng = np.random.default_rng(seed)
    compounds = rng.permutation(1 + np.arange(len(plate_counts)).repeat(plate_counts))
    y = np.concatenate([[0] * 5 + [compound] * 4 for compound in compounds])
    X = rng.normal(size=(len(y), 8)) + 2 * np.eye(8)[y]
    return X, y, np.arange(len(y)) // 9


@given(st.lists(st.integers(2, 5), min_size=2, max_size=6), st.integers(0, 99))
def test_default_folds_accept_any_class_in_two_groups(plate_counts, seed):
    X, y, groups = make_plates(plate_counts, seed)
    results = (
        NestedSearchCV("ridge_classifier", **SINGLE_CANDIDATE_PARAMS)
        .fit(X, y, groups)
        .results_
    )
    assert sorted(results.predictions["sample"]) == list(range(len(y)))
    assert results.test_scores.notna().all(axis=None)


def test_default_fold_count_is_limited_by_positive_groups():
    X, y, groups = make_plates([3, 9])
    results = NestedSearchCV("ridge_classifier").fit(X, y == 1, groups).results_
    assert results.predictions.groupby("outer_fold")["y_true"].sum().tolist() == [4] * 3


def test_fit_rejects_class_in_single_group():
    with pytest.raises(ValueError, match=r"lacks the classes \[1\]"):
        NestedSearchCV().fit(*make_plates([1, 4, 4]))


def test_metrics_average_over_present_classes():
    results = NestedSearchCV(outer_cv=6).fit(*make_plates([3, 3, 3, 3])).results_
    for fold, table in results.predictions.groupby("outer_fold"):
        present_classes = np.unique(table["y_true"])
        assert len(present_classes) < 5
        expected = [
            roc_auc_score(table["y_true"] == label, table[f"decision_{label}"])
            for label in present_classes
        ]
        assert results.test_scores["roc_auc"][fold] == pytest.approx(np.mean(expected))
    assert len(results.plot_roc_curves().lines) == 6 + 1


def test_class_scores_match_sklearn():
    results = NestedSearchCV().fit(*make_plates([3, 3, 4])).results_
    table, scores = results.predictions, results.class_scores
    expected = precision_recall_fscore_support(table["y_true"], table["y_pred"])
    np.testing.assert_allclose(
        scores[["precision", "recall", "f1", "support"]].T, expected
    )
    assert scores["roc_auc"][2] == pytest.approx(
        roc_auc_score(table["y_true"] == 2, table["decision_2"])
    )


def test_chance_equals_constant_predictor_score():
    search = NestedSearchCV("dummy_classifier", outer_cv=9)
    summary = search.fit(*make_plates([3, 3, 3])).results_.summary().drop("precision")
    np.testing.assert_allclose(summary["chance"], summary["mean"])
    assert summary["chance"]["balanced_accuracy"] == 0.5


@pytest.mark.parametrize("effect", [1, 1.6])
def test_interval_covers_mean_score_with_few_subjects(effect):
    rows = []
    for seed in range(40):
        search, fit_args = nulls.simulate_few_subjects(
            np.random.default_rng(seed), effect
        )
        rows.append(search.fit(**fit_args).results_.summary().loc["roc_auc"])
    mean, _, low, high, _ = np.transpose(rows)
    assert np.mean((low <= mean.mean()) & (mean.mean() <= high)) >= 0.93
    assert np.median(high - low) < 0.65


def test_interval_of_perfect_folds_reflects_subject_count():
    search, fit_args = nulls.simulate_few_subjects(np.random.default_rng(0), 9)
    row = search.fit(**fit_args).results_.summary().loc["accuracy"]
    assert row["mean"] == row["approx_high"] == 1
    assert 0.7 < row["approx_low"] < 0.8
