"""List the files of each field, and stream the fields into crops."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from nested_decoder.cells._channels import (
    ChannelReader,
    collect_image_files,
    get_first_path,
)
from nested_decoder.cells._cropping import FieldCrops, choose_crop_size, crop_objects
from nested_decoder.cells._listing import check_one_file_per_cell, list_image_paths
from nested_decoder.cells._masks import MaskFiles, read_mask, select_mask
from nested_decoder.cells._patterns import (
    compile_pattern,
    get_identifying_groups,
    match_paths,
    remove_plane_groups,
)
from nested_decoder.cells._segmentation import estimate_nucleus_diameter, segment_nuclei

_PROBE_FIELD_COUNT = 4


class FieldReader:
    """``fields`` has the first ``path`` and the named groups of each field."""

    def __init__(
        self,
        root: Path,
        pattern: str | None,
        masks: str | os.PathLike[str] | None,
        segment_channel: Any,
        channels: Any,
        z_projection: str,
    ) -> None:
        regex = compile_pattern(pattern or "", "pattern")
        mask_files = None if masks is None else MaskFiles(masks, root)
        mask_paths = set(mask_files.paths if mask_files else ())
        paths = [path for path in list_image_paths(root) if path not in mask_paths]
        if not paths:
            raise ValueError(f"masks={str(masks)!r} selects every image in {root}.")
        matches, self.notes = match_paths(paths, root, regex)
        groups = get_identifying_groups(list(matches))
        if not regex.groupindex:
            check_one_file_per_cell(list(matches["path"]))
        keys = (
            list(matches[groups].itertuples(index=False))
            if groups
            else [remove_plane_groups(regex, path, root) for path in matches["path"]]
        )
        self._files = collect_image_files(matches, keys)
        self.fields = matches.loc[list(self._files), ["path", *groups]]
        self._reader = ChannelReader.create(list(self._files.values()), z_projection)
        self._channels = self._reader.resolve_names(channels, "channels")
        self._masks, self._segment_channel = None, None
        if mask_files is None:
            self._segment_channel = self._resolve_segment_channel(segment_channel)
        else:
            self._masks = mask_files.match_fields(self.fields, self._files, regex)
        self._read_channels = list(
            dict.fromkeys(filter(None, [*self._channels, self._segment_channel]))
        )
        self._params = {
            "pattern": regex.pattern or None,
            "masks": None if masks is None else str(masks),
            "segment_channel": self._segment_channel,
            "channels": self._channels,
            "z_projection": z_projection,
        }

    def _resolve_segment_channel(self, segment_channel: Any) -> str:
        names = self._reader.resolve_names(segment_channel, "segment_channel")
        if len(names) > 1:
            raise ValueError(
                f"Set segment_channel to the one of the channels {names} that shows "
                "the nuclei, or pass masks."
            )
        return names[0]

    def read_crops(
        self, rows: list[int], crop_size: int | None, diameter: float | None
    ) -> tuple[list[FieldCrops], dict[str, Any]]:
        """Return the crops of each of ``rows``, and the resolved parameters."""
        self._reader.check_files(
            [self._files[row] for row in rows], self._read_channels
        )
        if self._masks is not None:
            for row in rows:
                select_mask(self._masks.get(row, []), self._files[row])
        if crop_size is None or (diameter is None and self._masks is None):
            crop_size, diameter = self._estimate_sizes(crop_size, diameter)
        results = []
        for row in rows:
            image = self._read_field(row)
            labels = self._find_objects(row, image, diameter)
            results.append(
                crop_objects(image[: len(self._channels)], labels, int(crop_size))
            )
        sizes = {
            "crop_size": int(crop_size),
            "nucleus_diameter": diameter and float(diameter),
        }
        return results, self._params | sizes

    def _estimate_sizes(
        self, crop_size: int | None, diameter: float | None
    ) -> tuple[int, float | None]:
        """Probe evenly spaced fields, and further ones only if those are empty.

        Unlabeled fields count too, so that the sizes do not depend on the labels.
        """
        rows = [row for row in self._files if self._is_complete(row)]
        step = -(-len(rows) // _PROBE_FIELD_COUNT)
        for start in range(step):
            images = {row: self._read_field(row) for row in rows[start::step]}
            estimate = diameter
            if self._masks is None and diameter is None:
                estimate = estimate_nucleus_diameter(
                    map(self._select_nuclei, images.values())
                )
                if estimate is None:
                    continue
            size = crop_size or choose_crop_size(
                self._find_objects(row, image, estimate)
                for row, image in images.items()
            )
            if size is not None:
                return size, estimate
        source = self._segment_channel and f"channel {self._segment_channel!r}"
        raise ValueError(
            f"Found no cells in {source or 'the masks'} of any of the {len(rows)} "
            "fields."
        )

    def _is_complete(self, row: int) -> bool:
        files = self._files[row]
        has_channels = None in files or set(self._read_channels) <= set(files)
        return has_channels and (
            self._masks is None or len(self._masks.get(row, [])) == 1
        )

    def _read_field(self, row: int) -> np.ndarray:
        image = self._reader.read_image(self._files[row], self._read_channels)
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise ValueError(
                f"The field of {get_first_path(self._files[row])} contains NaN or "
                "infinity."
            )
        return image

    def _select_nuclei(self, image: np.ndarray) -> np.ndarray:
        assert self._segment_channel is not None
        return np.asarray(image[self._read_channels.index(self._segment_channel)])

    def _find_objects(
        self, row: int, image: np.ndarray, diameter: float | None
    ) -> np.ndarray:
        if self._masks is not None:
            return read_mask(self._masks[row][0], image.shape[1:])
        assert diameter is not None
        return segment_nuclei(self._select_nuclei(image), diameter)
