"""NestedDecoder does not inherit the known defects of nilearn's Decoder."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel import Nifti1Image
from nilearn.image import index_img, iter_img
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    StratifiedKFold,
)
from sklearn.neighbors import KNeighborsClassifier

from nested_decoder import NestedDecoder
from nested_decoder.datasets import simulate_fmri


def fit_decoder(data, imgs=None, **params):
    params = {"mask": data.mask, "inner_cv": 2, "outer_cv": 3} | params
    imgs = data.imgs if imgs is None else imgs
    return NestedDecoder(**params).fit(imgs, data.labels, data.groups)


def test_leave_one_out_scores_at_chance_on_noise():
    scores = []
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=(12, 12, 12, 20))
        decoder = NestedDecoder(
            mask=Nifti1Image(np.ones(noise.shape[:3]), np.eye(4)),
            screening_percentile=100,
            outer_cv=LeaveOneOut(),
            inner_cv=2,
            scoring="accuracy",
        ).fit(Nifti1Image(noise, np.eye(4)), np.arange(20) % 2, np.arange(20))
        scores.append(decoder.results_.mean_score)
    assert np.mean(scores) < 0.6
    assert decoder.results_.test_scores["roc_auc"].isna().all()


def test_decision_function_is_invariant_to_batch_size(brain):
    decoder = fit_decoder(brain, smoothing_fwhm=5)
    single_decisions = [
        decoder.decision_function(volume).item() for volume in iter_img(brain.imgs)
    ]
    np.testing.assert_allclose(
        single_decisions, decoder.decision_function(brain.imgs), atol=1e-4
    )
    assert decoder.predict(index_img(brain.imgs, 0)).shape == (1,)


def test_cv_scores_are_outer_test_scores():
    noise = simulate_fmri((9, 9, 9), classes=list("abcdefgh"), block_length=2, effect=0)
    decoder = fit_decoder(noise)
    fold_scores = np.mean(list(decoder.cv_scores_.values()), axis=0)
    np.testing.assert_allclose(fold_scores, decoder.results_.test_scores["roc_auc"])
    assert abs(fold_scores.mean() - 0.5) < 0.08


def test_screening_applies_to_small_mask(brain):
    small_mask = np.zeros(brain.mask.shape, dtype=np.uint8)
    small_mask[3:7, 3:8, 3:6] = 1
    decoder = fit_decoder(
        brain, mask=Nifti1Image(small_mask, brain.mask.affine), screening_percentile=10
    )
    assert np.count_nonzero(decoder.coef_) == 6


def test_fit_rejects_nan_voxels_and_masking_them_avoids_leakage():
    data = simulate_fmri((10, 10, 10), effect=0)
    values = data.imgs.get_fdata().copy()
    values[4:6, 4:6, 4:6, data.labels == "face"] = np.nan
    imgs = Nifti1Image(values, data.imgs.affine)
    with pytest.raises(ValueError, match=r"^8 of the mask's \d+ voxels.*Pass a mask"):
        fit_decoder(data, imgs)
    finite_mask = data.mask.get_fdata() * np.isfinite(values).all(axis=-1)
    decoder = fit_decoder(
        data, imgs, mask=Nifti1Image(finite_mask, imgs.affine), smoothing_fwhm=6
    )
    assert decoder.results_.mean_score < 0.7


def test_fit_rejects_single_class_fold_unless_score_is_defined(brain):
    blocks = np.arange(len(brain.labels)) // 6
    decoder = NestedDecoder(mask=brain.mask, outer_cv=GroupKFold(12), inner_cv=2)
    with pytest.raises(ValueError, match=r"roc_auc is undefined .* outer fold 0"):
        decoder.fit(brain.imgs, brain.labels, blocks)
    decoder.set_params(scoring="accuracy").fit(brain.imgs, brain.labels, blocks)
    assert decoder.results_.test_scores["accuracy"].notna().all()
    with pytest.raises(ValueError, match="training set needs every class"):
        decoder.set_params(outer_cv=GroupKFold(2)).fit(
            brain.imgs, brain.labels, brain.labels
        )


def test_integer_cv_sets_fold_count(brain):
    decoder = fit_decoder(brain, outer_cv=2, inner_cv=3, cv=2)
    assert len(decoder.cv_) == len(decoder.cv_scores_["face"]) == 2
    assert decoder.results_.validation_scores["inner_fold"].nunique() == 3
    assert decoder.std_coef_.any()


def test_fit_requires_groups_or_ungrouped_splitters(brain):
    decoder = NestedDecoder(mask=brain.mask)
    with pytest.raises(ValueError, match="groups is missing"):
        decoder.fit(brain.imgs, brain.labels)
    decoder.set_params(inner_cv=StratifiedKFold(2), outer_cv=StratifiedKFold(2))
    assert len(decoder.fit(brain.imgs, brain.labels).cv_) == 2


@pytest.mark.parametrize("estimator", ["svc", KNeighborsClassifier(3)], ids=str)
def test_score_supports_multiclass_and_nonlinear_estimators(estimator):
    data = simulate_fmri((9, 9, 9), classes=list("abc"), n_runs=6, effect=2)
    decoder = fit_decoder(data, estimator=estimator)
    assert decoder.score(data.imgs, data.labels) > 0.9
    assert decoder.decision_function(data.imgs).shape == (len(data.labels), 3)


def test_estimator_args_apply_without_side_effects(brain):
    args = {"C": 0.123, "class_weight": {"face": 5}}
    decoder_with_args, default_decoder = (
        fit_decoder(brain, estimator_args=args),
        fit_decoder(brain),
    )
    assert decoder_with_args.estimator_.C == 0.123
    assert "C" not in decoder_with_args.best_params_
    decoder_with_grid = fit_decoder(
        brain, param_grid={"C": [0.123]}, class_weight={"face": 5}
    )
    np.testing.assert_allclose(decoder_with_args.coef_, decoder_with_grid.coef_)
    assert default_decoder.estimator_.class_weight is None
    assert args == {"C": 0.123, "class_weight": {"face": 5}}


def test_fit_indexes_series_by_position(brain):
    index = np.arange(len(brain.labels))[::-1] * 2
    labels, groups = pd.Series(brain.labels, index), pd.Series(brain.groups, index)
    volumes = pd.Series(list(iter_img(brain.imgs)), index)
    decoder = NestedDecoder(mask=brain.mask, inner_cv=2, outer_cv=3).fit(
        volumes, labels, groups
    )
    pd.testing.assert_frame_equal(
        decoder.results_.predictions, fit_decoder(brain).results_.predictions
    )


def test_fit_is_invariant_to_image_input_format(brain, tmp_path):
    runs = [index_img(brain.imgs, brain.groups == run) for run in range(6)]
    paths = [tmp_path / f"run{run}.nii.gz" for run in range(1, 7)]
    for image, path in zip(runs, paths, strict=True):
        nibabel.save(image, path)
    volumes, expected = list(iter_img(brain.imgs)), fit_decoder(brain).coef_
    mixed_inputs = [*volumes[:12], str(paths[1]), *runs[2:]]
    for imgs in (runs, paths, volumes, mixed_inputs, str(tmp_path / "run*.nii.gz")):
        np.testing.assert_allclose(fit_decoder(brain, imgs).coef_, expected)
    grid_search = GridSearchCV(
        NestedDecoder(
            mask=brain.mask, inner_cv=StratifiedKFold(2), outer_cv=StratifiedKFold(2)
        ),
        {"smoothing_fwhm": [None, 4]},
        cv=2,
    )
    assert grid_search.fit(volumes, brain.labels).best_score_ > 0.6
