"""Baselines: nested cross-validation loops that return their outer test scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from nilearn.decoding import Decoder
from nilearn.image import index_img
from sklearn import linear_model
from sklearn.base import BaseEstimator, TransformerMixin, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import SelectPercentile, f_classif, f_regression
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVC

MODELS = {
    "svc": LinearSVC(),
    "logistic": linear_model.LogisticRegression(),
    "ridge_classifier": linear_model.RidgeClassifier(),
    "svc_l1": LinearSVC(penalty="l1"),
    "logistic_l1": linear_model.LogisticRegression(l1_ratio=1, solver="liblinear"),
    "dummy_classifier": DummyClassifier(),
    "ridge": linear_model.Ridge(),
    "lasso": linear_model.Lasso(),
    "svr": SVR(kernel="linear"),
}


class ConfoundRemover(TransformerMixin, BaseEstimator):
    """Regress the last ``confound_count`` columns out of the other columns."""

    def __init__(self, confound_count: int) -> None:
        self.confound_count = confound_count

    def fit(self, X: np.ndarray, y: Any = None) -> ConfoundRemover:
        design = np.c_[X[:, -self.confound_count :], np.ones(len(X))]
        self.slopes_ = np.linalg.pinv(design) @ X[:, : -self.confound_count]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        design = np.c_[X[:, -self.confound_count :], np.ones(len(X))]
        return X[:, : -self.confound_count] - design @ self.slopes_


def score_macro_auc(estimator: Any, X: np.ndarray, y: np.ndarray) -> float:
    y_indicator = y[:, None] == estimator.classes_
    return float(roc_auc_score(y_indicator, estimator.decision_function(X)))


def run_nested_grid_search(
    estimator: Any,
    grid: dict[str, list[float]],
    percentiles: list[int],
    X: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    cv: Any = None,
    n_confounds: int = 0,
) -> tuple[list[float], list[GridSearchCV]]:
    """Fit one ``GridSearchCV`` per outer fold; return the test scores and searches."""
    cv, prefix = cv or GroupKFold(3), "model__"
    scoring: Any = "r2" if is_regressor(estimator) else "roc_auc"
    if scoring == "roc_auc" and len(set(y)) > 2:
        scoring = score_macro_auc
        if getattr(estimator, "solver", None) == "liblinear":
            estimator, prefix = OneVsRestClassifier(estimator), "model__estimator__"
    selector = SelectPercentile(f_regression if scoring == "r2" else f_classif)
    pipeline = Pipeline(
        [("scale", StandardScaler()), ("screen", selector), ("model", estimator)]
    )
    if n_confounds:
        pipeline.steps.insert(0, ("clean", ConfoundRemover(n_confounds)))
    full_grid: dict[str, list[Any]] = {"screen__percentile": percentiles}
    full_grid |= {prefix + name: values for name, values in grid.items()}
    scores, searches = [], []
    for train, test in cv.split(X, y, groups):
        search = GridSearchCV(pipeline, full_grid, cv=cv, scoring=scoring, n_jobs=2)
        searches.append(search.fit(X[train], y[train], groups=groups[train]))
        scores.append(search.score(X[test], y[test]))
    return scores, searches


def iter_path_estimators() -> Iterator[tuple[str, str, Callable[[Any, Any], Any]]]:
    """Yield (estimator name, baseline name, baseline factory taking a grid and cv)."""
    from himalaya.kernel_ridge import KernelRidgeCV

    yield (
        "logistic",
        "`LogisticRegressionCV`",
        lambda grid, cv: linear_model.LogisticRegressionCV(
            Cs=grid, cv=cv, scoring="roc_auc", n_jobs=2
        ),
    )
    yield (
        "ridge_classifier",
        "`RidgeClassifierCV`",
        lambda grid, cv: linear_model.RidgeClassifierCV(grid, cv=cv, scoring="roc_auc"),
    )
    yield (
        "ridge",
        "himalaya's `KernelRidgeCV`",
        lambda grid, cv: KernelRidgeCV(grid, cv=cv, fit_intercept=True),
    )
    yield (
        "lasso",
        "`LassoCV`",
        lambda grid, cv: linear_model.LassoCV(alphas=grid, cv=cv, n_jobs=2),
    )


def run_nested_path_search(
    make_estimator: Callable[[Any], Any],
    X: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
) -> list[float]:
    """Return the outer test scores of an estimator with built-in cross-validation.

    The scaler is fitted once per outer fold, so the validation rows leak into it.
    """
    scorer, scores = get_scorer("r2" if y.dtype.kind == "f" else "roc_auc"), []
    for train, test in GroupKFold(3).split(X, y, groups):
        splits = list(GroupKFold(3).split(train, groups=groups[train]))
        model = make_pipeline(StandardScaler(), make_estimator(splits)).fit(
            X[train], y[train]
        )
        scores.append(float(scorer(model, X[test], y[test])))
    return scores


def run_nested_decoder_search(data: Any, percentiles: list[int]) -> list[float]:
    """Tune ``screening_percentile`` around nilearn's ``Decoder``."""

    def select_samples(rows: np.ndarray) -> tuple[Any, np.ndarray]:
        return index_img(data.imgs, rows), data.labels[rows]

    def score_percentile(percentile: int, train_data: Any, test_data: Any) -> float:
        # Without groups, cv=3 averages three fits. The default C grid is 1, 10, 100.
        decoder = Decoder(
            mask=data.mask, cv=3, smoothing_fwhm=4, screening_percentile=percentile
        )
        return float(decoder.fit(*train_data).score(*test_data))

    scores = []
    for train, test in GroupKFold(3).split(data.labels, groups=data.groups):
        validation_scores = []
        for inner_train, inner_test in GroupKFold(3).split(
            train, groups=data.groups[train]
        ):
            split_data = (
                select_samples(train[inner_train]),
                select_samples(train[inner_test]),
            )
            validation_scores.append(
                [
                    score_percentile(percentile, *split_data)
                    for percentile in percentiles
                ]
            )
        best_percentile = percentiles[
            int(np.argmax(np.mean(validation_scores, axis=0)))
        ]
        scores.append(
            score_percentile(
                best_percentile, select_samples(train), select_samples(test)
            )
        )
    return scores
