"""Layouts, file names and timing fields of BIDS and fMRIPrep."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nibabel import Nifti1Image

from nested_decoder import NestedResults, load_bids, load_runs
from tests.support.commands import FAST_OPTIONS, read_predictions, run_command

pytestmark = pytest.mark.usefixtures("working_directory")
EVENTS = pd.DataFrame(
    {"onset": [3.5, 21.5, 39.5], "duration": 6, "trial_type": ["a", "b", "a"]}
)
# The file name suffixes of a run, its brain mask and its confounds, by version.
FMRIPREP_SUFFIXES = {
    "23": (
        "space-T1w_desc-preproc_bold",
        "space-T1w_desc-brain_mask",
        "desc-confounds_timeseries",
    ),
    "1.5": (
        "space-T1w_desc-preproc_bold",
        "space-T1w_desc-brain_mask",
        "desc-confounds_regressors",
    ),
    "1.0": ("bold_space-T1w_preproc", "bold_space-T1w_brainmask", "bold_confounds"),
}
MOTION = pd.DataFrame({"x": np.sin(np.arange(30.0))})


def make_run(seed):
    data = np.random.default_rng(seed).normal(100, 1, (3, 3, 3, 30))
    return Nifti1Image(data.astype(np.float32), np.eye(4))


def write_raw_runs(root, sidecar=None, entities="run-0{}"):
    directory = Path(root, "sub-01/ses-1/func")
    directory.mkdir(parents=True, exist_ok=True)
    Path(root, "task-x_bold.json").write_text(
        json.dumps(sidecar or {"RepetitionTime": 2})
    )
    for index in (1, 2, 3):
        stem = f"{directory}/sub-01_ses-1_task-x_{entities.format(index)}"
        make_run(index).to_filename(f"{stem}_bold.nii.gz")
        events = EVENTS.assign(stimulus=f"file{index}.png")
        events.to_csv(f"{stem}_events.tsv", sep="\t", index=False)


def write_preprocessed_runs(root, version="23", sidecar=None):
    directory = Path(root, "sub-01/ses-1/func")
    directory.mkdir(parents=True, exist_ok=True)
    for index in (1, 2, 3):
        bold_stem, mask_stem, confounds_stem = (
            f"{directory}/sub-01_ses-1_task-x_run-{index}_{suffix}"
            for suffix in FMRIPREP_SUFFIXES[version]
        )
        make_run(10 + index).to_filename(f"{bold_stem}.nii.gz")
        mask = (np.arange(27) != index).reshape(3, 3, 3).astype(np.uint8)
        Nifti1Image(mask, np.eye(4)).to_filename(f"{mask_stem}.nii.gz")
        MOTION.to_csv(f"{confounds_stem}.tsv", sep="\t", index=False)
        if sidecar:
            Path(f"{bold_stem}.json").write_text(json.dumps(sidecar))


def assert_matches_preprocessed_runs(runs, **options):
    images = [make_run(10 + index) for index in (1, 2, 3)]
    expected = load_runs(images, [EVENTS] * 3, t_r=2, **options)
    np.testing.assert_allclose(runs.imgs.dataobj, expected.imgs.dataobj, atol=1e-5)


@pytest.mark.parametrize(
    ("raw_root", "preprocessed_root"),
    [
        ("study [1]", "study [1]/derivatives"),
        ("study", "study/derivatives/fmriprep-23.2.0"),
        ("study", "study/derivatives/v20/fmriprep"),
        ("study/rawdata", "study/derivatives/fmriprep"),
        ("study/sourcedata/raw", "study"),
        ("study", "study"),
    ],
)
def test_load_bids_finds_preprocessed_runs_from_either_root(
    raw_root, preprocessed_root
):
    write_raw_runs(raw_root)
    write_preprocessed_runs(preprocessed_root)
    for root in (raw_root, preprocessed_root):
        assert_matches_preprocessed_runs(load_bids(root, 1, "x"))


@pytest.mark.parametrize("version", FMRIPREP_SUFFIXES)
def test_load_bids_reads_each_fmriprep_version(version):
    write_raw_runs(".")
    write_preprocessed_runs("derivatives/fmriprep", version)
    runs = load_bids(".", "01", "x", confound_columns="x")
    assert_matches_preprocessed_runs(runs, confounds=[MOTION] * 3)
    assert runs.mask.get_fdata().sum() == 24
    last_row = runs.metadata.iloc[-1][["ses", "run", "onset", "stimulus"]]
    assert last_row.tolist() == ["1", "3", 39.5, "file3.png"]


@pytest.mark.parametrize(
    ("raw_fields", "preprocessed_fields", "start_time"),
    [
        ({}, {"SliceTimingCorrected": True, "StartTime": 0.9}, 0.9),
        ({}, {"SliceTimingCorrected": True}, 1),
        ({"SliceTiming": [0, 1.6, 0.8]}, None, 0.8),
        ({"SliceTiming": [0, 1.6, 0.8]}, {"SliceTimingCorrected": False}, 0),
        ({"NumberOfVolumesDiscardedByUser": 4, "DelayTime": 1}, None, 0),
    ],
)
def test_load_bids_applies_timing_fields(raw_fields, preprocessed_fields, start_time):
    write_raw_runs(".", {"RepetitionTime": 2} | raw_fields)
    write_preprocessed_runs("derivatives/fmriprep", sidecar=preprocessed_fields)
    runs = load_bids(".", "01", "x", output="betas")
    assert_matches_preprocessed_runs(runs, output="betas", lag=5 - start_time)


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ({"RepetitionTime": 2000}, r"task-x_bold\.json.* is 2000"),
        ({"VolumeTiming": [0, 1, 5, 6]}, "VolumeTiming .* not evenly spaced"),
    ],
)
def test_load_bids_rejects_invalid_timing(sidecar, message):
    write_raw_runs(".", sidecar)
    with pytest.raises(ValueError, match=message):
        load_bids(".", "01", "x")


def test_load_bids_rejects_ambiguous_or_missing_derivatives():
    write_raw_runs(".")
    write_preprocessed_runs("derivatives/first")
    write_preprocessed_runs("derivatives/second")
    with pytest.raises(ValueError, match="Choose one with derivatives="):
        load_bids(".", "01", "x")
    assert_matches_preprocessed_runs(
        load_bids(".", "01", "x", derivatives="derivatives/first")
    )
    Path("sub-02/func").mkdir(parents=True)
    make_run(0).to_filename("sub-02/func/sub-02_task-x_bold.nii")
    with pytest.raises(ValueError, match="no preprocessed BOLD run of subject 02"):
        load_bids(".", "02", "x")


def test_load_bids_requires_one_file_per_acquisition():
    write_raw_runs(".", entities="rec-a_run-{}")
    path = "sub-01/ses-1/func/sub-01_ses-1_task-x_rec-a_run-1_bold.nii"
    make_run(1).to_filename(path)
    assert load_bids(".", "01", "x").groups.max() == 2
    write_raw_runs(".", entities="rec-b_run-{}")
    with pytest.raises(ValueError, match=r"same acquisition.*filters="):
        load_bids(".", "01", "x")
    runs = load_bids(".", "01", "x", filters={"rec": "b", "run": ["01", 3]})
    assert runs.groups.max() == 1
    make_run(9).to_filename(path)
    with pytest.raises(ValueError, match="their data differ"):
        load_bids(".", "01", "x", filters={"rec": "a"})


def test_predict_command_applies_stored_preprocessing():
    write_raw_runs("study")
    write_preprocessed_runs("study/derivatives/fmriprep")
    selection = "study --subject 01 --task x"
    options = "--lag 3 --samples betas --beta-method lsa --confound-columns x"
    run_command(f"fmri {selection} {options} {FAST_OPTIONS} --outer-folds 3")
    methods = NestedResults.load("results").methods()
    for text in ("confounds (x)", "LSA; glover", "lag of 3 s", "0.00781 Hz", "TR 2 s"):
        assert text in methods
    table = read_predictions(f"predict results {selection}")
    pd.testing.assert_frame_equal(
        table, read_predictions(f"predict results {selection} {options}")
    )
    assert table["onset"].tolist() == [3.5, 21.5, 39.5] * 3
    assert table["file"].str.endswith("desc-preproc_bold.nii.gz").all()
    error = run_command(
        f"predict results {selection} --samples blocks", expect_failure=True
    )
    assert "fitted with output='betas'" in error
