"""Train the networks of many jobs and candidates in stacks sized to the memory."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches
from torch import Tensor, nn

from nested_decoder._backends.devices import choose_device, move_array_to_device
from nested_decoder._backends.images.batching import concatenate_on_host, map_batches
from nested_decoder._backends.images.capacity import compute_stack_size
from nested_decoder._backends.images.encoders import Encoder
from nested_decoder._backends.images.precision import disable_tf32
from nested_decoder._backends.images.training import TrainingState, train_network_stack
from nested_decoder._backends.images.training_data import TrainingData
from nested_decoder._backends.images.views import ViewStore
from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import Job, JobResult, TrainingSet, Weights
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.warning_records import WarningRecord
from nested_decoder._utils.progress import make_progress_bar

_PREDICTION_BATCH_SIZE = 64
# A stack is the unit of distribution to workers, and of checkpointing.
_MAX_STACK_SIZE = 128
# PyTorch has one random state per process, and a Dask worker may have several threads.
_RANDOM_STATE_LOCK = threading.RLock()
# Networks that differ only in these settings can be trained in the same stack.
_PER_NETWORK_SETTINGS = ("learning_rate", "patience", "max_epochs")
_MAX_EPOCHS_MESSAGE = (
    "Some networks reached max_epochs before early stopping ended them. Raise "
    "max_epochs or the learning_rate."
)


@dataclass(frozen=True)
class NetworkModel:
    network: nn.Module
    weights: Weights | None = None

    def predict(self, X: Tensor) -> Predictions:
        device = next(self.network.parameters()).device
        X = move_array_to_device(X.numpy(), device)
        return self.predict_batches(lambda rows: X[rows].to(device), len(X))

    @torch.no_grad()
    def predict_batches(
        self, get_batch: Callable[[slice], Tensor], sample_count: int
    ) -> Predictions:
        logits = concatenate_on_host(
            lambda batch_slice: self.network(get_batch(batch_slice)),
            sample_count,
            _PREDICTION_BATCH_SIZE,
        )
        log_proba = logits.double().log_softmax(-1).numpy()[None]
        decision = (
            log_proba[..., 1:] - log_proba[..., :1]
            if log_proba.shape[-1] == 2
            else log_proba
        )
        return replace(
            Predictions.from_decision(decision, None), probability=np.exp(log_proba)
        )


@contextmanager
def fork_random_state(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the CPU and ``device`` only, and restore their random states afterwards."""
    accelerators = [] if device.type == "cpu" else [device]
    device_type = device.type if accelerators else "cuda"
    with (
        _RANDOM_STATE_LOCK,
        torch.random.fork_rng(accelerators, device_type=device_type),
    ):
        # torch.manual_seed would seed every other device too.
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield


@contextmanager
def use_device(encoder: Encoder, device: torch.device) -> Iterator[None]:
    """Set up ``device`` to run the networks on top of ``encoder``."""
    # The lock keeps another thread from moving the encoder back.
    with _RANDOM_STATE_LOCK, disable_tf32(), encoder.move_shared_layers(device):
        yield


