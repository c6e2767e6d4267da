"""End-to-end tests of each command."""

import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import index_img
from PIL import Image

from nested_decoder import (
    LinearPredictor,
    NestedDecoder,
    NestedResults,
    NestedSearchCV,
    datasets,
)
from nested_decoder.cli import _inputs
from nested_decoder.cli._sample_tables import (
    parse_categories,
    read_sample_table,
    select_features,
)
from nested_decoder.results._reporting.page import Report
from tests.support import SAVED_DIRECTORY
from tests.support.cells import make_cells, save_random_weights
from tests.support.commands import read_predictions, run_command
from tests.support.reference import make_data
from tests.support.table_variants import TABLE_VARIANTS

pytestmark = pytest.mark.usefixtures("working_directory")


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def table():
    X, y, groups = make_data(12, n_features=5)
    frame = pd.DataFrame(X, columns=list("uvwxz"))
    frame = frame.assign(
        label=np.where(y == "a", "NA", "None"), group=groups, cell_id=y == "a", note="x"
    )
    frame.astype({"cell_id": int}).to_csv("table.csv", index=False, lineterminator="\n")
    return frame


def test_cli_import_does_not_load_numpy():
    code = "import sys, nested_decoder.cli; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_demo_command_writes_outputs_for_report_command():
    output = run_command(
        "demo --permutations 19 --inner-folds 2 --outer-folds 2 --percentiles 4"
    )
    assert "Mean ± std test score (roc_auc)" in output
    names = {path.as_posix() for path in read_all_files()}
    assert {
        f"results/{name}"
        for name in (
            "report.html",
            "test_scores.tsv",
            "null_scores.tsv",
            "linear_model.npz",
            "maps/pattern_1_face.nii.gz",
            "figures/01_the_scheme.svg",
        )
    } <= names
    run_command("report results --out regenerated.html")
    original_html = Path("results/report.html").read_text("utf-8")
    regenerated_html = Path("regenerated.html").read_text("utf-8")
    assert (
        original_html.count("<img")
        == regenerated_html.count("<img")
        == len(list(Path("results/figures").iterdir()))
    )
    assert "simulated" in regenerated_html
    assert "rerun on 19 permutations" in regenerated_html
    assert "--overwrite" in run_command("report results", expect_failure=True)


@pytest.mark.parametrize(
    "columns",
    [
        "--label-column labels --group-column chunks",
        "--label-column 1 --group-column 2",
    ],
)
def test_fmri_command_with_labels_matches_python_api(brain, columns):
    labels = np.where(np.arange(72) % 6 == 0, "rest", np.char.add("../", brain.labels))
    nibabel.save(brain.imgs, "bold.nii.gz")
    nibabel.save(brain.mask, "mask.nii.gz")
    pd.DataFrame({"labels": labels, "chunks": brain.groups * 3}).to_csv(
        "labels.txt", sep=" ", index=False, header="labels" in columns
    )
    run_command(
        f"fmri bold.nii.gz --mask mask.nii.gz --labels labels.txt {columns} "
        "--conditions ../face,../house --smoothing 4 --holdout 15 --grid C=0.1,1"
    )
    row_mask = labels != "rest"
    decoder = NestedDecoder(
        mask=brain.mask, smoothing_fwhm=4, param_grid={"C": [0.1, 1]}
    )
    decoder.fit(
        index_img(brain.imgs, row_mask),
        labels[row_mask],
        brain.groups[row_mask] * 3,
        holdout_groups=15,
    )
    actual = NestedResults.load("results").predictions
    expected = decoder.results_.predictions
    pd.testing.assert_frame_equal(actual[list(expected)], expected)
    assert (
        actual["volume"].tolist()
        == np.flatnonzero(row_mask)[expected["sample"]].tolist()
    )
    np.testing.assert_allclose(
        read_predictions("predict results bold.nii.gz")["decision"],
        decoder.decision_function(brain.imgs),
        atol=1e-5,
    )
    assert Path("results/maps/weights_1_face.nii.gz").exists()


def test_fmri_command_with_events_decodes_haxby_runs(real_data):
    runs_directory = real_data / "haxby-runs"
    run_arguments = (
        runs_directory / "*" / "bold_25mm.nii.gz",
        "--events",
        runs_directory / "*" / "bold_events.tsv",
        "--lag",
        0,
    )
    run_command(
        "fmri --conditions face,house --samples blocks",
        *run_arguments,
        "--mask",
        datasets.fetch_haxby_runs().masks["brain"],
    )
    assert len(NestedResults.load("results").predictions) == 24
    table = read_predictions("predict results --samples blocks", *run_arguments).query(
        "y_true in ['face', 'house']"
    )
    assert (table["y_true"] == table["y_pred"]).mean() > 0.8
    assert "--events" in run_command(
        "predict results", run_arguments[0], expect_failure=True
    )


def test_table_command_compares_estimators_and_saves_winner(table):
    output = run_command("table table.csv --estimator svc,logistic --ignore z")
    assert "Left out: ['cell_id', 'note']" in output
    winner = output.split("(roc_auc): ")[1].split()[0]
    expected = NestedSearchCV(winner).fit(
        table[list("uvwx")], table["label"], table["group"]
    )
    assert NestedResults.load(
        f"results/estimators/{winner}"
    ).mean_score == pytest.approx(expected.results_.mean_score)
    table.iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",")
    assert (
        read_predictions("predict results new.csv")["y_pred"].tolist()
        == expected.predict(table[list("uvwx")]).tolist()
    )


