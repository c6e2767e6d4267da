"""Assign volumes to events, and events to blocks."""

from __future__ import annotations

import numpy as np
import pandas as pd

_ROUNDING_TOLERANCE = 1e-3  # in volumes
_MAX_OVERLAP_FRACTION = 0.25
_MIN_BLOCK_GAP = 10.0  # seconds


def assign_volumes(
    events: pd.DataFrame, volume_count: int, t_r: float, lag: float, run_name: str
) -> np.ndarray:
    """Return for each volume the index of its event, or -1.

    An event is assigned the first volume at or after ``onset + lag``, and all later
    volumes that start before ``onset + lag + duration``. A volume that falls within
    events of two trial types is assigned -1.
    """
    lagged_onsets = (events["onset"].to_numpy() + lag) / t_r
    starts = np.ceil(lagged_onsets - _ROUNDING_TOLERANCE).astype(int)
    stops = np.ceil(
        lagged_onsets + events["duration"].to_numpy() / t_r - _ROUNDING_TOLERANCE
    )
    stops = np.maximum(stops.astype(int), starts + 1)
    trial_types = events["trial_type"].factorize()[0]
    event_indices = np.full(volume_count, -1)
    is_overlap = np.zeros(volume_count, dtype=bool)
    for index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        window = slice(max(start, 0), max(stop, 0))
        previous_indices = event_indices[window]
        is_overlap[window] |= (previous_indices >= 0) & (
            trial_types[previous_indices] != trial_types[index]
        )
        event_indices[window] = index
    if is_overlap.sum() > _MAX_OVERLAP_FRACTION * (event_indices >= 0).sum():
        event = events.iloc[event_indices[is_overlap.argmax()]]
        raise ValueError(
            f"In {run_name}, {event['trial_type']!r} at {event['onset']:g} s "
            f"shares a volume with another trial type. {is_overlap.sum()} of "
            f"{(event_indices >= 0).sum()} volumes are shared; the limit is "
            f"{_MAX_OVERLAP_FRACTION:.0%}. Use output='betas' for closely spaced "
            "events."
        )
    return np.where(is_overlap, -1, event_indices)


def assign_blocks(events: pd.DataFrame) -> np.ndarray:
    """Return the block index of each event.

    A block is a sequence of events of one trial type without a rest period. A rest
    period is a gap of at least 10 s and at least 75% of the median gap between events
    of different trial types.
    """
    onsets, trial_types = events["onset"].to_numpy(), events["trial_type"].to_numpy()
    gaps = onsets[1:] - (onsets + events["duration"].to_numpy())[:-1]
    is_type_change = trial_types[1:] != trial_types[:-1]
    median_gap = np.median(gaps[is_type_change]) if is_type_change.any() else 0.0
    is_rest = gaps >= max(_MIN_BLOCK_GAP, 0.75 * median_gap)
    return np.cumsum(np.r_[0, is_type_change | is_rest])[: len(events)]
