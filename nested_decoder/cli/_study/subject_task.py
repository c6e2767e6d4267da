"""Plan and run the analysis of one subject."""

from __future__ import annotations

import io
import json
import threading
import traceback
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nested_decoder._execution.warning_records import record_warnings
from nested_decoder._utils.atomic_write import write_text_atomically
from nested_decoder.cli._analysis import AnalysisInputs, run_analysis
from nested_decoder.cli._click_options import USER_ERRORS
from nested_decoder.cli._destination import reserve_output_directory
from nested_decoder.cli._fit_fmri import load_fmri_inputs
from nested_decoder.cli._options import Options
from nested_decoder.cli._run_settings import make_run_settings, parse_filters
from nested_decoder.cli._study.dataset import Study
from nested_decoder.cli._study.derivative import (
    SubjectRecord,
    get_log_path,
    get_subject_directory,
    write_record,
)
from nested_decoder.estimators._registry import is_regression_estimator
from nested_decoder.fmri._masking.file_names import parse_entities
from nested_decoder.fmri._masking.provenance import read_preprocessing
from nested_decoder.fmri._runs.bids import find_subject_files, list_input_files
from nested_decoder.fmri._runs.bids_selection import matches_filter, parse_excluded_run

_FILE_OPTIONS = ("mask", "atlas", "region_names")
# These options change the results only through the input files, if at all.
_UNRECORDED_OPTIONS = (
    *("bids_dir", "derivatives", "exclude_runs", "participant_labels"),
    *("out", "analysis_level", "overwrite", "dry_run"),
    *("jobs", "device", "scheduler", "checkpoint", "no_checkpoint"),
)
_UNUSED_FMRI_OPTIONS = (
    *("labels", "participants"),
    *("group_column", "site_column", "strata_column"),
)
# A Dask worker may have several threads, but standard output, the warning filters and
# matplotlib's settings are global to a process.
_PROCESS_LOCK = threading.Lock()


class SubjectTask(NamedTuple):
    subject: str
    output_directory: Path  # of the study
    options: Options  # of the fmri command
    record: SubjectRecord


class SubjectOutcome(NamedTuple):
    error: str | None
    warnings: list[str]
    output: str  # the standard output of the fmri command


def plan_subject(study: Study, subject: str, options: Options) -> SubjectTask:
    """Build the task of one subject. Paths are absolute, for remote workers."""
    output_directory = options["out"].absolute()
    options = options | {"task": study.task}
    options |= {
        name: str(options[name].absolute()) for name in _FILE_OPTIONS if options[name]
    }
    excluded_runs = [
        entry
        for entry in options["exclude_runs"] or []
        if matches_any_run(entry, study.files_by_subject[subject])
    ]
    # The group test needs independent permutations, whichever subjects run together.
    seeds = np.random.SeedSequence([options["seed"], *subject.encode()])
    checkpoint = options["checkpoint"]
    subject_options = options | {
        **dict.fromkeys(_UNUSED_FMRI_OPTIONS),
        **{
            name: Path(options[name].replace("{subject}", subject))
            for name in _FILE_OPTIONS
            if options[name]
        },
        "images": (str(study.root),),
        "events": (),
        "subject": subject,
        "derivatives": study.derivatives,
        "exclude_runs": excluded_runs,
        "seed": int(seeds.generate_state(1)[0]),
        "out": get_subject_directory(output_directory, subject),
        "overwrite": True,  # the caller checks the existing results
        "checkpoint": checkpoint and checkpoint.absolute() / f"sub-{subject}",
        "scheduler": None,
    }
    input_paths = _list_inputs(study, subject_options)
    recorded_options = {
        name: value
        for name, value in options.items()
        if name not in _UNRECORDED_OPTIONS and value is not None and value != ()
    }
    record = SubjectRecord(
        options=json.loads(json.dumps(recorded_options)),
        inputs={
            path.name: [path.stat().st_size, path.stat().st_mtime_ns]
            for path in input_paths
            if path.exists()
        },
        space=parse_entities(input_paths[0]).get("space") if input_paths else None,
        excluded_runs=excluded_runs,
    )
    return SubjectTask(subject, output_directory, subject_options, record)


def matches_any_run(entry: str, paths: list[Path]) -> bool:
    entity_filter = parse_excluded_run(entry)
    return any(matches_filter(path, entity_filter) for path in paths)


def _list_inputs(study: Study, options: Options) -> list[Path]:
    """Return the input files, starting with the first run."""
    filters: dict[str, Any] = {"task": study.task, **parse_filters(options)}
    strategy = make_run_settings(options).get("confound_strategy")
    # An error recurs in run_subject, which reports it for this subject only.
    with suppress(ValueError, OSError):
        sources, _ = find_subject_files(
            study.root,
            options["subject"],
            filters | ({"space": options["space"]} if options["space"] else {}),
            options["exclude_runs"],
            study.derivatives,
            strategy,
        )
        return [
            *(path for source in sources for path in list_input_files(source)),
            *filter(None, map(options.get, _FILE_OPTIONS)),
        ]
    return []


def _complete_record(
    task: SubjectTask, inputs: AnalysisInputs, warnings: list[str]
) -> SubjectRecord:
    preprocessing = read_preprocessing([inputs.X]) or {}
    is_regression = is_regression_estimator(task.options["models"][0])
    return {
        **task.record,
        "warnings": warnings,
        "classes": [] if is_regression else list(map(str, np.unique(inputs.y))),
        "counts": {
            "runs": preprocessing["run_count"],
            "censored_volumes": preprocessing["censored_count"],
            "samples": len(inputs.y),
        },
    }


def run_subject(task: SubjectTask, *, shows_progress: bool) -> SubjectOutcome:
    """Analyze one subject. An error is returned, so that the others continue."""
    options, error_message, output = task.options, None, io.StringIO()

    def write_log(text: str) -> None:
        if not options["dry_run"]:
            log_path = get_log_path(task.output_directory, task.subject)
            write_text_atomically(log_path, f"{text}\n")

    with _PROCESS_LOCK, redirect_stdout(output), record_warnings() as warning_records:
        try:
            with reserve_output_directory(options):
                write_log("The analysis is running, or was interrupted.")
                inputs = load_fmri_inputs(options)
                inputs.remarks.append(
                    f"Subject {task.subject}, task {options['task']}."
                )
                for estimator in inputs.estimators.values():
                    estimator.set_params(verbose=int(shows_progress))
                run_analysis(inputs, options)
        except Exception as error:
            error_message = str(error) or type(error).__name__
            if not isinstance(error, USER_ERRORS):
                error_message = f"{error!r}\n{traceback.format_exc()}"
            with suppress(OSError):
                write_log(error_message)
    messages = [record.message for record in warning_records]
    if error_message is None and not options["dry_run"]:
        record = _complete_record(task, inputs, messages)
        write_record(task.output_directory, task.subject, record)
    return SubjectOutcome(error_message, messages, output.getvalue())
