"""Pair runs with their events, validate them, and concatenate their samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nilearn.surface import PolyMesh, SurfaceImage

from nested_decoder._utils.duplicates import (
    MAX_RECONSTRUCTION_RATIO,
    check_groups_are_distinct,
)
from nested_decoder.fmri._masking.file_names import (
    check_one_file_per_acquisition,
    parse_entities,
)
from nested_decoder.fmri._masking.images import open_images
from nested_decoder.fmri._masking.lazy import spool_volumes
from nested_decoder.fmri._masking.provenance import attach_provenance
from nested_decoder.fmri._masking.volumes import check_same_grid
from nested_decoder.fmri._runs.betas import DEFAULT_LAG
from nested_decoder.fmri._runs.bids_layout import find_confounds
from nested_decoder.fmri._runs.cleaning import CleanedRun, clean_run
from nested_decoder.fmri._runs.conditions import label_events
from nested_decoder.fmri._runs.confounds import check_confound_columns
from nested_decoder.fmri._runs.design import RunDesign, RunSource, design_run
from nested_decoder.fmri._runs.options import RunOptions
from nested_decoder.fmri._runs.pairing import expand_sources, pair_tables_with_runs
from nested_decoder.fmri._runs.surface_runs import (
    GiftiRun,
    SurfaceRunImage,
    load_mesh,
    open_surface_run,
    pair_hemispheres,
    stack_surface_samples,
)
from nested_decoder.fmri._runs.tables import read_events
from nested_decoder.fmri._runs.timing import StoredRepetitionTime


@dataclass(repr=False, eq=False)
class Runs:
    """Labeled samples, as returned by ``load_runs`` and ``load_bids``.

    Attributes
    ----------
    imgs : Nifti1Image or SurfaceImage
        A 4-D image with one volume per sample. Above 64 MB, its data are stored in a
        temporary file. Its header records the preprocessing and the brain mask, for
        the decoder. Surface runs give a surface image in memory.
    labels : ndarray of shape (n_samples,)
        The label of each sample, by default its trial type.
    groups : ndarray of shape (n_samples,)
        The zero-based run index of each sample, or its session label if
        ``group_by="session"``.
    blocks : ndarray of shape (n_samples,)
        The zero-based block index of each sample, counted across runs.
    metadata : DataFrame
        One row per sample: the source ``file``, its BIDS entities, the ``volume``
        index if ``output="volumes"``, and every column of the event.
    mask : Nifti1Image or None
        From ``load_bids``, the intersection of fMRIPrep's brain masks of all runs.
    """

    imgs: Nifti1Image | SurfaceImage
    labels: np.ndarray
    groups: np.ndarray
    blocks: np.ndarray
    metadata: pd.DataFrame
    mask: Nifti1Image | None = None

    def __repr__(self) -> str:
        group_name = "run" if self.groups.dtype.kind == "i" else "session"
        groups = pd.Series(self.groups, name=group_name)
        table = (
            pd.Series(self.labels).groupby(groups).agg(["count", "min", "mean", "max"])
            if self.labels.dtype.kind == "f"
            else pd.crosstab(groups, self.labels, colnames=[""])
        )
        return f"{len(self.labels)} samples\n{table.to_string()}"


def load_runs(
    imgs: Any,
    events: Any,
    *,
    t_r: float | None = None,
    lag: float = DEFAULT_LAG,
    output: str = "volumes",
    beta_method: str = "lss",
    high_pass: float | str | None = "auto",
    hrf_model: str = "glover",
    label_column: str = "trial_type",
    conditions: Sequence[Any] | Mapping[Any, Any] | None = None,
    group_by: str = "run",
    confounds: Any = None,
    confound_columns: str | Sequence[str] | None = None,
    confound_strategy: str | Sequence[str] | Mapping[str, Any] | None = None,
    drop_non_steady_state: bool = True,
    mesh: Any = None,
) -> Runs:
    """Detrend and z-score each run, and extract labeled samples from its events.

    Parameters
    ----------
    imgs : list of images or paths, or a glob pattern
        One 4-D image or ``SurfaceImage`` per run, or GIFTI files whose names contain
        ``hemi-L`` and ``hemi-R``. The runs are returned in this order.
    events : list of DataFrames or paths, or a glob pattern
        One BIDS table per run, with the columns ``onset``, ``duration`` and
        ``label_column``. Tables are paired with ``imgs`` by the run numbers in their
        paths if all paths have one, and by position otherwise.
    t_r : float, optional
        The repetition time in seconds. By default it is read from the JSON sidecar
        and the image header, which must agree.
    lag : float, default=5
        The delay in seconds from an event to its hemodynamic response.
    output : {"volumes", "blocks", "betas"}, default="volumes"
        The samples of an event: each of its volumes, the mean of its volumes, or its
        beta in a GLM of the entire run.
    beta_method : {"lss", "lsa", "run"}, default="lss"
        One GLM per event, one GLM for all events, or one beta per condition and run.
    high_pass : float, None or "auto", default="auto"
        The cutoff frequency, in hertz, of the cosine drifts that are removed. "auto"
        is 1/128 if ``output="betas"``, and None otherwise.
    hrf_model : {"glover", "spm"}, default="glover"
        The hemodynamic response function, if ``output="betas"``.
    label_column : str, default="trial_type"
        The events column of the class labels or of the regression targets. Events
        without a value give no sample.
    conditions : list or dict, optional
        The labels or trial types to keep; by default all but "rest". A dict maps each
        new label to the labels that it merges.
    group_by : {"run", "session"}, default="run"
        The unit of ``groups``. Sessions are read from the ``ses`` entity of the files.
    confounds : list with one table per run, or a glob pattern, optional
        The confounds to regress out of each run. Columns named ``motion_outlier*``
        censor the volumes that they flag.
    confound_columns : str or list of str, optional
        The columns of ``confounds`` to use, as names or wildcard patterns. By default
        all, or none with ``confound_strategy``.
    confound_strategy : str, list of str or dict, optional
        A preset of nilearn's ``load_confounds_strategy`` ("simple", "scrubbing",
        "compcor" or "ica_aroma"), the ``strategy`` of its ``load_confounds``, or the
        keyword arguments of either. It requires fMRIPrep's confounds files, by default
        those next to ``imgs``.
    drop_non_steady_state : bool, default=True
        Whether to censor the volumes that the ``non_steady_state_outlier*`` columns of
        ``confounds`` flag, even if ``confound_columns`` omits them.
    mesh : PolyMesh, or dict with the keys "left" and "right", optional
        The mesh of surface runs. By default that of the images, the pial surface of an
        fsaverage space, or for fsnative the subject's surface in ``anat``.

    Returns
    -------
    Runs
        The samples of all runs, with their labels, groups and metadata.
    """
    options = RunOptions(
        t_r,
        lag,
        output,
        beta_method,
        high_pass,
        hrf_model,
        conditions,
        confound_columns,
        confound_strategy,
        drop_non_steady_state,
        label_column,
        group_by,
    )
    images = pair_hemispheres(expand_sources(imgs))
    event_tables = pair_tables_with_runs(images, expand_sources(events), "events")
    confound_tables: list[Any] = [None] * len(images)
    if confounds is not None:
        confound_tables = pair_tables_with_runs(
            images, expand_sources(confounds), "confounds"
        )
    elif confound_strategy is not None:
        confound_tables = [
            find_confounds(Path(_get_run_name(image, index)), is_required=True)
            for index, image in enumerate(map(_open_run, images))
        ]
    elif confound_columns is not None:
        raise ValueError(
            "confound_columns needs confounds, one table per run; got confounds=None."
        )
    sources = list(map(RunSource, images, event_tables, confound_tables))
    return read_runs(sources, options, None, mesh, "Pass only one of them.")


def read_runs(
    sources: list[RunSource],
    options: RunOptions,
    mask: Nifti1Image | None,
    mesh: Any,
    duplicate_remedy: str,
) -> Runs:
    """Validate every table and header, and then read the runs one at a time."""
    images = [_open_run(source.image) for source in sources]
    run_names = list(map(_get_run_name, images, range(len(images))))
    mesh = _check_alignment(images, run_names, mesh)
    check_one_file_per_acquisition(images, range(len(images)), duplicate_remedy)
    if mask is not None:
        check_same_grid(images[0], mask, "the brain mask")
    run_groups = _assign_groups(run_names, options.group_by)
    run_events, conditions = label_events(
        [read_events(source.events, options.label_column) for source in sources],
        options,
    )
    runs = [
        design_run(*arguments, options)
        for arguments in zip(images, run_names, run_events, sources, strict=True)
    ]
    check_confound_columns(
        options.confound_columns or [],
        {run.name: run.confounds.column_names for run in runs},
    )
    run_indices = np.repeat(np.arange(len(runs)), [len(run.labels) for run in runs])
    if not len(run_indices):
        raise ValueError(
            f"No event with a {options.label_column} falls within the retained volumes "
            f"of its run at lag={options.lag:g}."
        )
    image, brain_mask = _clean_runs(runs, mesh)
    brain_mask = brain_mask if mask is None else np.asarray(mask.dataobj, bool)
    preprocessing = _describe_preprocessing(
        replace(options, conditions=conditions), runs
    )
    attach_provenance(image, preprocessing, brain_mask)
    metadata = pd.concat(
        [run.metadata for run in runs if len(run.metadata)], ignore_index=True
    )
    run_block_pairs = np.column_stack(
        [run_indices, np.concatenate([run.blocks for run in runs])]
    )
    blocks = np.unique(run_block_pairs, axis=0, return_inverse=True)[1].ravel()
    labels = np.array([label for run in runs for label in run.labels])
    return Runs(image, labels, run_groups[run_indices], blocks, metadata, mask)


def _open_run(source: Any) -> Any:
    if isinstance(source, GiftiRun | SurfaceImage):
        return open_surface_run(source)
    (image,) = open_images(source)
    return image


def _get_run_name(image: Any, index: int) -> str:
    return str(image.get_filename() or f"run {index}")


def _check_alignment(
    images: list[Any], run_names: list[str], mesh: Any
) -> PolyMesh | None:
    """Check that the runs share a grid or a mesh, and return the mesh, if any."""
    surface_count = sum(isinstance(image, SurfaceRunImage) for image in images)
    if surface_count == len(images):
        return load_mesh(images, mesh)
    if surface_count or mesh is not None:
        raise ValueError(
            "imgs must contain only volumes or only surfaces, and mesh requires "
            f"surfaces; got {surface_count} surfaces among {len(images)} runs."
        )
    for image, run_name in zip(images, run_names, strict=True):
        if len(image.shape) != 4:
            raise ValueError(
                f"Expected one 4-D volume image per run, but {run_name} is a "
                f"{type(image).__name__} of shape {image.shape}."
            )
        check_same_grid(image, images[0], "the first run")
    return None


def _assign_groups(run_names: list[str], group_by: str) -> np.ndarray:
    """Return the group of each run."""
    if group_by == "run":
        return np.arange(len(run_names))
    sessions = [parse_entities(Path(name)).get("ses") for name in run_names]
    if None in sessions:
        raise ValueError(
            "group_by='session' requires a ses entity in every file name, but "
            f"{run_names[sessions.index(None)]} has none."
        )
    return np.array(sessions)


def _clean_runs(runs: list[RunDesign], mesh: PolyMesh | None) -> tuple[Any, np.ndarray]:
    """Return the image of all samples, and its brain mask.

    The mask has the voxels that are classified as brain in at least half of the runs
    and are finite in all runs.
    """
    cleaned_runs: list[CleanedRun] = []

    def generate_samples() -> Iterator[np.ndarray]:
        for run in runs:
            cleaned = clean_run(
                run, cleaned_runs[0].probe_voxels if cleaned_runs else None
            )
            cleaned_runs.append(cleaned._replace(samples=np.empty(0)))
            yield cleaned.samples

    if mesh is None:
        image = spool_volumes(generate_samples(), runs[0].image)
    else:
        sample_count = sum(len(run.labels) for run in runs)
        image = stack_surface_samples(generate_samples(), sample_count, mesh)
    check_groups_are_distinct(
        np.vstack([cleaned.probe for cleaned in cleaned_runs]),
        np.repeat(np.arange(len(runs)), [len(run.nuisance_basis) for run in runs]),
        [run.name for run in runs],
        MAX_RECONSTRUCTION_RATIO,
    )
    brain_mask = 2 * sum(cleaned.is_brain for cleaned in cleaned_runs) >= len(runs)
    brain_mask &= np.all([cleaned.is_finite for cleaned in cleaned_runs], axis=0)
    return image, np.reshape(brain_mask, runs[0].image.shape[:3], order="F")


def _describe_preprocessing(
    options: RunOptions, runs: list[RunDesign]
) -> dict[str, Any]:
    """Return the options and the values read from files, in JSON-serializable form."""
    record = asdict(options)
    if isinstance(options.t_r, StoredRepetitionTime):
        record["t_r"] = options.t_r.t_r
    timings = [run.timing for run in runs]
    confounds = [run.confounds for run in runs]
    if options.confound_columns is None:
        names = [name for table in confounds for name in table.column_names]
        record["confound_columns"] = list(dict.fromkeys(names))
    return record | {
        "confound_columns": record["confound_columns"] or None,
        "confound_counts": sorted({table.regressors.shape[1] for table in confounds}),
        "run_count": len(runs),
        "volume_count": sum(run.image.shape[3] for run in runs),
        "non_steady_count": sum(int(table.is_non_steady.sum()) for table in confounds),
        "censored_count": sum(int(table.is_censored.sum()) for table in confounds),
        "stated_t_rs": sorted(
            {t_r for timing in timings for t_r in timing.stated_t_rs}
        ),
        "used_t_rs": sorted({timing.t_r for timing in timings}),
        "start_times": sorted({timing.start_time for timing in timings}),
    }
