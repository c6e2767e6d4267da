"""Tests of checkpoints: reuse of stored results, invalidation and corrupt files."""

import errno
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import nested_decoder
from nested_decoder import NestedResults, NestedSearchCV, compare, permutation_test
from nested_decoder._execution import fingerprint, serialization
from nested_decoder._execution.checkpoint import Checkpoint
from nested_decoder._execution.runner import Runner
from tests.support.analyses import (
    ANALYSIS_NAMES,
    FOLDS,
    assert_results_close,
    make_analysis,
)
from tests.support.reference import make_data

pytestmark = pytest.mark.filterwarnings("ignore:Some networks reached")


@pytest.fixture
def written_keys(monkeypatch):
    """The keys passed to ``Checkpoint.write``, in call order."""
    keys, original_write = [], Checkpoint.write

    def record_key(self, key, result):
        keys.append(key)
        original_write(self, key, result)

    monkeypatch.setattr(Checkpoint, "write", record_key)
    return keys


@pytest.mark.parametrize("analysis_name", ANALYSIS_NAMES)
def test_checkpoint_recomputes_only_missing_results(
    analysis_name, tmp_path, written_keys
):
    estimator, fit_args = make_analysis(analysis_name, tmp_path)
    expected = clone(estimator).fit(**fit_args)
    estimator.set_params(checkpoint=tmp_path / "checkpoint").fit(**fit_args)
    paths = sorted((tmp_path / "checkpoint").iterdir())
    assert len(paths) == len(written_keys) >= 2
    for path in paths[::2]:
        path.unlink()
    written_keys.clear()
    resumed = clone(estimator).set_params(n_jobs=2, verbose=1).fit(**fit_args)
    assert sorted(written_keys) == [path.stem for path in paths[::2]]
    assert_results_close(resumed.results_, expected.results_, 1e-12)


@pytest.mark.parametrize(
    "analysis_name", ["svc", "logistic_l1", "confounds", "embedding"]
)
def test_checkpoint_reuses_earlier_permutations(analysis_name, tmp_path, written_keys):
    estimator, fit_args = make_analysis(analysis_name, tmp_path)
    fit_args |= {"scheme": "samples", "alpha": 0.5}
    batch_size = 10 if analysis_name == "svc" else 1
    final_count = 5 * batch_size
    expected = permutation_test(estimator, **fit_args, n_permutations=final_count)
    estimator.set_params(checkpoint=tmp_path / "checkpoint")
    permutation_test(
        estimator, **fit_args, n_permutations=3 * batch_size - batch_size // 2
    )
    written_keys.clear()
    resumed = permutation_test(estimator, **fit_args, n_permutations=final_count)
    assert len(written_keys) == 2
    np.testing.assert_array_equal(resumed.null_scores, expected.null_scores)


def perturb_one_value(fit_args):
    X = fit_args["X"].copy()
    X[5, 7] += 3
    return fit_args | {"X": X}


@pytest.mark.parametrize(
    ("params", "modify_args"),
    [
        ({}, perturb_one_value),
        ({}, lambda fit_args: fit_args | {"y": np.roll(fit_args["y"], 1)}),
        ({}, lambda fit_args: fit_args | {"groups": np.roll(fit_args["groups"], 3)}),
        (
            {},
            lambda fit_args: (
                fit_args | {"confounds": np.arange(len(fit_args["y"])) % 5}
            ),
        ),
        ({}, lambda fit_args: fit_args | {"holdout_groups": fit_args["groups"][0]}),
        ({}, lambda fit_args: fit_args | {"random_state": 1}),
        ({}, lambda fit_args: fit_args | {"scheme": "samples"}),
        ({"estimator": "logistic"}, dict),
        ({"standardize": False}, dict),
        ({"standardize": "group"}, dict),
        ({"class_weight": {"a": 9}}, dict),
        ({"param_grid": {"C": [1e-5]}}, dict),
        ({"screening_percentile": 3}, dict),
        ({"scoring": "accuracy"}, dict),
        ({"inner_cv": 3}, dict),
        ({"cv": 2}, dict),
    ],
)
def test_checkpoint_is_invalidated_by_changed_input(params, modify_args, tmp_path):
    estimator, fit_args = make_analysis("svc", None)
    fit_args |= {"n_permutations": 3, "alpha": 0.5}
    permutation_test(estimator.set_params(checkpoint=tmp_path), **fit_args)
    resumed = permutation_test(estimator.set_params(**params), **modify_args(fit_args))
    expected = permutation_test(
        estimator.set_params(checkpoint=None), **modify_args(fit_args)
    )
    assert_results_close(resumed.results, expected.results, 1e-10)
    np.testing.assert_array_equal(resumed.null_scores, expected.null_scores)


