"""Load one subject's runs from a BIDS data set, raw or preprocessed by fMRIPrep."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nibabel import Nifti1Image

from nested_decoder.fmri._masking.file_names import (
    find_inherited_files,
    parse_entities,
    strip_extension,
)
from nested_decoder.fmri._masking.images import (
    open_images,
    read_volumes,
)
from nested_decoder.fmri._masking.volumes import check_same_grid
from nested_decoder.fmri._runs.bids_layout import (
    find_confounds,
    find_derivatives,
    list_raw_candidates,
    list_runs,
    match_subject,
)
from nested_decoder.fmri._runs.bids_selection import (
    drop_excluded_runs,
    has_uncompressed_copy,
    normalize_filters,
    select_runs,
)
from nested_decoder.fmri._runs.design import RunSource
from nested_decoder.fmri._runs.loader import Runs, read_runs
from nested_decoder.fmri._runs.options import RunOptions, convert_to_list
from nested_decoder.fmri._runs.pairing import expand_sources, pair_tables_with_runs
from nested_decoder.fmri._runs.strategies import (
    AROMA_DESCRIPTION,
    requires_aroma_images,
)
from nested_decoder.fmri._runs.surface_runs import GiftiRun, pair_hemispheres

_FILTER_REMEDY = "Select one with filters=, such as filters={'rec': 'norm'}."


class SubjectFiles(NamedTuple):
    sources: list[RunSource]
    is_preprocessed: bool


def load_bids(
    root: str | PathLike[str],
    subject: str,
    task: str,
    *,
    space: str | None = None,
    filters: Mapping[str, Any] | None = None,
    exclude_runs: int | str | Sequence[int | str] | None = None,
    derivatives: str | PathLike[str] | None = None,
    confound_columns: str | Sequence[str] | None = None,
    confound_strategy: str | Sequence[str] | Mapping[str, Any] | None = None,
    label_column: str = "trial_type",
    conditions: Sequence[Any] | Mapping[Any, Any] | None = None,
    **options: Any,
) -> Runs:
    """Load every run of one subject and task, across sessions.

    Parameters
    ----------
    root : path
        A BIDS data set, or fMRIPrep's output directory.
    subject : str
        The subject label, with or without the prefix "sub-".
    task : str
        The task label.
    space : str, optional
        The output space. Required if fMRIPrep wrote volumes in more than one. A
        surface space, such as "fsaverage5" or "fsnative", selects the GIFTI files.
    filters : dict, optional
        For each BIDS entity, such as "ses", "session" or "echo", the value or values
        to keep. None keeps the files without that entity.
    exclude_runs : list of int or str, optional
        Run numbers, or entities such as "ses-02_run-3" or "sub-05_run-1". Entries of
        other subjects are ignored.
    derivatives : path, optional
        fMRIPrep's output directory. By default it is searched for in and next to
        ``root``. The raw images are used only if none is found.
    confound_columns : str or list of str, optional
        Columns of fMRIPrep's confounds to regress out of each run, as names or
        wildcard patterns.
    confound_strategy, label_column, conditions
        As in :func:`load_runs`.
    **options
        Other keyword arguments of :func:`load_runs`.

    Returns
    -------
    Runs
        The samples of all runs, with their labels, groups and metadata.
    """
    confounds, mesh = options.pop("confounds", None), options.pop("mesh", None)
    if confounds is None and confound_columns is None:
        confound_columns = []  # fMRIPrep's tables then only flag volumes
    run_options = RunOptions(
        confound_columns=confound_columns,
        confound_strategy=confound_strategy,
        label_column=label_column,
        conditions=conditions,
        **options,
    )
    sources, is_preprocessed = find_subject_files(
        root,
        subject,
        {"task": task, **({"space": space} if space else {}), **(filters or {})},
        convert_to_list(exclude_runs) or [],
        derivatives,
        run_options.confound_strategy,
    )
    paths = [Path(source.image) for source in sources]
    if confounds is not None:
        tables = pair_tables_with_runs(paths, expand_sources(confounds), "confounds")
    else:
        is_required = bool(run_options.confound_columns or confound_strategy)
        tables = [find_confounds(path, is_required=is_required) for path in paths]
    sources = [
        source._replace(confounds=table)
        for source, table in zip(sources, tables, strict=True)
    ]
    mask = _intersect_brain_masks(paths) if is_preprocessed else None
    return read_runs(sources, run_options, mask, mesh, _FILTER_REMEDY)


def find_subject_files(
    root: str | PathLike[str],
    subject: str,
    filters: Mapping[str, Any],
    excluded_runs: Sequence[Any],
    derivatives: str | PathLike[str] | None,
    strategy: dict[str, Any] | None,
) -> SubjectFiles:
    """Return the image, events and sidecars of each run. ``filters`` has the task."""
    root = Path(root).expanduser().absolute()
    subject = match_subject(root, str(subject).removeprefix("sub-"))
    fmriprep_directory = find_derivatives(
        root,
        Path(derivatives).expanduser().absolute() if derivatives else None,
        subject,
        filters["task"],
    )
    directory = fmriprep_directory or root
    is_preprocessed = fmriprep_directory is not None
    uses_aroma = requires_aroma_images(strategy)
    all_paths = [
        path
        for path in list_runs(directory, subject, preprocessed=is_preprocessed)
        if (AROMA_DESCRIPTION in path.name) == uses_aroma
    ]
    run_type = f"desc-{AROMA_DESCRIPTION} " if uses_aroma else "preprocessed "
    paths = select_runs(
        all_paths,
        normalize_filters(filters),
        f"{directory} has no {run_type * is_preprocessed}BOLD run of subject {subject}",
    )
    paths = drop_excluded_runs(paths, all_paths, excluded_runs)
    paths = [path for path in paths if not has_uncompressed_copy(path, paths)]
    raw_roots = (
        list_raw_candidates(root, fmriprep_directory) if fmriprep_directory else [root]
    )
    sources = []
    for image in pair_hemispheres(paths):
        path = Path(image)
        entities = parse_entities(path)
        relative_path = path.parent.relative_to(directory)
        search_directories = [raw_root / relative_path for raw_root in raw_roots]
        event_paths = _find_first_inherited_files(
            search_directories, entities, "events.tsv"
        )
        if not event_paths:
            raise ValueError(
                f"{raw_roots[0]} has no *_events.tsv for {path.name}. Pass the "
                "raw data set as root, and fMRIPrep's output as derivatives."
            )
        # Combined echoes have no echo entity, and use the timing of the first echo.
        sidecars = _find_first_inherited_files(
            search_directories, {"echo": "1"} | entities, "bold.json"
        )
        sources.append(
            RunSource(image, event_paths[0], None, sidecars if is_preprocessed else ())
        )
    return SubjectFiles(sources, is_preprocessed)


def list_input_files(source: RunSource) -> list[Path]:
    """Return the files that a run of ``find_subject_files`` is read from."""
    path = Path(source.image)
    paths = [
        *(
            source.image.paths.values()
            if isinstance(source.image, GiftiRun)
            else [path]
        ),
        *find_inherited_files(path.parent, parse_entities(path), "bold.json"),
        *source.raw_sidecars,
        source.events,
        find_confounds(path, is_required=False),
        _find_brain_mask(path),
    ]
    return list(filter(None, paths))


def _find_first_inherited_files(
    directories: list[Path], entities: dict[str, str], suffix: str
) -> list[Path]:
    """Return the inherited files from the first directory that has any."""
    path_lists = (
        find_inherited_files(directory, entities, suffix) for directory in directories
    )
    return next(filter(None, path_lists), [])


def _find_brain_mask(path: Path) -> Path | None:
    stem = re.sub("desc-[^_]+_bold$", "desc-brain_mask", strip_extension(path))
    stem = re.sub("_preproc$", "_brainmask", stem)
    candidates = [path.with_name(f"{stem}{suffix}") for suffix in (".nii.gz", ".nii")]
    return (
        next(filter(Path.exists, candidates), None) if stem.endswith("mask") else None
    )


def _intersect_brain_masks(paths: list[Path]) -> Nifti1Image | None:
    masks = []
    for mask_path in map(_find_brain_mask, paths):
        if mask_path is None:
            return None
        masks += open_images(mask_path)
        check_same_grid(masks[-1], masks[0], "the first brain mask")
    intersection = np.all([read_volumes(mask)[..., 0] > 0 for mask in masks], axis=0)
    return Nifti1Image(intersection.astype(np.uint8), masks[0].affine)
