"""Run the subjects of a study in parallel, and skip those that are up to date."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from functools import partial

import click

from nested_decoder._execution.runner import Runner
from nested_decoder._execution.workers import count_local_workers, map_in_processes
from nested_decoder.cli._options import Options
from nested_decoder.cli._run_settings import make_run_settings
from nested_decoder.cli._scheduler import connect_to_scheduler
from nested_decoder.cli._study.dataset import Study, find_study, select_subjects
from nested_decoder.cli._study.derivative import (
    check_output_directory,
    describe_option_differences,
    get_log_path,
    read_record,
    write_description,
)
from nested_decoder.cli._study.subject_task import (
    SubjectOutcome,
    SubjectTask,
    matches_any_run,
    plan_subject,
    run_subject,
)
from nested_decoder.fmri._runs.options import RunOptions


def run_participant_level(options: Options) -> None:
    RunOptions(**make_run_settings(options))  # raises before any subject starts
    study = find_study(options)
    subjects = select_subjects(
        options, list(study.files_by_subject), f"the task {study.task}"
    )
    _check_excluded_runs(study, options)
    check_output_directory(options["out"], study)
    tasks = [plan_subject(study, subject, options) for subject in subjects]
    if not options["dry_run"]:
        tasks = [task for task in tasks if _is_pending(task, options["overwrite"])]
    click.echo(
        f"Task {study.task}, from {study.derivatives or 'raw images (no fMRIPrep)'}: "
        f"{len(tasks)} subjects to analyze, {len(subjects) - len(tasks)} up to date."
    )
    failed_subjects = []
    with connect_to_scheduler(options["scheduler"]):
        if not options["dry_run"]:
            write_description(options["out"], study)
        for task, outcome in zip(tasks, _run_tasks(tasks, options), strict=True):
            name = f"sub-{task.subject}"
            for message in outcome.warnings:
                click.echo(f"Warning: {name}: {message}", err=True)
            if outcome.error is None:
                click.echo(f"{name}\n{outcome.output}")
            else:
                click.echo(f"{name} failed: {outcome.error}\n", err=True)
                failed_subjects.append(name)
    if failed_subjects:
        raise click.ClickException(
            f"{len(failed_subjects)} of {len(subjects)} subjects failed: "
            f"{', '.join(failed_subjects)}."
            + " Run the command again to retry only those."
            * (not options["dry_run"])
        )


def _check_excluded_runs(study: Study, options: Options) -> None:
    for entry in options["exclude_runs"] or []:
        file_lists = study.files_by_subject.values()
        if not any(matches_any_run(entry, paths) for paths in file_lists):
            raise ValueError(
                f"--exclude-runs names {entry!r}, which matches no run of the task "
                f"{study.task}."
            )


def _is_pending(task: SubjectTask, can_overwrite: bool) -> bool:
    """Return whether the subject must run; raise if that would replace its results."""
    directory = task.options["out"]
    record = read_record(task.output_directory, task.subject)
    if record is None:
        is_resumable = get_log_path(task.output_directory, task.subject).exists()
        if is_resumable or not any(directory.glob("[!.]*")):
            return True
        conflict = "is not empty"
    elif differences := describe_option_differences(
        record["options"], task.record["options"]
    ):
        conflict = f"has results with other options: {differences}"
    elif record["inputs"] != task.record["inputs"]:
        old_inputs, new_inputs = record["inputs"], task.record["inputs"]
        name = min(
            name
            for name in old_inputs | new_inputs
            if old_inputs.get(name) != new_inputs.get(name)
        )
        conflict = (
            f"has results of other input files: {name} was changed, added or removed"
        )
    else:
        return False
    if not can_overwrite:
        raise FileExistsError(
            f"{directory} {conflict}. Choose another OUT, or add --overwrite."
        )
    return True


def _run_tasks(tasks: list[SubjectTask], options: Options) -> Iterator[SubjectOutcome]:
    """Yield one outcome per task, in order."""
    runner, worker_count = Runner.create(), count_local_workers(options["jobs"])
    is_parallel = runner.cluster is not None or min(worker_count, len(tasks)) > 1
    if is_parallel:
        tasks = [task._replace(options=task.options | {"jobs": 1}) for task in tasks]
    outcomes = runner.map(
        partial(run_subject, shows_progress=not is_parallel),
        tasks,
        partial(map_in_processes, n_jobs=worker_count) if is_parallel else map,
    )
    completed_count = 0
    try:
        for outcome in outcomes:
            completed_count += 1
            yield outcome
    except (BrokenExecutor, ConnectionError):
        message = "A worker died, possibly for lack of memory. Use fewer workers."
        for task in tasks[completed_count:]:
            is_complete = read_record(task.output_directory, task.subject) is not None
            yield SubjectOutcome(None if is_complete else message, [], "")
