"""A simulated fMRI data set, and fetchers for small public data sets."""

from nested_decoder.datasets._fetchers import (
    data_folder,
    fetch_bbbc013,
    fetch_finger_hands,
    fetch_finger_speeds,
    fetch_haxby_runs,
    fetch_haxby_slice,
    fetch_tcells,
)
from nested_decoder.datasets._simulated import simulate_fmri

__all__ = [
    "data_folder",
    "fetch_bbbc013",
    "fetch_finger_hands",
    "fetch_finger_speeds",
    "fetch_haxby_runs",
    "fetch_haxby_slice",
    "fetch_tcells",
    "simulate_fmri",
]
