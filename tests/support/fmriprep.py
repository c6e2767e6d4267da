"""A study with fMRIPrep's file names, built from the real runs of one Haxby subject.

The motion parameters are real. The subjects are simulated: each is the same runs plus
independent noise. So are the other confounds, and the surfaces, whose vertices are the
voxels of the slice.
"""

import json
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nibabel.gifti import GiftiDataArray, GiftiImage
from nilearn.surface import InMemoryMesh
from scipy.spatial import ConvexHull

from nested_decoder import datasets

SPACE = "MNI152NLin2009cAsym"
MOTION_COLUMNS = ["rot_x", "rot_y", "rot_z", "trans_x", "trans_y", "trans_z"]
VOLUME_COUNT = 121
# The second run of each session has a motion spike within its second block.
SPIKE_VOLUME = 24
NON_STEADY_COUNT = 2  # in the first run of each session


def write_study(
    root,
    subject_count=1,
    run_count=6,
    session_count=2,
    surfaces=False,
    data_dir=None,
    slice_count=1,
):
    """Write the raw data set's tables to ``root``, and fMRIPrep's output below it.

    Each of ``slice_count`` slices is the real one, with its own noise.
    """
    haxby, root = datasets.fetch_haxby_runs(data_dir), Path(root)
    fmriprep_root = root / "derivatives/fmriprep"
    fmriprep_root.mkdir(parents=True)
    _write_json(root / "dataset_description.json", Name="Haxby", BIDSVersion="1.9.0")
    _write_json(root / "task-objects_bold.json", RepetitionTime=haxby.t_r)
    _write_json(
        fmriprep_root / "dataset_description.json",
        Name="fMRIPrep",
        DatasetType="derivative",
        GeneratedBy=[{"Name": "fMRIPrep", "Version": "23.2.0"}],
    )
    mask = nibabel.load(datasets.fetch_haxby_slice(data_dir).mask)
    mask = nibabel.Nifti1Image(
        np.asarray(mask.dataobj).repeat(slice_count, 2), mask.affine
    )
    for subject in range(1, subject_count + 1):
        rng = np.random.default_rng(subject)
        for index in range(run_count):
            session, run = divmod(index, run_count // session_count)
            prefix = f"sub-{subject:02}_ses-{session + 1:02}_task-objects"
            directory = Path(f"sub-{subject:02}/ses-{session + 1:02}/func")
            for parent in (root, fmriprep_root):
                (parent / directory).mkdir(parents=True, exist_ok=True)
            events = pd.read_csv(haxby.events[index], sep="\t")
            events["rating"] = rng.uniform(1, 7, len(events)).round(2)
            _write_tsv(
                root / directory / f"{prefix}_run-{run + 1:02}_events.tsv", events
            )

            stem = f"{fmriprep_root / directory / prefix}_run-{run + 1}"
            image = nibabel.load(haxby.slices[index])
            data = image.get_fdata(dtype=np.float32).repeat(slice_count, 2)
            data += (data > 0) * rng.normal(0, 5 + 5 * (subject % 5), data.shape)
            data[..., : NON_STEADY_COUNT * (run == 0)] *= 1.5
            volume_stem = f"{stem}_space-{SPACE}_res-2_desc"
            nibabel.Nifti1Image(data, image.affine).to_filename(
                f"{volume_stem}-preproc_bold.nii.gz"
            )
            _write_json(f"{volume_stem}-preproc_bold.json", RepetitionTime=haxby.t_r)
            mask.to_filename(f"{volume_stem}-brain_mask.nii.gz")
            _write_confounds(stem, np.loadtxt(haxby.motion[index]), run, rng)
            if surfaces:
                _write_surfaces(stem, fmriprep_root / f"sub-{subject:02}", data)
    return root


def _write_json(path, **fields):
    Path(path).write_text(json.dumps(fields))


def _write_tsv(path, table):
    table.to_csv(path, sep="\t", index=False, na_rep="n/a", float_format="%.6g")


def _write_confounds(stem, motion, run, rng):
    signals = dict(zip(MOTION_COLUMNS, motion.T, strict=True))
    for name in ("csf", "white_matter", "global_signal"):
        signals[name] = rng.normal(500, 2, VOLUME_COUNT)
    columns = {}
    for name, values in signals.items():
        derivative = np.diff(values, prepend=np.nan)
        columns |= {
            name: values,
            f"{name}_derivative1": derivative,
            f"{name}_power2": values**2,
            f"{name}_derivative1_power2": derivative**2,
        }
    volumes = np.arange(VOLUME_COUNT)
    is_spike = (volumes == SPIKE_VOLUME) & (run == 1)
    columns["framewise_displacement"] = np.r_[np.nan, 0.1 + is_spike[1:]]
    columns["std_dvars"] = np.r_[np.nan, np.ones(VOLUME_COUNT - 1)]
    components = [f"a_comp_cor_{index:02}" for index in range(3 + run)]
    columns |= {name: rng.normal(0, 0.1, VOLUME_COUNT) for name in components}
    for index in range(3):
        phases = np.pi * (index + 1) * (volumes + 0.5) / VOLUME_COUNT
        columns[f"cosine{index:02}"] = np.cos(phases)
    for index in range(NON_STEADY_COUNT * (run == 0)):
        columns[f"non_steady_state_outlier{index:02}"] = 1.0 * (volumes == index)
    if is_spike.any():
        columns["motion_outlier00"] = 1.0 * is_spike
    _write_tsv(f"{stem}_desc-confounds_timeseries.tsv", pd.DataFrame(columns))
    _write_json(
        f"{stem}_desc-confounds_timeseries.json",
        **{name: {"Mask": "combined", "Retained": True} for name in components},
    )


def write_gifti_series(path, series):
    """Write an (n_vertices, n_volumes) array with one data array per volume."""
    arrays = [
        GiftiDataArray(np.float32(values), "NIFTI_INTENT_TIME_SERIES")
        for values in series.T
    ]
    GiftiImage(darrays=arrays).to_filename(path)


def _write_surfaces(stem, subject_directory, data):
    halves = np.split(data.reshape(-1, VOLUME_COUNT, order="F"), 2)
    points = np.random.default_rng(0).normal(size=(len(halves[0]), 3))
    points *= 30 / np.linalg.norm(points, axis=1, keepdims=True)
    (subject_directory / "anat").mkdir(exist_ok=True)
    for hemisphere, series in zip("LR", halves, strict=True):
        write_gifti_series(
            f"{stem}_hemi-{hemisphere}_space-fsnative_bold.func.gii", series
        )
        name = f"{subject_directory.name}_hemi-{hemisphere}_midthickness.surf.gii"
        mesh = InMemoryMesh(points, ConvexHull(points).simplices)
        mesh.to_gifti(subject_directory / "anat" / name)
