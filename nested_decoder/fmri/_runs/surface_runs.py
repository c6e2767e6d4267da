"""Present surface runs as 4-D images of shape (n_vertices, 1, 1, n_volumes).

The cleaning of volume runs then applies to them unchanged.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel
import numpy as np
from nibabel.spatialimages import SpatialImage
from nilearn.surface import InMemoryMesh, PolyMesh, SurfaceImage, load_surf_mesh

from nested_decoder._execution.memory import check_free_memory
from nested_decoder.fmri._masking.file_names import parse_entities
from nested_decoder.fmri._masking.images import count_samples, wrap_read_errors
from nested_decoder.fmri._masking.lazy import LazyVolumes
from nested_decoder.fmri._masking.surfaces import make_surface_image

_HEMISPHERES = {"L": "left", "R": "right"}
_NATIVE_SURFACES = ("midthickness", "pial", "white", "smoothwm")  # by preference


@dataclass(frozen=True)
class GiftiRun:
    """The files of one run, by hemisphere. As a path, it is the first of them."""

    paths: dict[str, Path]

    def __fspath__(self) -> str:
        return str(next(iter(self.paths.values())))

    __str__ = __fspath__


class SurfaceRunImage(SpatialImage):
    """The vertices of all hemispheres, along the first axis."""

    def __init__(
        self,
        read_parts: Callable[[], Iterable[np.ndarray]],
        vertex_counts: dict[str, int],
        volume_count: int,
        source: GiftiRun | SurfaceImage,
    ) -> None:
        cache: list[np.ndarray] = []

        def read_slice(volume_slice: slice) -> np.ndarray:
            # A GIFTI file is decoded whole, so cache it until its last volume is read.
            if not cache:
                cache.append(np.concatenate(list(read_parts())))
            data = cache.pop() if volume_slice.stop == volume_count else cache[0]
            return data[:, None, None, volume_slice]

        shape = (sum(vertex_counts.values()), 1, 1, volume_count)
        super().__init__(
            LazyVolumes(read_slice, shape, np.dtype(np.float32)), np.eye(4)
        )
        self.vertex_counts, self.source = vertex_counts, source

    def get_filename(self) -> str | None:
        return str(self.source) if isinstance(self.source, GiftiRun) else None


def is_gifti(source: Any) -> bool:
    return isinstance(source, str | PathLike) and str(source).lower().endswith(".gii")


def pair_hemispheres(sources: Iterable[Any]) -> list[Any]:
    """Replace the GIFTI paths of each run by one ``GiftiRun``."""
    runs: dict[Any, Any] = {}
    for index, source in enumerate(sources):
        if not is_gifti(source):
            runs[index] = source
            continue
        path = Path(source)
        hemisphere = _HEMISPHERES.get(parse_entities(path).get("hemi", ""))
        if hemisphere is None:
            raise ValueError(f"The name of {path} must contain hemi-L or hemi-R.")
        key = path.with_name(re.sub("hemi-[LR]", "hemi", path.name))
        paths = runs[key].paths if key in runs else {}
        if hemisphere in paths:
            raise ValueError(f"imgs contains {path} twice.")
        runs[key] = GiftiRun(dict(sorted((paths | {hemisphere: path}).items())))
    return list(runs.values())


def open_surface_run(source: GiftiRun | SurfaceImage) -> SurfaceRunImage:
    """Open a run without decoding its data."""
    if isinstance(source, SurfaceImage):
        parts = {
            name: data.reshape(len(data), -1)
            for name, data in source.data.parts.items()
        }
        vertex_counts = {name: len(data) for name, data in parts.items()}
        return SurfaceRunImage(
            parts.values, vertex_counts, count_samples(source), source
        )
    shapes = {name: _read_gifti_shape(path) for name, path in source.paths.items()}
    volume_counts = {volume_count for _, volume_count in shapes.values()}
    if len(volume_counts) > 1:
        raise ValueError(
            f"The hemispheres of {source} must have equal numbers of volumes, got the "
            f"shapes {shapes}."
        )
    return SurfaceRunImage(
        lambda: map(_read_gifti_data, source.paths.values()),
        {name: shape[0] for name, shape in shapes.items()},
        volume_counts.pop(),
        source,
    )


def _read_gifti_shape(path: Path) -> tuple[int, int]:
    """Return (n_vertices, n_volumes). nibabel cannot read only the header."""
    with wrap_read_errors(str(path)), path.open("rb") as file:
        attributes: dict[str, str] = {}
        for _, element in ElementTree.iterparse(file, ["start"]):
            attributes |= element.attrib
            if element.tag == "DataArray":
                array_count = int(attributes.get("NumberOfDataArrays", 1))
                column_count = int(attributes.get("Dim1", 1))
                return int(attributes["Dim0"]), array_count * column_count
        raise ValueError("no DataArray")


def _read_gifti_data(path: Path) -> np.ndarray:
    with wrap_read_errors(str(path)):
        return np.column_stack([array.data for array in nibabel.load(path).darrays])


def load_mesh(images: list[SurfaceRunImage], mesh: Any) -> PolyMesh:
    """Return the mesh of the runs, which by default follows from the first run."""
    source, vertex_counts = images[0].source, images[0].vertex_counts
    for index, image in enumerate(images):
        if image.vertex_counts != vertex_counts:
            raise ValueError(
                f"{image.get_filename() or f'Run {index}'} has the vertex counts "
                f"{image.vertex_counts}, but the first run has {vertex_counts}."
            )
    if mesh is None:
        mesh = source.mesh if isinstance(source, SurfaceImage) else _find_mesh(source)
    parts = mesh if isinstance(mesh, Mapping) else mesh.parts
    meshes = {
        name: load_surf_mesh(parts[name]) for name in vertex_counts if name in parts
    }
    mesh_counts = {name: part.n_vertices for name, part in meshes.items()}
    if mesh_counts != vertex_counts:
        raise ValueError(
            f"mesh has the vertex counts {mesh_counts}, but the runs have "
            f"{vertex_counts}."
        )
    return PolyMesh(
        **{
            name: InMemoryMesh(part.coordinates, part.faces)
            for name, part in meshes.items()
        }
    )


def _find_mesh(run: GiftiRun) -> Any:
    path = Path(run).absolute()
    entities = parse_entities(path)
    space = entities.get("space", "")
    if re.fullmatch("fsaverage[3-7]?", space):
        from nilearn.datasets import load_fsaverage

        return load_fsaverage(space)["pial"]
    # The anatomy is in the session of the run, above it, or in another session.
    directories = [path.parents[1] / "anat"]
    if "ses" in entities:
        subject_directory = path.parents[2]
        directories += [subject_directory / "anat"]
        directories += sorted(subject_directory.glob("ses-*/anat"))
    for surface in _NATIVE_SURFACES * (space == "fsnative"):
        for directory in directories:
            paths = {
                _HEMISPHERES[parse_entities(mesh_path)["hemi"]]: mesh_path
                for mesh_path in directory.glob(f"*_hemi-[LR]_{surface}.surf.gii")
            }
            if run.paths.keys() <= paths.keys():
                return paths
    raise ValueError(
        f"Cannot find the mesh of {path}: its space is neither an fsaverage space, nor "
        "fsnative with surfaces in anat/. Pass mesh={'left': ..., 'right': ...}."
    )


def stack_surface_samples(
    batches: Iterable[np.ndarray], sample_count: int, mesh: PolyMesh
) -> SurfaceImage:
    """Concatenate arrays of shape (n_samples, n_vertices) into an image."""
    check_free_memory(
        4 * sample_count * mesh.n_vertices,
        f"{sample_count} samples of {mesh.n_vertices} vertices",
        "Use a coarser mesh, or output='blocks'.",
    )
    samples, start = np.empty((sample_count, mesh.n_vertices), np.float32), 0
    for batch in batches:
        samples[start : (start := start + len(batch))] = batch
    return make_surface_image(samples.T, mesh)
