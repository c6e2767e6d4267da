"""Download public data from pinned commits, cache it, and verify its SHA-256."""

from __future__ import annotations

import os
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from scipy.io import loadmat
from sklearn.utils import Bunch

from nested_decoder._utils.atomic_write import write_atomically

OptionalPath = str | os.PathLike[str] | None

_GITHUB_URL = "https://raw.githubusercontent.com"
_PYMVPA_URL = (
    f"{_GITHUB_URL}/PyMVPA/PyMVPA/20f0335f98bbb59a0e11bc0b7a469edf8681a9a1/mvpa2/data"
)
_TCELLS_URL = (
    f"{_GITHUB_URL}/gitter-lab/t-cell-classification/"
    "e51c288057d7d9acdc4ccaa427474a96e86cc8ff"
)
_PCM_URL = (
    f"{_GITHUB_URL}/jdiedrichsen/pcm_toolbox/4c72c0b83449697ff0b7a02f65ea60e6d855ef23"
)
_CELLPROFILER_URL = (
    f"{_GITHUB_URL}/CellProfiler/tutorials/077b5a06afd0e626db1ef641a94c90492e109086"
)
# Maps the prefix of a file's relative path to the prefix of its URL.
_URL_PREFIXES = {
    "haxby-slice/": f"{_PYMVPA_URL}/",
    "haxby-runs/masks/": f"{_PYMVPA_URL}/haxby2001/sub001/masks/25mm/",
    "haxby-runs/task": f"{_PYMVPA_URL}/haxby2001/sub001/BOLD/task",
    "fingers/data_recipe_c": f"{_PCM_URL}/recipe_correlation/data_recipe_c",
    "fingers/data_recipe_n": f"{_PCM_URL}/recipe_nonlinear/data_recipe_n",
    "tcells/sample": f"{_TCELLS_URL}/images/sample",
    "tcells/cellprofiler": f"{_TCELLS_URL}/resource/cellprofiler",
    "tcells/LICENSE": f"{_TCELLS_URL}/LICENSE",
    "bbbc013/TranslocationData/": f"{_CELLPROFILER_URL}/Translocation/"
    "TranslocationData/",
}
_HAXBY_T_R = 2.5
_HAXBY_CREDIT = (
    "Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject "
    "1; preprocessed by the PyMVPA authors. Licence: CC BY-SA 3.0."
)


def data_folder(data_dir: OptionalPath = None) -> Path:
    """Return the directory in which the fetchers store their downloads.

    Parameters
    ----------
    data_dir : path, optional
        Defaults to the environment variable ``NESTED_DECODER_DATA`` or, if that is
        not set, to the user's cache directory.

    Returns
    -------
    Path
        The directory, with ``~`` expanded. It may not exist yet.
    """
    directory = data_dir or os.environ.get("NESTED_DECODER_DATA")
    return Path(directory or pooch.os_cache("nested_decoder")).expanduser()


def fetch_haxby_slice(data_dir: OptionalPath = None) -> Bunch:
    """Fetch one slice of subject 1 of the Haxby data set (1.3 MB).

    The data have 530 voxels and 12 runs of 121 volumes.

    Parameters
    ----------
    data_dir : path, optional
        The download directory. See :func:`data_folder` for the default.

    Returns
    -------
    Bunch
        - ``imgs``, ``mask``: the paths of the 4-D image and of its mask.
        - ``labels``: the label of each volume, one of eight categories or "rest".
        - ``groups``: the run of each volume, from 0 to 11.
        - ``t_r``: the repetition time in seconds.
        - ``credit``: the citation and the license.
    """
    attributes = pd.read_csv(
        _fetch_file("haxby-slice/attributes_literal.txt", data_dir),
        sep=" ",
        header=None,
    )
    return Bunch(
        imgs=_fetch_file("haxby-slice/bold.nii.gz", data_dir),
        mask=_fetch_file("haxby-slice/mask.nii.gz", data_dir),
        labels=attributes[0].to_numpy(str),
        groups=attributes[1].to_numpy(),
        t_r=_HAXBY_T_R,
        credit=_HAXBY_CREDIT,
    )


