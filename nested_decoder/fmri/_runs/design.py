"""Build the linear map from a run's volumes to samples, without reading image data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from nested_decoder.fmri._masking.file_names import parse_entities
from nested_decoder.fmri._runs.betas import compute_responses, make_beta_operator
from nested_decoder.fmri._runs.conditions import LabeledEvents
from nested_decoder.fmri._runs.confounds import (
    RunConfounds,
    make_empty_confounds,
    read_confounds,
)
from nested_decoder.fmri._runs.events import assign_blocks, assign_volumes
from nested_decoder.fmri._runs.options import RunOptions
from nested_decoder.fmri._runs.timing import Timing, read_timing


class RunSource(NamedTuple):
    """The inputs of one run, as paths or in-memory objects."""

    image: Any
    events: Any
    confounds: Any
    raw_sidecars: Sequence[Path] = ()


@dataclass(frozen=True)
class RunDesign:
    image: Any
    name: str
    timing: Timing
    confounds: RunConfounds
    nuisance_basis: np.ndarray  # (n_retained_volumes, n_regressors), orthonormal
    operator: Any  # (n_samples, n_retained_volumes), dense or sparse
    labels: np.ndarray
    metadata: pd.DataFrame  # one row per sample
    blocks: np.ndarray


def design_run(
    image: Any,
    run_name: str,
    events: LabeledEvents,
    source: RunSource,
    options: RunOptions,
) -> RunDesign:
    volume_count = image.shape[3]
    timing = read_timing(image, run_name, options.t_r, source.raw_sidecars)
    end_time = volume_count * timing.t_r + timing.start_time
    _check_event_times(events.selected, end_time, run_name)
    confounds = make_empty_confounds(volume_count)
    if source.confounds is not None:
        confounds = read_confounds(source.confounds, run_name, options)
    _check_confounds_shape(confounds, volume_count, run_name)
    is_retained = ~confounds.is_censored
    nuisance_basis = _make_nuisance_basis(
        confounds.regressors, is_retained, timing.t_r, options.high_pass, run_name
    )
    lag, volume_indices = options.lag - timing.start_time, None
    if options.output == "betas":
        event_indices, operator = _make_beta_design(
            events, is_retained, nuisance_basis, timing.t_r, lag, options, run_name
        )
    else:
        volume_events = assign_volumes(
            events.selected.assign(trial_type=events.labels),
            volume_count,
            timing.t_r,
            lag,
            run_name,
        )
        event_indices, operator, volume_indices = _make_mean_design(
            volume_events[is_retained], options.output
        )
    metadata = events.selected.take(event_indices).reset_index(drop=True)
    labels = events.labels[event_indices]
    if options.beta_method == "run":
        metadata = metadata[["onset"]].assign(**{options.label_column: labels})
        blocks = np.arange(len(event_indices))
    else:
        # Merging conditions does not merge their blocks.
        conditions = events.selected[options.label_column]
        blocks = assign_blocks(events.selected.assign(trial_type=conditions))
        blocks = blocks[event_indices]
    source_columns: dict[str, Any] = {
        "file": run_name,
        **parse_entities(Path(run_name)),
    }
    if volume_indices is not None:
        source_columns["volume"] = np.flatnonzero(is_retained)[volume_indices]
    metadata = metadata.rename(columns={key: f"event_{key}" for key in source_columns})
    metadata = pd.DataFrame(source_columns, metadata.index).join(metadata)
    return RunDesign(
        image,
        run_name,
        timing,
        confounds,
        nuisance_basis,
        operator,
        labels,
        metadata,
        blocks,
    )


def _check_confounds_shape(
    confounds: RunConfounds, volume_count: int, run_name: str
) -> None:
    row_count, column_count = confounds.regressors.shape
    if row_count != volume_count or column_count > volume_count - 3:
        raise ValueError(
            f"{run_name} has {volume_count} volumes, but its confounds have shape "
            f"{confounds.regressors.shape}. Expected a row per volume and at most "
            f"{volume_count - 3} columns."
        )
    retained_count = volume_count - confounds.is_censored.sum()
    if column_count > retained_count - 3:
        raise ValueError(
            f"Scrubbing leaves {retained_count} of the {volume_count} volumes of "
            f"{run_name}, too few for {column_count} confounds. Exclude that run with "
            "exclude_runs, or raise the thresholds."
        )


def _check_event_times(events: pd.DataFrame, end_time: float, run_name: str) -> None:
    times = events[["onset", "duration"]].to_numpy()
    if not np.isfinite(times).all() or (events["duration"] < 0).any():
        raise ValueError(
            f"The events of {run_name} must have finite onsets and finite, "
            "non-negative durations."
        )
    if (events["onset"] >= end_time).any():
        raise ValueError(
            f"An event of {run_name} has an onset of {events['onset'].max():g} s, but "
            f"the run ends at {end_time:g} s. Check t_r, and that onsets are seconds."
        )


def _make_nuisance_basis(
    confounds: pd.DataFrame,
    is_retained: np.ndarray,
    t_r: float,
    high_pass: float,
    run_name: str,
) -> np.ndarray:
    """Return an orthonormal basis of the nuisance regressors, in the retained volumes.

    They are a constant, a linear trend, cosines up to ``high_pass``, and ``confounds``.
    """
    volume_count, retained_count = len(confounds), int(is_retained.sum())
    cosine_count = int(2 * volume_count * t_r * high_pass)
    if cosine_count + confounds.shape[1] > retained_count - 3:
        raise ValueError(
            f"high_pass={high_pass:g} needs {cosine_count} cosine regressors, too many "
            f"for the {retained_count} volumes and {confounds.shape[1]} confounds of "
            f"{run_name}. high_pass is in hertz: "
            "for a cutoff period of 128 s, pass 1 / 128."
        )
    times = (np.arange(volume_count) + 0.5) / volume_count
    cosines = np.cos(np.pi * np.outer(times, np.arange(1, cosine_count + 1)))
    columns = np.column_stack([times, cosines, confounds.to_numpy(float)])[is_retained]
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    columns = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    design = np.column_stack([np.ones(retained_count), columns])
    return np.asarray(linalg.orth(design, rcond=1e-8))


def _make_mean_design(
    volume_events: np.ndarray, output: str
) -> tuple[np.ndarray, Any, np.ndarray | None]:
    """Build the operator that selects or averages the volumes of each event.

    Return the event index of each sample, the operator, and the volume index of each
    sample (None unless ``output`` is "volumes").
    """
    volume_indices = np.flatnonzero(volume_events >= 0)
    order = np.argsort(volume_events[volume_indices], kind="stable")
    volume_indices = volume_indices[order]
    event_indices, rows = volume_events[volume_indices], np.arange(len(volume_indices))
    if output == "blocks":
        event_indices, rows = np.unique(event_indices, return_inverse=True)
    operator = sparse.csr_array(
        (1 / np.bincount(rows)[rows], (rows, volume_indices)),
        (len(event_indices), len(volume_events)),
    )
    return event_indices, operator, volume_indices if output == "volumes" else None


def _make_beta_design(
    events: LabeledEvents,
    is_retained: np.ndarray,
    nuisance_basis: np.ndarray,
    t_r: float,
    lag: float,
    options: RunOptions,
    run_name: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each sample's first event, and the beta operator."""
    other_durations = events.unselected["duration"].clip(lower=0)
    (responses, is_observed), (other_responses, _) = (
        compute_responses(table, is_retained, t_r, lag, options.hrf_model)
        for table in (
            events.selected,
            events.unselected.assign(duration=other_durations),
        )
    )
    event_indices = np.flatnonzero(is_observed)
    if not len(event_indices):
        return event_indices, np.empty((0, len(nuisance_basis)))
    targets = responses[:, event_indices]
    if options.beta_method == "run":
        type_codes = pd.factorize(events.labels)[0]
        first_indices = np.unique(type_codes[event_indices], return_index=True)[1]
        event_indices = np.sort(event_indices[first_indices])
        targets = responses @ (type_codes[:, None] == type_codes[event_indices])
    return event_indices, make_beta_operator(
        targets,
        responses.sum(axis=1),
        other_responses.sum(axis=1),
        nuisance_basis,
        options.beta_method,
        run_name,
    )
