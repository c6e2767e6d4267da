"""The choice of the default model, its accuracy on real data, and the default grids."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from nested_decoder import NestedDecoder, NestedSearchCV, datasets, load_estimator
from tests.support.reference import make_data

FOLDS = {"outer_cv": 2, "inner_cv": 2}


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "lda"),
        ({"param_grid": {"shrinkage": [0.2, 0.4]}, "class_weight": "balanced"}, "lda"),
        ({"param_grid": {"class_weight": [None, "balanced"]}}, "lda"),
        ({"param_grid": {"C": [0.1, 1]}}, "svc"),
        ({"param_grid": [{"C": [0.1]}, {"C": [1]}]}, "svc"),
        ({"estimator_args": {"C": 0.1}}, "svc"),
        ({"estimator_args": {"max_iter": 500}}, "svc"),
    ],
)
def test_auto_estimator_follows_parameter_names(brain, tmp_path, params, expected):
    decoder = NestedDecoder(mask=brain.mask, **FOLDS, **params)
    assert hasattr(decoder, "predict_proba") == (expected == "lda")
    data = brain.imgs, brain.labels, brain.groups
    explicit = clone(decoder).set_params(estimator=expected).fit(*data)
    decoder.fit(*data).save(tmp_path)
    loaded = load_estimator(tmp_path)
    assert f"The model was {expected}" in loaded.results_.methods()
    assert repr(loaded.estimator_) == repr(explicit.estimator_)
    np.testing.assert_array_equal(
        loaded.decision_function(brain.imgs), explicit.decision_function(brain.imgs)
    )


@pytest.mark.parametrize(
    ("estimator", "name", "ratio"),
    [("svc", "C", 0.01), ("logistic", "C", 0.01), ("ridge_classifier", "alpha", 100)],
)
def test_default_grid_scales_with_kept_features(estimator, name, ratio):
    search = NestedSearchCV(estimator, screening_n_features=[30, 3000], **FOLDS)
    table = search.fit(*make_data(n_features=3000)).results_.final_validation_scores
    narrow, wide = table.groupby("screening_n_features")[name].unique()
    np.testing.assert_allclose(wide, ratio * narrow)


def test_default_shrinkage_decreases_with_rows_per_feature():
    def get_min_shrinkage(per_class):
        search = NestedSearchCV(screening_percentile=100, **FOLDS)
        results = search.fit(*make_data(4, per_class, 10)).results_
        return results.validation_scores["shrinkage"].min()

    assert list(map(get_min_shrinkage, [2, 12, 120])) == [0.01, 0.001, 0.0001]


def test_multiclass_lda_scores_log_probabilities():
    X, y, groups = make_data(n_classes=4)
    search = NestedSearchCV(**FOLDS).fit(X, y, groups, holdout_groups=5)
    probabilities = search.predict_proba(X[groups == 5])
    table = search.results_.holdout_predictions.filter(like="decision_")
    np.testing.assert_allclose(np.exp(table), probabilities)
    expected = roc_auc_score(y[groups == 5], probabilities, multi_class="ovr")
    assert search.results_.holdout_scores["roc_auc"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "fetch", [datasets.fetch_finger_hands, datasets.fetch_finger_speeds]
)
def test_default_has_less_error_than_svc_on_fingers(real_data, fetch):
    def compute_error(estimator):
        return 1 - np.mean(
            [
                NestedSearchCV(estimator, inner_cv=2)
                .fit(recording.X, recording.labels, recording.groups)
                .results_.test_scores["accuracy"]
                for recording in fetch().recordings[-2:]
            ]
        )

    assert compute_error("auto") < 0.8 * compute_error("svc")
