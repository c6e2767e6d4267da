"""Reading of tables, TIFF files and NIfTI files exported by other software."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nested_decoder import (
    LinearPredictor,
    NestedDecoder,
    NestedResults,
    load_cell_images,
    load_runs,
)
from nested_decoder.cli._sample_tables import parse_numeric_columns, read_sample_table
from tests.support.commands import FAST_OPTIONS, read_predictions, run_command

pytestmark = pytest.mark.usefixtures("working_directory")

COLUMN_INDEX_OPTIONS = "--label-column 4 --group-column 5"


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(48, 3)).round(4)
    table = pd.DataFrame(values, columns=list("uvw"))
    return table.assign(label=np.arange(48) % 2, group=np.arange(48) // 12)


def round_trip_column(path, texts, separator):
    table = pd.DataFrame({"label": "a", "value": texts})
    table.to_csv(path, sep=separator, index=False)
    loaded_table = read_sample_table(path, ["label"])[0]
    return parse_numeric_columns(loaded_table, ["value"], path)["value"]


@given(
    values=st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    number_separators=st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
    separator=st.sampled_from(",;\t"),
)
def test_parse_numeric_columns_handles_thousands_separators(
    tmp_path_factory, values, number_separators, separator
):
    expected = np.divide(values, 100)
    texts = [
        f"{value:,.2f}".translate(str.maketrans(",.", number_separators))
        for value in expected
    ]
    actual = round_trip_column(
        tmp_path_factory.getbasetemp() / "numbers.csv", texts, separator
    )
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("texts", "separator", "expected"),
    [
        (["1,234", "987"], ",", [1234, 987]),
        (["1,234", "2,345,678"], "\t", [1234, 2345678]),
        (["1.234", "2.345.678"], ";", [1234, 2345678]),
        (["1,234", "0,5"], ";", [1.234, 0.5]),
        (["1.234", "2", "100"], "\t", [1.234, 2, 100]),
        (["1,234", "987"], "\t", None),
        (["1.234", "987"], ";", None),
    ],
)
def test_parse_numeric_columns_infers_ambiguous_separator(texts, separator, expected):
    if expected:
        assert (
            round_trip_column(Path("table.csv"), texts, separator).tolist() == expected
        )
    else:
        with pytest.raises(ValueError, match=r"Line 2 .* separate thousands"):
            round_trip_column(Path("table.csv"), texts, separator)


@pytest.mark.parametrize(
    ("convert", "columns"),
    [
        (lambda table: table.to_csv(index=False, header=False), COLUMN_INDEX_OPTIONS),
        (
            lambda table: (
                "One of our two runs\n" + table.to_csv(index=False, header=False)
            ),
            COLUMN_INDEX_OPTIONS,
        ),
        (lambda table: table.to_csv(index=False), COLUMN_INDEX_OPTIONS),
        (
            lambda table: table.to_csv(index=False, header=list("01234")),
            "--label-column 3 --group-column 4",
        ),
        (
            lambda table: table.to_csv(index=False, header=[3, 1, 2, "label", "group"]),
            "",
        ),
        (lambda table: table.to_csv(index=False) + "Total,1,2,,\n", ""),
        (lambda table: table.to_csv(index=False) + "1,2,3,Mean,\n4,5,6,SD,\n", ""),
        (
            lambda table: (
                table.assign(duplicate=table["group"])
                .to_csv(index=False)
                .replace("duplicate", "group")
            ),
            "",
        ),
    ],
    ids=[
        "headerless",
        "title",
        "positions",
        "numbered",
        "digits",
        "total",
        "summary",
        "repeat",
    ],
)
def test_table_command_is_invariant_to_table_layout(table, convert, columns):
    table.to_csv("clean.csv", index=False)
    with gzip.open("other.csv.gz", "wt") as file:
        file.write(convert(table))
    run_command(f"table clean.csv {FAST_OPTIONS} --out clean")
    run_command(f"table other.csv.gz {FAST_OPTIONS} {columns}")
    pd.testing.assert_frame_equal(
        *(NestedResults.load(name).test_scores for name in ("results", "clean"))
    )
    np.testing.assert_allclose(
        read_predictions("predict results other.csv.gz")["decision"],
        read_predictions("predict clean clean.csv")["decision"],
    )


@pytest.mark.parametrize(
    ("column", "rows", "value", "message"),
    [
        ("v", slice(3, 3), "#DIV/0!", "Line 5 of table.csv has '#DIV/0!' in v"),
        ("v", slice(0, 40), "#VALUE!", "'#VALUE!' in v"),
        ("label", slice(3, 9), "#N/A", "spreadsheet error #N/A in label"),
        ("group", slice(3, 3), "NaN", "Line 5 of table.csv has 'NaN' in group"),
        ("label", slice(3, 4), ["\u00e9", "e\u0301"], "Unicode form"),
    ],
)
def test_table_command_reports_invalid_value(table, column, rows, value, message):
    table = table.astype(object)
    table.loc[rows, column] = value
    table.to_csv("table.csv", index=False)
    assert message in run_command("table table.csv", expect_failure=True)


def test_table_command_reads_multi_object_cellprofiler_export():
    rng = np.random.default_rng(0)
    columns = {
        ("Image", "ImageNumber"): np.arange(48) // 3,
        ("Image", "Metadata_Plate"): np.arange(48) // 12,
        ("Image", "Metadata_Well"): np.arange(48) // 3 % 4,
        ("Image", "Metadata_Class"): np.arange(48) // 3 % 2 + 1.0,
    }
    measurements = (
        "AreaShape_Area",
        "Children_Spots_Count",
        "Math_Ratio",
        "Mean_Spots_Distance_Minimum_Cells",
    )
    for object_name in ("Cells", "Nuclei"):
        for name in (
            "ObjectNumber",
            "Location_Center_X",
            "Parent_Nuclei",
            *measurements,
        ):
            columns[object_name, name] = rng.poisson(40, 48)
    pd.DataFrame(columns).to_csv("cells.csv", index=False)
    options = (
        "--label-column Metadata_Class --group-column Metadata_Plate --pos-label 2.0"
    )
    output = run_command(f"table cells.csv {options} {FAST_OPTIONS} --permutations 19")
    assert "Permutations keep each Metadata_Well together" in output
    assert LinearPredictor.load("results").feature_names == [
        f"{object_name}_{name}"
        for object_name in ("Cells", "Nuclei")
        for name in measurements
    ]
    assert len(read_predictions("predict results cells.csv")) == 48


def test_table_command_requires_explicit_block_column(table):
    table.assign(dish=[f"d{row % 4}" for row in table.index]).to_csv("table.csv")
    assert "['dish']" in run_command(
        f"table table.csv {FAST_OPTIONS} --permutations 19", expect_failure=True
    )


def round_trip_tiff(write):
    tifffile = pytest.importorskip("tifffile")
    Path("images/donor/class").mkdir(parents=True)
    with tifffile.TiffWriter("images/donor/class/cell.tif") as file:
        write(file)
    return load_cell_images("images").images[0]


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("shape", [(2, 20, 22), (5, 9, 9), (12, 30, 40), (40, 16, 16)])
def test_load_cell_images_infers_tiff_channel_axis(shape, axis):
    expected = np.random.default_rng(0).integers(0, 999, shape, dtype=np.uint16)
    actual = round_trip_tiff(lambda file: file.write(np.moveaxis(expected, 0, axis)))
    np.testing.assert_array_equal(actual, expected)


def test_load_cell_images_skips_tiff_thumbnail():
    expected = np.random.default_rng(0).integers(0, 255, (2, 20, 22), dtype=np.uint8)

    def write_pages(file):
        file.write(expected[0, :7, :5], subfiletype=1)
        file.write(expected[0])
        file.write(expected[1])

    np.testing.assert_array_equal(round_trip_tiff(write_pages), expected)


def test_load_cell_images_rejects_ambiguous_tiff_axes():
    with pytest.raises(ValueError, match="first or the last axis"):
        round_trip_tiff(lambda file: file.write(np.zeros((20, 22, 24), np.uint8)))


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        (["c1_ch00", "c1_ch01", "c2_ch00", "c2_ch01"], "channels"),
        (["1_DAPI", "1_GFP"], "channels"),
        (["cell", "cell_cp_masks"], "mask of cell"),
        (["w1_cell1", "w2_cell1", "w1_cell2"], None),
    ],
)
def test_load_cell_images_rejects_channel_and_mask_files(stems, message):
    tifffile = pytest.importorskip("tifffile")
    Path("donor/class").mkdir(parents=True)
    for index, stem in enumerate(stems):
        tifffile.imwrite(f"donor/class/{stem}.tif", np.full((8, 8), index, np.uint8))
    if message is None:
        assert len(load_cell_images(".").images) == len(stems)
    else:
        with pytest.raises(ValueError, match=message):
            load_cell_images(".")


def test_nifti_readers_verify_gzip_checksum(brain):
    for image, name in ((brain.imgs, "bold.nii.gz"), (brain.mask, "mask.nii.gz")):
        # Without compression, only the checksum detects a corrupted byte.
        content = bytearray(gzip.compress(image.to_bytes(), compresslevel=0))
        content[-20] ^= 1
        Path(name).write_bytes(content)
    events = pd.DataFrame({"onset": [0], "duration": 9, "trial_type": "a"})
    with pytest.raises(ValueError, match=r"bold\.nii\.gz.*CRC"):
        load_runs(nibabel.load("bold.nii.gz"), events, t_r=2)
    with pytest.raises(ValueError, match=r"mask\.nii\.gz.*CRC"):
        NestedDecoder(mask="mask.nii.gz").fit(brain.imgs, brain.labels, brain.groups)
    labels = np.where(brain.groups < 5, brain.labels, "n/a")
    pd.DataFrame({"label": labels, "group": brain.groups}).to_csv("labels.csv")
    assert "CRC" in run_command(
        "fmri bold.nii.gz --labels labels.csv", expect_failure=True
    )
