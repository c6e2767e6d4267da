"""Imputation inside the folds, and feature importances."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nested_decoder import (
    LinearPredictor,
    NestedImageClassifier,
    NestedSearchCV,
    load_estimator,
)

Y, GROUPS = np.tile([0, 1], 60), np.repeat(np.arange(4), 30)


def make_table(missing_fraction=0.15):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 6)) + GROUPS[:, None]
    values[:, 2] += 2 * Y
    values[rng.random(values.shape) < missing_fraction] = np.nan
    return pd.DataFrame(values, columns=[f"Texture_{name}" for name in "abcdef"])


def test_search_imputes_with_means_of_each_training_set(tmp_path):
    X, cv = make_table(), GroupKFold(4)
    X_with_infinity = X.fillna({"Texture_a": np.inf, "Texture_b": -np.inf})
    search = NestedSearchCV(
        "ridge_classifier", {"alpha": [3.0]}, screening_percentile=None, outer_cv=cv
    ).fit(X_with_infinity, Y, GROUPS)
    reference = make_pipeline(SimpleImputer(), StandardScaler(), RidgeClassifier(3))
    np.testing.assert_allclose(
        search.results_.predictions.sort_values("sample")["decision"],
        cross_val_predict(
            reference, X, Y, groups=GROUPS, cv=cv, method="decision_function"
        ),
        atol=1e-6,
    )
    assert f"Imputed {X.isna().sum().sum()} missing" in search.results_.notes[0]
    assert "mean in each training set" in search.results_.methods()
    search.save(tmp_path / "search")
    LinearPredictor.from_estimator(search).save(tmp_path / "linear")
    expected = reference.fit(X, Y).decision_function(X)
    for name in ("search", "linear"):
        with pytest.warns(UserWarning, match="in 6 features"):
            decisions = load_estimator(tmp_path / name).decision_function(X)
        np.testing.assert_allclose(decisions, expected, atol=1e-6)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"estimator": "logistic_l1", "screening_percentile": None},
        {"estimator": LogisticRegression(), "standardize": True},
        pytest.param(
            {"standardize": "group"},
            # StandardScaler divides by the count of a column without values.
            marks=pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning"),
        ),
        {"normalize_by": "group"},
    ],
)
@pytest.mark.filterwarnings("ignore:Imputed")
def test_holdout_predictions_equal_predict_with_missing_values(params):
    X = make_table()
    X.loc[GROUPS < 3, "Texture_f"] = np.nan  # no training set has a value
    search = NestedSearchCV(**params).fit(X, Y, GROUPS, holdout_groups=[3])
    np.testing.assert_allclose(
        search.results_.holdout_predictions["decision"],
        search.decision_function(X[GROUPS == 3], GROUPS[GROUPS == 3]),
        atol=1e-6,
    )
    assert search.results_.mean_score > 0.7


def test_predict_imputes_feature_that_was_complete_in_training():
    X = make_table(0)
    search = NestedSearchCV().fit(X, Y, GROUPS)
    with pytest.warns(UserWarning, match=r"1 features: \['Texture_c'\]"):
        decisions = search.decision_function(X.assign(Texture_c=np.nan))
    expected = search.decision_function(X.assign(Texture_c=X["Texture_c"].mean()))
    np.testing.assert_allclose(decisions, expected)


@pytest.mark.filterwarnings("ignore:Imputed")
def test_image_classifier_imputes_cellprofiler_table(tmp_path):
    pytest.importorskip("timm")
    X = make_table()
    classifier = NestedImageClassifier("logistic_features", {"C": [1.0]})
    classifier.fit(X, Y, GROUPS, holdout_groups=[3]).save(tmp_path)
    np.testing.assert_allclose(
        classifier.results_.holdout_predictions["decision"],
        load_estimator(tmp_path).decision_function(X[GROUPS == 3]),
        atol=1e-6,
    )


def test_get_feature_importances_is_invariant_to_units(tmp_path):
    X = make_table(0)
    search = NestedSearchCV("logistic", screening_percentile=None).fit(X, Y, GROUPS)
    table = search.get_feature_importances().loc[X.columns]
    np.testing.assert_allclose(table["weight"], search.coef_[0] * X.std(ddof=0))
    decisions = pd.Series(search.decision_function(X))
    np.testing.assert_allclose(table["correlation"], X.corrwith(decisions))
    search.fit(X * [1e3, 1, 1e-3, 1, 1, 1], Y, GROUPS).save(tmp_path)
    rescaled = load_estimator(tmp_path).get_feature_importances()
    assert rescaled.index[0] == "Texture_c"
    assert rescaled["importance"].sum() == pytest.approx(1)
    np.testing.assert_allclose(rescaled.loc[X.columns], table, atol=1e-4)
    labels = search.plot_feature_importances(2).get_yticklabels()
    assert [label.get_text() for label in labels] == list(rescaled.index[:2])


def test_get_feature_importances_maps_screened_trees_to_columns():
    X = make_table(0).sub(GROUPS, axis=0)
    forest = RandomForestClassifier(10, random_state=0)
    search = NestedSearchCV(forest, screening_n_features=2).fit(X, Y, GROUPS)
    importances = search.get_feature_importances()["importance"]
    assert importances.index[0] == "Texture_c"
    assert np.count_nonzero(importances) == 2
    with pytest.raises(ValueError, match="permutation_importance"):
        NestedSearchCV(KNeighborsClassifier()).fit(
            X, Y, GROUPS
        ).get_feature_importances()