@dataclass(frozen=True)
class NetworkHeads:
    open_store: Callable[[torch.device], ViewStore]
    encoder: Encoder
    make_network: Callable[[dict[str, Any]], nn.Module]
    make_data: Callable[[TrainingSet], TrainingData]
    n_prediction_views: int
    requested_device: str
    verbose: int
    not_fingerprinted = ("verbose", "device", "store")

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.requested_device)

    @cached_property
    def store(self) -> ViewStore:
        return self.open_store(self.device)

    def __getstate__(self) -> dict[str, Any]:
        """Omit ``device`` and ``store``, which each worker creates locally."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def run(self, jobs: Sequence[Job], runner: Runner) -> list[JobResult]:
        # A key is (job index, candidate index), and identifies one network.
        keys_by_settings: dict[str, list[tuple[int, int]]] = defaultdict(list)
        network_jobs = {}
        for job_index, job in enumerate(jobs):
            # Raises before any fit if the training set is too small.
            self.make_data(job.train)
            for candidate_index, candidate in enumerate(job.candidates):
                settings = candidate.settings | dict.fromkeys(_PER_NETWORK_SETTINGS)
                keys_by_settings[repr(settings)].append((job_index, candidate_index))
                network_jobs[job_index, candidate_index] = replace(
                    job, candidates=[candidate]
                )

        # The sizes are checkpointed too, so that a resumed run forms the same stacks.
        first_jobs = [network_jobs[keys[0]] for keys in keys_by_settings.values()]
        stack_sizes = runner.map(self._plan_stack_size, first_jobs)
        stacks = [
            keys[key_slice]
            for keys, size in zip(keys_by_settings.values(), stack_sizes, strict=True)
            for key_slice in gen_batches(len(keys), size)
        ]
        stack_results = runner.map(
            self._run_stack,
            [[network_jobs[key] for key in keys] for keys in stacks],
            is_cacheable=lambda stack: all(map(Job.is_cacheable, stack)),
        )
        results_by_key: dict[tuple[int, int], JobResult] = {}
        with make_progress_bar(
            len(network_jobs), "Networks", self.verbose
        ) as progress_bar:
            for keys, results in zip(stacks, stack_results, strict=True):
                results_by_key.update(zip(keys, results, strict=True))
                progress_bar.update(len(keys))
        return [
            JobResult.concatenate_candidates(
                [
                    results_by_key[job_index, candidate_index]
                    for candidate_index in range(len(job.candidates))
                ]
            )
            for job_index, job in enumerate(jobs)
        ]

    def _plan_stack_size(self, job: Job) -> int:
        with use_device(self.encoder, self.device):
            size = self._compute_stack_size(
                job.candidates[0].settings, self.make_data(job.train)
            )
        return min(size, _MAX_STACK_SIZE)

    def _run_stack(self, jobs: list[Job]) -> list[JobResult]:
        """Run ``jobs``, each of which has one candidate.

        The stack is split if this device has less free memory than planned, or runs out
        of it. The batch size is a hyperparameter, and never changes.
        """
        settings = [job.candidates[0].settings for job in jobs]
        datasets = [self.make_data(job.train) for job in jobs]

        def run_slice(job_slice: slice) -> list[JobResult]:
            states = self._train_networks(settings[job_slice], datasets[job_slice])
            return list(map(self._make_job_result, jobs[job_slice], states))

        with use_device(self.encoder, self.device):
            size = len(jobs)
            if size > 1:
                size = self._compute_stack_size(settings[0], datasets[0])
            return list(chain.from_iterable(map_batches(run_slice, len(jobs), size)))

    def _compute_stack_size(self, settings: dict[str, Any], data: TrainingData) -> int:
        rows = np.resize(data.train.rows, max(2, settings["batch_size"]))
        batch = self._get_batch(self._move_rows(rows), 0, slice(None))
        with fork_random_state(0, self.device):
            return compute_stack_size(self.make_network(settings), batch)

    def _train_networks(
        self, settings: list[dict[str, Any]], datasets: list[TrainingData]
    ) -> list[TrainingState]:
        states = []
        for network_settings, data in zip(settings, datasets, strict=True):
            with fork_random_state(data.seed, self.device):
                hyperparameters = (
                    network_settings[name] for name in _PER_NETWORK_SETTINGS
                )
                states.append(
                    TrainingState(
                        self.make_network(network_settings), data, *hyperparameters
                    )
                )
        # A network that draws random numbers is never stacked, so it always gets the
        # seed of its training data.
        with fork_random_state(datasets[0].seed + 1, self.device):
            train_network_stack(
                states, self.store, settings[0]["batch_size"], self.device
            )
        return states

    def _make_job_result(self, job: Job, state: TrainingState) -> JobResult:
        model, result = NetworkModel(state.network), JobResult(None)
        if len(job.test_rows):
            rows = self._move_rows(job.test_rows)
            result.predictions = Predictions.average(
                [
                    model.predict_batches(
                        partial(self._get_batch, rows, view), len(rows)
                    )
                    for view in range(self.n_prediction_views)
                ]
            )
        if job.keep_models:
            result.models = [NetworkModel(state.network.cpu())]
        if not state.has_converged:
            result.warnings.append(
                WarningRecord(ConvergenceWarning, _MAX_EPOCHS_MESSAGE)
            )
        return result

    def _move_rows(self, rows: np.ndarray) -> Tensor:
        return torch.as_tensor(rows, device=self.store.storage_device)

    def _get_batch(self, rows: Tensor, view: int, batch_slice: slice) -> Tensor:
        batch_rows = rows[batch_slice]
        return self.store.get_batch(batch_rows, torch.full_like(batch_rows, view))
