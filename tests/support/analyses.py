"""Small analyses that cover every backend, for the checkpoint and cluster tests."""

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from nested_decoder import NestedImageClassifier, NestedSearchCV
from tests.support.cells import make_cells, save_random_weights
from tests.support.reference import make_data

ANALYSIS_NAMES = ["svc", "logistic_l1", "object", "confounds", "embedding", "mlp"]
FOLDS = {"inner_cv": 2, "outer_cv": 3}


def make_analysis(analysis_name, weights_directory):
    """Return an unfitted estimator and the keyword arguments of its ``fit``."""
    if analysis_name in ("embedding", "mlp"):
        pytest.importorskip("torch")
        fit_args = dict(zip(("X", "y", "groups"), make_cells(), strict=True))
        if analysis_name == "mlp":
            param_grid = {"learning_rate": [0.01, 0.001]}
            estimator_args = {"max_epochs": 3, "patience": 2}
            return NestedImageClassifier(
                analysis_name, param_grid, estimator_args=estimator_args, **FOLDS
            ), fit_args
        return NestedImageClassifier(
            backbone="test_resnet",
            weights=save_random_weights("test_resnet", weights_directory),
            estimator_args={"input_size": 32},
            **FOLDS,
        ), fit_args
    fit_args = dict(zip(("X", "y", "groups"), make_data(n_features=400), strict=True))
    if analysis_name == "confounds":
        fit_args["confounds"] = np.random.default_rng(0).normal(size=len(fit_args["y"]))
    if analysis_name == "object":
        return NestedSearchCV(SVC(), {"C": [0.1, 1]}, **FOLDS), fit_args
    return NestedSearchCV(
        "logistic" if analysis_name == "confounds" else analysis_name, **FOLDS
    ), fit_args


def assert_results_close(actual, expected, atol=0.0):
    for name in ("test_scores", "validation_scores", "best_params", "predictions"):
        pd.testing.assert_frame_equal(
            getattr(actual, name), getattr(expected, name), rtol=0, atol=atol
        )
    assert actual.notes == expected.notes
