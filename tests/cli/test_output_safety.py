"""Overwrite protection, locking, and consistency of saved models and results."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from nested_decoder import LinearPredictor, NestedResults, NestedSearchCV
from nested_decoder.cli._workspace import lock_workspace
from tests.support.commands import FAST_OPTIONS, run_command
from tests.support.reference import make_data

COMMAND = f"table table.csv {FAST_OPTIONS}"


@pytest.fixture(autouse=True)
def _write_table(working_directory):
    X, y, groups = make_data(n_features=3)
    table = pd.DataFrame(X, columns=list("uvw"))
    table.assign(label=y, group=[f"δ{group}" for group in groups]).to_csv("table.csv")


def fit_search(seed):
    return NestedSearchCV(inner_cv=2, outer_cv=2).fit(*make_data(seed=seed))


@pytest.mark.parametrize(
    "name",
    ["predictions.tsv", "results.json", "analysis.json", "figures/01_the_scheme.svg"],
)
def test_overwrite_rejects_conflicting_user_file(name):
    path = Path("results", name)
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    assert name in run_command(f"{COMMAND} --overwrite", expect_failure=True)
    assert [file.read_text() for file in Path("results").rglob("*.*")] == ["{}"]


def test_save_replaces_only_saved_files():
    results = fit_search(0).results_
    results.save("results")
    for name in ("notes.tsv", "holdout_scores.tsv", "model.json"):
        Path("results", name).write_text("user content")
    fit_search(1).results_.save("results", overwrite=True)
    assert (
        sum(path.read_text() == "user content" for path in Path("results").iterdir())
        == 3
    )
    Path("splits.tsv").write_text("user content")
    with pytest.raises(FileExistsError, match=r"splits\.tsv"):
        results.save(".", overwrite=True)


def test_linear_predictor_rejects_mismatched_results():
    first, second = fit_search(0), fit_search(1)
    LinearPredictor.from_estimator(first).save("model")
    first.results_.save("model", overwrite=True)
    assert LinearPredictor.load("model").results.mean_score == first.results_.mean_score
    with pytest.raises(FileExistsError, match="belongs to other results"):
        second.results_.save("model", overwrite=True)
    second.results_.save("other")
    shutil.copytree("other", "model", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="saved with other results"):
        LinearPredictor.load("model")


def test_command_overwrites_results_saved_from_python():
    LinearPredictor.from_estimator(fit_search(0)).save("results")
    run_command(f"{COMMAND} --overwrite")
    assert LinearPredictor.load("results").feature_names == list("uvw")
    with pytest.raises(FileExistsError, match="a command's analysis"):
        LinearPredictor.from_estimator(fit_search(0)).save("results", overwrite=True)


@pytest.mark.parametrize("exists", [False, True])
def test_command_rejects_locked_output_directory(exists):
    if exists:
        Path("results").mkdir()
    with lock_workspace(Path("results")):
        assert "Another command" in run_command(
            f"{COMMAND} --overwrite", expect_failure=True
        )
        assert "Another command" in run_command(
            f"{COMMAND} --out ./results/", expect_failure=True
        )
    run_command(COMMAND)
    assert sorted(os.listdir()) == ["results", "table.csv"]


def test_command_accepts_checkpoint_inside_output_directory():
    command = f"{COMMAND} --checkpoint results/work/checkpoint"
    run_command(f"{command} --out first")
    assert list(Path("results/work/checkpoint").glob("*.npz"))
    run_command(command)
    assert "not empty" in run_command(command, expect_failure=True)


@pytest.mark.parametrize("path", ["table.csv", "results/predictions.tsv"])
def test_predict_command_rejects_input_as_output(path):
    run_command(COMMAND)
    command = f"predict results table.csv --overwrite --out {path}"
    assert "an input of this command" in run_command(command, expect_failure=True)


def test_path_arguments_expand_tilde(monkeypatch):
    Path("home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    shutil.move("table.csv", "home")
    run_command(
        f"table ~/table.csv {FAST_OPTIONS} --out=~/results --checkpoint=~/checkpoint"
    )
    run_command("predict ~/results ~/table.csv --out=~/new.tsv")
    run_command("report ~/results --out=~/first.html")
    LinearPredictor.load("~/results").save("~/model")
    NestedResults.load("~/model").report("~/second.html")
    assert os.listdir() == ["home"]
    assert len(os.listdir("home")) == 7


def test_command_handles_labels_outside_stdout_encoding():
    code = "from nested_decoder.cli import main; main()"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for command_line in (COMMAND, "predict results table.csv"):
        process = subprocess.run(
            [sys.executable, "-c", code, *command_line.split()],
            env=environment,
            capture_output=True,
            check=True,
        )
    assert "δ5" in process.stdout.decode("utf-8")
