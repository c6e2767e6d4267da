"""The Decoder interface of NestedDecoder, and its masking compared with nilearn."""

import inspect
import pickle

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import Nifti1Image
from nilearn import signal
from nilearn.decoding import Decoder
from nilearn.image import index_img, resample_to_img
from nilearn.maskers import NiftiMasker, SurfaceMasker
from nilearn.masking import apply_mask
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from nested_decoder import NestedDecoder, NestedSearchCV
from nested_decoder.datasets import simulate_fmri
from nested_decoder.fmri._masking.images import open_images
from nested_decoder.fmri._masking.volumes import extract_volumes
from tests.support.surfaces import make_surface

SINGLE_CANDIDATE_PARAMS = {
    "param_grid": {"C": [0.1]},
    "screening_percentile": 100,
    "inner_cv": 2,
    "outer_cv": 2,
}


def fit_decoder(data, **params):
    return NestedDecoder(**{"mask": data.mask} | SINGLE_CANDIDATE_PARAMS | params).fit(
        data.imgs, data.labels, data.groups
    )


def assert_matches_search(decoder, imgs, X, data, **predict_params):
    expected = NestedSearchCV(**SINGLE_CANDIDATE_PARAMS).fit(
        X, data.labels, data.groups
    )
    np.testing.assert_allclose(
        decoder.results_.predictions["decision"],
        expected.results_.predictions["decision"],
        atol=1e-3,
    )
    np.testing.assert_allclose(
        decoder.decision_function(imgs, **predict_params),
        expected.decision_function(X),
        atol=1e-3,
    )


def test_decoder_implements_nilearn_interface(brain):
    expected_names = list(inspect.signature(Decoder).parameters)
    actual_names = list(inspect.signature(NestedDecoder).parameters)
    assert actual_names[: len(expected_names)] == expected_names
    decoder = fit_decoder(brain, smoothing_fwhm=4)
    assert isinstance(decoder, Decoder)
    scores = decoder.decision_function(brain.imgs)
    X = decoder.masker_.transform(brain.imgs)
    np.testing.assert_allclose(
        X @ decoder.coef_[0] + decoder.intercept_, scores, atol=1e-3
    )
    np.testing.assert_allclose(decoder.decision_function(X), scores, atol=1e-3)
    np.testing.assert_array_equal(
        decoder.predict(brain.imgs), decoder.classes_[(scores > 0) * 1]
    )
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(decoder)).decision_function(brain.imgs), scores
    )
    with pytest.raises(NotFittedError):
        clone(decoder).predict(brain.imgs)


def test_coef_img_sign_matches_class(brain):
    decoder = fit_decoder(brain)
    face_mean = brain.X[brain.labels == "face"].mean(0)
    house_mean = brain.X[brain.labels == "house"].mean(0)
    face_weights, house_weights = (
        apply_mask(decoder.coef_img_[label], brain.mask) for label in ("face", "house")
    )
    assert np.corrcoef(face_weights, face_mean - house_mean)[0, 1] > 0.5
    np.testing.assert_allclose(house_weights, decoder.coef_[0])
    np.testing.assert_allclose(face_weights, -house_weights)


def test_dummy_classifier_scores_at_chance_without_coef_img(brain):
    decoder = fit_decoder(brain, estimator="dummy_classifier", param_grid=None)
    assert decoder.results_.mean_score == 0.5
    with pytest.raises(AttributeError, match="no linear weights"):
        _ = decoder.coef_img_


def test_repr_mimebundle_includes_results(brain):
    assert "Mean" not in NestedDecoder()._repr_mimebundle_()["text/html"]
    for representation in fit_decoder(brain)._repr_mimebundle_().values():
        assert "Mean ± std test score (roc_auc)" in representation


@given(
    shape=st.tuples(*[st.integers(1, 14)] * 3),
    fwhm=st.sampled_from([None, 3, 12.0]),
    dtype=st.sampled_from([np.int16, np.float32, np.float64]),
    volume_count=st.sampled_from([2, 35]),
    seed=st.integers(0, 1000),
)
def test_extract_volumes_matches_nifti_masker(shape, fwhm, dtype, volume_count, seed):
    rng, affine = np.random.default_rng(seed), np.diag([2, -3, 2.5, 1])
    imgs = Nifti1Image(
        rng.uniform(0, 100, (*shape, volume_count)).astype(dtype), affine
    )
    mask = np.zeros(shape, dtype=np.uint8)
    mask[tuple(rng.integers(size, size=3) for size in shape)] = 1
    masker = NiftiMasker(
        Nifti1Image(mask, affine), smoothing_fwhm=fwhm, standardize=None
    ).fit()
    is_training = np.ones(volume_count, dtype=bool)
    actual, _ = extract_volumes([imgs], masker, [fwhm or 0, 6], is_training, 2)
    np.testing.assert_allclose(actual, masker.transform(imgs), atol=1e-3)


@pytest.mark.filterwarnings("ignore:imgs are being resampled")
@pytest.mark.parametrize("target_shape", [None, (7, 7, 7)])
def test_resampling_matches_nilearn(brain, target_shape, tmp_path):
    affine = brain.imgs.affine @ np.diag([1.3, 1.3, 1.3, 1])
    settings = {
        "target_affine": affine,
        "target_shape": target_shape,
        "smoothing_fwhm": 4,
    }
    masker = NiftiMasker(brain.mask, standardize=None, **settings).fit()
    X = masker.transform(resample_to_img(brain.imgs, masker.mask_img_, clip=False))
    decoder = fit_decoder(brain, memory=str(tmp_path), memory_level=1, **settings)
    assert_matches_search(decoder, brain.imgs, X, brain)
    single_decision = decoder.decision_function(index_img(brain.imgs, 30))
    np.testing.assert_allclose(
        single_decision, decoder.decision_function(brain.imgs)[30], atol=1e-3
    )


