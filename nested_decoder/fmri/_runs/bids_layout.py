"""Locate the raw data set and fMRIPrep's output, and the runs in them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from nested_decoder._utils.paths import make_natural_sort_key
from nested_decoder.fmri._masking.file_names import find_inherited_files, parse_entities
from nested_decoder.fmri._runs.strategies import AROMA_DESCRIPTION
from nested_decoder.fmri._runs.timing import read_json

# The second alternative matches the names of fMRIPrep < 1.2.
_PREPROCESSED_PATTERN = re.compile(
    rf"sub-.*(_desc-(preproc|{AROMA_DESCRIPTION})_bold|_bold(_space-[^_]+)?_preproc)"
    r"\.nii(\.gz)?|sub-.*_hemi-[LR](_space-[^_]+)?(_den-[^_]+)?(_bold)?\.func\.gii"
)
# The suffixes of fMRIPrep >= 20.2, >= 1.2 and < 1.2.
_CONFOUND_SUFFIXES = ("timeseries.tsv", "regressors.tsv", "confounds.tsv")
_RAW_PATTERN = re.compile(r"sub-(?!.*_desc-).*_bold\.nii(\.gz)?")


def match_subject(root: Path, subject: str) -> str:
    """Return the data set's label for ``subject``, if only zero padding differs."""
    labels = [path.name[4:] for path in root.glob("sub-*") if path.is_dir()]
    matches = [label for label in labels if label.lstrip("0") == subject.lstrip("0")]
    return matches[0] if len(matches) == 1 else subject


def list_runs(directory: Path, subject: str, *, preprocessed: bool) -> list[Path]:
    """Return the BOLD files of all tasks; ``subject`` may be "*"."""
    paths = _iter_runs(directory, subject, preprocessed=preprocessed)
    return sorted(paths, key=lambda path: make_natural_sort_key(str(path)))


def iter_functional_files(directory: Path, subject: str) -> Iterator[Path]:
    for subdirectory in ("ses-*/func", "func"):
        yield from directory.glob(f"sub-{subject}/{subdirectory}/sub-*")


def _iter_runs(directory: Path, subject: str, *, preprocessed: bool) -> Iterator[Path]:
    pattern = _PREPROCESSED_PATTERN if preprocessed else _RAW_PATTERN
    paths = iter_functional_files(directory, subject)
    return (path for path in paths if pattern.fullmatch(path.name))


def find_derivatives(
    root: Path, derivatives: Path | None, subject: str, task: str | None
) -> Path | None:
    """Return the directory of the preprocessed runs, or None if there is none.

    ``subject`` may be "*", and ``task`` may be None, to match any.
    """
    if derivatives is not None:
        candidates = list(_walk_directories(derivatives))
    elif _is_fmriprep_output(root):
        return root
    else:
        candidates = [
            *_walk_directories(root / "derivatives"),
            *sorted(root.glob("fmriprep*")),
        ]
        if not any(map(_is_fmriprep_output, candidates)):
            # The raw data may be a sibling or a subdirectory of the derivatives.
            candidates = [
                *_walk_directories(root.parent / "derivatives"),
                *sorted(root.parent.glob("fmriprep*")),
                *(parent for parent in root.parents[:2] if "sourcedata" in root.parts),
            ]
    output_directories = list(filter(_is_fmriprep_output, candidates))
    matches = [
        directory
        for directory in output_directories
        if any(
            task in (None, parse_entities(path).get("task"))
            for path in list_runs(directory, subject, preprocessed=True)
        )
    ]
    if len({directory.resolve() for directory in matches}) > 1:
        raise ValueError(
            f"sub-{subject} has preprocessed runs in {list(map(str, matches))}. "
            "Choose one with derivatives=."
        )
    return next(iter(matches + output_directories), derivatives)


def _walk_directories(root: Path) -> Iterator[Path]:
    def list_children(directory: Path) -> list[Path]:
        paths = directory.glob("*")
        return sorted(path for path in paths if not path.name.startswith(("sub-", ".")))

    children = list_children(root)
    yield from children
    for child in children:
        yield from list_children(child)
    yield root


def _is_fmriprep_output(directory: Path) -> bool:
    if directory.name.lower().startswith("fmriprep") and any(
        directory.glob("sub-*.html")
    ):
        return True
    return any(_iter_runs(directory, "*", preprocessed=True))


def find_confounds(path: Path, *, is_required: bool) -> Path | None:
    """Return fMRIPrep's confounds file of the run at ``path``."""
    # In the oldest name, *_bold_confounds.tsv, "bold" parses as a key without a value.
    entities = {**parse_entities(path), "desc": "confounds", "bold": None}
    for suffix in _CONFOUND_SUFFIXES:
        for match in find_inherited_files(path.parent, entities, suffix):
            return match
    if is_required:
        raise ValueError(
            f"{path.parent} has no *_desc-confounds_timeseries.tsv for {path.name}."
        )
    return None


def list_raw_candidates(root: Path, derivatives: Path) -> list[Path]:
    """Return the directories that may contain the raw data set, most likely first."""
    candidates = [root] if root != derivatives else []
    description_path = derivatives / "dataset_description.json"
    if description_path.is_file():
        raw_link = read_json(description_path).get("DatasetLinks", {}).get("raw")
        candidates += (
            [derivatives / raw_link.removeprefix("file://")] if raw_link else []
        )
    study_roots = [
        directory.parent
        for directory in (derivatives, *derivatives.parents[:2])
        if directory.name == "derivatives"
    ]
    for study_root in (*study_roots, derivatives):
        names = ("rawdata", "sourcedata/raw", "sourcedata", "bids")
        candidates += [study_root, *(study_root / name for name in names)]
    return [directory for directory in candidates if directory.is_dir()]
