"""Loading of whole fields: files, channels, masks and plate maps."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

tifffile = pytest.importorskip("tifffile")
pytest.importorskip("skimage")
from PIL import Image
from skimage.measure import regionprops

from nested_decoder import load_cell_fields, load_cell_images
from nested_decoder._utils.wells import normalize_well, parse_well
from nested_decoder.cells._cropping import crop_objects
from nested_decoder.cells._segmentation import estimate_nucleus_diameter, segment_nuclei
from tests.support.fields import (
    CENTERS,
    PATTERN,
    WELLS,
    make_field,
    make_label_image,
    make_plate_map,
    write_plate,
)

OPTIONS = {"pattern": PATTERN, "segment_channel": "2", "crop_size": 21}
CELL_COUNT = len(CENTERS) - 1


@pytest.fixture
def fields(tmp_path):
    return write_plate(tmp_path)


def crop_centers(field):
    return [field[..., y - 10 : y + 11, x - 10 : x + 11] for y, x in CENTERS[1:]]


def assert_same_crops(images, expected):
    assert sorted(image.tobytes() for image in images) == sorted(
        crop.tobytes() for crop in expected
    )
    assert images[0].shape == expected[0].shape


def test_load_cell_fields_crops_labeled_wells(tmp_path, fields):
    cells = load_cell_fields(
        tmp_path,
        plate_map=make_plate_map(),
        label_column="treatment",
        group_column="plate_row",
        **OPTIONS,
    )
    wells = np.repeat([well for well in WELLS if well[-1] != "3"], CELL_COUNT)
    assert cells.blocks.tolist() == cells.metadata["well"].tolist() == wells.tolist()
    assert cells.groups.tolist() == [well[0] for well in wells]
    assert cells.labels.tolist() == [["low", "high"][w[-1] == "2"] for w in wells]
    assert cells.metadata["Dose"].tolist() == [10 * (w[-1] == "2") for w in wells]
    assert_same_crops(cells.images[-CELL_COUNT:], crop_centers(fields["D02"]))
    positions = cells.metadata[["y", "x"]][:CELL_COUNT].round().to_numpy()
    assert sorted(positions.tolist()) == sorted(CENTERS[1:].tolist())
    assert "Dropped: 8 border" in repr(cells)
    assert "left for prediction: 4, ['A03', 'B03', 'C03', 'D03']" in repr(cells)


def test_load_cell_fields_without_label_column_loads_all_wells(tmp_path, fields):
    cells = load_cell_fields(tmp_path, pattern=PATTERN, segment_channel=2)
    assert cells.labels is None
    assert cells.groups.tolist() == np.repeat(WELLS, CELL_COUNT).tolist()
    assert cells.images[0].shape == (2, 24, 24)


@pytest.mark.parametrize("spell", [str.lower, lambda well: well.replace("0", "")])
def test_load_cell_fields_joins_well_spellings(tmp_path, fields, spell):
    plate_map = make_plate_map()[::-1].rename(columns={"Well": "Metadata_Well"})
    plate_map["Metadata_Well"] = plate_map["Metadata_Well"].map(spell)
    path = tmp_path / "map.csv"
    path.write_text("Plate layout\n" + plate_map.to_csv(sep=";", index=False))
    cells = load_cell_fields(
        tmp_path, plate_map=path, label_column="Dose", conditions=[0, 10], **OPTIONS
    )
    assert cells.labels[::CELL_COUNT].tolist() == ["0.0", "10.0"] * 4
    assert cells.metadata["Treatment"][::CELL_COUNT].tolist() == ["low", "high"] * 4


def test_load_cell_fields_reads_spreadsheet_plate_map(tmp_path, fields):
    path = tmp_path / "map.csv"
    path.write_text("Plate;Well;Dose\np1;A1;0,5\n;A2;10\n")
    metadata = load_cell_fields(tmp_path, plate_map=path, **OPTIONS).metadata
    assert set(metadata["Plate"]) == {"p1"}
    np.testing.assert_array_equal(metadata["Dose"][::CELL_COUNT][:3], [0.5, 10, np.nan])
    path.write_text("Plate;Well;Dose\np1;A1;0\np2;A2;10\n")
    with pytest.raises(ValueError, match="lists several plates"):
        load_cell_fields(tmp_path, plate_map=path, **OPTIONS)


def test_load_cell_fields_distinguishes_plates(tmp_path):
    for plate in (1, 2):
        write_plate(tmp_path / f"plate0{plate}", plate)
    plate_map = pd.DataFrame({"Plate": [1, 2, 3], "Well": "A1", "label": [7, 8, None]})
    options = OPTIONS | {"plate_map": plate_map, "label_column": "label"}
    with pytest.raises(ValueError, match=r"plate01/A01.* and .*plate02/A01.* same"):
        load_cell_fields(tmp_path, **options)
    options["pattern"] = rf"plate(?P<plate>\d+)/{PATTERN}"
    cells = load_cell_fields(tmp_path, **options)
    assert cells.labels[::CELL_COUNT].tolist() == [7, 8]
    assert cells.groups[::CELL_COUNT].tolist() == ["01", "02"]
    assert cells.blocks[::CELL_COUNT].tolist() == ["01/A01", "02/A01"]
    assert "Plate map rows without images: 1, ['3/A1']." in cells.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"plate_map": pd.DataFrame({"well": ["B02", "A1", "b2"], "label": 1})},
            r"lists B02 more than once, as \['B02', 'b2'\]",
        ),
        ({"plate_map": pd.DataFrame({"well": ["P24"], "label": 1})}, "No row of"),
        ({"plate_map": pd.DataFrame({"name": ["A01"], "label": 1})}, "'well'"),
        ({"label_column": "sight"}, "Did you mean 'site'"),
        ({"label_column": "site", "conditions": [2]}, "conditions must be values"),
        ({"segment_channel": None}, r"Set segment_channel .* \['1', '2'\]"),
        ({"segment_channel": "DAPI"}, r"channels of \['1', '2'\], got 'DAPI'"),
        ({"channels": ["1", "1"]}, "distinct channels"),
        ({"pattern": "xyz"}, "matches none of the 24 images"),
        ({"pattern": "("}, "must be a regular expression"),
        ({"pattern": None}, "look like the channels"),
        ({"crop_size": 0}, "crop_size must be a positive integer"),
        ({"crop_size": 200}, "none is far enough from the border"),
        ({"z_projection": "sum"}, "z_projection must be one of"),
        ({"masks": "_masks"}, "segment_channel and nucleus_diameter must be None"),
    ],
)
def test_load_cell_fields_rejects_invalid_options(tmp_path, fields, options, message):
    with pytest.raises(ValueError, match=message):
        load_cell_fields(tmp_path, **OPTIONS | options)


def test_load_cell_fields_names_missing_channel(tmp_path, fields):
    (tmp_path / "C02_s1_w1.tif").unlink()
    with pytest.raises(ValueError, match=r"C02_s1_w2\.tif has no file for channel '1'"):
        load_cell_fields(tmp_path, **OPTIONS)
    assert load_cell_fields(tmp_path, channels="2", **OPTIONS).images[0].ndim == 2


def test_load_cell_fields_counts_empty_wells(tmp_path, fields):
    noise = np.random.default_rng(0).poisson(100, (96, 96)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "A01_s1_w2.tif", noise)
    cells = load_cell_fields(tmp_path, **OPTIONS)
    assert cells.notes == ["Wells or fields without cells: 1, ['A01']."]


@pytest.mark.parametrize(
    ("name", "masks", "convert"),
    [
        ("{}_s1_w2_cp_masks.png", ".", np.uint16),
        ("{}_s1_w2_cp_masks.png", "_cp_masks", np.uint16),
        ("masks/{}_s1_w1.tif", "masks", lambda labels: labels * np.uint32(10**8)),
        ("masks/{}_s1.png", "masks", lambda labels: np.uint8(255) * (labels > 0)),
        ("masks/{}_s1_Nuclei.npy", "masks", np.int32),
        ("cells_{}.tif", r"cells_(?P<well>\w+)", np.float32),
    ],
)
def test_load_cell_fields_reads_masks(tmp_path, fields, name, masks, convert):
    (tmp_path / "masks").mkdir()
    for well in WELLS:
        path = tmp_path / name.format(well)
        # The last well has a cell less, so that a mismatch changes the result.
        labels = convert(make_label_image(CENTERS[: -1 if well == "D03" else None]))
        if path.suffix == ".png":
            Image.fromarray(labels).save(path)
        else:
            (np.save if path.suffix == ".npy" else tifffile.imwrite)(path, labels)
    masks = tmp_path / masks if masks in (".", "masks") else masks
    cells = load_cell_fields(tmp_path, pattern=PATTERN, masks=masks, crop_size=21)
    expected = [crop for field in fields.values() for crop in crop_centers(field)]
    assert_same_crops(cells.images, expected[:-1])


def test_load_cell_fields_names_invalid_mask(tmp_path):
    options = {"pattern": PATTERN, "masks": "_mask"}
    for site in (1, 10):
        tifffile.imwrite(tmp_path / f"A01_s{site}_w1.tif", make_field(seed=site)[0])
    tifffile.imwrite(tmp_path / "A01_s10_mask.tif", make_label_image())
    with pytest.raises(ValueError, match=r"A01_s1_w1\.tif must have one mask.* has 0"):
        load_cell_fields(tmp_path, **options)
    tifffile.imwrite(tmp_path / "A01_s1_mask.tif", make_label_image(size=48))
    with pytest.raises(ValueError, match=r"s1_mask\.tif has the shape \(48, 48\)"):
        load_cell_fields(tmp_path, **options)
    tifffile.imwrite(tmp_path / "A01_s1_mask.tif", make_label_image() / 7)
    with pytest.raises(ValueError, match="positive integer per cell"):
        load_cell_fields(tmp_path, **options)


@pytest.mark.parametrize("z_projection", ["max", "mean"])
@pytest.mark.parametrize("layout", ["ome", "imagej", "channel_files", "slice_files"])
def test_load_cell_fields_projects_z_and_selects_channels(
    tmp_path, layout, z_projection
):
    stack = np.stack([make_field(seed=z) for z in range(5)])
    pattern, channels = None, ["2", "1"]
    if layout == "ome":
        metadata = {"axes": "CZYX", "Channel": {"Name": ["GFP", "DAPI"]}}
        tifffile.imwrite(
            tmp_path / "a.ome.tif", stack.swapaxes(0, 1), metadata=metadata
        )
        channels = ["dapi", 1]
    elif layout == "imagej":
        tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True)
    elif layout == "channel_files":
        pattern = r"_w(?P<channel>\d)"
        for channel in (1, 2):
            tifffile.imwrite(tmp_path / f"a_w{channel}.tif", stack[:, channel - 1])
    else:
        pattern = r"r(?P<row>\d+)c(?P<column>\d+)p(?P<z>\d+)-ch(?P<channel>\d)"
        for z, index in np.ndindex(5, 2):
            tifffile.imwrite(
                tmp_path / f"r02c03p{z}-ch{index + 1}.tif", stack[z, index]
            )
    cells = load_cell_fields(
        tmp_path,
        pattern=pattern,
        channels=channels,
        segment_channel=channels[0],
        z_projection=z_projection,
        crop_size=21,
    )
    projection = getattr(stack, z_projection)(axis=0).round().astype(np.uint16)
    assert_same_crops(cells.images, crop_centers(projection[::-1]))
    assert cells.channels == (["DAPI", "GFP"] if layout == "ome" else ["2", "1"])
    assert layout != "slice_files" or set(cells.blocks) == {"B03"}


def test_load_cell_fields_matches_ome_channels_by_name(tmp_path):
    field = make_field()
    for name, step in (("a", 1), ("b", -1)):
        metadata = {"axes": "CYX", "Channel": {"Name": ["GFP", "DAPI"][::step]}}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", field[::step], metadata=metadata)
    cells = load_cell_fields(tmp_path, segment_channel="DAPI", crop_size=21)
    assert_same_crops(cells.images, 2 * crop_centers(field))


def test_load_cell_fields_rejects_time_series(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", make_field(), imagej=True, metadata={"axes": "TYX"}
    )
    with pytest.raises(ValueError, match=r"a\.tif has 2 time points"):
        load_cell_fields(tmp_path)


def test_load_cell_fields_memory_is_independent_of_field_count(tmp_path):
    field = np.pad(make_field()[1], (0, 300), constant_values=100)
    peaks = []
    for field_count in (4, 40):
        for index in range(field_count):
            tifffile.imwrite(tmp_path / f"{index}.tif", field)
        tracemalloc.start()
        load_cell_fields(tmp_path, crop_size=16, nucleus_diameter=12)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 4 * field.nbytes


def test_load_cell_images_reads_groups_and_channels_from_names(tmp_path):
    crops = [make_field(seed=seed)[:, :20, :20] for seed in range(4)]
    for index, crop in enumerate(crops):
        (directory := tmp_path / "ab"[index // 2]).mkdir(exist_ok=True)
        for name, plane in zip(("GFP", "DAPI"), crop, strict=True):
            tifffile.imwrite(directory / f"donor{index % 2}_cell1_{name}.tif", plane)
    pattern = r"(?P<group>donor\d)_cell\d+_(?P<channel>\w+)"
    cells = load_cell_images(tmp_path, pattern=pattern, channels=["GFP", "DAPI"])
    np.testing.assert_array_equal(cells.images, crops)
    assert cells.labels.tolist() == list("aabb")
    assert cells.groups.tolist() == ["donor0", "donor1"] * 2
    cells = load_cell_images(tmp_path, pattern=r"_(?P<channel>[A-Z]+)", labeled=False)
    np.testing.assert_array_equal(cells.images, np.array(crops)[:, ::-1])
    assert cells.labels is None
    assert cells.groups.tolist() == list("aabb")


def test_load_cell_images_projects_hyperstack(tmp_path):
    stack = np.stack([make_field(seed=z) for z in range(3)])
    tifffile.imwrite(tmp_path / "cell.tif", stack, imagej=True)
    cells = load_cell_images(tmp_path, labeled=False, channels=[2], z_projection="max")
    np.testing.assert_array_equal(cells.images, [stack[:, 1].max(axis=0)])


@given(st.integers(0, 2**16), st.integers(1, 12))
def test_crop_objects_matches_regionprops(seed, size):
    rng = np.random.default_rng(seed)
    labels = make_label_image(rng.integers(0, 30, (6, 2)), 2, 30)
    image = rng.random((2, 30, 30))
    expected = []
    for region in regionprops(labels):
        top, left = (int(np.floor(value + 1 - size / 2)) for value in region.centroid)
        bounds = [*region.bbox, top + 1, left + 1, top + size - 1, left + size - 1]
        if min(bounds) > 0 and max(bounds) < 30:
            expected.append(image[:, top : top + size, left : left + size])
    crops = crop_objects(image, labels, size).crops
    np.testing.assert_array_equal(crops, np.reshape(expected, (-1, 2, size, size)))


@pytest.mark.parametrize("radius", [5, 12, 30])
def test_segment_nuclei_splits_touching_nuclei_under_uneven_light(radius):
    centers = radius * np.array([(3, 3), (3, 5.1), (8, 3), (8, 8), (12, 12)])
    is_nucleus = make_label_image(centers, radius, 15 * radius) > 0
    illumination = np.linspace(300, 600, 15 * radius)
    image = np.random.default_rng(0).poisson(illumination * (1 + is_nucleus))
    diameter = estimate_nucleus_diameter([image])
    assert diameter == pytest.approx(2 * radius, rel=0.25)
    centroids = [item.centroid for item in regionprops(segment_nuclei(image, diameter))]
    assert len(centroids) == len(centers)
    distances = np.linalg.norm(np.array(centroids)[:, None] - centers, axis=2)
    assert distances.min(axis=0).max() < radius / 3


@pytest.mark.parametrize("mean_count", [0, 0.2, 100])
def test_segment_nuclei_finds_nothing_in_noise(mean_count):
    image = np.random.default_rng(0).poisson(mean_count, (256, 256))
    assert not segment_nuclei(image, 12).any()


@given(st.integers(0, 31), st.integers(0, 47))
def test_parse_well_inverts_normalize_well(row, column):
    name = normalize_well(f"r{row + 1:02}c{column + 1:02}")
    assert parse_well(name) == parse_well(name.lower()) == (row, column)
