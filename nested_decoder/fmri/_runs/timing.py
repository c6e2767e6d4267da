"""Read the repetition time and start time of a run from its header and sidecars."""

from __future__ import annotations

import json
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nested_decoder.fmri._masking.file_names import (
    find_inherited_files,
    parse_entities,
    strip_extension,
)

_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_MIN_T_R, _MAX_T_R = 0.05, 30.0


class Timing(NamedTuple):
    t_r: float
    start_time: float  # of the first volume, on the time axis of the onsets
    stated_t_rs: list[float]  # the values in the header and the sidecars


class StoredRepetitionTime(NamedTuple):
    """The ``t_r`` of a saved fit.

    It applies to a new run only if every TR in that run's header and sidecars is in
    ``overridden_t_rs``, the values in the files of the training runs.
    """

    t_r: float
    overridden_t_rs: list[float]


def check_repetition_time(t_r: Any, source: str) -> None:
    if not isinstance(t_r, Real) or not _MIN_T_R <= float(t_r) <= _MAX_T_R:
        raise ValueError(
            f"The TR of {source} is {t_r!r}, but RepetitionTime must be from "
            f"{_MIN_T_R:g} to {_MAX_T_R:g} s. Pass t_r in seconds, not milliseconds."
        )


def read_timing(
    image: Any,
    run_name: str,
    t_r: float | StoredRepetitionTime | None,
    raw_sidecars: Sequence[Path],
) -> Timing:
    """Return the timing of a run. An explicit ``t_r`` overrides the files.

    ``raw_sidecars`` are the sidecars of the raw run from which ``image`` is derived.
    """
    image_fields = _read_sidecar_fields(_find_sidecars(image))
    raw_fields = _read_sidecar_fields(raw_sidecars)
    fields = raw_fields | image_fields
    t_r_by_source = {"its header": _read_header_t_r(image.header)}
    start_time = 0.0
    if "RepetitionTime" in fields:
        value, path = fields["RepetitionTime"]
        t_r_by_source[str(path)] = _parse_timing_field(value, path).item()
    elif "VolumeTiming" in fields:
        value, path = fields["VolumeTiming"]
        times = _parse_timing_field(value, path)
        if len(times) < 2 or np.ptp(np.diff(times)) > 0.01 * np.diff(times).mean():
            raise ValueError(
                f"VolumeTiming in {path} is not evenly spaced; load_runs requires a "
                "constant TR."
            )
        t_r_by_source = {f"VolumeTiming of {path}": float(np.diff(times).mean())}
        start_time = float(times[0])
    stated_t_rs = {
        source: round(value, 6) for source, value in t_r_by_source.items() if value
    }
    if isinstance(t_r, StoredRepetitionTime):
        t_r = t_r.t_r if set(stated_t_rs.values()) <= set(t_r.overridden_t_rs) else None
    t_r = t_r or _select_t_r(stated_t_rs, run_name)
    start_time += _get_slice_reference_time(image_fields, raw_fields, t_r)
    return Timing(t_r, start_time, list(stated_t_rs.values()))


def _select_t_r(t_r_by_source: dict[str, float], run_name: str) -> float:
    if not t_r_by_source:
        raise ValueError(f"{run_name} has no TR in a sidecar or its header. Pass t_r.")
    if max(t_r_by_source.values()) > 1.001 * min(t_r_by_source.values()):
        conflict = " but ".join(
            f"{value:g} s in {source}" for source, value in t_r_by_source.items()
        )
        raise ValueError(
            f"The TR of {run_name} is {conflict}. Pass the correct value as t_r."
        )
    source, t_r = list(t_r_by_source.items())[-1]
    check_repetition_time(t_r, f"{run_name}, read from {source},")
    return t_r


_SidecarFields = dict[str, tuple[Any, Path]]  # field name -> (value, sidecar path)


def _get_slice_reference_time(
    image_fields: _SidecarFields, raw_fields: _SidecarFields, t_r: float
) -> float:
    """Return the reference time of slice-timing correction, within one TR."""
    if "StartTime" in image_fields:
        return float(_parse_timing_field(*image_fields["StartTime"]).item())
    # fMRIPrep versions that do not write SliceTimingCorrected apply the correction
    # whenever the raw sidecar has SliceTiming.
    if not image_fields.get("SliceTimingCorrected", ["SliceTiming" in raw_fields])[0]:
        return 0.0
    if "SliceTiming" not in raw_fields:
        return t_r / 2
    times = _parse_timing_field(*raw_fields["SliceTiming"])
    return float(times.min() + times.max()) / 2


def _parse_timing_field(value: Any, path: Path) -> np.ndarray:
    try:
        return np.asarray_chkfinite(value, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The timing fields of {path} must be finite numbers, got {value!r}."
        ) from error


def _read_sidecar_fields(sidecars: Sequence[Path]) -> _SidecarFields:
    fields: _SidecarFields = {}
    for path in reversed(sidecars):
        fields |= {key: (value, path) for key, value in read_json(path).items()}
    return {key: field for key, field in fields.items() if field[0] is not None}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a valid JSON object: {error}") from error


def _read_header_t_r(header: Any) -> float | None:
    if not hasattr(header, "get_xyzt_units"):
        return None
    step, unit = float(header.get_zooms()[3]), header.get_xyzt_units()[1]
    # A step of 1 without a unit is the default of NIfTI writers, not a TR.
    is_default = unit not in _SECONDS_PER_UNIT and step == 1
    return None if is_default else step * _SECONDS_PER_UNIT.get(unit, 1)


def _find_sidecars(image: Any) -> list[Path]:
    """Return the sidecar of ``image``, followed by the inherited sidecars."""
    if image.get_filename() is None:
        return []
    path = Path(image.get_filename()).absolute()
    paths = [path.with_name(f"{strip_extension(path)}.json")]
    if path.name.startswith("sub-"):
        paths += find_inherited_files(path.parent, parse_entities(path), "bold.json")
    return [sidecar for sidecar in paths if sidecar.is_file()]
