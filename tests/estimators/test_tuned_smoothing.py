"""A list of ``smoothing_fwhm``, compared with one fit per value."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.maskers import NiftiMasker
from nilearn.masking import apply_mask

from nested_decoder import (
    LinearPredictor,
    NestedDecoder,
    NestedDecoderRegressor,
    load_estimator,
    permutation_test,
)
from nested_decoder.datasets import simulate_fmri
from nested_decoder.fmri._masking import volumes
from tests.support.commands import run_command
from tests.support.surfaces import make_surface

PARAMS = {"screening_percentile": [10, 100], "outer_cv": 3, "inner_cv": 2}
FWHMS = [0, 5, 9]


@pytest.fixture(scope="module")
def data():
    return simulate_fmri((10, 11, 9), n_runs=6, block_length=6, effect=0.7)


@pytest.mark.parametrize(
    "case", ["lda", "logistic_l1", "ridge", "group", "confounds", "bagging", "surface"]
)
def test_tuned_smoothing_matches_fixed_smoothing(data, tmp_path, case):
    imgs, y, params, extras = data.imgs, data.labels, PARAMS | {"mask": data.mask}, {}
    decoder_class, fwhms = NestedDecoder, FWHMS
    if case == "ridge":
        decoder_class, y = NestedDecoderRegressor, 1.0 * (y == "face")
    elif case == "confounds":
        extras = {"confounds": np.random.default_rng(0).normal(size=(len(y), 2))}
    elif case == "surface":
        imgs, params, fwhms = make_surface(apply_mask(imgs, data.mask)), PARAMS, [0, 2]
    params = params | {
        "logistic_l1": {"estimator": case},
        "group": {"standardize": case},
        "bagging": {"cv": 2},
    }.get(case, {})

    def fit_decoder(fwhm):
        decoder = decoder_class(smoothing_fwhm=fwhm, **params)
        return decoder.fit(imgs, y, data.groups, **extras)

    tuned, fixed = fit_decoder(fwhms), {fwhm: fit_decoder(fwhm) for fwhm in fwhms}
    for fwhm, table in tuned.results_.validation_scores.groupby("smoothing_fwhm"):
        pd.testing.assert_frame_equal(
            table.drop(columns="smoothing_fwhm").reset_index(drop=True),
            fixed[fwhm].results_.validation_scores,
            atol=1e-4,
        )
    for fold, fwhm in tuned.results_.best_params["smoothing_fwhm"].items():
        pd.testing.assert_series_equal(
            tuned.results_.test_scores.loc[fold],
            fixed[fwhm].results_.test_scores.loc[fold],
            atol=1e-4,
        )
    expected = fixed[tuned.best_params_["smoothing_fwhm"]]
    np.testing.assert_allclose(
        tuned.patterns_, expected.patterns_, rtol=1e-2, atol=1e-3
    )
    tuned.save(tmp_path)
    method = "predict" if case == "ridge" else "decision_function"
    np.testing.assert_allclose(
        getattr(load_estimator(tmp_path), method)(imgs, data.groups, **extras),
        getattr(expected, method)(imgs, data.groups, **extras),
        atol=1e-2,
    )


def test_tuned_smoothing_reads_each_image_once(data, monkeypatch):
    calls, stream_volumes = [], volumes.stream_volumes
    monkeypatch.setattr(
        volumes,
        "stream_volumes",
        lambda image: calls.append(1) or stream_volumes(image),
    )
    decoder = NestedDecoder(mask=data.mask, smoothing_fwhm=FWHMS, **PARAMS)
    result = permutation_test(
        decoder, data.imgs, data.labels, data.groups, n_permutations=19
    )
    assert len(calls) == 1
    assert abs(np.mean(result.null_scores) - 0.5) < 0.1
    assert "smoothing_fwhm: 0, 5, 9" in result.methods()


def test_linear_predictor_applies_selected_smoothing(data, tmp_path):
    decoder = NestedDecoder(mask=data.mask, smoothing_fwhm=[4, 7], **PARAMS)
    decoder.fit(data.imgs, data.labels, data.groups)
    LinearPredictor.from_estimator(decoder).save(tmp_path)
    np.testing.assert_allclose(
        LinearPredictor.load(tmp_path).decision_function(data.imgs),
        decoder.decision_function(data.imgs),
    )


@pytest.mark.parametrize(
    ("fwhms", "masker_fwhm", "message"),
    [([], None, "empty"), ([4, -1], None, "non-negative"), ([4, 8], 6, "conflicts")],
)
def test_tuned_smoothing_rejects_invalid_values(data, fwhms, masker_fwhm, message):
    masker = NiftiMasker(data.mask, smoothing_fwhm=masker_fwhm, standardize=None)
    with pytest.raises(ValueError, match=message):
        NestedDecoder(mask=masker, smoothing_fwhm=fwhms).fit(
            data.imgs, data.labels, data.groups
        )


def test_fmri_command_tunes_smoothing(data, working_directory):
    nibabel.save(data.imgs, "bold.nii")
    nibabel.save(data.mask, "mask.nii")
    pd.DataFrame({"label": data.labels, "group": data.groups}).to_csv(
        "labels.csv", index=False
    )
    run_command("fmri bold.nii --labels labels.csv --mask mask.nii --smoothing 0,6")
    table = load_estimator("results").results_.validation_scores
    assert set(table["smoothing_fwhm"]) == {0, 6}
