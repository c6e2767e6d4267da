"""The output directory of a study: its description, and the state of each subject.

A subject's log exists from the start of its analysis until that succeeds. Its record
is written last, and identifies the options and the input files of the results.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast
from urllib.parse import urlsplit
from urllib.request import url2pathname

import nested_decoder as nd
from nested_decoder._utils.atomic_write import write_text_atomically
from nested_decoder.cli._destination import ANALYSIS_FILE
from nested_decoder.cli._study.dataset import Study
from nested_decoder.fmri._runs.timing import read_json

_DESCRIPTION_FILE = "dataset_description.json"
_RECORD_FILE = "participant.json"
_GENERATOR_NAME = "nested-decoder"
# BIDS specifies no names for the files of a decoding analysis.
_IGNORED_PATTERNS = (
    *("/group", "/logs", "/sub-*/*.*"),
    *(f"/sub-*/{name}" for name in ("figures", "maps", "estimators", "regions")),
)


class SubjectRecord(TypedDict):
    """The keys are stored in participant.json."""

    options: dict[str, Any]
    inputs: dict[str, list[int]]  # the size and modification time, by file name
    space: str | None
    excluded_runs: list[str]
    # The analysis adds these.
    warnings: NotRequired[list[str]]
    classes: NotRequired[list[str]]
    counts: NotRequired[dict[str, int]]


def get_subject_directory(output_directory: Path, subject: str) -> Path:
    return output_directory / f"sub-{subject}"


def get_log_path(output_directory: Path, subject: str) -> Path:
    return output_directory / "logs" / f"sub-{subject}.log"


def read_record(output_directory: Path, subject: str) -> SubjectRecord | None:
    """Return the record of a subject, or None unless its results are complete."""
    directory = get_subject_directory(output_directory, subject)
    if get_log_path(output_directory, subject).exists() or not all(
        (directory / name).is_file() for name in (_RECORD_FILE, ANALYSIS_FILE)
    ):
        return None
    record = read_json(directory / _RECORD_FILE)
    if missing_keys := SubjectRecord.__annotations__.keys() - record.keys():
        raise ValueError(f"{directory / _RECORD_FILE} lacks {sorted(missing_keys)}.")
    return cast(SubjectRecord, record)


def write_record(output_directory: Path, subject: str, record: SubjectRecord) -> None:
    """Mark the results of a subject as complete."""
    path = get_subject_directory(output_directory, subject) / _RECORD_FILE
    write_text_atomically(path, json.dumps(record, indent=2))
    get_log_path(output_directory, subject).unlink(missing_ok=True)


def describe_option_differences(first: dict[str, Any], second: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} ({first.get(name)!r}, not {second.get(name)!r})"
        for name in sorted(first | second)
        if first.get(name) != second.get(name)
    )


def read_generators(directory: Path | None) -> list[dict[str, Any]]:
    """Return the pipelines that the description of a data set names."""
    if directory is None or not (directory / _DESCRIPTION_FILE).is_file():
        return []
    description = read_json(directory / _DESCRIPTION_FILE)
    # PipelineDescription is the key of BIDS < 1.4.
    generators = description.get("GeneratedBy", description.get("PipelineDescription"))
    return generators if isinstance(generators, list) else [generators or {}]


def find_linked_derivatives(output_directory: Path) -> Path | None:
    """Return the fMRIPrep directory that the participant level read, if it exists."""
    description_path = output_directory / _DESCRIPTION_FILE
    description = read_json(description_path) if description_path.is_file() else {}
    link = description.get("DatasetLinks", {}).get("preprocessed")
    path = link and Path(url2pathname(urlsplit(link).path))
    return path if path and path.is_dir() else None


def check_output_directory(output_directory: Path, study: Study) -> None:
    """Raise FileExistsError if the directory is an input or another data set."""
    if output_directory.is_file():
        raise FileExistsError(
            f"OUT must be a directory, but {output_directory} is a file."
        )
    input_directories = filter(None, (study.root, study.derivatives))
    generators = read_generators(output_directory)
    if output_directory.resolve() in map(Path.resolve, input_directories) or (
        generators and generators[0].get("Name") != _GENERATOR_NAME
    ):
        raise FileExistsError(
            f"OUT={output_directory} is another data set. Choose a new directory, such "
            f"as {study.root / 'derivatives' / _GENERATOR_NAME}."
        )


def write_description(output_directory: Path, study: Study) -> None:
    """Write the files of a BIDS derivative, unless they exist: users extend them."""
    sources = {"raw": study.root, "preprocessed": study.derivatives}
    if study.root == study.derivatives:
        del sources["raw"]
    links = {name: path.as_uri() for name, path in sources.items() if path}
    description = {
        "Name": f"Nested decoding of the task {study.task}",
        "BIDSVersion": "1.9.0",
        "DatasetType": "derivative",
        "GeneratedBy": [
            {"Name": _GENERATOR_NAME, "Version": nd.__version__},
            *filter(None, read_generators(study.derivatives)),
        ],
        "SourceDatasets": [{"URL": link} for link in links.values()],
        "DatasetLinks": links,
    }
    for name, text in (
        (_DESCRIPTION_FILE, json.dumps(description, indent=2)),
        (".bidsignore", "\n".join(_IGNORED_PATTERNS)),
    ):
        if not (output_directory / name).exists():
            write_text_atomically(output_directory / name, text)