def test_checkpoint_is_invalidated_by_changed_release(
    tmp_path, written_keys, monkeypatch
):
    search = NestedSearchCV(checkpoint=tmp_path, **FOLDS).fit(*make_data())
    key_count = len(written_keys)
    monkeypatch.setattr(fingerprint, "_compute_release_digest", lambda: "other_digest")
    search.fit(*make_data())
    assert len(set(written_keys)) == 2 * key_count


def test_release_digest_covers_every_subpackage(monkeypatch):
    compute_digest = fingerprint._compute_release_digest.__wrapped__  # uncached
    original_digest, original_read_bytes = compute_digest(), Path.read_bytes
    package_directory = Path(nested_decoder.__file__).parent
    init_paths = sorted(package_directory.rglob("__init__.py"))
    assert package_directory / "_backends" / "linear" / "__init__.py" in init_paths

    def read_edited_bytes(path):
        suffix = b"# edited" if path == edited_path else b""
        return original_read_bytes(path) + suffix

    monkeypatch.setattr(Path, "read_bytes", read_edited_bytes)
    edited_path = None
    assert compute_digest() == original_digest
    for init_path in init_paths:
        edited_path = max(init_path.parent.glob("*.py"))
        assert compute_digest() != original_digest, edited_path


def test_checkpoint_is_invalidated_by_changed_weights_file(tmp_path, written_keys):
    estimator, fit_args = make_analysis("embedding", tmp_path)
    from safetensors.torch import load_file, save_file

    estimator.set_params(checkpoint=tmp_path / "checkpoint").fit(**fit_args)
    key_count, path = len(written_keys), estimator.weights
    save_file({name: 2 * tensor for name, tensor in load_file(path).items()}, path)
    estimator.fit(**fit_args)
    assert len(set(written_keys)) == 2 * key_count


USER_SCRIPT = """
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

POWER = 1
def transform_features(X):
    return X ** POWER + 0
class Model(RidgeClassifier):
    def fit(self, X, y):
        return super().fit(X + 1, y)
transformer = FunctionTransformer(lambda X: transform_features(X) * 2)
model = make_pipeline(transformer, Model())
"""


@pytest.mark.parametrize(
    "replacement", [("= 1", "= 3"), ("+ 0", "- 7"), ("X + 1", "X + 2"), ("* 2", "* 4")]
)
def test_fingerprinter_detects_edited_user_code(replacement):
    def compute_digest(script):
        namespace = {"__name__": "script"}
        exec(script, namespace)
        return fingerprint.Fingerprinter()(namespace["model"])

    assert compute_digest(USER_SCRIPT) == compute_digest(f"# moved down\n{USER_SCRIPT}")
    assert compute_digest(USER_SCRIPT) != compute_digest(
        USER_SCRIPT.replace(*replacement)
    )


def test_checkpoint_restores_comparison_and_warnings(tmp_path, written_keys):
    common_params = {"checkpoint": tmp_path, "estimator_args": {"max_iter": 1}, **FOLDS}
    estimators = {
        name: NestedSearchCV(name, **common_params) for name in ("svc", "logistic")
    }
    outputs = []
    for _ in range(2):
        written_keys.clear()
        with pytest.warns(ConvergenceWarning) as caught_warnings:
            outputs.append(
                (compare(estimators, *make_data()).table, len(caught_warnings))
            )
    assert not written_keys
    pd.testing.assert_frame_equal(outputs[0][0], outputs[1][0])
    assert outputs[0][1] == outputs[1][1]


