"""The options that select and preprocess runs with events."""

from __future__ import annotations

from nested_decoder.cli._options import Options

BIDS_OPTIONS = (
    "subject",
    "task",
    "space",
    "filter",
    "exclude_runs",
    "derivatives",
    "confound_columns",
)
# Maps each option to the parameter of load_runs that takes its value unchanged.
RUN_PARAMETERS = {
    "lag": "lag",
    "t_r": "t_r",
    "samples": "output",
    "beta_method": "beta_method",
    "high_pass": "high_pass",
    "hrf_model": "hrf_model",
    "group_by": "group_by",
}


def uses_events(options: Options) -> bool:
    names = ("events", "merge", "confound_strategy", "confound_option")
    return options["keep_non_steady_state"] or any(
        options[name] not in (None, ())
        for name in (*names, *BIDS_OPTIONS, *RUN_PARAMETERS)
    )
