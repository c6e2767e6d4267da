"""Find the task, the subjects and the input files of a study."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from nested_decoder._utils.paths import make_natural_sort_key
from nested_decoder._utils.validation import suggest_closest_match
from nested_decoder.cli._options import Options
from nested_decoder.fmri._masking.file_names import parse_entities
from nested_decoder.fmri._runs.bids_layout import (
    find_derivatives,
    iter_functional_files,
    list_raw_candidates,
)


@dataclass(frozen=True)
class Study:
    root: Path
    derivatives: Path | None
    task: str
    files_by_subject: dict[str, list[Path]]  # raw and preprocessed, of the task


def find_study(options: Options) -> Study:
    """Find the subjects that have the task, whether or not fMRIPrep completed them."""
    root, task = options["bids_dir"].absolute(), options["task"]
    task = task and task.removeprefix("task-")
    derivatives = find_derivatives(
        root, options["derivatives"] and options["derivatives"].absolute(), "*", task
    )
    directories = [root]
    if derivatives is not None:
        directories += [derivatives, *list_raw_candidates(root, derivatives)]
    files_by_task: dict[str, dict[str, list[Path]]] = {}
    tasks_with_events = set()
    for directory in dict.fromkeys(directories):
        for path in iter_functional_files(directory, "*"):
            entities = parse_entities(path)
            if "task" in entities:
                files = files_by_task.setdefault(entities["task"], defaultdict(list))
                files[entities["sub"]].append(path)
                if path.name.endswith("_events.tsv"):
                    tasks_with_events.add(entities["task"])
    if not files_by_task:
        raise ValueError(
            f"BIDS_DIR must be a BIDS data set or fMRIPrep's output, but {root} has no "
            "files in sub-*/func or sub-*/ses-*/func."
        )
    default_tasks = tasks_with_events or set(files_by_task)
    if task is None and len(default_tasks) == 1:
        (task,) = default_tasks
    if task not in files_by_task:
        tasks = sorted(files_by_task)
        raise ValueError(
            f"--task must be one of {tasks}, got {task!r}."
            f"{suggest_closest_match(task or '', tasks)}"
        )
    subjects = sorted(files_by_task[task], key=make_natural_sort_key)
    files = {subject: files_by_task[task][subject] for subject in subjects}
    return Study(root, derivatives, task, files)


def select_subjects(options: Options, subjects: list[str], location: str) -> list[str]:
    """Return the ``subjects`` that ``--participant-label`` names; by default all."""
    labels = [
        label.removeprefix("sub-")
        for entry in options["participant_labels"]
        for label in entry.replace(",", " ").split()
    ]
    selected_subjects = set()
    for label in labels:
        matches = [name for name in subjects if name.lstrip("0") == label.lstrip("0")]
        if label not in subjects and len(matches) != 1:
            raise ValueError(
                f"--participant-label names {label!r}, but {location} has only the "
                f"subjects {', '.join(subjects)}."
            )
        selected_subjects.add(label if label in subjects else matches[0])
    return [name for name in subjects if name in selected_subjects or not labels]
