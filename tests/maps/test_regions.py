import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import get_data, resample_to_img
from nilearn.maskers import NiftiLabelsMasker, SurfaceLabelsMasker
from sklearn.utils import Bunch

from nested_decoder import NestedDecoder, NestedDecoderRegressor, NestedRegionDecoder
from nested_decoder.fmri._masking.extractor import FeatureExtractor
from nested_decoder.fmri._regions.alignment import align_labels
from nested_decoder.fmri._regions.atlases import open_atlas
from nested_decoder.fmri._regions.geometry import flatten_image
from tests.support.maps import AFFINE, make_strip_surface, make_volume, simulate_volumes

DATA = simulate_volumes(effect=3)
LABELS = np.array([3, 0, 7, 7, 7])[:, None, None] * np.ones((5, 4, 3))
ATLAS = make_volume(LABELS)
TABLE = pd.DataFrame({"index": [0, 3, 7], "name": ["Background", "V1", "FFA"]})


@pytest.mark.parametrize(
    ("decoder_class", "name", "params"),
    [
        (NestedDecoder, "auto", {}),
        (NestedDecoder, "svc", {"smoothing_fwhm": [0, 5], "screening_percentile": 50}),
        (NestedDecoderRegressor, "ridge", {"standardize": "group"}),
    ],
)
def test_region_decoder_equals_a_decoder_per_mask(decoder_class, name, params):
    arguments = (
        {"holdout_groups": 4, "confounds": np.cos(np.arange(40))}
        if name == "ridge"
        else {}
    )
    regions = NestedRegionDecoder(name, ATLAS, mask=DATA.mask, **params).fit(
        *DATA.args, **arguments
    )
    assert regions.region_scores_.index.tolist() == [3, 7]
    for label in (3, 7):
        decoder = decoder_class(name, make_volume(label == LABELS), **params)
        expected, actual = (
            decoder.fit(*DATA.args, **arguments).results_,
            regions.region_results_[label],
        )
        pd.testing.assert_frame_equal(actual.predictions, expected.predictions)
        assert repr(actual) == repr(expected)
        np.testing.assert_allclose(
            regions.region_scores_.loc[label], expected.test_scores.mean()
        )
        assert get_data(regions.scores_img_)[label == LABELS] == pytest.approx(
            expected.mean_score
        )
    assert not get_data(regions.scores_img_)[LABELS == 0].any()


def test_region_decoder_reads_once_and_lists_empty_masks(monkeypatch):
    calls, extract = [], FeatureExtractor.extract_matrices
    monkeypatch.setattr(
        FeatureExtractor,
        "extract_matrices",
        lambda *args: calls.append(1) or extract(*args),
    )
    masks = {
        "small": LABELS == 3,
        "all": LABELS >= 0,
        "outside": LABELS == 0,
        "none": LABELS < 0,
    }
    decoder = NestedRegionDecoder(
        atlas={name: make_volume(mask) for name, mask in masks.items()},
        mask=make_volume(LABELS > 0),
    )
    with pytest.warns(UserWarning, match=r"omitted: \['outside', 'none'\]"):
        decoder.fit(*DATA.args)
    assert calls == [1]
    assert decoder.empty_regions_ == ["outside", "none"]
    assert [
        results.settings["n_features"] for results in decoder.region_results_.values()
    ] == [12, 48]
    assert (
        get_data(decoder.scores_img_)[0, 0, 0]
        == decoder.region_scores_["roc_auc"]["small"]
    )


@pytest.mark.parametrize(
    ("atlas", "names"),
    [
        (ATLAS, ["V1", "FFA"]),
        (ATLAS, ["Background", "V1", "FFA"]),
        (ATLAS, {7: "FFA", 3: "V1"}),
        (ATLAS, TABLE.rename(columns=str.upper)),
        (Bunch(maps=ATLAS, lut=TABLE), None),
        (Bunch(maps=ATLAS, labels=[b"FFA", b"V1"], indices=["7", "3"]), None),
        (NiftiLabelsMasker(ATLAS, lut=TABLE), None),
        (
            NiftiLabelsMasker(
                make_volume(LABELS + 1), ["V1", "FFA"], background_label=1
            ),
            None,
        ),
    ],
)
def test_open_atlas_accepts_each_form(atlas, names):
    regions = open_atlas(atlas, names, DATA.X).find_regions(DATA.mask)
    assert {name: columns.tolist() for name, columns in regions.items()} == {
        "V1": list(range(12)),
        "FFA": list(range(24, 60)),
    }


def test_region_decoder_accepts_surface_parcellations(tmp_path):
    X = make_strip_surface(DATA.data.reshape(60, -1))
    labels = make_strip_surface(LABELS.ravel().astype(np.int32))
    for hemisphere in "LR":
        labels.data.to_filename(tmp_path / f"hemi-{hemisphere}_dseg.label.gii")
    expected = NestedRegionDecoder(atlas=ATLAS, mask=DATA.mask).fit(*DATA.args)
    fetched = Bunch(
        map_left=labels.data.parts["left"], map_right=labels.data.parts["right"]
    )
    for atlas in (
        labels,
        SurfaceLabelsMasker(labels),
        fetched,
        tmp_path / "hemi-R_dseg.label.gii",
    ):
        decoder = NestedRegionDecoder(atlas=atlas).fit(X, DATA.y, DATA.groups)
        pd.testing.assert_frame_equal(decoder.region_scores_, expected.region_scores_)


def test_align_labels_matches_nearest_neighbor_resampling():
    affine = np.diag([-1.1, 1.3, 1.0, 1])
    affine[:3, 3] = 14.2, -1.1, -1.3
    atlas = make_volume(np.random.default_rng(0).integers(9, size=(16, 12, 10)), affine)
    expected = resample_to_img(atlas, DATA.mask, interpolation="nearest")
    np.testing.assert_array_equal(
        align_labels(atlas, DATA.mask, "atlas"), flatten_image(expected)
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"atlas": make_volume(LABELS, AFFINE + 12 * np.eye(4, k=3))}, "another space"),
        ({"atlas": make_volume(LABELS / 2)}, "integer labels"),
        ({"atlas": make_volume(np.ones((5, 4, 3, 2)))}, "probabilistic"),
        ({"atlas": make_volume(0 * LABELS)}, "No region"),
        ({"atlas": {"a": ATLAS}}, "binary mask"),
        ({"atlas": ATLAS, "region_names": list("abcd")}, "4 names, but atlas has 2"),
        ({"atlas": ATLAS, "region_names": {3: "V1"}}, r"labels \[7\]"),
        ({}, "atlas is required"),
    ],
)
def test_region_decoder_rejects_an_invalid_atlas_before_reading(
    params, message, monkeypatch
):
    monkeypatch.delattr(FeatureExtractor, "extract_matrices")
    with pytest.raises(ValueError, match=message):
        NestedRegionDecoder(mask=DATA.mask, **params).fit(*DATA.args)


def test_open_atlas_rejects_file_names_of_different_spaces(tmp_path):
    paths = tmp_path / "space-MNI152_dseg.nii", tmp_path / "space-T1w_bold.nii"
    ATLAS.to_filename(paths[0])
    DATA.X.to_filename(paths[1])
    with pytest.raises(ValueError, match="space-MNI152 and space-T1w"):
        open_atlas(paths[0], None, nibabel.load(paths[1]))