def fetch_haxby_runs(data_dir: OptionalPath = None) -> Bunch:
    """Fetch subject 1 of the Haxby data set as one set of files per run (2.7 MB).

    Parameters
    ----------
    data_dir : path, optional
        The download directory. See :func:`data_folder` for the default.

    Returns
    -------
    Bunch
        - ``slices``: the paths of the 12 single-slice runs.
        - ``brains``: the paths of the 12 whole-brain runs, at 25 mm resolution.
        - ``events``: the paths of the 12 BIDS event tables. They need no hemodynamic
          lag, so pass ``lag=0`` to ``load_runs``.
        - ``motion``: the paths of the 12 tables of motion parameters.
        - ``masks``: a dict from mask name to path, on the grid of ``brains``.
        - ``t_r``: the repetition time in seconds.
        - ``credit``: the citation and the license.
    """

    def fetch_run_files(name: str) -> list[Path]:
        directories = (f"haxby-runs/task001_run{run:03}" for run in range(1, 13))
        return [
            _fetch_file(f"{directory}/{name}", data_dir) for directory in directories
        ]

    return Bunch(
        slices=fetch_run_files("bold_1slice.nii.gz"),
        brains=fetch_run_files("bold_25mm.nii.gz"),
        events=fetch_run_files("bold_events.tsv"),
        motion=fetch_run_files("bold_moest.txt"),
        masks={
            name: _fetch_file(f"haxby-runs/masks/{name}.nii.gz", data_dir)
            for name in ("brain", "gray", "hoc", "vt", "white")
        },
        t_r=_HAXBY_T_R,
        credit=_HAXBY_CREDIT,
    )


def fetch_finger_hands(data_dir: OptionalPath = None) -> Bunch:
    """Fetch fMRI patterns of the five fingers of each hand, in 12 hemispheres (2.4 MB).

    Each hemisphere has one activity estimate for each of 10 conditions in 8 runs.

    Parameters
    ----------
    data_dir : path, optional
        The download directory. See :func:`data_folder` for the default.

    Returns
    -------
    Bunch
        - ``recordings``: one Bunch per hemisphere, with ``X`` (80 samples of about 320
          voxels, without coordinates), ``labels`` (1 to 5 for one hand, 6 to 10 for the
          other) and ``groups`` (the runs).
        - ``credit``: the citation and the license.
    """
    path = _fetch_file("fingers/data_recipe_correlation.mat", data_dir)
    data = loadmat(path, simplify_cells=True)
    return Bunch(
        recordings=list(
            map(_make_recording, data["Data"], data["condVec"], data["partVec"])
        ),
        credit="Diedrichsen et al. (2013). Licence: MIT.",
    )


def fetch_finger_speeds(data_dir: OptionalPath = None) -> Bunch:
    """Fetch fMRI patterns of five fingers at four speeds, in four subjects (1.6 MB).

    Each subject has one activity estimate for each of 20 conditions in 8 runs.

    Parameters
    ----------
    data_dir : path, optional
        The download directory. See :func:`data_folder` for the default.

    Returns
    -------
    Bunch
        - ``recordings``: one Bunch per subject, with ``X`` (160 samples of about 310
          voxels, without coordinates), ``labels`` (1 to 20) and ``groups`` (the runs).
        - ``credit``: the citation and the license.
    """
    path = _fetch_file("fingers/data_recipe_nonlinear.mat", data_dir)
    return Bunch(
        recordings=[
            _make_recording(subject["betaW"], subject["tt"], subject["run"])
            for subject in loadmat(path, simplify_cells=True)["I"]
        ],
        credit="S. Arbuckle and the Diedrichsen lab. Licence: MIT.",
    )


def _make_recording(
    estimates: np.ndarray, labels: np.ndarray, runs: np.ndarray
) -> Bunch:
    # Further rows of estimates belong to no condition.
    return Bunch(
        X=estimates[: len(labels)], labels=labels.astype(int), groups=runs.astype(int)
    )


