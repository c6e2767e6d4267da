"""Collect the results of the subjects, and write the group directory."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from pathlib import Path

import click
import pandas as pd

from nested_decoder.cli._destination import (
    ANALYSIS_FILE,
    reserve_output_directory,
)
from nested_decoder.cli._options import Options
from nested_decoder.cli._outputs import publish_analysis
from nested_decoder.cli._study.dataset import find_study, select_subjects
from nested_decoder.cli._study.decoder_summary import add_decoder_results
from nested_decoder.cli._study.derivative import (
    SubjectRecord,
    describe_option_differences,
    find_linked_derivatives,
    get_log_path,
    get_subject_directory,
    read_generators,
    read_record,
)
from nested_decoder.cli._study.map_summary import add_map_results
from nested_decoder.cli._study.methods import describe_data
from nested_decoder.cli._study.summary import GroupSummary, is_standard_space
from nested_decoder.results._plotting.style import format_metric_names
from nested_decoder.results._reporting.page import write_page
from nested_decoder.results._tsv import write_table


def run_group_level(options: Options) -> None:
    output_directory = options["out"]
    records, missing_subjects = _collect_records(options)
    for subject, reason in missing_subjects.items():
        click.echo(f"Warning: {subject} is not included. {reason}", err=True)
    if options["dry_run"]:
        click.echo(f"The group has {len(records)} subjects: {', '.join(records)}.")
        return
    group_directory = output_directory / "group"
    # The group results derive from the subjects', so replacing them loses nothing.
    can_overwrite = options["overwrite"] or (group_directory / ANALYSIS_FILE).exists()
    with reserve_output_directory(
        options | {"out": group_directory, "overwrite": can_overwrite}
    ):
        summary = _summarize_subjects(output_directory, records, missing_subjects)
        write_files = partial(_write_files, summary, records, missing_subjects)
        publish_analysis(group_directory, write_files, {"subjects": list(records)})
    for name, value in summary.headlines.items():
        click.echo(f"{format_metric_names(name)}: {value}")
    for remark in summary.remarks:
        click.echo(f"Note: {remark}")
    click.echo(f"Open {group_directory / 'report.html'}")


def _summarize_subjects(
    output_directory: Path,
    records: dict[str, SubjectRecord],
    missing_subjects: dict[str, str],
) -> GroupSummary:
    options = next(iter(records.values()))["options"]
    classes = sorted(
        {name for record in records.values() for name in record["classes"]}
    )
    summary = GroupSummary(
        f"Task {options['task']}: {' · '.join(classes) or 'regression'}"
    )
    pipelines = read_generators(output_directory)[1:]
    summary.methods.append(describe_data(options["task"], records, pipelines))
    if missing_subjects:
        summary.methods.append(
            f"There were no results of {', '.join(missing_subjects)}."
        )
    for subject, record in records.items():
        if missing_classes := sorted(set(classes) - set(record["classes"])):
            summary.remarks.append(
                f"{subject} has no samples of {', '.join(missing_classes)}, so its "
                "scores are not comparable with the others."
            )
    summary.tables["subjects"] = pd.DataFrame(
        [record["counts"] for record in records.values()],
        pd.Index(records, name="participant_id"),
    )
    spaces = {record["space"] for record in records.values()}
    has_aligned_maps = len(spaces) == 1 and is_standard_space(*spaces)
    if not has_aligned_maps:
        summary.remarks.append(
            "There are no group images, because the subjects are not in one standard "
            "space."
        )
    directories = {subject: output_directory / subject for subject in records}
    if "searchlight" in options or "atlas" in options:
        add_map_results(summary, directories, has_aligned_maps)
    else:
        add_decoder_results(summary, directories, options, has_aligned_maps)
    return summary


def _collect_records(
    options: Options,
) -> tuple[dict[str, SubjectRecord], dict[str, str]]:
    """Return the records of the complete subjects, and why the others have none."""
    output_directory = options["out"]
    analyzed_subjects = [
        path.name.removeprefix("sub-")
        for path in sorted(output_directory.glob("sub-*"))
        if path.is_dir()
    ]
    all_records = {
        subject: record
        for subject in analyzed_subjects
        if (record := read_record(output_directory, subject))
    }
    if not all_records:
        raise ValueError(
            f"{output_directory} has no complete subject. Run the participant level "
            "first."
        )
    task = options["task"] or next(iter(all_records.values()))["options"]["task"]
    derivatives = options["derivatives"] or find_linked_derivatives(output_directory)
    study = find_study(options | {"task": task, "derivatives": derivatives})
    subjects = select_subjects(
        options, list(study.files_by_subject | all_records), f"the task {study.task}"
    )
    records, missing_subjects = {}, {}
    for subject in subjects:
        name = get_subject_directory(output_directory, subject).name
        log_path = get_log_path(output_directory, subject)
        if subject in all_records:
            records[name] = all_records[subject]
        elif log_path.exists():
            missing_subjects[name] = log_path.read_text("utf-8").partition("\n")[0]
        else:
            missing_subjects[name] = "The participant level has not been run."
    if missing_subjects and (options["participant_labels"] or not records):
        raise ValueError(
            f"--participant-label names subjects without results: {missing_subjects}"
        )
    _check_equal_options(records, study.task)
    permutation_count = next(iter(records.values()))["options"]["permutations"]
    if options["permutations"] not in (0, permutation_count):
        raise ValueError(
            f"--permutations is {options['permutations']}, but the subjects have "
            f"{permutation_count}. Permutations run at the participant level."
        )
    return records, missing_subjects


def _check_equal_options(records: dict[str, SubjectRecord], task: str) -> None:
    first_subject, first_record = next(iter(records.items()))
    if first_record["options"]["task"] != task:
        raise ValueError(
            f"--task is {task!r}, but {first_subject} has results of the task "
            f"{first_record['options']['task']!r}."
        )
    for subject, record in records.items():
        if differences := describe_option_differences(
            record["options"], first_record["options"]
        ):
            raise ValueError(
                f"{subject} was analyzed with other options than {first_subject}: "
                f"{differences}. Rerun the participant level with --overwrite."
            )


def _write_files(
    summary: GroupSummary,
    records: dict[str, SubjectRecord],
    missing_subjects: dict[str, str],
    directory: Path,
) -> None:
    directory.mkdir()
    methods = format_metric_names(" ".join(summary.methods))
    (directory / "methods.txt").write_text(f"{methods}\n", encoding="utf-8")
    for stem, table in summary.tables.items():
        write_table(directory / f"{stem}.tsv", table)
    for write in summary.writers:
        write(directory)
    (directory / "figures").mkdir()
    figures = [
        (section.title.lower().replace(" ", "_"), svg)
        for section in summary.sections
        for svg in section.figures.values()
    ]
    for number, (stem, svg) in enumerate(figures, 1):
        path = directory / "figures" / f"{number:02}_{stem}.svg"
        path.write_text(svg, encoding="utf-8")
    subjects_by_message = defaultdict(list)
    for subject, record in records.items():
        for message in (*record["warnings"], *summary.messages.get(subject, ())):
            subjects_by_message[message].append(subject)
    write_page(
        "study.html",
        directory / "report.html",
        overwrite=False,
        summary=summary,
        subjects=list(records),
        missing_subjects=missing_subjects,
        subjects_by_message=subjects_by_message,
        methods=methods,
    )
