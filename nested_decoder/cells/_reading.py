"""Read one image file, with its values and channel names."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile

_TIFF_SUFFIXES = (".tif", ".tiff")
_MAX_TYPICAL_CHANNEL_COUNT = 8
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_JPEG_START_OF_SCAN, _JPEG_END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", *_TIFF_SUFFIXES)


class Planes(NamedTuple):
    values: np.ndarray  # (channels, height, width)
    names: list[str]  # from the file's metadata, or "1", "2" and so on


def read_image(path: Path) -> np.ndarray:
    """Return an array of shape (height, width) or (n_channels, height, width)."""
    return squeeze_channels(read_planes(path).values)


def squeeze_channels(image: np.ndarray) -> np.ndarray:
    return image[0] if len(image) == 1 else image


def read_planes(path: Path, z_projection: str | None = None) -> Planes:
    """Read a file with any number of channels.

    Without ``z_projection``, one extra axis of any type is the channel axis.
    """
    image, axes, names = _read_file(path, uses_ome=True)
    if z_projection is not None:
        _check_one_time_point(path, image, axes)
        if "Z" in axes:
            image = project_stack(np.moveaxis(image, axes.index("Z"), 0), z_projection)
            axes = axes.replace("Z", "")
    if sum(size > 1 for size in image.shape[:-2]) > 1:
        raise ValueError(
            f"{path} has the axes {axes}. Expected one 2-D image per channel; set "
            "z_projection for a Z axis, and split other axes."
        )
    image = np.ascontiguousarray(image.reshape(-1, *image.shape[-2:]))
    if len(set(filter(None, names))) != len(image):
        names = [str(index + 1) for index in range(len(image))]
    return Planes(image, names)


def read_single_channel(path: Path) -> np.ndarray:
    """Read a file with one channel, as an array of shape (slices, height, width)."""
    # OME metadata may describe a whole data set, including the other channels' files.
    image, axes, _ = _read_file(path, uses_ome=False)
    _check_one_time_point(path, image, axes)
    planes = image.reshape(-1, *image.shape[-2:])
    if len(planes) > 1 and ("S" in axes or "C" in axes):
        # A gray or single-color image may be saved as RGB or RGBA.
        colors = [plane for plane in planes[:3] if plane.any()] or [planes[0]]
        if axes != "SYX" or any((plane != colors[0]).any() for plane in colors):
            raise ValueError(
                f"Expected one channel in {path}, but it has the axes {axes} and the "
                f"shape {image.shape}."
            )
        return colors[0][None]
    return planes


def project_stack(stack: np.ndarray, z_projection: str) -> np.ndarray:
    """Reduce the first axis of ``stack``, in its data type."""
    if z_projection == "max" or len(stack) == 1:
        return np.asarray(stack.max(axis=0))
    mean = stack.mean(axis=0)
    return np.asarray(mean if stack.dtype.kind == "f" else mean.round(), stack.dtype)


def _check_one_time_point(path: Path, image: np.ndarray, axes: str) -> None:
    if "T" in axes and (count := image.shape[axes.index("T")]) > 1:
        raise ValueError(f"{path} has {count} time points. Save one file for each.")


def _read_file(path: Path, *, uses_ome: bool) -> tuple[np.ndarray, str, list[str]]:
    """Return the values, their axes, which end in YX, and the channel names."""
    try:
        if path.suffix.lower() in _TIFF_SUFFIXES:
            image, axes, names = _read_tiff(path, uses_ome)
        else:
            image = _decode_png_or_jpeg(path.read_bytes())
            axes, names = "YXS"[: image.ndim], []
    except Exception as error:  # the exception type depends on the codec
        raise ValueError(f"Cannot read the image {path}: {error}") from error
    if not axes.endswith("YX"):
        image = np.moveaxis(image, [axes.index("Y"), axes.index("X")], [-2, -1])
        axes = axes.replace("YX", "") + "YX"
    return image, axes, names


def _read_tiff(path: Path, uses_ome: bool) -> tuple[np.ndarray, str, list[str]]:
    with tifffile.TiffFile(path, is_ome=None if uses_ome else False) as file:
        series = [item for item in file.series if not item.keyframe.is_reduced]
        if len({item.shape for item in series}) > 1:
            raise ValueError(
                f"its pages differ in shape, {[item.shape for item in series]}, so "
                "they are not channels of one image"
            )
        if len(series) > 1 and series[0].kind == "ome":
            raise ValueError(f"it has {len(series)} OME images; save one file for each")
        if len(series) > 1:
            # Channels that were appended one by one are stored as separate series.
            image = np.stack([item.asarray() for item in series])
            return image, "Q" + series[0].axes, []
        image, axes = series[0].asarray(), series[0].axes
        names = _read_channel_names(file)
    if axes == "QYX" and _infer_axes(image.shape) == "YXC":
        axes = "YXC"
    return image, axes, names


def _read_channel_names(file: tifffile.TiffFile) -> list[str]:
    if file.is_ome:
        channels = ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Channel")
        return [channel.get("Name", "") for channel in channels]
    labels = (file.imagej_metadata or {}).get("Labels")
    # ImageJ labels every slice, and may put further metadata on the following lines.
    if isinstance(labels, list) and file.series[0].axes == "CYX":
        return [label.partition("\n")[0] for label in labels]
    return []


def _infer_axes(shape: tuple[int, ...]) -> str:
    """Infer the axes of a 3-D array that tifffile wrote without axis metadata.

    The pages of such a file are not necessarily its channels.
    """
    first, middle, last = shape
    if middle == last:
        return "CYX"
    if min(first, last) <= _MAX_TYPICAL_CHANNEL_COUNT and first != middle:
        return "YXC" if last < first else "CYX"
    if first == middle or 2 * min(first, last) <= middle:
        return "YXC" if first == middle or last < first else "CYX"
    raise ValueError(
        f"the first or the last axis of its shape {shape} may be the channel axis. "
        "Save it with axis metadata, such as metadata={'axes': 'CYX'}"
    )


def _decode_png_or_jpeg(content: bytes) -> np.ndarray:
    if imagecodecs.png_check(content):
        return np.asarray(imagecodecs.png_decode(content))
    if not content.startswith(_JPEG_SIGNATURE):
        raise ValueError("the file is neither PNG nor JPEG")
    # The JPEG decoder fills a truncated image with gray instead of raising an error.
    if content.rfind(_JPEG_END_OF_IMAGE) < content.rfind(_JPEG_START_OF_SCAN):
        raise ValueError("the file is truncated")
    return np.asarray(imagecodecs.jpeg8_decode(content))
