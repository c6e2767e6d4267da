"""The sentences of a methods paragraph on how cell images were loaded."""

from __future__ import annotations

from collections.abc import Iterator

from nested_decoder.results._formatting import join_unique
from nested_decoder.results._tables import AnalysisSettings


def describe_cell_loading(settings: AnalysisSettings) -> Iterator[str]:
    params = settings.get("loader_params") or {}
    if params.get("channels"):
        yield f"Image channels were selected ({join_unique(params['channels'])})."
    if params.get("z_projection"):
        yield f"Any z slices were reduced by {params['z_projection']} projection."
    if params.get("segment_channel"):
        yield (
            f"Nuclei of about {params['nucleus_diameter']:g} pixels were segmented in "
            f"channel {params['segment_channel']} by Otsu's threshold and a watershed."
        )
    if params.get("crop_size"):
        yield (
            f"A square of {params['crop_size']} pixels was cut around each "
            f"{'object of the label masks' if params['masks'] else 'nucleus'}, except "
            "at the border of a field."
        )
