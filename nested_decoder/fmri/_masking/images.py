"""Open images without loading their data, and read volumes in batches."""

from __future__ import annotations

import gzip
import math
import os
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nilearn.surface import PolyData, SurfaceImage
from sklearn.utils import gen_batches

from nested_decoder._utils.paths import expand_paths

_MAX_VOLUMES_PER_READ = 64
_MAX_VOXELS_PER_READ = 2**23


def open_images(X: Any) -> list[Any]:
    """Open an image, a path, a glob pattern, or a list of those, as a flat list."""
    is_single = isinstance(X, str) or not isinstance(X, Iterable)
    images = [
        image for source in ([X] if is_single else X) for image in _open_source(source)
    ]
    if not images:
        raise ValueError("X must contain at least one image, got none.")
    if len({isinstance(image, SurfaceImage) for image in images}) > 1:
        raise TypeError("X must contain only volumes or only surface images, got both.")
    return images


def _open_source(source: Any) -> list[Any]:
    if isinstance(source, str | os.PathLike):
        images = []
        for path in expand_paths(source):
            with wrap_read_errors(path):
                image = nibabel.load(path)
            images += _open_source(image)
        return images
    if not isinstance(source, SpatialImage | SurfaceImage):
        raise TypeError(
            "Expected NIfTI images, their paths, or SurfaceImage objects; got "
            f"{type(source).__name__}. For arrays and tables, use NestedSearchCV."
        )
    if isinstance(source, SpatialImage) and len(source.shape) not in (3, 4):
        raise ValueError(f"Expected a 3-D or 4-D image, got shape {source.shape}.")
    return [source]


def write_image(image: Any, stem: Path) -> None:
    """Write a volume as NIfTI, or a surface as one GIFTI file per hemisphere."""
    if not isinstance(image, SurfaceImage):
        image.to_filename(f"{stem}.nii.gz")
        return
    for name, values in image.data.parts.items():
        # GIFTI has no double precision.
        data = PolyData(**{name: values.astype(np.float32)})
        data.to_filename(f"{stem}_hemi-{name[0].upper()}.gii")


def count_samples(image: Any) -> int:
    spatial_ndim = 1 if isinstance(image, SurfaceImage) else 3
    return int(np.prod(image.shape[spatial_ndim:]))


def get_masked_dtype(images: list[Any]) -> np.dtype:
    """Return float64 if any volume image has a 64-bit dtype, and float32 otherwise."""
    volumes = [image for image in images if isinstance(image, SpatialImage)]
    has_64_bit_dtype = any(image.get_data_dtype().itemsize == 8 for image in volumes)
    return np.dtype(np.float64 if has_64_bit_dtype else np.float32)


def read_volumes(image: Any) -> np.ndarray:
    """Return the data as a 4-D array, without caching it as ``get_fdata`` does."""
    return make_volume_reader(image)(slice(0, count_samples(image)))


def make_volume_reader(
    image: Any, stop: int | None = None
) -> Callable[[slice], np.ndarray]:
    """Return a function that reads a slice of the volumes of ``image``.

    Reads are fastest in ascending order. The gzip checksum is verified by the read
    that ends at ``stop``, which defaults to the number of volumes.
    """
    proxy, stream = image.dataobj, None
    path, stop = getattr(proxy, "file_like", None), stop or count_samples(image)
    if isinstance(path, str) and path.lower().endswith((".gz", ".mgz")):
        # Keep the stream open, or each read would decompress the file from its start.
        with wrap_read_errors(path):
            stream = gzip.GzipFile(path)
        proxy = ArrayProxy(
            stream,
            (proxy.shape, proxy.dtype, proxy.offset, proxy.slope, proxy.inter),
            order=proxy.order,
        )

    def read_slice(volume_slice: slice) -> np.ndarray:
        data = _read_from_proxy(image, proxy, volume_slice)
        if stream is not None and volume_slice.stop == stop:
            with wrap_read_errors(path):
                stream.seek(0, os.SEEK_END)
        return data

    if stream is not None:
        weakref.finalize(read_slice, stream.close)
    return read_slice


def stream_volumes(image: Any) -> Iterator[tuple[np.ndarray, slice]]:
    """Yield batches of volumes with their slices, to bound the memory of long runs."""
    read_slice = make_volume_reader(image)
    max_volume_count = _MAX_VOXELS_PER_READ // math.prod(image.shape[:3])
    batch_size = min(_MAX_VOLUMES_PER_READ, max_volume_count or 1)
    for volume_slice in gen_batches(count_samples(image), batch_size):
        yield read_slice(volume_slice), volume_slice


def _read_from_proxy(image: Any, proxy: Any, volume_slice: slice) -> np.ndarray:
    with wrap_read_errors(image.get_filename()):
        data = (
            np.asanyarray(proxy)[..., None]
            if len(image.shape) == 3
            else proxy[..., volume_slice]
        )
    if data.dtype.kind not in "biuf":
        raise ValueError(f"Expected an image of real numbers, got dtype {data.dtype}.")
    return np.asarray(data)


@contextmanager
def wrap_read_errors(path: str | None) -> Iterator[None]:
    try:
        yield
    except (
        EOFError,
        OSError,
        ValueError,
        zlib.error,
        ImageFileError,
        HeaderDataError,
        ExpatError,
        ParseError,
    ) as error:
        raise ValueError(
            f"Cannot read {path}: it is truncated, corrupt or not an image ({error})."
        ) from error
