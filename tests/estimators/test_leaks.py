"""Duplicate acquisitions and identifier columns are detected as data leakage."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import index_img, smooth_img

from nested_decoder import (
    LinearPredictor,
    NestedDecoder,
    NestedSearchCV,
    datasets,
    load_cell_images,
    load_runs,
)
from tests.support.commands import FAST_OPTIONS, run_command
from tests.support.reference import make_data

pytestmark = pytest.mark.usefixtures("working_directory")
EVENTS = pd.DataFrame({"onset": [4, 30], "duration": 12, "trial_type": ["a", "b"]})
RNG = np.random.default_rng(0)


def make_run_image(data):
    return nibabel.Nifti1Image(np.asarray(data, np.float32), np.eye(4))


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data,
        lambda data: 7 * data + 3,
        lambda data: data + np.random.default_rng(1).normal(0, 0.5, data.shape),
        lambda data: data[..., 3:],
    ],
    ids=["equal", "rescaled", "reconstructed", "trimmed"],
)
def test_load_runs_rejects_duplicate_by_content(convert):
    data = np.random.default_rng(0).normal(100, 1, (3, 6, 6, 6, 40))
    images = list(map(make_run_image, [*data, convert(data[1])]))
    with pytest.raises(ValueError, match="same data are in run 1 and in run 3"):
        load_runs(images, [EVENTS] * 4, t_r=2)


def test_load_runs_accepts_runs_with_strong_common_response():
    rng = np.random.default_rng(0)
    response = np.multiply.outer(rng.normal(size=(6, 6, 6)), np.arange(40) // 5 % 2)
    images = [
        make_run_image(50 * response + rng.normal(size=response.shape)) for _ in "ab"
    ]
    assert len(load_runs(images, [EVENTS] * 2, t_r=2).labels) == 24


def test_load_runs_rejects_smoothed_duplicate_of_real_run(real_data):
    files = datasets.fetch_haxby_runs()
    images = [*files.slices[:3], smooth_img(files.slices[0], 4)]
    with pytest.raises(ValueError, match=r"run001.* and in run 3"):
        load_runs(images, files.events[:4], t_r=2.5)


@pytest.mark.parametrize(
    "names",
    [
        ("run.nii", "run.nii.gz"),
        ("sub-1_task-x_rec-a_run-1_bold.nii", "sub-1_task-x_rec-b_run-01_bold.nii"),
    ],
)
def test_loaders_reject_duplicate_by_file_name(names):
    for name in names:
        make_run_image(RNG.normal(size=(4, 4, 4, 40))).to_filename(name)
    with pytest.raises(ValueError, match="same acquisition"):
        load_runs(list(names), [EVENTS] * 2, t_r=2)
    third_run = make_run_image(RNG.normal(size=(4, 4, 4, 40)))
    with pytest.raises(ValueError, match="same acquisition"):
        NestedDecoder().fit(
            [*names, third_run], np.arange(120) % 2, np.arange(120) // 40
        )


def test_decoder_rejects_duplicate_group(brain):
    images = [brain.imgs, index_img(brain.imgs, brain.groups == 2)]
    y = np.append(brain.labels, brain.labels[brain.groups == 2])
    with pytest.raises(ValueError, match="in group 2 and in group 9"):
        NestedDecoder(mask=brain.mask).fit(images, y, [*brain.groups, *[9] * 12])


def test_search_distinguishes_duplicate_subjects_from_equal_discrete_rows():
    X, y, _ = make_data()
    X[7] = X[3]
    with pytest.raises(ValueError, match="in group 3 and in group 7"):
        NestedSearchCV().fit(X, y, np.arange(len(y)))
    X = np.random.default_rng(0).integers(0, 2, (len(y), 6))
    assert len(np.unique(X, axis=0)) < len(y)
    assert "outer fold 0" in NestedSearchCV().dry_run(X, y, np.arange(len(y)))


@pytest.mark.parametrize("name", ["cell0.jpg", "other.tif"])
def test_load_cell_images_rejects_converted_duplicate(name):
    pytest.importorskip("imagecodecs")
    from PIL import Image

    images = np.random.default_rng(0).integers(0, 255, (6, 16, 16), dtype=np.uint8)
    for index, image in enumerate(images):
        Path(f"donor{index % 2}/a").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"donor{index % 2}/a/cell{index}.png")
    duplicate = images[0] if "jpg" in name else images[0].astype(np.uint16) * 257
    Image.fromarray(duplicate).save(f"donor1/a/{name}")
    with pytest.raises(ValueError, match="same image is in two groups"):
        load_cell_images(".")


def make_sorted_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 2)), columns=["area", "eccentricity"])
    return table.assign(
        euler_number=rng.integers(-3, 2, 60),
        refractive_index=rng.uniform(1, 2, 60),
        spot_count=rng.poisson(4, 60),
        label=np.repeat(["a", "b"], 30),
        group=np.arange(60) % 4,
    )


IDENTIFIERS = {
    "...1": np.arange(1, 61),
    "X": np.arange(60)[::-1],
    "filtered": np.cumsum(RNG.integers(1, 4, 60)),
    "shuffled": RNG.permutation(60),
    "restarting": np.arange(60) % 15,
    "per_group": np.arange(60) // 4,
    "TRACK_ID": RNG.integers(0, 999, 60),
    "ObjectNo": RNG.integers(0, 999, 60),
    "Frame": RNG.integers(0, 9, 60),
} | {
    name: RNG.uniform(0, 500, 60)
    for name in (
        *("centroid-0", "bbox-2", "XM", "FeretY", "Centroid X µm", "POSITION_Y"),
        *("X_centroid", "Cells_Location_Center_X", "AreaShape_BoundingBoxMinimum_X"),
    )
}


def test_table_command_excludes_identifier_columns():
    table = make_sorted_table()
    positions = {"x": RNG.uniform(0, 9, 60), "y": RNG.uniform(0, 9, 60)}
    table.assign(**IDENTIFIERS, **positions).to_csv("table.csv", index=False)
    run_command(f"table table.csv {FAST_OPTIONS} --include XM")
    assert LinearPredictor.load("results").feature_names == [*table.columns[:5], "XM"]


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_search_rejects_identifier_column(name):
    table = make_sorted_table().assign(**{name: IDENTIFIERS[name]})
    y, groups = table.pop("label"), table.pop("group")
    with pytest.raises(ValueError, match="row counters") as error:
        NestedSearchCV().fit(table, y, groups)
    assert str([name]) in str(error.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.sort(RNG.normal(size=60)), "is sorted"), ([0] * 30 + [2.5] * 30, "per label")],
)
def test_table_command_rejects_ambiguous_column(values, message):
    make_sorted_table().assign(elapsed=values).to_csv("table.csv", index=False)
    assert message in run_command("table table.csv", expect_failure=True)
    assert "Used 6 columns" in run_command(
        "table table.csv --include elapsed --dry-run"
    )
