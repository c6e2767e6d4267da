"""The ``bids`` command, on a study with fMRIPrep's file names."""

import json
import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import get_data

from nested_decoder import (
    Cohort,
    MapPermutationResult,
    NestedDecoder,
    NestedResults,
    load_bids,
    load_estimator,
    permutation_test,
)
from tests.support.commands import read_predictions, run_command
from tests.support.fmriprep import SPACE, write_study

pytestmark = pytest.mark.usefixtures("working_directory")
MODEL_OPTIONS = "--lag 0 --grid C=1 --percentiles 20 --outer-folds 2"
OPTIONS = (
    f"{MODEL_OPTIONS} --merge animal=cat,face --conditions house --permutations 19 "
    "--confound-strategy scrubbing --confound-option motion=basic "
    "--exclude-runs sub-02_ses-01_run-3"
)


@pytest.fixture(scope="module")
def study(real_data, tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"), subject_count=3)


@pytest.fixture(scope="module")
def analyzed_study(study, tmp_path_factory):
    """The output directory of both levels."""
    output_directory = tmp_path_factory.mktemp("out")
    for level in ("participant", "group"):
        run_command(f"bids {study} {output_directory} {level} {OPTIONS}")
    return output_directory


@pytest.fixture
def output_copy(analyzed_study):
    return Path(shutil.copytree(analyzed_study, "out"))


def read_tsv(path):
    return pd.read_csv(path, sep="\t")


def test_bids_command_matches_python_api(study, analyzed_study):
    subjects = {}
    for label in ("01", "02", "03"):
        runs = load_bids(
            study,
            label,
            "objects",
            lag=0,
            conditions={"house": "house", "animal": ["cat", "face"]},
            confound_strategy={"denoise_strategy": "scrubbing", "motion": "basic"},
            exclude_runs="sub-02_ses-01_run-3",
        )
        decoder = NestedDecoder(
            param_grid={"C": [1]}, screening_percentile=20, outer_cv=2
        )
        seed = np.random.SeedSequence([0, *label.encode()]).generate_state(1)[0]
        subjects[label] = permutation_test(
            decoder,
            runs.imgs,
            runs.labels,
            runs.groups,
            blocks=runs.blocks,
            n_permutations=19,
            random_state=int(seed),
        )
    cohort, group_directory = Cohort(subjects), analyzed_study / "group"
    table = read_tsv(group_directory / "subjects.tsv")
    assert table["participant_id"].tolist() == ["sub-01", "sub-02", "sub-03"]
    assert table["runs"].tolist() == [6, 5, 6]
    np.testing.assert_allclose(table[list(cohort.table)], cohort.table)
    for name, expected in (
        ("group_test", cohort.permutation_test(100_000)),
        ("prevalence", cohort.prevalence()),
    ):
        actual = read_tsv(group_directory / f"{name}.tsv").iloc[0]
        np.testing.assert_allclose(actual[expected.index], expected)

    patterns = np.array(
        [
            get_data(result.estimator.pattern_img_["house"])
            for result in subjects.values()
        ]
    )
    scales = np.sqrt((patterns**2).sum(axis=(1, 2, 3), keepdims=True) / 530)
    np.testing.assert_allclose(
        get_data(group_directory / "maps/pattern_1_house.nii.gz"),
        (patterns / scales).mean(axis=0),
        atol=1e-4,
    )


def test_bids_command_describes_derivative_and_preprocessing(analyzed_study):
    description = json.loads((analyzed_study / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"
    assert description["GeneratedBy"][0]["Name"] == "nested-decoder"
    methods = (analyzed_study / "group/methods.txt").read_text("utf-8")
    for text in (
        f"3 subjects, preprocessed with fMRIPrep 23.2.0, in {SPACE} space",
        "We excluded sub-02_ses-01_run-3",
        "from 134 to 161 samples",
        "strategy 'scrubbing', motion=basic; 17 regressors per run",
        "12 non-steady-state volumes and 6 outlier volumes of 2057",
        "cat, face as animal",
        "there were 5 to 6 groups",
        "19 permutations of the labels (whole blocks within each group",
    ):
        assert text in methods
    assert methods.count("The test ROC AUC") == 1


def test_predict_command_applies_stored_denoising(study, analyzed_study):
    directory = analyzed_study / "sub-01"
    table = read_predictions(f"predict {directory} {study} --subject 03 --task objects")
    runs = load_bids(
        study,
        "03",
        "objects",
        lag=0,
        conditions=["house", "cat", "face"],
        confound_strategy={"denoise_strategy": "scrubbing", "motion": "basic"},
    )
    assert set(table["y_true"]) == {"animal", "house"}
    np.testing.assert_allclose(
        table["decision"], load_estimator(directory).decision_function(runs.imgs)
    )


def test_bids_command_resumes_and_protects_other_results(study, output_copy):
    command = f"bids {study} out participant {OPTIONS}"
    null_scores = (output_copy / "sub-03/null_scores.tsv").read_bytes()
    # The state after an interruption between the results and their record.
    (output_copy / "sub-03/participant.json").unlink()
    (output_copy / "logs/sub-03.log").write_text("The analysis is running.")
    assert "1 subjects to analyze, 2 up to date" in run_command(command)
    assert (output_copy / "sub-03/null_scores.tsv").read_bytes() == null_scores

    error = run_command(f"{command} --lag 2.5", expect_failure=True)
    assert "other options: lag (0.0, not 2.5)" in error
    error = run_command(f"{command} --exclude-runs 1", expect_failure=True)
    assert "other input files" in error
    run_command(f"{command} --lag 2.5 --overwrite --participant-label sub-02")
    error = run_command(f"bids {study} out group", expect_failure=True)
    assert "sub-02 was analyzed with other options than sub-01" in error
    run_command(f"bids {study} out group --participant_label 1 03")
    assert len(read_tsv("out/group/subjects.tsv")) == 2
    command = f"bids {study} out group --participant-label 1 --permutations 999"
    assert "the subjects have 19" in run_command(command, expect_failure=True)


def test_bids_command_reports_failed_subjects_and_keeps_the_others(study):
    root = Path(shutil.copytree(study, "study"))
    shutil.rmtree(root / "derivatives/fmriprep/sub-01")
    path = next(root.rglob("sub-02*run-2*preproc_bold.nii.gz"))
    os.truncate(path, 50_000)
    options = f"{MODEL_OPTIONS} --conditions face,house --group-by session"
    error = run_command(
        f"bids study out participant {options} --jobs 2", expect_failure=True
    )
    assert "2 of 3 subjects failed: sub-01, sub-02." in error
    assert f"sub-02 failed: Cannot read {path.absolute()}" in error
    assert not Path("out/sub-02").exists()
    assert set(NestedResults.load("out/sub-03").predictions["group"]) == {"01", "02"}
    run_command("bids study out group")
    page = Path("out/group/report.html").read_text("utf-8")
    assert "sub-01 is not included" in page
    assert "Cannot read" in page
    assert "± 0.000" not in page
    assert not Path("out/group/group_test.tsv").exists()


def test_bids_command_requires_choice_among_derivatives(real_data):
    write_study("study", run_count=4)
    shutil.copytree("study/derivatives/fmriprep", "study/derivatives/other")
    command = f"bids study out participant {MODEL_OPTIONS} --conditions face,house"
    assert "Choose one" in run_command(command, expect_failure=True)
    run_command(f"{command} --derivatives study/derivatives/other")
    assert "Test ROC AUC: " in run_command("bids study out group")


def test_bids_command_runs_regression_with_subject_masks_on_dask(study):
    distributed = pytest.importorskip("distributed")
    for label in ("01", "02"):
        shutil.copy(next(study.rglob("*brain_mask.nii.gz")), f"roi_{label}.nii.gz")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
    ) as cluster:
        run_command(
            f"bids {study} out participant --participant-label 01,02 --samples betas "
            "--label-column rating --estimator ridge,svr --percentiles 20 "
            "--outer-folds 2 --mask roi_{subject}.nii.gz",
            "--scheduler",
            cluster.scheduler_address,
        )
    run_command(f"bids {study} out group")
    table = read_tsv("out/group/estimators.tsv")
    results = NestedResults.load("out/sub-02/estimators/svr")
    assert table["svr"][1] == pytest.approx(results.mean_score)
    np.testing.assert_allclose(
        read_tsv("out/group/subjects.tsv")["mean"], table["ridge"]
    )
    assert results.mean_score < 0.1  # the ratings are random


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out participant --participant-label 01 07", "names '07'"),
        ("out participant --task object", "Did you mean 'objects'"),
        ("out participant --exclude-runs 9", "matches no run"),
        ("out participant --confound-strategy simpel", "must be one of"),
        ("out participant --merge cat", "LABEL=A,B"),
        ("out participant --dry-run --conditions cat,dog", "3 of 3 subjects failed"),
        ("{study}/derivatives/fmriprep participant", "is another data set"),
        ("out group", "Run the participant level first"),
    ],
)
def test_bids_command_rejects_invalid_arguments_before_writing(
    study, arguments, message
):
    command = f"bids {study} {arguments.format(study=study)}"
    assert message in run_command(command, expect_failure=True)
    assert not Path("out").exists()


