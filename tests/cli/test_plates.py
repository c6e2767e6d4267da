"""The commands on plates: table formats, fields, and results per well."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nested_decoder import (
    NestedImageClassifier,
    NestedResults,
    load_cell_fields,
    permutation_test,
)
from nested_decoder._utils import text_tables
from nested_decoder._utils.cellprofiler_database import read_database
from nested_decoder.cli._sample_tables import read_sample_table
from tests.support.commands import FAST_OPTIONS, read_predictions, run_command
from tests.support.fields import PATTERN, make_plate_map, write_plate

pytestmark = pytest.mark.usefixtures("working_directory")

FEATURES = ["Cells_AreaShape_Area", "Cells_Texture_Contrast", "Nuclei_AreaShape_Area"]
OPTIONS = f"{FAST_OPTIONS} --group-column Metadata_Plate"


@pytest.fixture
def table():
    """Four plates of six wells with four cells. The last well has no label."""
    plates, wells = np.divmod(np.repeat(np.arange(24), 4), 6)
    values = np.random.default_rng(0).normal(size=(96, 3)).round(5)
    table = pd.DataFrame(values + np.outer(wells % 2, [9, 0, 0]), columns=FEATURES)
    table.iloc[5, 1] = np.nan
    return table.assign(
        Metadata_Plate=[f"p{plate}" for plate in plates],
        Metadata_Well=[f"B0{well + 1}" for well in wells],
        label=[["DMSO", "drug"][well % 2] if well < 5 else None for well in wells],
    )


def read_output(name):
    return pd.read_csv(Path("results", f"{name}.tsv"), sep="\t")


def write_database(path, tables):
    with closing(sqlite3.connect(path)) as connection:
        for name, rows in tables.items():
            rows.to_sql(name, connection, index=False)


def write_cellprofiler_database(table):
    image_numbers, object_numbers = np.divmod(np.arange(96), 4)
    images = table.iloc[::4, 3:5].add_prefix("Image_")
    tables = {
        "Image": images.assign(ImageNumber=range(24), Image_Count_Cells=4),
        "Cells": table[FEATURES[:2]].assign(
            ImageNumber=image_numbers,
            Cells_Number_Object_Number=object_numbers + 1,
            Cells_Parent_Nuclei=4 - object_numbers,
        ),
        "Nuclei": table[FEATURES[2:]].assign(
            ImageNumber=image_numbers, Nuclei_Number_Object_Number=4 - object_numbers
        )[::-1],
    }
    tables = {f"Screen_Per_{name}": rows for name, rows in tables.items()}
    write_database("cells.db", tables | {"Experiment": pd.DataFrame({"name": ["a"]})})
    wells = ["b1", "b2", "b3", "b4", "b5"]
    pd.DataFrame({"Well": wells, "label": table["label"][:20:4].tolist()}).to_csv(
        "map.csv", index=False
    )


@pytest.mark.parametrize(
    "layout", ["parquet", "xlsx", "sqlite", "cellprofiler", "files"]
)
def test_table_command_is_invariant_to_file_format(table, layout):
    table.to_csv("clean.csv", index=False)
    inputs, options = f"cells.{layout}", OPTIONS
    if layout == "parquet":
        pytest.importorskip("pyarrow")
        table.fillna({FEATURES[1]: np.inf}).set_index("Metadata_Well").to_parquet(
            inputs
        )
    elif layout == "xlsx":
        pytest.importorskip("openpyxl")
        with pd.ExcelWriter(inputs) as writer:
            pd.DataFrame({"notes": ["none"]}).to_excel(writer, sheet_name="Notes")
            table.to_excel(writer, sheet_name="Cells", startrow=2, index=False)
    elif layout == "sqlite":
        write_database(inputs, {"cells": table})
    elif layout == "cellprofiler":
        write_cellprofiler_database(table)
        inputs = "cells.db --plate-map map.csv"
        options = options.replace("Metadata", "Image_Metadata")
    else:
        table[:48].to_csv("part2.csv", index=False)
        other_columns = table.iloc[48:, ::-1].rename(columns=str.upper)
        other_columns.to_csv("part10.csv", sep=";", decimal=",", index=False)
        inputs = "part*.csv"
    run_command(f"table clean.csv {OPTIONS} --out clean")
    output = run_command(f"table {inputs} {options}")
    assert "16 rows have no label" in output
    assert "Imputed 1 missing" in output
    np.testing.assert_allclose(
        *(NestedResults.load(n).predictions["decision"] for n in ("results", "clean"))
    )
    np.testing.assert_allclose(
        read_predictions(f"predict results {inputs}")["decision"],
        read_predictions("predict clean clean.csv")["decision"],
    )


def test_read_database_omits_objects_with_several_rows_per_cell():
    cells = pd.DataFrame(
        {"ImageNumber": 1, "ObjectNumber": [1, 2], "Cells_Area": [5, 6]}
    )
    spots = cells[["ImageNumber", "ObjectNumber"]].assign(Spots_Parent_Cells=1)
    images = pd.DataFrame({"ImageNumber": [1], "Metadata_Well": "A01"})
    write_database("a.db", {"Image": images, "Cells": cells, "Spots": spots})
    with pytest.warns(UserWarning, match="table of Spots"):
        rows = read_database(Path("a.db"))
    assert rows[["Cells_Area", "Metadata_Well"]].to_numpy().tolist() == [
        [5, "A01"],
        [6, "A01"],
    ]


def test_read_sample_table_keeps_fast_path_with_blank_last_column(table, monkeypatch):
    table.to_csv("table.csv", index=False)
    monkeypatch.delattr(text_tables, "_build_table")
    rows, _ = read_sample_table(Path("table.csv"), ["label", "Metadata_Plate"])
    assert rows["label"].tolist() == table["label"].fillna("").tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("table.csv short.csv", "short.csv has the column 'Cells_AreaShape_Area'"),
        ("table.csv table.csv", "name a file more than once"),
        ("table.csv --ignore Spots_*", "--ignore 'Spots_*' matches no column"),
        ("table.csv --aggregate-by group", "has several classes"),
        ("table.csv --controls label=DMSO", "--controls requires --normalize-by"),
        ("broken.db", "Cannot read the table broken.db"),
    ],
)
def test_table_command_rejects_invalid_input(table, arguments, message):
    table.to_csv("table.csv", index=False)
    table.iloc[:, 1:].to_csv("short.csv", index=False)
    Path("broken.db").write_text("text")
    assert message in run_command(f"table {arguments} {OPTIONS}", expect_failure=True)


def test_table_command_selects_columns_and_writes_wells(table):
    table.to_csv("table.csv", index=False)
    run_command(
        f"table table.csv {FAST_OPTIONS} --group-column Metadata_Plate,Metadata_Well "
        "--features cells_* --ignore *_Texture_* --include Nuclei_AreaShape_Area "
        "--normalize-by Metadata_Plate --controls Metadata_Well=B1,B3"
    )
    assert read_output("feature_importances")["feature"].tolist() == FEATURES[::2]
    wells = read_output("aggregated_predictions")
    assert wells["group"][:2].tolist() == ["p0/B01", "p0/B02"]
    assert wells["y_pred"].tolist() == ["DMSO", "drug", "DMSO", "drug", "DMSO"] * 4
    assert read_output("aggregated_scores")["accuracy"].tolist() == [1]
    table[FEATURES] *= 50
    table.to_csv("new.csv", index=False)
    wells = read_predictions("predict results new.csv --aggregate-by Metadata_Well")
    assert wells["y_pred"].tolist() == ["DMSO", "drug"] * 3


def test_cells_command_fits_fields_and_predicts_new_plate():
    pytest.importorskip("timm")
    write_plate(Path("plate"))
    write_plate(Path("new"), seed=1, gain=3)
    make_plate_map().assign(Plate="p").to_csv("map.csv", index=False)
    output = run_command(
        "cells plate --segment-channel 2 --channels 1 --plate-map map.csv "
        "--label-column Treatment --group-column plate_row --crop-size 16 "
        "--model logistic_pixels --grid C=1 --normalize-by Plate "
        "--controls Treatment=low --permutations 2 --outer-folds 2 --pattern",
        PATTERN,
    )
    assert "left for prediction: 4" in output
    assert (
        read_output("aggregated_predictions")["y_pred"].tolist() == ["low", "high"] * 4
    )
    page = Path("results/report.html").read_text("utf-8")
    for text in ("Predictions by well", "Saliency", "8 cells at a field", "16 pixels"):
        assert text in page
    cells = read_predictions(
        "predict results new --plate-map map.csv --aggregated-out wells.tsv "
        "--report plate.html"
    )
    assert len(cells) == 60
    wells = pd.read_csv("wells.tsv", sep="\t")
    assert wells["y_pred"].tolist() == ["low", "high", "high"] * 4
    assert wells["Dose"].tolist() == [0, 10, 2.5] * 4
    assert "<td>D03</td>" in Path("plate.html").read_text("utf-8")
    assert "normalize_by" in run_command("predict results new", expect_failure=True)


def test_model_of_fields_keeps_wells_together_and_checks_loader_params():
    pytest.importorskip("timm")
    plate_maps = []
    for plate, labels in (("p1", {}), ("p2", {"low": "high", "high": "low"})):
        write_plate(Path("screen", plate), int(plate[1]))
        plate_maps.append(make_plate_map().replace(labels).assign(Plate=plate))
    options = {
        "pattern": rf"(?P<plate>p\d)/{PATTERN}",
        "segment_channel": "2",
        "channels": ["1"],
        "crop_size": 16,
    }
    cells = load_cell_fields(
        "screen",
        plate_map=pd.concat(plate_maps),
        label_column="Treatment",
        group_column="plate_row",
        **options,
    )
    classifier = NestedImageClassifier("logistic_size_intensity", {"C": [1.0]})
    results = [
        permutation_test(
            classifier,
            cells.images,
            cells.labels,
            cells.groups,
            n_permutations=3,
            alpha=0.5,
            **arguments,
        )
        for arguments in ({"sample_metadata": cells.metadata}, {"blocks": cells.blocks})
    ]
    np.testing.assert_array_equal(*(result.null_scores for result in results))
    for name, value in (("crop_size", 20), ("channels", ["2"])):
        images = load_cell_fields("screen", **options | {name: value}).images
        with pytest.raises(ValueError, match=f"fitted with {name}="):
            results[0].estimator.predict(images[:5])
