"""Nested hyperparameter search on arrays and DataFrames."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from nested_decoder._backends.imputed import compute_fill_values
from nested_decoder._backends.sklearn_backend import EstimatorModel
from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import PlanResult
from nested_decoder._utils.column_roles import (
    MEASUREMENT_COLUMNS_KEY,
    find_identifier_columns,
)
from nested_decoder.estimators._base import FitTask, Splitters
from nested_decoder.estimators._feature_tables import (
    normalize_new_features,
    prepare_features,
)
from nested_decoder.estimators._importances import (
    Importances,
    compute_importances,
    tabulate_importances,
)
from nested_decoder.estimators._matrix import (
    BaseMatrixEstimator,
    MatrixConfig,
    MatrixFitTask,
)
from nested_decoder.estimators._missing_values import (
    check_incomplete_matrix,
    check_new_matrix,
)
from nested_decoder.estimators._registry import is_regression_estimator
from nested_decoder.results._plotting.importances import plot_importances
from nested_decoder.results._reporting.figures import Figures, render_svg

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class NestedSearchCV(BaseMatrixEstimator, BaseEstimator):
    """Tune a model and estimate its performance, in nested grouped folds.

    ``X`` is an array or a DataFrame, with one row per sample. Missing and infinite
    values are replaced by the means of each training set, unless ``X`` is passed to an
    estimator object unchanged.

    Parameters
    ----------
    estimator : str or scikit-learn estimator, default="auto"
        "lda", "svc", "svc_l1", "svc_l2", "logistic", "logistic_l1", "logistic_l2",
        "ridge_classifier" or "dummy_classifier"; "ridge", "lasso", "svr" or
        "dummy_regressor"; or any classifier, regressor or pipeline. The fast linear
        solvers are used only for an estimator that is specified by name. "auto" is
        "lda", or "svc" if ``param_grid`` or ``estimator_args`` names a parameter that
        only "svc" has, such as ``C``.
    param_grid : dict or list of dicts, optional
        As in ``GridSearchCV``. The named estimators have a default grid, which
        scales with the data.
    screening_percentile : float, list of floats, None or "auto", default="auto"
        The percentage of features to select, by ANOVA F. A list is tuned. "auto" tunes
        2, 8, 32 and 100 for "lda", and 2, 4, 8, 16, 32, 64 and 100 for another named
        estimator. It disables screening for an estimator object.
    screening_n_features : int or list of ints, optional
        The number of features to select, instead of a percentage. A list is tuned.
    inner_cv, outer_cv : int, splitter or (train, test) indices, optional
        The folds for tuning and for testing. An integer selects ``GroupKFold``, or
        ``StratifiedGroupKFold`` if a group lacks a class. By default five folds, or as
        many as the groups allow, and the inner folds are the other outer folds where
        possible. Indices are row positions in ``X``.
    cv : int or splitter, optional
        Enables bagging: each model averages fits on these folds of its training set.
    scoring : str or callable, default="auto"
        The scorer for model selection. "auto" is "roc_auc", or "r2" in regression.
    pos_label : label, optional
        The positive class of precision, recall and average precision. By default they
        are averaged over the classes, unless the labels are 0/1 or boolean.
    class_weight : dict or "balanced", optional
        Passed to the estimator. "balanced" is computed on each training set.
    standardize : bool, "group" or "auto", default="auto"
        True z-scores with the mean and scale of the training samples. "group"
        z-scores each group separately. "auto" is True for a named estimator only.
    normalize_by : str or list of str, optional
        "group", or columns of ``sample_metadata``, such as the plate. Each such batch
        is z-scored with its own reference samples, in ``fit`` and in ``predict``.
    controls : dict, optional
        Selects the samples that ``normalize_by`` uses as the reference, by their
        ``sample_metadata``, as in ``{"compound": "DMSO"}``. By default, all.
    estimator_args : dict, optional
        Fixed parameters of the estimator.
    n_jobs : int, default=1
        The number of workers; -1 uses every core.
    verbose : int, default=0
        A value of 1 or more shows a progress bar.
    checkpoint : path, optional
        A directory that stores completed fits, so that an interrupted analysis resumes.
    device : str or torch.device, default="auto"
        Where "lda", "svc", "logistic" and the ridge models are fitted. "auto" and "cpu"
        use NumPy. Any other value, such as "cuda", is a PyTorch device. Other
        estimators, and ``predict``, always use the CPU.

    Attributes
    ----------
    results_ : NestedResults
        Test scores, validation scores, selected parameters and predictions.
    best_params_ : dict
        The final model's parameters, tuned on all samples that are not held out.
    classes_ : ndarray of shape (classes,)
        The sorted class labels. Not set in regression.
    coef_, intercept_ : ndarray or None
        The final model as a linear function of the columns of ``X``, in their original
        units; None if it is not linear.
    """

    _saved_attributes = (
        *BaseMatrixEstimator._saved_attributes,
        *("_requires_numeric_input", "n_features_in_", "feature_names_in_"),
        *("_fill_values", "_importances"),
    )
    _importances: Importances | None = None

    def __init__(
        self,
        estimator: Any = "auto",
        param_grid: Any = None,
        *,
        screening_percentile: Any = "auto",
        screening_n_features: Any = None,
        inner_cv: Any = None,
        outer_cv: Any = None,
        cv: Any = None,
        scoring: Any = "auto",
        pos_label: Any = None,
        class_weight: Any = None,
        standardize: bool | str = "auto",
        normalize_by: Any = None,
        controls: dict[str, Any] | None = None,
        estimator_args: dict[str, Any] | None = None,
        n_jobs: int | None = 1,
        verbose: int = 0,
        checkpoint: Any = None,
        device: Any = "auto",
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.screening_percentile = screening_percentile
        self.screening_n_features = screening_n_features
        self.inner_cv = inner_cv
        self.outer_cv = outer_cv
        self.cv = cv
        self.scoring = scoring
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.standardize = standardize
        self.normalize_by = normalize_by
        self.controls = controls
        self.estimator_args = estimator_args
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.checkpoint = checkpoint
        self.device = device

    def _resolve_scoring(self) -> Any:
        if isinstance(self.scoring, str) and self.scoring == "auto":
            return "r2" if is_regression_estimator(self.estimator) else "roc_auc"
        return self.scoring

    def _make_task(self, inputs: FitInputs, splitters: Splitters | None) -> FitTask:
        is_named = isinstance(self.estimator, str)
        table = _make_indexable(inputs.X)
        config = self._make_config(
            table.shape[0], inputs, splitters, preprocess_by_default=is_named
        )
        if get_tags(config.grid.spec.estimator).input_tags.pairwise:
            raise ValueError(
                f"estimator={self.estimator!r} requires a precomputed kernel or "
                "distance matrix, which is not supported. Pass features as X instead."
            )
        if not self._uses_numeric_matrix(config):
            return replace(self._make_matrix_task(config, [table]), original_X=table)
        matrix, samples = check_incomplete_matrix(table), config.design.samples
        if is_named and hasattr(table, "columns"):
            _check_no_identifiers(matrix, table, samples.groups)
        matrix, settings, notes = prepare_features(
            matrix, inputs, samples, self.get_params(deep=False)
        )
        config = replace(config, has_missing_values="imputed" in settings)
        task = self._make_matrix_task(config, [matrix], settings=settings)
        return replace(task, notes=task.notes + notes, original_X=table)

    def _uses_numeric_matrix(self, config: MatrixConfig) -> bool:
        return (
            isinstance(self.estimator, str)
            or config.standardize != "none"
            or self.normalize_by is not None
            or self.controls is not None
            or bool(config.grid.screening or config.confounds)
        )

    def _set_fitted_attributes(self, task: MatrixFitTask, result: PlanResult) -> None:
        super()._set_fitted_attributes(task, result)
        self._requires_numeric_input = self._uses_numeric_matrix(task.config)
        validate_data(self, task.original_X, skip_check_array=True)
        matrix, rows = task.matrices[0], task.design.plan.final.outer.train
        self._fill_values = self._importances = None
        if self._requires_numeric_input:
            self._fill_values = compute_fill_values(matrix, rows)
        if hasattr(self, "feature_names_in_"):
            self._importances = compute_importances(
                self._model,
                matrix,
                rows,
                self.feature_names_in_.tolist(),
                task.design.samples.classes,
            )

    def _normalize_input(self, X: Any, groups: Any, sample_metadata: Any) -> Any:
        return normalize_new_features(X, groups, sample_metadata, self._fitted_params)

    def _make_matrix(self, X: Any, groups: Any) -> Any:
        table = matrix = _make_indexable(X)
        if self._requires_numeric_input:
            matrix = check_new_matrix(table, self._fill_values)
        if len(table.shape) > 1:
            validate_data(self, table, skip_check_array=True, reset=False)
        return matrix

    def get_feature_importances(self) -> pd.DataFrame:
        """Rank the columns of a DataFrame by their importance to the final model.

        Returns
        -------
        DataFrame
            One row per feature, the most important first. ``importance`` sums to 1.
            For a linear model, it is the share of the absolute ``weight``, which is
            per standard deviation of the feature; ``correlation`` is that of the
            feature with the decision value. Several classes have one of each.
        """
        check_is_fitted(self)
        return tabulate_importances(self._importances)

    def plot_feature_importances(self, n: int = 20, *, ax: Axes | None = None) -> Axes:
        """Plot the first rows of ``get_feature_importances``.

        Parameters
        ----------
        n : int, default=20
            The maximum number of features.
        ax : Axes, optional
            By default, a new figure is created.

        Returns
        -------
        Axes
        """
        return plot_importances(self.get_feature_importances(), n, ax=ax)

    def _render_figures(self, images: Any) -> Figures:
        if self._importances is None:
            return {}
        figure = render_svg(self.plot_feature_importances, (5.5, 4.5))
        return {"Feature importances": figure}

    @property
    def best_estimator_(self) -> BaseEstimator:
        """The refitted estimator object, if it is the entire final model."""
        model, *other_models = self._model.members
        if (
            other_models
            or self._requires_numeric_input
            or not isinstance(model, EstimatorModel)
        ):
            raise AttributeError(
                "best_estimator_ is available only for an estimator object without "
                "screening, standardization, confounds or bagging. Use predict or "
                "coef_."
            )
        return model.estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if is_regression_estimator(self.estimator):
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        is_passthrough = (
            isinstance(self.estimator, BaseEstimator)
            and self.screening_n_features is None
            and self.normalize_by is None
            and str(self.screening_percentile) in ("auto", "None")
            and str(self.standardize) in ("auto", "False", "None")
        )
        tags.input_tags.allow_nan = True
        if is_passthrough:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _check_no_identifiers(X: np.ndarray, table: Any, groups: Any) -> None:
    columns = list(table.columns)
    if not all(isinstance(name, str) for name in columns):
        return
    identifiers = find_identifier_columns(
        pd.DataFrame(X, columns=columns, copy=False), groups
    )
    checked_columns = set(getattr(table, "attrs", {}).get(MEASUREMENT_COLUMNS_KEY, ()))
    identifiers = [name for name in identifiers if name not in checked_columns]
    if identifiers:
        raise ValueError(
            f"The columns {identifiers[:12]} of X are row counters, identifiers or "
            "positions, which leak labels that correlate with the layout. Move them to "
            "sample_metadata or, if they are measurements, pass X.to_numpy()."
        )


def _make_indexable(X: Any) -> Any:
    if sparse.issparse(X):
        return X.tocsr()
    table = X if hasattr(X, "columns") or hasattr(X, "iloc") else np.asarray(X)
    if not table.shape or not table.shape[0]:
        raise ValueError(f"X must have one row per sample, got shape {table.shape}.")
    return table
