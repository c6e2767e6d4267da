import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.naive_bayes import GaussianNB

from nested_decoder import NestedResults, NestedSearchCV
from nested_decoder.results import _storage
from nested_decoder.results._tsv import read_saved_table, write_table
from tests.support import SAVED_DIRECTORY
from tests.support.reference import make_data


def make_results(classes=("a", "b"), group_names=range(6), **params):
    X, y, groups = make_data(n_classes=len(classes))
    y = np.array(classes)[np.unique(y, return_inverse=True)[1]]
    groups = np.array(group_names)[groups]
    grid = {"C": [0.1, 1], "class_weight": [None, "balanced", {classes[0]: 2}]}
    params = {"param_grid": grid, "screening_percentile": [12.5, 100]} | params
    search = NestedSearchCV(inner_cv=2, outer_cv=2, **params)
    return search.fit(X, y, groups, holdout_groups=groups[0]).results_


def assert_results_equal(actual, expected):
    for field in fields(NestedResults):
        actual_value, expected_value = (
            getattr(actual, field.name),
            getattr(expected, field.name),
        )
        if isinstance(actual_value, pd.DataFrame):
            pd.testing.assert_frame_equal(
                actual_value, expected_value, check_exact=True
            )
        else:
            assert repr(actual_value) == repr(expected_value)


@pytest.fixture
def saved_results(tmp_path):
    results = make_results()
    results.save(tmp_path)
    return results


def test_result_tables_have_documented_columns():
    results = make_results(("a", "b", "c"), scoring="f1")
    param_names = ["screening_percentile", "C", "class_weight"]
    assert list(results.test_scores) == [
        "accuracy",
        "balanced_accuracy",
        "precision",
        "recall",
        "roc_auc",
        "average_precision",
        "f1",
    ]
    assert list(results.validation_scores) == [
        "outer_fold",
        "inner_fold",
        *param_names,
        "score",
    ]
    assert len(results.validation_scores) == 2 * 2 * 12
    assert list(results.best_params) == param_names
    assert list(results.predictions) == [
        "sample",
        "outer_fold",
        "group",
        "y_true",
        "y_pred",
        "decision_a",
        "decision_b",
        "decision_c",
    ]


@pytest.mark.parametrize(
    "params",
    [
        {
            "classes": ("NA", "None", "nan"),
            "group_names": ["01", "1", "1.0", "x", "True", "n/a"],
        },
        {"classes": (False, True), "group_names": np.arange(6) / 3},
        {"classes": (3, 7), "group_names": pd.date_range("2020", periods=6)},
        {"classes": ("=1+1", "'q", 'a\t"b"\r\n', "顔")},
        {"estimator": GaussianNB(), "param_grid": None, "screening_percentile": None},
        {"standardize": "group"},
    ],
)
def test_save_and_load_round_trip(tmp_path, params):
    results = make_results(**params)
    results.save(tmp_path / "new" / "directory")
    assert_results_equal(NestedResults.load(tmp_path / "new" / "directory"), results)


@given(texts=st.lists(st.text(), min_size=1, max_size=4), number=st.floats())
def test_write_table_round_trips_values_and_escapes_formulas(
    tmp_path_factory, texts, number
):
    directory = tmp_path_factory.mktemp("table")
    table = pd.DataFrame({"text": [*texts, "=A1", "@x", "-2+3"], "number": number})
    layout = write_table(directory / "table.tsv", table)
    pd.testing.assert_frame_equal(
        read_saved_table(directory / "table.tsv", layout), table, check_exact=True
    )
    cells = pd.read_csv(
        directory / "table.tsv", sep="\t", dtype=str, keep_default_na=False
    )
    assert not cells["text"].str.startswith(("=", "+", "-", "@")).any()


def test_load_reads_format_version_1():
    results = NestedResults.load(SAVED_DIRECTORY / "version_1")
    assert results.classes == ["=a", "b"]
    assert results.validation_scores.shape == (8, 5)
    assert results.predictions["y_true"].iloc[0] == "=a"
    assert results.holdout_predictions["group"].unique().tolist() == [0]
    fold_accuracies = (
        results.predictions.eval("y_true == y_pred")
        .groupby(results.predictions.outer_fold)
        .mean()
    )
    np.testing.assert_allclose(results.test_scores["accuracy"], fold_accuracies)


def test_format_version_1_supports_summary_but_not_methods():
    results = NestedResults.load(SAVED_DIRECTORY / "version_1")
    assert results.summary().loc["roc_auc", "mean"] == results.mean_score
    assert "few_test_groups" in repr(results)
    with pytest.raises(ValueError, match="format 1"):
        results.methods()


def test_load_reads_format_version_2():
    results = NestedResults.load(SAVED_DIRECTORY / "version_2")
    assert results.classes == []
    assert results.confound_scores.shape == (2, 4)
    assert "Confounds (column 0) were regressed out" in results.methods()


def test_save_replaces_results_only_with_overwrite(saved_results, tmp_path):
    (tmp_path / "unrelated.txt").write_text("keep")
    other_results = NestedSearchCV().fit(*make_data()).results_
    with pytest.raises(FileExistsError, match="overwrite=True"):
        other_results.save(tmp_path)
    other_results.save(tmp_path, overwrite=True)
    assert_results_equal(NestedResults.load(tmp_path), other_results)
    assert not (tmp_path / "holdout_scores.tsv").exists()
    assert (tmp_path / "unrelated.txt").read_text() == "keep"


def test_save_leaves_directory_unchanged_on_failure(
    saved_results, tmp_path, monkeypatch
):
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    original_write_table = _storage.write_table

    def write_table_or_fail(path, table):
        if path.stem == "predictions":
            raise OSError("No space left on device")
        return original_write_table(path, table)

    monkeypatch.setattr(_storage, "write_table", write_table_or_fail)
    with pytest.raises(OSError, match="No space"):
        make_results(("c", "d")).save(tmp_path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files


@pytest.mark.parametrize(
    "reformat",
    [
        lambda content: content.replace(b"\r\n", b"\n"),
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content + b"\t\t\n\n",
    ],
)
def test_load_accepts_reformatted_table(saved_results, tmp_path, reformat):
    path = tmp_path / "predictions.tsv"
    path.write_bytes(reformat(path.read_bytes()))
    assert_results_equal(NestedResults.load(tmp_path), saved_results)


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        (
            "predictions.tsv",
            lambda content: content[:-5],
            "predictions.tsv is truncated",
        ),
        (
            "predictions.tsv",
            lambda content: content.replace(b"\t", b";"),
            "tab-separated columns",
        ),
        ("predictions.tsv", lambda content: content.decode().encode("utf-16"), "UTF-8"),
        (
            "results.json",
            lambda content: content[:50],
            "results.json is damaged or truncated",
        ),
        (
            "results.json",
            lambda content: json.dumps({"format_version": 99}).encode(),
            "version 99",
        ),
    ],
)
def test_load_rejects_corrupted_file(
    saved_results, tmp_path, file_name, corrupt, message
):
    (tmp_path / file_name).write_bytes(corrupt((tmp_path / file_name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        NestedResults.load(tmp_path)


def test_repr_lists_test_groups():
    results = make_results(group_names=[f"donor_{i}" for i in range(6)])
    test_groups = results.predictions.query("outer_fold == 0")["group"].unique()
    assert ", ".join(test_groups) in str(results).splitlines()[1]


def test_repr_html_escapes_labels():
    results = make_results(
        ("<script>", "b"), param_grid={"class_weight": [{"<script>": 2}]}
    )
    assert "<script>" not in results._repr_html_()
    assert "&lt;script&gt;" in results._repr_html_()
