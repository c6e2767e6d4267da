"""The scikit-learn interface of NestedSearchCV, and its use of estimator objects."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from nested_decoder import NestedSearchCV
from tests.support import reference
from tests.support.reference import make_data

CV_PARAMS = {"inner_cv": 3, "outer_cv": 3}
UNGROUPED_PARAMS = {
    "inner_cv": StratifiedKFold(2),
    "outer_cv": StratifiedKFold(2),
    "scoring": "accuracy",
}
CLASSIFIER_XFAIL_CHECKS = {
    "check_fit2d_1feature": "One class has too few samples to be in every inner "
    "training set, which raises an error before the features are validated."
}
REGRESSOR_XFAIL_CHECKS = {
    "check_regressors_train": "It expects a score above 0.5, but the scorer is "
    "neg_mean_squared_error."
}


@parametrize_with_checks(
    [
        NestedSearchCV(
            "svc", {"C": [0.1, 1]}, screening_percentile=[50, 100], **UNGROUPED_PARAMS
        ),
        NestedSearchCV(
            "logistic", {"C": [1]}, screening_percentile=100, **UNGROUPED_PARAMS
        ),
        NestedSearchCV(
            "ridge",
            inner_cv=KFold(2),
            outer_cv=KFold(2),
            scoring="neg_mean_squared_error",
        ),
        NestedSearchCV(
            LogisticRegression(max_iter=1000), {"C": [0.1, 1]}, **UNGROUPED_PARAMS
        ),
    ],
    expected_failed_checks=lambda estimator: (
        CLASSIFIER_XFAIL_CHECKS if is_classifier(estimator) else REGRESSOR_XFAIL_CHECKS
    ),
    xfail_strict=True,
)
def test_search_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (KNeighborsClassifier(), {"n_neighbors": [1, 5]}),
        (SVC(), {"C": [0.1, 10]}),
        (GaussianNB(), {"var_smoothing": [1e-9, 1]}),
        (RandomForestClassifier(3, random_state=0), {"max_depth": [2]}),
    ],
)
def test_classifier_object_matches_grid_search(estimator, grid):
    data = make_data()
    search = NestedSearchCV(
        estimator, grid, screening_percentile=[20, 100], standardize=True, **CV_PARAMS
    )
    expected = reference.compute_validation_scores(
        estimator, grid, [20, 100], *data, "roc_auc"
    )
    assert (
        reference.compute_max_difference(search.fit(*data).results_, expected) < 1e-12
    )


def test_pipeline_receives_unmodified_dataframe():
    X, y, groups = make_data(n_features=3)
    table = pd.DataFrame(X, columns=list("uvw"), index=np.arange(len(y))[::-1] * 3)
    table["site"] = np.where(groups % 2, "north", "south")
    table.iloc[::7, 0] = np.nan
    transformer = make_column_transformer(
        (SimpleImputer(), list("uvw")),
        (OneHotEncoder(handle_unknown="ignore"), ["site"]),
    )
    pipeline = make_pipeline(transformer, LogisticRegression())
    search = NestedSearchCV(pipeline, {"logisticregression__C": [0.1, 1]}).fit(
        table, y, groups
    )
    expected = clone(pipeline).set_params(**search.best_params_).fit(table, y)
    np.testing.assert_allclose(
        search.predict_proba(table), expected.predict_proba(table)
    )
    np.testing.assert_allclose(search.best_estimator_[-1].coef_, expected[-1].coef_)
    assert list(search.best_params_) == ["logisticregression__C"]


def test_param_grid_replaces_pipeline_steps_with_clones():
    steps = [GaussianNB(), SVC()]
    grid = [{"model": steps[:1]}, {"model": steps[1:], "model__C": [1, 2]}]
    pipeline = Pipeline([("scale", StandardScaler()), ("model", RidgeClassifier())])
    search = NestedSearchCV(pipeline, grid, **CV_PARAMS).fit(*make_data())
    assert set(search.results_.validation_scores["model"]) == {"GaussianNB()", "SVC()"}
    assert not any(hasattr(step, "classes_") for step in steps)
    assert steps[1].C == 1


def test_estimator_object_accepts_sparse_input():
    X, y, groups = make_data()
    dense_search, sparse_search = (
        NestedSearchCV(LogisticRegression(tol=1e-8, max_iter=999)).fit(
            matrix, y, groups
        )
        for matrix in (X, sparse.coo_array(X))
    )
    np.testing.assert_allclose(dense_search.coef_, sparse_search.coef_, atol=1e-4)


def test_coef_is_none_for_one_vs_one_classifier():
    multiclass_data = make_data(n_classes=3)
    assert NestedSearchCV(SVC(kernel="linear")).fit(*multiclass_data).coef_ is None
    assert NestedSearchCV(SVC(kernel="linear")).fit(*make_data()).coef_.shape == (1, 30)


def test_screening_n_features_sets_feature_count():
    search = NestedSearchCV(screening_n_features=[3, 7]).fit(*make_data())
    assert set(search.results_.validation_scores["screening_n_features"]) == {3, 7}
    assert np.count_nonzero(search.coef_) == search.best_params_["screening_n_features"]


def test_group_standardization_matches_manual_zscore():
    X, y, groups = make_data()
    X_scaled = (
        pd.DataFrame(X)
        .groupby(groups)
        .transform(lambda column: (column - column.mean()) / column.std(ddof=0))
        .to_numpy()
    )
    X_shifted = X * (1 + groups[:, None]) + 100 * groups[:, None]
    search = NestedSearchCV(standardize="group").fit(X_shifted, y, groups)
    reference_search = NestedSearchCV(standardize=False).fit(X_scaled, y, groups)
    np.testing.assert_allclose(
        search.decision_function(X, groups),
        reference_search.decision_function(X_scaled),
    )
    assert "unlabelled" in str(search.results_)
    with pytest.raises(ValueError, match="needs groups="):
        search.predict(X)
    with pytest.raises(ValueError, match="groups of one sample"):
        search.predict(X[:1], groups[:1])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("estimator", ["svc", RidgeClassifier(copy_X=False)], ids=str)
def test_fit_and_predict_do_not_modify_input(order, estimator):
    X, y, groups = make_data(n_features=300)
    X_input = np.array(X, order=order)
    NestedSearchCV(estimator).fit(X_input, y, groups).predict(X_input)
    np.testing.assert_array_equal(X_input, X)


def test_failed_refit_preserves_previous_model():
    X, y, groups = make_data()
    search = NestedSearchCV().fit(X, y, groups)
    expected = search.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        search.fit(X[:, :4] * np.nan, y, groups)
    np.testing.assert_array_equal(search.predict(X), expected)
