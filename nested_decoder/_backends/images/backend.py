"""The image backend: runs each encoder once and fits all heads on its cached output."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from nested_decoder._backends.images.encoders import (
    ENCODER_SETTINGS,
    Encoder,
    WeightSource,
)
from nested_decoder._backends.images.encoding import encode_views
from nested_decoder._backends.images.linear_heads import LinearHeads
from nested_decoder._backends.images.model import ImageModel, PriorModel
from nested_decoder._backends.images.model_spec import ImageModelSpec
from nested_decoder._backends.images.network_heads import (
    NetworkHeads,
    fork_random_state,
)
from nested_decoder._backends.images.training_data import make_training_data
from nested_decoder._backends.images.views import CacheStore, PixelStore, ViewStore
from nested_decoder._backends.linear.backend import LinearBackend
from nested_decoder._backends.protocol import Candidate, Job, JobResult, TrainingSet
from nested_decoder._execution.runner import Runner


@dataclass(frozen=True)
class TrainingConfig:
    classes: np.ndarray
    original_rows: np.ndarray  # per image, the row of the first identical image
    groups: np.ndarray  # per image; LDA keeps each in one fold when it calibrates
    class_weight: Any
    weights: WeightSource
    random_state: int
    n_jobs: int | None
    verbose: int
    device_type: str  # on a cluster, that of a worker
    # The loaded weights are fingerprinted as attributes of the encoders.
    not_fingerprinted = ("weights", "n_jobs", "verbose", "device_type")


class ImageBackend:
    not_fingerprinted = ("_encoding_cache", "_heads", "_training_sets")

    def __init__(
        self,
        X: np.ndarray,
        spec: ImageModelSpec,
        config: TrainingConfig,
        candidates: Sequence[Candidate],
    ) -> None:
        self._X = X
        self._spec, self._config = spec, config
        self._encoding_cache: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._encoders: dict[str, Encoder] = {}
        self._example_batches: dict[str, torch.Tensor] = {}
        # Build every encoder and network, so that invalid settings fail before any fit.
        for candidate in candidates:
            key, settings = _make_encoder_key(candidate), candidate.settings
            if key not in self._encoders:
                self._encoders[key] = spec.make_encoder(settings, config.weights)
                self._example_batches[key] = spec.make_example_batch(
                    self._encoders[key]
                )
            if spec.has_network:
                with fork_random_state(0, spec.device):
                    spec.make_network(
                        self._encoders[key], self._example_batches[key], settings
                    )

    def prepare(self, training_sets: Sequence[TrainingSet]) -> None:
        self._heads: dict[str, LinearHeads | NetworkHeads] = {}
        self._training_sets = training_sets

    def _make_heads(self, key: str, runner: Runner) -> LinearHeads | NetworkHeads:
        spec, config, encoder = self._spec, self._config, self._encoders[key]
        n_training_views = encoder.n_views if spec.augment else 1
        n_prediction_views = spec.count_prediction_views(encoder)
        view_mask = np.zeros(
            (max(n_training_views, n_prediction_views), len(self._X)), dtype=bool
        )
        view_mask[:n_prediction_views] = True
        for training_set in self._training_sets:
            view_mask[:n_training_views, training_set.rows] = True
        if not spec.has_network:
            values, view_indices = self._encode_views(key, view_mask, runner)
            # np.nonzero lists the pairs in the order of the rows of values.
            image_rows = np.nonzero(view_indices < len(values))[1]
            backend = LinearBackend(
                values.reshape(len(values), -1),
                spec.problem,
                config.classes,
                standardize=True,
                n_jobs=config.n_jobs,
                groups=config.groups[image_rows],
            )
            heads = LinearHeads(
                backend, view_indices, n_training_views, n_prediction_views
            )
            heads.prepare(self._training_sets)
            return heads
        open_store: Callable[[torch.device], ViewStore] = partial(PixelStore, self._X)
        if spec.encoder != "pixels":
            open_store = partial(
                CacheStore, *self._encode_views(key, view_mask, runner)
            )
        make_data = partial(
            make_training_data,
            original_rows=config.original_rows,
            classes=config.classes,
            class_weight=config.class_weight,
            n_views=n_training_views,
            random_state=config.random_state,
        )
        make_network = partial(spec.make_network, encoder, self._example_batches[key])
        return NetworkHeads(
            open_store,
            encoder,
            make_network,
            make_data,
            n_prediction_views,
            spec.requested_device,
            config.verbose,
        )

    def _encode_views(
        self, key: str, view_mask: np.ndarray, runner: Runner
    ) -> tuple[np.ndarray, np.ndarray]:
        """Encode the views, or reuse the cache, which is valid for any labels."""
        if key in self._encoding_cache:
            values, view_indices = self._encoding_cache[key]
            if (view_indices[view_mask] < len(values)).all():
                return values, view_indices
        encoder_type, encoder = self._spec.encoder, self._encoders[key]
        is_expensive = encoder_type in ("pooled", "multilayer", "measurements", "trunk")
        # Trunk outputs are not checkpointed: they take gigabytes, and are cheap to
        # recompute relative to fine-tuning.
        mapper = (
            partial(runner.map, is_cacheable=lambda _: encoder_type != "trunk")
            if is_expensive
            else map
        )
        self._encoding_cache[key] = encode_views(
            encoder,
            self._X,
            view_mask,
            self._spec.requested_device,
            device_type=self._config.device_type,
            mapper=mapper,
            is_fitting=True,
            # LinearBackend would copy a row-major matrix.
            column_major=not self._spec.has_network,
            verbose=self._config.verbose,
        )
        return self._encoding_cache[key]

    def run(self, jobs: Sequence[Job], runner: Runner) -> Iterator[JobResult]:
        results_by_job: list[list[JobResult]] = [[] for _ in jobs]
        candidate_indices_by_job: list[list[int]] = [[] for _ in jobs]
        for key, encoder in self._encoders.items():
            encoder_jobs = {}
            for job_index, job in enumerate(jobs):
                indices = [
                    index
                    for index, candidate in enumerate(job.candidates)
                    if _make_encoder_key(candidate) == key
                ]
                if indices:
                    candidates = [
                        self._make_head_candidate(job.candidates[index])
                        for index in indices
                    ]
                    encoder_jobs[job_index] = replace(job, candidates=candidates)
                    candidate_indices_by_job[job_index] += indices
            results = self._run_heads(key, list(encoder_jobs.values()), runner)
            for job_index, result in zip(encoder_jobs, results, strict=True):
                n_views = self._spec.count_prediction_views(encoder)
                result.models = [
                    ImageModel(encoder, head, n_views, self._spec.device)
                    for head in result.models
                ]
                results_by_job[job_index].append(result)
        for results, indices in zip(
            results_by_job, candidate_indices_by_job, strict=True
        ):
            yield JobResult.concatenate_candidates(results).select_candidates(
                np.argsort(indices).tolist()
            )

    def _run_heads(self, key: str, jobs: list[Job], runner: Runner) -> list[JobResult]:
        if self._spec.head == "prior":
            return _fit_prior_models(jobs)
        if key not in self._heads:
            self._heads[key] = self._make_heads(key, runner)
        return self._heads[key].run(jobs, runner)

    def _make_head_candidate(self, candidate: Candidate) -> Candidate:
        if self._spec.has_network:
            return candidate
        settings = {
            name: value
            for name, value in candidate.settings.items()
            if name not in ENCODER_SETTINGS
        }
        settings["class_weight"] = self._config.class_weight
        return replace(candidate, settings=settings)


def _make_encoder_key(candidate: Candidate) -> str:
    return repr([candidate.settings.get(name) for name in ENCODER_SETTINGS])


def _fit_prior_models(jobs: Sequence[Job]) -> list[JobResult]:
    models = [
        PriorModel(np.bincount(job.train.labels) / len(job.train.rows)) for job in jobs
    ]
    return [
        JobResult(model.predict(job.test_rows), [model])
        for job, model in zip(jobs, models, strict=True)
    ]
