"""Prediction input is preprocessed like training data, and keeps its metadata."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nibabel import Nifti1Image
from nilearn.image import index_img, math_img

from nested_decoder import (
    LinearPredictor,
    NestedDecoder,
    NestedImageClassifier,
    NestedResults,
    NestedSearchCV,
    load_runs,
)
from tests.support.cells import make_cells
from tests.support.commands import FAST_OPTIONS, read_predictions, run_command
from tests.support.reference import make_data

pytestmark = pytest.mark.usefixtures("working_directory")
CV_PARAMS = {"inner_cv": 2, "outer_cv": 2}
EVENTS = pd.DataFrame({"onset": [0, 12], "duration": 12, "trial_type": ["a", "b"]})


@pytest.fixture
def raw_runs(brain):
    return [index_img(brain.imgs, brain.groups == group) for group in range(6)]


def test_predict_rejects_raw_volumes_after_fit_on_cleaned_runs(raw_runs):
    runs = load_runs(raw_runs, [EVENTS] * 6, t_r=2, lag=0)
    decoder = NestedDecoder(**CV_PARAMS).fit(runs.imgs, runs.labels, runs.groups)
    LinearPredictor.from_estimator(decoder).save("model")
    for model in (decoder, LinearPredictor.load("model")):
        assert len(model.predict(index_img(runs.imgs, 0))) == 1
        with pytest.raises(ValueError, match="a different scale"):
            model.predict([runs.imgs, raw_runs[0]])
    assert "detrended and z-scored" in decoder.results_.methods()


def test_fit_rejects_runs_with_different_scales(brain, raw_runs):
    raw_runs[2] = math_img("image / 257", image=raw_runs[2])
    decoder = NestedDecoder(mask=brain.mask, **CV_PARAMS)
    with pytest.raises(ValueError, match=r"different scales.* times those of 2"):
        decoder.fit(raw_runs, brain.labels, brain.groups)
    decoder.set_params(standardize="group").fit(raw_runs, brain.labels, brain.groups)
    assert decoder.results_.mean_score > 0.8


def test_predict_rejects_rescaled_table():
    X, y, groups = make_data()
    search = NestedSearchCV(**CV_PARAMS).fit(X, y, groups)
    assert [search.predict(row[None])[0] for row in X] == search.predict(X).tolist()
    for factor in (1e-3, 1e3):
        with pytest.raises(ValueError, match="a different scale"):
            search.predict(factor * X)


@pytest.mark.parametrize(
    "convert",
    [lambda x: x * np.uint16(257), lambda x: x * np.uint16(16), lambda x: x / 255],
    ids=["16-bit", "12-bit", "float"],
)
def test_image_classifier_rejects_different_bit_depth(convert):
    pytest.importorskip("timm")
    images, y, groups = make_cells()
    classifier = NestedImageClassifier("logistic_size_intensity", **CV_PARAMS)
    classifier.fit(images, y, groups).save("model")
    mixed_images = [*images[:36], *map(convert, images[36:])]
    for model in (classifier, NestedImageClassifier.load("model")):
        assert (model.predict([image.astype(float) for image in images]) == y).all()
        with pytest.raises(ValueError, match="a different scale"):
            model.predict(mixed_images)
    for X in (mixed_images, [image.astype(float) for image in mixed_images]):
        with pytest.raises(ValueError, match="one bit depth"):
            classifier.fit(X, y, groups)


def test_image_classifier_rejects_rescaled_table():
    pytest.importorskip("timm")
    X, y, groups = make_data()
    table = pd.DataFrame(X).add_prefix("Intensity_")
    classifier = NestedImageClassifier("logistic_features", **CV_PARAMS)
    classifier.fit(table, y, groups).save("model")
    with pytest.raises(ValueError, match="a different scale"):
        NestedImageClassifier.load("model").predict(257 * table)


def test_masker_transform_applies_temporal_filter(brain, raw_runs):
    decoder = NestedDecoder(mask=brain.mask, **CV_PARAMS)
    masker = decoder.fit(brain.imgs, brain.labels, brain.groups).masker_
    decoder.set_params(mask=masker.set_params(detrend=True))
    decoder.fit(brain.imgs, brain.labels, brain.groups)
    np.testing.assert_allclose(
        decoder.decision_function(decoder.masker_.transform(raw_runs[0])),
        decoder.decision_function(raw_runs[0]),
        atol=1e-3,
    )


def test_saved_predictions_include_sample_metadata():
    X, y, groups = make_data()
    rows = np.arange(len(y))
    metadata = pd.DataFrame(
        {
            "=well": pd.Categorical([f"A{row}" if row else None for row in rows]),
            "dose": pd.array([None, *rows[1:]], dtype="Int64"),
            "path": [Path(f"{row}.tif") for row in rows],
            "group": groups,
            "sample": -rows,
        },
        index=rows[::-1],
    )
    search = NestedSearchCV(**CV_PARAMS)
    results = search.fit(
        X, y, groups, holdout_groups=5, sample_metadata=metadata
    ).results_
    for table in (results.predictions, results.holdout_predictions):
        assert list(table)[-4:] == ["=well", "dose", "path", "metadata_sample"]
        assert table["path"].tolist() == [f"{row}.tif" for row in table["sample"]]
    results.save("results")
    assert "\t'=well\t" in Path("results/predictions.tsv").read_text()
    loaded_results = NestedResults.load("results")
    pd.testing.assert_frame_equal(loaded_results.predictions, results.predictions)
    with pytest.raises(ValueError, match="sample_metadata has 47 rows"):
        search.fit(X, y, groups, sample_metadata=metadata[1:])


def test_table_predictions_include_line_numbers():
    X, y, groups = make_data(n_features=3)
    table = pd.DataFrame(X, columns=list("uvw")).assign(label=y, group=groups)
    table = table.assign(name=[f"cell {row}" for row in table.index])
    table.loc[:2, "label"] = "n/a"
    Path("table.csv").write_text("A title\n" + table.to_csv(index=False))
    run_command(f"table table.csv {FAST_OPTIONS}")
    test_predictions = NestedResults.load("results").predictions
    for actual in (test_predictions, read_predictions("predict results table.csv")):
        assert actual["name"].tolist() == [
            f"cell {line - 3}" for line in actual["line"]
        ]


def test_predict_command_prefers_sidecar_tr_to_stored_tr(raw_runs):
    for index, image in enumerate(raw_runs):
        Nifti1Image(image.dataobj, image.affine).to_filename(f"run{index}.nii")
        EVENTS.to_csv(f"run{index}.csv", index=False)
    run_command(f"fmri run*.nii --events run*.csv --t-r 2 --lag 0 {FAST_OPTIONS}")
    command = "predict results run0.nii --events run0.csv"
    assert read_predictions(command)["y_true"].tolist() == ["a"] * 6 + ["b"] * 6
    Path("run0.json").write_text('{"RepetitionTime": 3}')
    assert read_predictions(command)["y_true"].tolist() == ["a"] * 4 + ["b"] * 4