def test_decoder_accepts_nan_background(brain):
    values = np.where(brain.mask.get_fdata()[..., None], brain.imgs.get_fdata(), np.nan)
    imgs = Nifti1Image(values, brain.imgs.affine)
    decoder = NestedDecoder(smoothing_fwhm=4, **SINGLE_CANDIDATE_PARAMS).fit(
        imgs, brain.labels, brain.groups
    )
    assert_matches_search(
        decoder, imgs, apply_mask(brain.imgs, brain.mask, smoothing_fwhm=4), brain
    )
    assert np.isnan(values).any()


def test_automatic_mask_matches_nilearn_and_excludes_holdout(brain):
    values = brain.imgs.get_fdata().copy()
    values[0, 0, 0, brain.groups == 5] = 1000
    imgs = Nifti1Image(values, brain.imgs.affine)
    for holdout_group, training_imgs in ((5, brain.imgs), (None, imgs)):
        decoder = NestedDecoder(**SINGLE_CANDIDATE_PARAMS).fit(
            imgs, brain.labels, brain.groups, holdout_groups=holdout_group
        )
        expected = NiftiMasker().fit(training_imgs).mask_img_.get_fdata()
        np.testing.assert_array_equal(decoder.mask_img_.get_fdata(), expected)
        assert expected[0, 0, 0] == (holdout_group is None)


@pytest.mark.parametrize("uses_masker", [False, True])
def test_temporal_filter_applies_per_run(uses_masker):
    data = simulate_fmri((8, 8, 8), n_runs=4, block_length=20)
    settings = {"high_pass": 0.01, "t_r": 2.0}
    if uses_masker:
        settings["detrend"] = True
    X = apply_mask(data.imgs, data.mask)
    filtered_runs = [
        signal.clean(
            X[data.groups == run], standardize=None, **{"detrend": False} | settings
        )
        for run in range(4)
    ]
    params = {"mask": NiftiMasker(data.mask, **settings)} if uses_masker else settings
    assert_matches_search(
        fit_decoder(data, **params),
        data.imgs,
        np.vstack(filtered_runs),
        data,
        groups=data.groups,
    )


def test_decoder_ignores_masker_standardize(brain):
    masker = NiftiMasker(brain.mask, standardize="zscore_sample", smoothing_fwhm=4)
    with pytest.warns(UserWarning, match="masker's standardize is ignored"):
        decoder = fit_decoder(brain, mask=masker)
    assert_matches_search(
        decoder, brain.imgs, apply_mask(brain.imgs, brain.mask, smoothing_fwhm=4), brain
    )
    assert not hasattr(masker, "mask_img_")


@pytest.mark.filterwarnings("ignore")
def test_brain_reference_matches_nilearn_voxel_count():
    data = simulate_fmri((24, 24, 24), n_runs=4, block_length=2)
    nilearn_decoder = Decoder(
        mask=data.mask, screening_percentile=2, cv=[(np.arange(8), np.arange(8, 16))]
    )
    decoder = fit_decoder(data, screening_percentile=2, screening_reference="brain")
    expected_count = np.count_nonzero(nilearn_decoder.fit(data.imgs, data.labels).coef_)
    assert np.count_nonzero(decoder.coef_) == expected_count > 0.1 * decoder.n_elements_


def test_open_images_sorts_glob_matches_numerically(brain, tmp_path):
    for run in (1, 2, 10):
        nibabel.save(index_img(brain.imgs, slice(run)), tmp_path / f"run{run}.nii")
    images = open_images(tmp_path / "run*.nii")
    assert [image.shape[3] for image in images] == [1, 2, 10]


@pytest.mark.parametrize("fwhm", [None, 8])
@pytest.mark.parametrize("has_mask", [False, True])
def test_decoder_supports_surface_images(brain, fwhm, has_mask):
    imgs = make_surface(brain.X)
    mask = make_surface(np.arange(80) % 3 > 0) if has_mask else None
    X = (
        SurfaceMasker(mask, smoothing_fwhm=fwhm, standardize=None)
        .fit(None if has_mask else imgs)
        .transform(imgs)
    )
    sample_imgs = [make_surface(row) for row in brain.X]
    for input_imgs in (imgs, sample_imgs):
        decoder = NestedDecoder(
            mask=mask, smoothing_fwhm=fwhm, **SINGLE_CANDIDATE_PARAMS
        )
        assert_matches_search(
            decoder.fit(input_imgs, brain.labels, brain.groups), input_imgs, X, brain
        )
    assert decoder.coef_img_["face"].shape[0] == 80
    assert decoder.predict(sample_imgs[0]).shape == (1,)
    with pytest.raises(TypeError, match="both be volumes, or both surfaces"):
        decoder.predict(brain.imgs)


def test_decoder_rejects_nan_within_explicit_surface_mask(brain):
    X = brain.X.copy()
    X[0, :3] = np.nan
    data = make_surface(X), brain.labels, brain.groups
    with pytest.raises(ValueError, match="3 of the mask's 80 vertices"):
        NestedDecoder(mask=make_surface(np.ones(80))).fit(*data)
    assert NestedDecoder(**SINGLE_CANDIDATE_PARAMS).fit(*data).n_elements_ == 77