def test_table_command_fits_regressor(table):
    run_command(
        "table table.csv --estimator ridge --label-column u --standardize group"
    )
    expected = NestedSearchCV("ridge", standardize="group").fit(
        table[list("vwxz")], table["u"], table["group"]
    )
    actual = read_predictions("predict results table.csv --group-column group")[
        "y_pred"
    ]
    np.testing.assert_allclose(
        actual, expected.predict(table[list("vwxz")], table["group"])
    )


@pytest.mark.parametrize("convert", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_read_sample_table_accepts_format_variants(table, convert):
    path = Path("table.csv")
    path.write_bytes(convert(path.read_text()).encode())
    loaded_table, names = read_sample_table(path, ["label", "group"])
    _, y, groups = _inputs.select_labeled_rows(
        loaded_table, names, path, {"conditions": None, "models": ["svc"]}
    )
    assert (y.tolist(), groups.tolist()) == (
        table["label"].tolist(),
        table["group"].tolist(),
    )
    candidate_table = loaded_table.drop(columns=names)
    np.testing.assert_allclose(
        select_features(candidate_table, path, y, groups), table[list("uvwxz")]
    )


def test_table_command_rejects_malformed_number(table):
    table.assign(u="1,27,4.29").to_csv("table.csv")
    assert "'1,27,4.29' in u" in run_command("table table.csv", expect_failure=True)
    assert parse_categories(pd.Series(["10.0", "2.0"]), Path()).tolist() == [10, 2]


@pytest.mark.parametrize(
    ("options", "tuned_name"),
    [
        ("--model logistic_size_intensity", "C"),
        ("--backbone test_resnet --weights test_resnet.safetensors", "shrinkage"),
    ],
)
def test_cells_command_fits_and_saves_classifier(options, tuned_name):
    pytest.importorskip("timm")
    save_random_weights("test_resnet", Path())
    images, y, groups = make_cells()
    for index, image in enumerate(images):
        class_directory = Path("images") / f"donor_{groups[index]}" / y[index]
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(class_directory / f"field{index // 2}_{index}.png")
    run_command(
        f"cells images {options} --holdout donor_3 --pos-label b "
        r"--permutations 19 --block-pattern field\d+"
    )
    results = NestedResults.load("results")
    assert list(results.best_params) == [tuned_name]
    assert results.holdout_scores["accuracy"].item() == 1
    assert "The most confident test cells" in Path("results/report.html").read_text(
        "utf-8"
    )
    assert (
        read_predictions("predict results images/donor_3")["y_pred"].tolist()
        == y[groups == 3].tolist()
    )


def test_dry_run_counts_fits_without_writing_output(table):
    output = run_command(
        "table table.csv --dry-run --outer-folds 3 --inner-folds 3",
        "--percentiles=50,100",
        "--grid=shrinkage=0.1,0.3,0.5,0.7,0.9",
    )
    assert (
        "outer fold 2: trained on [1, 2, 4, 5, 7, 8, 10, 11], scored on [0, 3, 6, 9]"
        in output
    )
    assert f"{4 * (3 * 10 + 1)} fits of 10 candidates, on 13 distinct" in output
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("table missing.csv", "No such file"),
        (
            "table table.csv --label-column category",
            "no header row with the columns ['category', 'group']",
        ),
        ("table table.csv --holdout 99", "--holdout names ['99']"),
        ("table table.csv --conditions NA,cat", "--conditions names ['cat']"),
        ("table table.csv --grid C", "NAME=A,B"),
        ("table table.csv --grid c=1", "Did you mean 'C'"),
        ("table table.csv --outer-folds 50", "Too few groups"),
        ("table table.csv --out table.csv", "is a file"),
        (
            "table table.csv --estimator svc,logistic --permutations 19",
            "takes one model",
        ),
        ("fmri missing.nii --labels table.csv", "No such file"),
        ("fmri table.csv --labels table.csv", "not an image"),
        ("fmri table.csv", "--labels, --events"),
        ("predict . table.csv", "no saved model"),
        ("report .", "does not contain results.json"),
    ],
)
def test_command_reports_invalid_input_without_writing_output(
    table, command_line, message
):
    files_before = read_all_files()
    assert message in run_command(command_line, expect_failure=True)
    assert read_all_files() == files_before


def test_command_preserves_previous_results_and_user_files(table, monkeypatch):
    run_command("table table.csv --holdout 0")
    Path("results/figures/user_figure.png").write_text("user content")
    files_before = read_all_files()
    assert "--overwrite" in run_command("table table.csv", expect_failure=True)
    with monkeypatch.context() as patch:

        def raise_interrupt(*_, **__):
            raise KeyboardInterrupt

        patch.setattr(Report, "write", raise_interrupt)
        run_command("table table.csv --overwrite", expect_failure=True)
        run_command("table table.csv --out other", expect_failure=True)
    # Only checkpoint files were added.
    assert {
        path: content
        for path, content in read_all_files().items()
        if path.suffix != ".npz"
    } == {
        path: content for path, content in files_before.items() if path.suffix != ".npz"
    }
    run_command("table table.csv --overwrite")
    assert not list(Path("results").glob(".*"))
    assert not Path("results/holdout_scores.tsv").exists()
    assert Path("results/figures/user_figure.png").read_text() == "user content"


def test_linear_predictor_loads_format_version_1():
    model = LinearPredictor.load(SAVED_DIRECTORY / "linear_1")
    X, _, groups = make_data()
    np.testing.assert_allclose(
        model.decision_function(X[groups == 0]),
        model.results.holdout_predictions["decision"],
    )
