"""Save a map as images and tables, and whole as ``map.json`` and ``map.npz``."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nested_decoder._utils.atomic_write import publish_files, reserve_staging_path
from nested_decoder.estimators._state_codec import StateDecoder, StateEncoder
from nested_decoder.fmri._masking.images import write_image
from nested_decoder.results._maps.data import MapData, MapTest
from nested_decoder.results._maps.report import write_map_report
from nested_decoder.results._results import NestedResults
from nested_decoder.results._saved_files import (
    MAP_FORMAT,
    check_no_dependent_files,
    list_saved_files,
)
from nested_decoder.results._storage import (
    SerializedModel,
    check_destination,
    read_model,
    write_model,
)
from nested_decoder.results._tsv import write_table


@dataclass
class SavedMap:
    data: MapData
    class_name: str | None = None  # of the estimator; None for a group map
    params: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    region_results: list[NestedResults] = field(default_factory=list)


def save_map(saved: SavedMap, directory: str | PathLike[str], overwrite: bool) -> None:
    path = Path(directory).expanduser()
    saved_names = list_saved_files(path)
    check_destination(path, MAP_FORMAT.file_names, overwrite)
    check_no_dependent_files(path, saved_names, replaces_model=True)
    with reserve_staging_path(path) as staging_directory:
        staging_directory.mkdir()
        names = _write_files(saved, staging_directory)
        check_destination(path, names, overwrite)
        publish_files(staging_directory, path, names, saved_names - set(names))


def _write_files(saved: SavedMap, directory: Path) -> list[str]:
    data = saved.data
    for name, image in data.make_images().items():
        write_image(image, directory / name)
    tables = {
        "regions": data.make_region_table(),
        "clusters": data.make_cluster_table(),
    }
    for name, table in tables.items():
        if table is not None:
            write_table(directory / f"{name}.tsv", table)
    for number, results in enumerate(saved.region_results, 1):
        results.save(directory / "regions" / str(number))
    write_map_report(data, directory / "report.html", overwrite=False)
    names = sorted(
        path.relative_to(directory).as_posix()
        for path in directory.rglob("*")
        if path.is_file()
    )
    encoder = StateEncoder()
    sections = {
        "data": {
            name: value for name, value in _get_fields(data).items() if name != "test"
        },
        "test": {} if data.test is None else _get_fields(data.test),
        "params": saved.params,
        "attributes": saved.attributes,
    }
    description = {
        "class": saved.class_name,
        "files": names,
        "region_count": len(saved.region_results),
    } | {
        key: {name: encoder.encode(value) for name, value in section.items()}
        for key, section in sections.items()
    }
    np.savez_compressed(archive := io.BytesIO(), **encoder.arrays)
    write_model(
        directory, SerializedModel(MAP_FORMAT, description, archive.getvalue()), {}
    )
    return [*names, MAP_FORMAT.array_file, MAP_FORMAT.description_file]


def _get_fields(record: Any) -> dict[str, Any]:
    return {item.name: getattr(record, item.name) for item in fields(record)}


def load_map(directory: str | PathLike[str], trusted: Sequence[str] = ()) -> SavedMap:
    path = Path(directory).expanduser()
    model = read_model(path, MAP_FORMAT)
    decoder, description = StateDecoder(model.read_arrays(), trusted), model.description
    data, test, params, attributes = (
        {name: decoder.decode(node) for name, node in description[key].items()}
        for key in ("data", "test", "params", "attributes")
    )
    return SavedMap(
        MapData(**data, test=MapTest(**test) if test else None),
        description["class"],
        params,
        attributes,
        [
            NestedResults.load(path / "regions" / str(number + 1))
            for number in range(description["region_count"])
        ],
    )
