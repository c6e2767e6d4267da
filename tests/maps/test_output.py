from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import get_data
from nilearn.maskers import NiftiLabelsMasker
from sklearn.base import clone

from nested_decoder import (
    Cohort,
    GroupMap,
    MapPermutationResult,
    NestedRegionDecoder,
    NestedSearchLight,
    load_estimator,
    permutation_test,
)
from tests.support.commands import run_command
from tests.support.maps import make_strip_surface, make_volume, simulate_volumes

DATA = simulate_volumes((6, 4, 3), run_count=8, effect=3)
ATLAS = make_volume(1 + np.indices((6, 4, 3))[0] // 2)
NAMES = ["<script>alert(1)</script>", "=1+1", "$a$"]


def test_searchlight_result_is_saved_whole(tmp_path):
    result = permutation_test(
        NestedSearchLight(mask=DATA.mask, radius=3), *DATA.args, n_permutations=19
    )
    result.save(tmp_path)
    loaded, estimator = MapPermutationResult.load(tmp_path), load_estimator(tmp_path)
    for name in ("scores", "pvalue", "cluster_pvalue"):
        expected = get_data(getattr(result, f"{name}_img"))
        np.testing.assert_array_equal(get_data(tmp_path / f"{name}.nii.gz"), expected)
        np.testing.assert_array_equal(
            get_data(getattr(loaded, f"{name}_img")), expected
        )
    assert (loaded.methods(), estimator.methods()) == (
        result.methods(),
        result.estimator.methods(),
    )
    refitted = clone(estimator).fit(*DATA.args)
    np.testing.assert_array_equal(
        get_data(refitted.scores_img_), get_data(estimator.scores_img_)
    )
    group = Cohort({"a": result, "b": loaded}).compute_group_map(99)
    group.save(tmp_path / "group")
    assert GroupMap.load(tmp_path / "group").cluster_table.equals(group.cluster_table)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        estimator.save(tmp_path)
    estimator.save(tmp_path, overwrite=True)
    assert not (tmp_path / "pvalue.nii.gz").exists()
    (tmp_path / "pvalue.nii.gz").write_text("a user's file")
    with pytest.raises(FileExistsError, match="no manifest"):
        result.save(tmp_path, overwrite=True)
    (tmp_path / "map.npz").write_bytes(b"")
    with pytest.raises(ValueError, match="truncated or damaged"):
        load_estimator(tmp_path)


def test_region_decoder_is_saved_whole_and_names_stay_text(tmp_path):
    masker = NiftiLabelsMasker(ATLAS, NAMES, mask_img=DATA.mask, smoothing_fwhm=4)
    decoder = NestedRegionDecoder(atlas=masker).fit(*DATA.args)
    decoder.save(tmp_path)
    loaded = load_estimator(tmp_path)
    for other in (loaded, clone(loaded).fit(*DATA.args)):
        pd.testing.assert_frame_equal(other.region_scores_, decoder.region_scores_)
        assert repr(other.region_results_) == repr(decoder.region_results_)
    assert "smoothed by 4 mm" in loaded.methods()
    assert NAMES[0] not in (tmp_path / "report.html").read_text()
    assert "\n'=1+1\t" in (tmp_path / "regions.tsv").read_text()
    labels = [label.get_text() for label in decoder.plot_regions().get_yticklabels()]
    assert labels[-1] == NAMES[0]


def test_surface_map_is_saved_as_gifti(tmp_path):
    X = make_strip_surface(DATA.data.reshape(72, -1))
    result = permutation_test(
        NestedSearchLight(radius=3), X, DATA.y, DATA.groups, n_permutations=19
    )
    result.save(tmp_path)
    np.testing.assert_allclose(
        nibabel.load(tmp_path / "scores_hemi-R.gii").agg_data(),
        load_estimator(tmp_path).scores_img_.data.parts["right"],
    )
    assert result.cluster_table["hemisphere"].iloc[0] == "left"


@pytest.mark.usefixtures("working_directory")
def test_fmri_command_writes_maps():
    for name, image in {"bold": DATA.X, "mask": DATA.mask, "atlas": ATLAS}.items():
        image.to_filename(f"{name}.nii")
    is_even = np.arange(len(DATA.y)) % 2 == 0
    table = {"label": DATA.y, "group": DATA.groups, "task": np.where(is_even, "a", "b")}
    pd.DataFrame(table).to_csv("labels.csv", index=False)
    pd.DataFrame({"Index": [1, 2, 3], "Name": list("xyz")}).to_csv(
        "names.csv", index=False
    )
    command = "fmri bold.nii --labels labels.csv --mask mask.nii"
    assert "72 searchlight spheres" in run_command(
        f"{command} --searchlight 3 --dry-run"
    )
    run_command(
        f"{command} --searchlight 3 --permutations 19",
        "--train-on=task=a",
        "--test-on=task=b",
    )
    expected = NestedSearchLight(mask=DATA.mask, radius=3).fit(
        *DATA.args, train_samples=is_even, test_samples=~is_even
    )
    result = MapPermutationResult.load("results")
    np.testing.assert_array_equal(
        get_data(result.scores_img), get_data(expected.scores_img_)
    )
    assert "cross-decoding" in result.methods()
    run_command("report results --out again.html")
    assert "no model" in run_command("predict results bold.nii", expect_failure=True)
    run_command(f"{command} --atlas atlas.nii --region-names names.csv --overwrite")
    assert load_estimator("results").region_scores_["roc_auc"].idxmax() == "x"
    assert "cannot be combined" in run_command(
        f"{command} --atlas atlas.nii --searchlight 3 --out other", expect_failure=True
    )


@pytest.mark.parametrize("name", ["searchlight", "regions"])
def test_map_format_1_loads_whole(name):
    directory = Path(__file__).parents[1] / "saved/map_1" / name
    result = MapPermutationResult.load(directory)
    refitted = permutation_test(result.estimator, *DATA.args, n_permutations=19)
    for kind in ("scores", "pvalue"):
        expected = get_data(directory / f"{kind}.nii.gz")
        for other in (result, refitted):
            np.testing.assert_allclose(
                get_data(getattr(other, f"{kind}_img")), expected
            )
    assert "19 permutations" in result.report()