@pytest.mark.filterwarnings("ignore:1 of the checkpoint's files")
@given(relative_offset=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_runner_returns_correct_result_with_corrupt_checkpoint(
    tmp_path_factory, relative_offset, truncate
):
    directory = tmp_path_factory.mktemp("checkpoint")
    list(Runner.create(directory).map(np.arange, [300]))
    (path,) = directory.iterdir()
    content = bytearray(path.read_bytes())
    offset = int(relative_offset * len(content))
    content[offset] ^= 0x10
    path.write_bytes(content[:offset] if truncate else content)
    (result,) = Runner.create(directory).map(np.arange, [300])
    np.testing.assert_array_equal(result, np.arange(300))


def test_checkpoint_recomputes_only_corrupt_files(tmp_path, written_keys):
    search = NestedSearchCV(checkpoint=tmp_path, **FOLDS)
    expected = clone(search).fit(*make_data()).results_
    empty_path, overwritten_path, source_path = (
        tmp_path / f"{key}.npz" for key in written_keys[:3]
    )
    empty_path.write_bytes(b"")
    overwritten_path.write_bytes(source_path.read_bytes())
    written_keys.clear()
    with pytest.warns(UserWarning, match="2 of the checkpoint's files .* are damaged"):
        assert_results_close(search.fit(*make_data()).results_, expected)
    assert written_keys == [empty_path.stem, overwritten_path.stem]


def test_checkpoint_warns_once_on_full_disk(tmp_path, monkeypatch):
    original_dump = serialization.dump_result

    def dump_until_disk_full(value, file):
        original_dump(value, file)
        if len(list(tmp_path.iterdir())) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(serialization, "dump_result", dump_until_disk_full)
    with pytest.warns(
        UserWarning, match="No space left .* continues"
    ) as caught_warnings:
        search = NestedSearchCV(checkpoint=tmp_path, **FOLDS).fit(*make_data())
    assert len(caught_warnings) == 1
    assert [path.suffix for path in tmp_path.iterdir()] == [".npz"] * 3
    assert_results_close(
        search.results_, NestedSearchCV(**FOLDS).fit(*make_data()).results_
    )


def test_checkpoint_rejects_invalid_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot create a checkpoint"):
        NestedSearchCV(checkpoint=tmp_path / "file").fit(*make_data())
    with pytest.raises(TypeError, match="a directory path"):
        NestedSearchCV(checkpoint=True).fit(*make_data())


def test_cli_resumes_to_same_results_after_sigkill(tmp_path):
    def start_command(output_directory):
        code = "from nested_decoder.cli import main; main()"
        command_line = (
            "demo --outer-folds 3 --inner-folds 2 --permutations 200 "
            f"--out {output_directory}"
        )
        return subprocess.Popen(
            [sys.executable, "-c", code, *command_line.split()],
            cwd=tmp_path,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def get_checkpoint_mtimes():
        return {
            path: path.stat().st_mtime_ns for path in tmp_path.glob(".resumed*/*/*.npz")
        }

    rng, previous_mtimes = np.random.default_rng(0), {}
    for _ in range(3):
        process = start_command("resumed")
        target_file_count = len(previous_mtimes) + rng.integers(3, 8)
        while (
            len(get_checkpoint_mtimes()) < target_file_count and process.poll() is None
        ):
            time.sleep(0.001)
        process.kill()
        stderr = process.communicate()[1]
        assert process.returncode == -signal.SIGKILL, stderr
        assert ("Resuming" in stderr) == bool(previous_mtimes)
        assert previous_mtimes.items() < get_checkpoint_mtimes().items()
        assert not (tmp_path / "resumed").exists()
        previous_mtimes = get_checkpoint_mtimes()
    for output_directory in ("resumed", "uninterrupted"):
        process = start_command(output_directory)
        assert "damaged" not in process.communicate()[1]
        assert process.returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "resumed",
        "uninterrupted",
    ]
    assert_results_close(*map(NestedResults.load, sorted(tmp_path.iterdir())))
    first_table, second_table = (
        path.read_text() for path in tmp_path.glob("*/null_scores.tsv")
    )
    assert first_table == second_table