@pytest.mark.parametrize("analysis", ["--searchlight 5", "--atlas atlas.nii"])
def test_bids_command_writes_group_map(study, analysis):
    mask = nibabel.load(next(study.rglob("*brain_mask.nii.gz")))
    labels = get_data(mask) * (1 + np.arange(40) // 14)[:, None, None]
    nibabel.Nifti1Image(labels.astype(np.int16), mask.affine).to_filename("atlas.nii")
    options = f"--lag 0 --conditions face,house --permutations 19 {analysis}"
    run_command(f"bids {study} out participant {options} --participant-label 1 2")
    run_command(f"bids {study} out group")
    subjects = {
        name: MapPermutationResult.load(f"out/{name}") for name in ("sub-01", "sub-02")
    }
    expected = Cohort(subjects).compute_group_map()
    for name, image in (
        ("scores", expected.scores_img),
        ("pvalue", expected.pvalue_img),
    ):
        np.testing.assert_allclose(
            get_data(f"out/group/maps/{name}.nii.gz"), get_data(image)
        )
    assert get_data(expected.scores_img).max() > 0.85
    np.testing.assert_allclose(
        read_tsv("out/group/subjects.tsv")["pvalue"],
        [result.pvalue for result in subjects.values()],
    )
    assert "non-steady-state" in Path("out/group/methods.txt").read_text("utf-8")


def test_bids_command_decodes_surfaces(real_data):
    write_study("study", run_count=4, surfaces=True)
    options = f"{MODEL_OPTIONS} --conditions face,house --space fsnative"
    run_command(f"bids study out participant {options}")
    assert "no group images" in run_command("bids study out group")
    np.testing.assert_allclose(
        nibabel.load("out/sub-01/maps/pattern_2_house_hemi-R.gii").agg_data(),
        load_estimator("out/sub-01").pattern_img_["house"].data.parts["right"].ravel(),
        rtol=1e-6,
    )
    table = read_predictions(
        "predict out/sub-01 study --subject 01 --task objects --space fsnative"
    )
    assert (table["y_pred"] == table["y_true"]).mean() > 0.95
