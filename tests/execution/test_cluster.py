"""Tests of serial, parallel and Dask execution, with a LocalCluster on loopback."""

import os
import signal
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from joblib import parallel_config
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from nested_decoder import NestedResults, NestedSearchCV, fit_cohort, permutation_test
from nested_decoder._execution.cluster import get_rank_on_host
from nested_decoder._execution.runner import Runner
from nested_decoder.cli import main
from tests.support.analyses import (
    ANALYSIS_NAMES,
    FOLDS,
    assert_results_close,
    make_analysis,
)
from tests.support.reference import make_data

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore:Some networks reached")


@pytest.fixture(scope="module")
def shared_client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.amm.stop()  # it would drop unused replicas nondeterministically
        yield client


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(2)
    return shared_client


def use_dask_backend(client):
    return parallel_config("dask", client=client)


def run_and_count_tasks(client, function):
    """Return the result of ``function`` on Dask, and the tasks run per worker."""

    def count_tasks(dask_worker):
        return sum(
            event[1] == "put-in-memory" and event[0].startswith("_call_function")
            for event in dask_worker.state.log
        )

    client.run(lambda dask_worker: dask_worker.state.log.clear())
    with use_dask_backend(client):
        result = function()
    return result, sorted(client.run(count_tasks).values())


@pytest.mark.parametrize("analysis_name", ANALYSIS_NAMES)
def test_fit_matches_across_serial_parallel_and_dask(client, analysis_name, tmp_path):
    estimator, fit_args = make_analysis(analysis_name, tmp_path)
    serial = clone(estimator).fit(**fit_args)
    # Threads change the order of sums in PyTorch.
    atol = 1e-4 if analysis_name in ("embedding", "mlp") else 1e-10
    parallel = clone(estimator).set_params(n_jobs=2).fit(**fit_args)
    assert_results_close(parallel.results_, serial.results_, atol)
    remote, task_counts = run_and_count_tasks(client, lambda: estimator.fit(**fit_args))
    assert sum(task_counts) >= 4
    assert_results_close(remote.results_, serial.results_, atol)
    predict_args = {"X": fit_args["X"], "confounds": fit_args.get("confounds")}
    np.testing.assert_array_equal(
        remote.predict(**predict_args), serial.predict(**predict_args)
    )


@pytest.mark.parametrize("analysis_name", ["svc", "logistic_l1"])
def test_permutation_test_distributes_tasks_and_scatters_data_once(
    client, analysis_name, monkeypatch
):
    estimator, fit_args = make_analysis(analysis_name, None)
    run_permutations = partial(
        permutation_test, estimator, **fit_args, n_permutations=30
    )
    scattered_sizes, original_scatter = [], client.scatter

    def record_scatter(values, **kwargs):
        scattered_sizes.extend(
            len(value) if isinstance(value, bytes) else value.shape for value in values
        )
        return original_scatter(values, **kwargs)

    monkeypatch.setattr(client, "scatter", record_scatter)
    remote, task_counts = run_and_count_tasks(client, run_permutations)
    np.testing.assert_allclose(
        remote.null_scores, run_permutations().null_scores, atol=1e-12
    )
    assert task_counts[0] > 0
    # The fit has 9 training sets, and svc has 10 permutations per task.
    assert sum(task_counts) >= 9 + (3 if analysis_name == "svc" else 30)
    assert scattered_sizes.count(fit_args["X"].shape) == 1
    assert (
        max(size for size in scattered_sizes if isinstance(size, int))
        < fit_args["X"].nbytes
    )


def test_fit_cohort_matches_across_serial_parallel_and_dask(client):
    subjects = {
        name: dict(zip(("X", "y", "groups"), make_data(seed=seed), strict=True))
        for seed, name in enumerate("abcd")
    }
    run_cohort = partial(
        fit_cohort, NestedSearchCV(**FOLDS), subjects, n_permutations=19
    )
    serial = run_cohort()
    remote, task_counts = run_and_count_tasks(client, run_cohort)
    assert sum(task_counts) == len(subjects)
    for cohort in (remote, run_cohort(n_jobs=2)):
        pd.testing.assert_frame_equal(cohort.table, serial.table)
        pd.testing.assert_series_equal(cohort.prevalence(), serial.prevalence())


def test_cluster_propagates_worker_warnings_and_errors(client):
    with use_dask_backend(client):
        with pytest.warns(ConvergenceWarning):
            NestedSearchCV(estimator_args={"max_iter": 1}).fit(*make_data())
        with pytest.raises(ZeroDivisionError):
            list(Runner.create().map(lambda x: 1 / x, [1, 0]))


def test_choose_device_assigns_distinct_gpu_per_worker(client):
    pytest.importorskip("torch")

    def get_pid_and_device(_):
        from unittest import mock

        from nested_decoder._backends.devices import choose_device

        time.sleep(0.1)
        with (
            mock.patch("torch.cuda.is_available", return_value=True),
            mock.patch("torch.cuda.device_count", return_value=2),
        ):
            return os.getpid(), str(choose_device("auto"))

    client.run(lambda: bool(__import__("nested_decoder._backends.devices")))
    with use_dask_backend(client):
        pid_device_pairs = set(Runner.create().map(get_pid_and_device, range(20)))
    assert sorted(device for _, device in pid_device_pairs) == ["cuda:0", "cuda:1"]
    assert get_rank_on_host() is None


def test_cli_accepts_scheduler_address(client, tmp_path):
    base_args = ["demo", "--outer-folds", "3", "--inner-folds", "2", "--out"]
    scheduler_args = ["--scheduler", client.scheduler.address]
    client.run(lambda dask_worker: dask_worker.state.log.clear())
    for arguments in ([tmp_path / "local"], [tmp_path / "remote", *scheduler_args]):
        result = CliRunner().invoke(main, [*base_args, *map(str, arguments)])
        assert result.exit_code == 0, result.output
    assert any(client.run(lambda dask_worker: len(dask_worker.state.log)).values())
    assert_results_close(
        *(NestedResults.load(tmp_path / name) for name in ("local", "remote")), 1e-5
    )
    missing_file_args = ["--scheduler", str(tmp_path / "absent.json")]
    result = CliRunner().invoke(
        main, [*base_args, str(tmp_path / "unused"), *missing_file_args]
    )
    assert "names no file" in result.stderr


@pytest.mark.parametrize("killed_worker_count", [1, 2])
def test_cluster_recovers_from_killed_workers(client, killed_worker_count, monkeypatch):
    """Killing both workers also loses every replica of the scattered data."""
    estimator, fit_args = make_analysis("svc", None)
    run_permutations = partial(
        permutation_test, estimator, **fit_args, n_permutations=200
    )
    expected = run_permutations()
    pids, original_map = list(client.run(os.getpid).values()), Runner.map

    def map_and_kill_workers(self, function, items, *args, **kwargs):
        for index, result in enumerate(
            original_map(self, function, items, *args, **kwargs)
        ):
            if len(items) == 20 and index == 3:
                for pid in pids[:killed_worker_count]:
                    os.kill(pid, signal.SIGKILL)
            yield result

    monkeypatch.setattr(Runner, "map", map_and_kill_workers)
    with use_dask_backend(client):
        np.testing.assert_allclose(
            run_permutations().null_scores, expected.null_scores, atol=1e-12
        )
    client.wait_for_workers(2)
    assert len(set(pids) - set(client.run(os.getpid).values())) == killed_worker_count