def fetch_tcells(data_dir: OptionalPath = None) -> Bunch:
    """Fetch 852 crops of activated and quiescent T cells from six donors (2.4 MB).

    Parameters
    ----------
    data_dir : path, optional
        The download directory. See :func:`data_folder` for the default.

    Returns
    -------
    Bunch
        - ``root``: the image directory, for ``load_cell_images``.
        - ``archive``: the path of the zip file that ``root`` is extracted from.
        - ``features``: the path of the CellProfiler feature table.
        - ``licence``: the path of the license file.
        - ``credit``: the citation.
    """
    archive = _fetch_file("tcells/sample_images.zip", data_dir)
    return Bunch(
        root=_extract_archive(archive) / "sample_images" / "original",
        archive=archive,
        features=_fetch_file("tcells/cellprofiler_features.csv", data_dir),
        licence=_fetch_file("tcells/LICENSE", data_dir),
        credit="Wang, Walsh, Skala and Gitter, Journal of Biophotonics (2020); "
        "labelled by its authors.",
    )


def fetch_bbbc013(data_dir: OptionalPath = None) -> Bunch:
    """Fetch whole fields of 26 wells of the translocation assay BBBC013 (43 MB).

    Parameters
    ----------
    data_dir : path, optional
        The download directory. See :func:`data_folder` for the default. It may contain
        the files as one archive, ``bbbc013/TranslocationData.zip``.

    Returns
    -------
    Bunch
        - ``root``: the image directory, for ``load_cell_fields``.
        - ``pattern``: the regular expression of the file names. Channel "1" is the
          reporter, and channel "2" shows the nuclei.
        - ``plate_map``: the path of the table with the columns ``Plate``, ``Well``,
          ``Dose`` and ``PosNegCtrls``. The last is 0 or 1 for the 16 control wells,
          and 0.5 for the dose series.
        - ``credit``: the citation and the license.
    """
    prefix = "bbbc013/TranslocationData"
    root = data_folder(data_dir) / prefix
    if is_archived := root.with_suffix(".zip").exists():
        root = _extract_archive(root.with_suffix(".zip"))
    for name, checksum in _read_checksums().items():
        if name.startswith(prefix) and is_archived:
            _verify_checksum(root / Path(name).name, checksum)
        elif name.startswith(prefix):
            _fetch_file(name, data_dir)
    return Bunch(
        root=root,
        pattern=r"_(?P<Well>[A-H]\d+)_s(?P<site>\d+)_w(?P<channel>\d)",
        plate_map=root / "Translocation_doses_and_controls.csv",
        credit="BBBC013, Broad Bioimage Benchmark Collection, as distributed by the "
        "CellProfiler team. Licence: BSD 3-Clause.",
    )


def _extract_archive(archive: Path) -> Path:
    # Use the user's cache, because the data directory may be shared or read-only.
    directory = Path(pooch.os_cache("nested_decoder")) / "unpacked" / archive.stem
    if not directory.exists():
        with write_atomically(directory) as staging_directory:
            shutil.unpack_archive(archive, staging_directory)
    return directory


def _read_checksums() -> dict[str, str]:
    lines = files(__package__).joinpath("checksums.txt").read_text().splitlines()
    return {name: checksum for checksum, name in map(str.split, lines)}


def _verify_checksum(path: Path, checksum: str) -> None:
    if pooch.file_hash(str(path)) != checksum:
        raise ValueError(
            f"{path} is truncated or modified: its SHA-256 checksum is not "
            f"{checksum}. Delete the file to download it again."
        )


def _fetch_file(name: str, data_dir: OptionalPath) -> Path:
    path, checksum = data_folder(data_dir) / name, _read_checksums()[name]
    if path.exists():
        _verify_checksum(path, checksum)
        return path
    prefix = next(prefix for prefix in _URL_PREFIXES if name.startswith(prefix))
    url = _URL_PREFIXES[prefix] + name.removeprefix(prefix)
    try:
        pooch.retrieve(url, f"sha256:{checksum}", path.name, path.parent)
    except OSError as error:
        raise OSError(
            f"Could not download {url} to {path}. Copy the file to that path, or set "
            "NESTED_DECODER_DATA to a directory that contains it."
        ) from error
    return path
