"""Reference implementations in scikit-learn, and synthetic test data."""

import numpy as np
from sklearn.feature_selection import SelectPercentile
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

# At their default tolerances, these estimators terminate before the optimum.
CONVERGED_ESTIMATORS = {
    "svc": LinearSVC(tol=1e-10, max_iter=1_000_000, random_state=0),
    "logistic": LogisticRegression(solver="newton-cg", tol=1e-10, max_iter=1000),
    "ridge_classifier": RidgeClassifier(),
    "svc_l1": LinearSVC(penalty="l1", tol=1e-8, max_iter=1_000_000, random_state=0),
    "logistic_l1": LogisticRegression(
        l1_ratio=1, solver="liblinear", tol=1e-8, max_iter=100_000, random_state=0
    ),
}
L2_ESTIMATOR_NAMES = ["svc", "logistic", "ridge_classifier"]


def get_strength_name(name):
    return "alpha" if name == "ridge_classifier" else "C"


def make_data(n_groups=6, per_class=4, n_features=30, n_classes=2, effect=0.8, seed=0):
    rng = np.random.default_rng(seed)
    y = np.tile(np.repeat(np.arange(n_classes), per_class), n_groups)
    groups = np.repeat(np.arange(n_groups), n_classes * per_class)
    X = rng.normal(size=(len(y), n_features))
    X[:, :5] += effect * rng.normal(size=(n_classes, min(5, n_features)))[y]
    X = X * rng.uniform(0.5, 3, n_features) + rng.normal(size=n_features)
    return X, np.array(list("abcdefgh"))[y], groups


def score_macro_auc(estimator, X, y):
    scores = estimator.decision_function(X)
    if scores.ndim == 1:
        return roc_auc_score(y, scores)
    return roc_auc_score(y[:, None] == estimator.classes_, scores)


def make_reference_pipeline(estimator):
    steps = [("scale", StandardScaler()), ("screen", SelectPercentile())]
    return Pipeline([*steps, ("model", estimator)])


def compute_validation_scores(
    estimator, grid, percentiles, X, y, groups, scoring=score_macro_auc
):
    """Return the scores of ``GridSearchCV`` in 3 outer and 3 inner folds.

    The keys are (outer fold, inner fold, percentile, *grid values).
    """
    pipeline_grid = {"screen__percentile": percentiles}
    pipeline_grid |= {f"model__{name}": values for name, values in grid.items()}
    scores = {}
    for outer_fold, (train, _) in enumerate(GroupKFold(3).split(X, y, groups)):
        search = GridSearchCV(
            make_reference_pipeline(estimator),
            pipeline_grid,
            cv=GroupKFold(3),
            scoring=scoring,
            refit=False,
            error_score="raise",
        ).fit(X[train], y[train], groups=groups[train])
        for index, params in enumerate(search.cv_results_["params"]):
            for inner_fold in range(3):
                grid_values = (params[name] for name in pipeline_grid)
                key = (outer_fold, inner_fold, *grid_values)
                scores[key] = search.cv_results_[f"split{inner_fold}_test_score"][index]
    return scores


def compute_max_difference(results, expected):
    rows = results.validation_scores.itertuples(index=False, name=None)
    actual = {row[:-1]: row[-1] for row in rows}
    assert actual.keys() == expected.keys()
    return max(abs(actual[key] - expected[key]) for key in actual)
