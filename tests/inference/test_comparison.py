"""Comparison of estimators on identical splits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GroupShuffleSplit

from nested_decoder import NestedDecoder, NestedImageClassifier, NestedSearchCV, compare
from tests.support.cells import make_cells
from tests.support.reference import make_data


def make_estimators():
    return {
        "dummy": NestedSearchCV("dummy_classifier"),
        r"_$\svc$": NestedSearchCV("svc"),
    }


def test_comparison_table_has_group_and_mean_rows():
    data = make_data(4)
    comparison = compare(make_estimators(), *data)
    expected = NestedSearchCV("svc").fit(*data).results_
    table = comparison.table.loc[r"_$\svc$"]
    test_groups = (
        expected.predictions.groupby("outer_fold")["group"].first().astype(str)
    )
    assert list(table.index) == [*test_groups, "mean"]
    np.testing.assert_allclose(
        table, [*expected.test_scores.to_numpy(), expected.test_scores.mean()]
    )
    best_scores = (
        expected.validation_scores.groupby(["outer_fold", "screening_percentile", "C"])[
            "score"
        ]
        .mean()
        .groupby("outer_fold")
        .max()
    )
    assert comparison.validation_scores.tolist() == pytest.approx(
        [0.5, best_scores.mean()]
    )
    assert comparison.winner == r"_$\svc$"
    for ax in (comparison.plot_roc_curves(), comparison.plot_pr_curves()):
        ax.figure.canvas.draw()
        assert len(ax.get_legend().get_texts()) == 3


def test_compare_uses_identical_splits_with_unseeded_splitter(brain):
    splitter = GroupShuffleSplit(3, test_size=1)
    estimators = {"images": NestedDecoder(mask=brain.mask), "array": NestedSearchCV()}
    inputs = {"images": brain.imgs, "array": brain.X}
    results = compare(
        estimators,
        inputs,
        brain.labels,
        brain.groups,
        outer_cv=splitter,
        inner_cv=splitter,
    ).results
    pd.testing.assert_frame_equal(results["images"].splits, results["array"].splits)
    pd.testing.assert_frame_equal(
        results["images"].test_scores, results["array"].test_scores
    )
    assert not hasattr(estimators["array"], "results_")


def test_compare_scores_only_winner_on_holdout():
    X, y, groups = make_data()
    y = np.where(groups == 5, "a", y)
    y[-1] = "b"
    holdout_calls = []

    def score_and_record(estimator, X, y_true):
        if len(y_true) == 8 and (y_true == "b").sum() == 1:
            holdout_calls.append(estimator)
        return accuracy_score(y_true, estimator.predict(X))

    comparison = compare(
        make_estimators(), X, y, groups, holdout_groups=5, scoring=score_and_record
    )
    assert len(holdout_calls) == 1
    assert comparison.results["dummy"].holdout_predictions is None
    # The dummy would have the best hold-out accuracy, 7/8.
    assert comparison.holdout_scores["accuracy"].item() < 7 / 8


def test_compare_uses_default_splits_of_first_estimator():
    pytest.importorskip("timm")
    images, y, groups = make_cells(7, 2)
    estimators = {
        "cells": NestedImageClassifier("frequency"),
        "means": NestedSearchCV(),
    }
    inputs = {"cells": images, "means": np.array([[image.mean()] for image in images])}
    with pytest.raises(ValueError, match="differ in scoring"):
        compare(estimators, inputs, y, groups)
    comparison = compare(estimators, inputs, y, groups, scoring="roc_auc")
    assert len(comparison.table) == 2 * (7 + 1)
    assert comparison.winner == "means"


def test_compare_validates_all_estimators_before_fitting(monkeypatch):
    monkeypatch.setattr(
        "nested_decoder.estimators._base.run_plan",
        lambda *_, **__: pytest.fail("fitted"),
    )
    with pytest.raises(ValueError, match="Unknown estimator"):
        compare(make_estimators() | {"last": NestedSearchCV("scv")}, *make_data())
