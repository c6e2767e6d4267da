"""Invalid input raises a specific error before any model is fitted."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import new_img_like
from nilearn.maskers import NiftiMasker
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    StratifiedKFold,
)
from sklearn.svm import SVC

from nested_decoder import NestedDecoder, NestedSearchCV
from tests.support.reference import make_data

X, Y, GROUPS = make_data()
ROWS = np.arange(len(Y))


@pytest.fixture(autouse=True)
def _fitting_guard(monkeypatch):
    monkeypatch.setattr(
        "nested_decoder.estimators._base.run_plan",
        lambda *_, **__: pytest.fail("run_plan was called despite invalid input"),
    )


def replace_fourth_row(values, value, dtype=object):
    values = np.array(values, dtype=dtype)
    values[3] = value
    return values


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": Y[:-1]}, "48 samples but y has 47"),
        ({"groups": GROUPS[1:]}, "48 samples but groups has 47"),
        ({"y": replace_fourth_row(Y, None)}, r"y has 1 missing values.*\[3\]"),
        ({"y": list(replace_fourth_row(Y, np.nan))}, "y has 1 missing values"),
        (
            {"y": pd.Series(replace_fourth_row(Y, None), dtype="category")},
            "y has 1 missing",
        ),
        ({"y": replace_fourth_row(Y, " ")}, "y has 1 missing values"),
        ({"y": replace_fourth_row(Y, 1)}, "y mixes text"),
        ({"y": np.c_[Y, Y]}, "one value per sample"),
        ({"y": X[:, 0]}, "continuous"),
        ({"groups": replace_fourth_row(GROUPS, np.nan, float)}, "groups has 1 missing"),
        ({"y": ["a"] * len(Y)}, "only one class, 'a'"),
        ({"groups": GROUPS % 2}, "Too few groups: inner_cv"),
        ({"groups": GROUPS * 0}, "Too few groups: outer_cv"),
        ({"groups": None}, "groups is missing"),
        ({"y": replace_fourth_row(Y, "c")}, r"lacks? the classes \['c'\]"),
        ({"X": replace_fourth_row(X, np.nan, float)}, "NaN or infinity in 30 features"),
        ({"X": replace_fourth_row(X, np.inf, float)}, "NaN or infinity"),
        ({"holdout_groups": ["5"]}, r"holdout_groups names \['5'\]"),
        ({"holdout_groups": 0, "y": np.where(GROUPS, Y, "a")}, "Hold out groups that"),
        ({"holdout_groups": range(6)}, "none is left"),
        (
            {"holdout_groups": 0, "y": replace_fourth_row(Y, "c")},
            "only in holdout_groups",
        ),
    ],
)
def test_search_rejects_invalid_data(overrides, message):
    with pytest.raises(ValueError, match=message):
        NestedSearchCV().fit(**{"X": X, "y": Y, "groups": GROUPS} | overrides)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimator": "scv"}, "Unknown estimator 'scv'"),
        ({"estimator": Ridge()}, "Regression needs numbers"),
        ({"estimator": SVC}, "instance"),
        ({"estimator": SVC(kernel="precomputed")}, "precomputed"),
        ({"param_grid": {"c": [1]}}, "no parameter 'c'. Did you mean 'C'"),
        ({"param_grid": {"C": 1}}, "needs to be a list"),
        ({"param_grid": {"C": [1, -1]}}, "C must be a positive"),
        ({"param_grid": {"screening_percentile": [1]}}, "pass a list as"),
        ({"param_grid": {"C": [1]}, "estimator_args": {"C": 2}}, "both fixed and"),
        ({"estimator_args": {"max_itr": 5}}, "Did you mean 'max_iter'"),
        ({"class_weight": "balance"}, "class_weight must be"),
        ({"class_weight": {"z": 1}}, r"class_weight names \['z'\]"),
        ({"scoring": "roc_acu"}, "roc_acu"),
        ({"estimator": "svc", "scoring": "neg_log_loss"}, "predict_proba"),
        ({"scoring": ["accuracy"]}, "one scorer"),
        ({"pos_label": "z"}, "not among the classes"),
        ({"standardize": "psc"}, "standardize must be"),
        ({"screening_percentile": [0, 5]}, "above 0 and up to 100"),
        ({"screening_percentile": []}, "one or more"),
        ({"screening_percentile": "20"}, "numbers"),
        ({"screening_n_features": 31}, "only 30"),
        ({"screening_n_features": 3, "screening_percentile": 5}, "not both"),
        ({"outer_cv": 7}, "Too few groups: outer_cv needs 7"),
        ({"outer_cv": 1}, "at least 2 folds"),
        ({"outer_cv": "loo"}, "outer_cv must be"),
        ({"outer_cv": KFold(5)}, "outer_cv fold 0 .* on both sides"),
        (
            {"inner_cv": StratifiedKFold(3, shuffle=True, random_state=0)},
            "inner_cv .* both sides",
        ),
        ({"cv": KFold(7)}, "^cv fold .* both sides"),
        ({"inner_cv": (ROWS, ROWS[-16:])}, "both sides"),
        ({"inner_cv": (ROWS[:40], ROWS[40:])}, "nothing to score"),
        ({"inner_cv": (ROWS[:40], ROWS[40:] + 9)}, "do not fit 48 samples"),
        ({"inner_cv": PredefinedSplit([0, 1])}, "cover all of X"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_search_rejects_invalid_parameters(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        NestedSearchCV(**params).fit(X, Y, GROUPS)


def test_group_standardization_rejects_single_class_groups():
    with pytest.raises(ValueError, match="groups that hold one class"):
        NestedSearchCV(standardize="group").fit(X, Y, ROWS // 4)


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "roc_auc_ovr"])
def test_single_class_fold_error_names_fold_and_remedy(scoring):
    search = NestedSearchCV("logistic", outer_cv=LeaveOneGroupOut(), scoring=scoring)
    with pytest.raises(ValueError, match=r"outer fold 0.*scoring='accuracy'"):
        search.fit(X, Y, ROWS // 4)


@pytest.mark.parametrize(
    ("corrupt_mask", "message"),
    [
        (lambda mask: new_img_like(mask, np.zeros(mask.shape)), "mask is empty"),
        (lambda mask: mask.slicer[1:], "not aligned with the mask: shape"),
        (
            lambda mask: new_img_like(mask, mask.dataobj, mask.affine + np.eye(4, k=3)),
            "not aligned with the mask: affine",
        ),
        (
            lambda mask: new_img_like(mask, np.indices(mask.shape)[0] * 1.0),
            "must be binary",
        ),
        (lambda mask: new_img_like(mask, 1 - mask.dataobj), "equal within mask"),
        (lambda mask: NiftiMasker(mask, high_variance_confounds=True), "not supported"),
        (lambda mask: "no-such-mask.nii", "No such file"),
    ],
)
def test_decoder_rejects_invalid_mask(brain, corrupt_mask, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        NestedDecoder(mask=corrupt_mask(brain.mask)).fit(
            brain.imgs, brain.labels, brain.groups
        )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"smoothing_fwhm": -1}, "smoothing_fwhm must be"),
        ({"smoothing_fwhm": np.nan}, "smoothing_fwhm must be"),
        ({"high_pass": 0.01}, "require t_r"),
        ({"high_pass": 0.01, "t_r": 2}, "run of 12 volumes"),
        ({"screening_reference": "head"}, "'mask' or 'brain'"),
        ({"mask_strategy": "epy"}, "mask_strategy"),
    ],
)
def test_decoder_rejects_invalid_image_parameters(brain, params, message):
    with pytest.raises(ValueError, match=message):
        NestedDecoder(**params).fit(brain.imgs, brain.labels, brain.groups)


@pytest.mark.parametrize("name", ["bold.nii", "bold.nii.gz"])
@pytest.mark.parametrize("end_offset", [0, 100, 5000, -100])
def test_decoder_rejects_truncated_file(brain, tmp_path, name, end_offset):
    path = tmp_path / name
    nibabel.save(brain.imgs, path)
    path.write_bytes(path.read_bytes()[:end_offset])
    with pytest.raises(ValueError, match=f"{name}: it is truncated"):
        NestedDecoder(mask=brain.mask).fit(path, brain.labels, brain.groups)


def test_decoder_rejects_array_input():
    with pytest.raises(TypeError, match="NestedSearchCV"):
        NestedDecoder().fit(X, Y, GROUPS)
