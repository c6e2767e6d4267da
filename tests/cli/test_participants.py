"""Between-subject analyses of one map per subject, on simulated data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nibabel import Nifti1Image
from sklearn.model_selection import PredefinedSplit

from nested_decoder import NestedDecoder, NestedResults
from tests.support.commands import run_command

SUBJECT_COUNT = 36
COMMAND = (
    "fmri maps/*/cope.nii --mask mask.nii --participants participants.tsv "
    "--label-column group --grid C=0.1,1 --percentiles 100"
)


@pytest.fixture
def participants(working_directory):
    """Write the maps and a shuffled table, and return the table in subject order."""
    rng, indices = np.random.default_rng(0), np.arange(SUBJECT_COUNT)
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{index + 1:02}" for index in indices],
            "group": np.where(indices % 2, "patient", "control"),
            "site": np.array(["Oslo", "Rome", "Bern"])[indices // 12],
            "age": rng.integers(20, 70, SUBJECT_COUNT),
        }
    )
    for index, subject in enumerate(table["participant_id"]):
        Path("maps", subject).mkdir(parents=True)
        data = rng.normal(index % 2 * 0.7 + index // 12, 1, (3, 3, 3))
        Nifti1Image(data, np.eye(4)).to_filename(f"maps/{subject}/cope.nii")
    Nifti1Image(np.ones((3, 3, 3)), np.eye(4)).to_filename("mask.nii")
    table.sample(frac=1, random_state=0).to_csv(
        "participants.tsv", sep="\t", index=False
    )
    return table


def fit_reference(participants, **fit_arguments):
    sites = participants["site"].factorize(sort=True)[0]
    decoder = NestedDecoder(
        mask="mask.nii",
        param_grid={"C": [0.1, 1]},
        screening_percentile=[100],
        outer_cv=PredefinedSplit(sites),
    )
    return decoder.fit(
        "maps/*/cope.nii",
        participants["group"],
        participants["participant_id"],
        **fit_arguments,
    )


def test_site_column_tests_each_site_and_tunes_over_subjects(participants):
    run_command(f"{COMMAND} --site-column site --permutations 19")
    results = NestedResults.load("results")
    predictions = results.predictions
    folds = predictions.groupby("outer_fold")["site"].unique().map(list)
    assert folds.tolist() == [["Bern"], ["Oslo"], ["Rome"]]
    assert results.validation_scores["inner_fold"].nunique() == 5
    np.testing.assert_allclose(
        predictions["decision"],
        fit_reference(participants).results_.predictions["decision"],
    )
    assert "within strata" in Path("results/report.html").read_text("utf-8")


def test_participants_without_map_or_label_are_reported(participants):
    Path("maps/sub-03/cope.nii").unlink()
    participants.loc[3, "group"] = "n/a"
    # A spreadsheet may drop the prefix and the zero padding.
    participants["participant_id"] = participants.index + 1
    participants.to_csv("participants.tsv", sep=";", index=False)
    output = run_command(f"{COMMAND} --dry-run")
    assert "1 with no map: ['3']. Left out 1 with no selected label: ['4']" in output


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (range(1, SUBJECT_COUNT), "no row for sub-01"),
        ([0, *range(SUBJECT_COUNT)], r"several rows for ['sub-01']"),
    ],
)
def test_participants_rejects_unmatched_rows(participants, rows, message):
    participants.iloc[list(rows)].to_csv("participants.tsv", sep="\t", index=False)
    assert message in run_command(COMMAND, expect_failure=True)


def test_labels_rejects_participants_in_another_order(participants):
    command = COMMAND.replace("--participants", "--labels")
    error = run_command(f"{command} --group-column participant_id", expect_failure=True)
    assert "use --participants" in error


def test_confound_columns_encode_sites_as_categories(participants):
    table = participants.assign(site=participants["site"].factorize(sort=True)[0])
    table.to_csv("participants.tsv", sep="\t", index=False)
    run_command(f"{COMMAND} --site-column site --confound-columns age,site")
    expected = fit_reference(participants, confounds=participants[["age", "site"]])
    np.testing.assert_allclose(
        NestedResults.load("results").predictions["decision"],
        expected.results_.predictions["decision"],
    )
