"""Normalization by plate or donor, and the diagnostic of exposure differences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nested_decoder import NestedImageClassifier, NestedSearchCV, load_estimator
from nested_decoder.estimators._normalization import Batches, normalize_features
from tests.support.cells import make_cells

GAINS = np.array([1, 3, 0.6, 2])
CONTROLS = {"normalize_by": "plate", "controls": {"compound": "dmso"}}


def make_plates(gains=GAINS):
    """Return a table whose plates differ in gain and in their mix of classes."""
    rng, plates = np.random.default_rng(0), np.repeat(np.arange(4), 60)
    y = np.where(rng.random(240) < 0.2 + 0.2 * plates, "drug", "DMSO")
    values = rng.normal(10, 1, (240, 3)) + np.outer(y == "drug", [8, 0, 0])
    columns = [f"Intensity_MeanIntensity_{name}" for name in ("GFP", "DNA", "RFP")]
    X = pd.DataFrame(values * gains[plates, None], columns=columns)
    return X, y, plates, pd.DataFrame({"Plate": plates, "compound": y})


def has_exposure_diagnostic(estimator):
    return "exposure_differences" in estimator.results_.diagnostics()["name"].tolist()


@given(st.integers(0, 2**16), st.booleans())
def test_normalize_features_matches_row_by_row_reference(seed, has_controls):
    rng = np.random.default_rng(seed)
    X, codes = rng.normal(1e4, 2, (24, 3)), np.arange(24) % 2
    X[rng.integers(24), 0] = np.nan
    is_reference = np.arange(24) < (12 if has_controls else 24)
    expected = np.empty_like(X)
    for row in range(24):
        mask = is_reference & (codes == codes[row])
        mask[row] &= not has_controls
        expected[row] = (X[row] - np.nanmean(X[mask], 0)) / np.nanstd(
            X[mask], 0, ddof=1
        )
    batches = Batches(np.arange(2), codes, is_reference if has_controls else None, "")
    np.testing.assert_allclose(normalize_features(X, batches), expected, atol=1e-8)


def test_normalize_features_scales_by_batch_if_controls_are_constant():
    X = np.column_stack([[0.1] * 4 + [2.1, 4.1], [0.1] * 6])
    batches = Batches(np.arange(1), np.zeros(6, int), np.arange(6) < 4, "")
    expected = (X - 0.1) / [X[:, 0].std(ddof=1), 1]
    np.testing.assert_allclose(normalize_features(X, batches), expected, atol=1e-12)


def test_search_normalizes_by_controls_in_fit_and_predict(tmp_path):
    X, y, plates, metadata = make_plates()
    search = NestedSearchCV(**CONTROLS).fit(X, y, plates, sample_metadata=metadata)
    assert search.results_.test_scores["accuracy"].mean() > 0.98
    assert "its controls ({'compound': 'dmso'})" in search.results_.methods()
    search.save(tmp_path)
    loaded = load_estimator(tmp_path)
    np.testing.assert_allclose(
        loaded.decision_function(100 * X + 5, sample_metadata=metadata),
        search.decision_function(X, sample_metadata=metadata),
    )
    with pytest.raises(ValueError, match=r"normalize_by names the columns \['plate'\]"):
        loaded.predict(X)


def test_normalizing_by_controls_gives_chance_accuracy_on_noise():
    rng, plates = np.random.default_rng(0), np.repeat(np.arange(100), 8)
    y = np.tile(np.repeat(["dmso", "drug"], 4), 100)
    metadata = {"plate": plates, "compound": y}
    X = normalize_features(
        rng.normal(size=(800, 50)), Batches.create(CONTROLS, None, metadata, 800)
    )
    # Controls that were z-scored with themselves would all have values below 1.5.
    exceeds = (np.abs(X) > 1.5).mean(axis=1)
    assert exceeds[y == "dmso"].mean() == pytest.approx(0.32, abs=0.03)
    assert exceeds[y == "drug"].mean() == pytest.approx(0.27, abs=0.03)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"controls": {"compound": "DMSO"}}, "controls requires normalize_by"),
        (CONTROLS | {"controls": {"compound": "PBS"}}, r"at least 4 .* have \[0, 0"),
        (CONTROLS | {"controls": {"drug": "DMSO"}}, r"controls names .* \['drug'\]"),
        ({"normalize_by": ["plate", "compound"]}, "hold one class"),
    ],
)
def test_search_rejects_invalid_normalization(params, message):
    X, y, plates, metadata = make_plates()
    with pytest.raises(ValueError, match=message):
        NestedSearchCV(**params).fit(X, y, plates, sample_metadata=metadata)


@pytest.mark.parametrize("gains", [GAINS, np.ones(4)])
def test_exposure_diagnostic_separates_gain_from_class_mix(gains):
    search = NestedSearchCV().fit(*make_plates(gains)[:3])
    ratio = search.results_.settings["exposure"]["ratio"]
    assert ratio == pytest.approx(gains.max() / gains.min(), rel=0.1)
    assert has_exposure_diagnostic(search) == (np.ptp(gains) > 0)


def test_image_classifier_normalization_removes_exposure_differences(tmp_path):
    pytest.importorskip("timm")
    images, y, groups = make_cells(per_class=8, channels=2)
    gains = np.column_stack([GAINS, np.ones(4)])[groups, :, None, None]
    exposed = [gain * image + 7 for gain, image in zip(gains, images, strict=True)]
    classifier = NestedImageClassifier("logistic_size_intensity", {"C": [10.0]})
    assert not has_exposure_diagnostic(classifier.fit(images, y, groups))
    with pytest.warns(UserWarning, match="If the exposure differs"):
        classifier.predict([2.0 * image for image in images])
    assert has_exposure_diagnostic(classifier.fit(exposed, y, groups))
    exposure = classifier.results_.settings["exposure"]
    assert (exposure["source"], exposure["brightest"]) == ("channel 1", "1")
    classifier.set_params(normalize_by="group")
    expected = classifier.fit(images, y, groups).results_.predictions["decision"]
    classifier.fit(exposed, y, groups).save(tmp_path)
    results = classifier.results_
    np.testing.assert_allclose(results.predictions["decision"], expected, atol=1e-3)
    assert not has_exposure_diagnostic(classifier)
    np.testing.assert_allclose(
        load_estimator(tmp_path).decision_function(images, groups),
        classifier.decision_function(exposed, groups),
        atol=1e-3,
    )
