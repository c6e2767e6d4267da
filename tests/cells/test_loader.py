import numpy as np
import pandas as pd
import pytest
from PIL import Image

from nested_decoder import QualityFilter, datasets, load_cell_images
from tests.support.cells import make_cells
from tests.support.table_variants import TABLE_VARIANTS

imagecodecs = pytest.importorskip("imagecodecs")
tifffile = pytest.importorskip("tifffile")


@pytest.fixture
def root(tmp_path):
    for index, (image, label, group) in enumerate(zip(*make_cells(2, 2), strict=True)):
        directory = tmp_path / f"d{group}" / {"a": "NA", "b": "None"}[label]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"cell{index}.png")
    return tmp_path


def write_and_load_image(tmp_path, name, write_file):
    directory = tmp_path / "g" / "c"
    directory.mkdir(parents=True)
    write_file(directory / name)
    return load_cell_images(tmp_path).images[0]


def make_noise_image(shape, dtype):
    return (
        np.random.default_rng(0)
        .uniform(0, 255 if dtype == "uint8" else 60000, shape)
        .astype(dtype)
    )


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("shape", [(5, 7), (2, 5, 7), (3, 5, 7), (4, 5, 7)])
def test_load_cell_images_preserves_png_values(tmp_path, shape, dtype):
    image = make_noise_image(shape, dtype)
    stored = np.ascontiguousarray(
        np.moveaxis(image, 0, -1) if image.ndim == 3 else image
    )
    actual = write_and_load_image(
        tmp_path, "x.PNG", lambda path: path.write_bytes(imagecodecs.png_encode(stored))
    )
    np.testing.assert_array_equal(actual, image, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 7), {"compression": "lzw"}),
        ((5, 6, 3), {"imagej": True, "metadata": {"axes": "CYX"}}),
        ((2, 6, 7), {"ome": True, "metadata": {"axes": "CYX"}}),
        ((3, 6, 7), {"photometric": "rgb", "planarconfig": "separate"}),
        ((6, 5, 7), {"metadata": None}),
    ],
)
def test_load_cell_images_preserves_tiff_values(tmp_path, shape, options, dtype):
    image = make_noise_image(shape, dtype)
    actual = write_and_load_image(
        tmp_path, "x.Tif", lambda path: tifffile.imwrite(path, image, **options)
    )
    np.testing.assert_array_equal(actual, image, strict=True)


@pytest.mark.parametrize("name", ["x.JPG", "x.jpeg", "x.tiff"])
def test_load_cell_images_returns_rgb_channels_first(tmp_path, name):
    actual = write_and_load_image(
        tmp_path, name, Image.fromarray(make_noise_image((8, 9, 3), "uint8")).save
    )
    expected = np.asarray(Image.open(tmp_path / "g" / "c" / name)).transpose(2, 0, 1)
    np.testing.assert_allclose(actual, expected.astype(int), atol=2)


def test_load_cell_images_rejects_hyperstack(tmp_path):
    options = {"imagej": True, "metadata": {"axes": "ZCYX"}}
    with pytest.raises(ValueError, match=r"x\.tif has the axes ZCYX"):
        write_and_load_image(
            tmp_path,
            "x.tif",
            lambda path: tifffile.imwrite(
                path, make_noise_image((2, 2, 5, 5), "uint8"), **options
            ),
        )


@pytest.mark.parametrize("name", ["x.png", "x.jpg", "x.tif"])
@pytest.mark.parametrize("fraction", [0, 0.7])
def test_load_cell_images_reports_truncated_file(root, name, fraction):
    path = root / "d0" / "NA" / name
    Image.fromarray(make_noise_image((64, 64), "uint8")).save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"Cannot read the image .*{name}"):
        load_cell_images(root)


def test_load_cell_images_ignores_hidden_and_system_files(root):
    for name in (
        "d0/NA/._cell0.png",
        "d0/NA/Thumbs.db",
        ".DS_Store",
        "__MACOSX/d0/NA/x.png",
        "d1/.git/x.png",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"junk")
    cells = load_cell_images(root)
    assert cells.labels.tolist() == ["NA", "NA", "None", "None"] * 2
    assert cells.groups.tolist() == ["d0"] * 4 + ["d1"] * 4
    for actual, expected in zip(cells.images, make_cells(2, 2)[0], strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "transform", "message"),
    [
        (
            "d1/NA/copy.tif",
            np.asarray,
            r"two groups.*cell0\.png in d0 and .*copy\.tif in d1",
        ),
        ("d1/NA/copy.png", np.rot90, "two groups"),
        ("d1/stray.png", np.asarray, "group/class/name"),
        ("d1/na/x.png", np.sort, "differ only in letter case"),
    ],
)
def test_load_cell_images_rejects_invalid_directory(root, name, transform, message):
    (root / name).parent.mkdir(exist_ok=True)
    Image.fromarray(transform(make_cells(2, 2)[0][0])).save(root / name)
    with pytest.raises(ValueError, match=message):
        load_cell_images(root)


@pytest.mark.parametrize("make_variant", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_load_cell_images_reads_table_variants(root, make_variant):
    expected = load_cell_images(root)
    paths = [path.relative_to(root).as_posix() for path in expected.paths]
    listing = pd.DataFrame(
        {"path": paths, "label": expected.labels, "group": expected.groups}
    )
    areas = np.arange(8) + 0.5
    features = pd.DataFrame(
        {
            "file_name": paths,
            "AreaShape_Area": areas,
            "AreaShape_Center_X": 1,
            "Location_MaxIntensity_X_ch": 1,
            "Number_Object_Number": 1,
            "class": 1,
        }
    )
    for name, table in (("cells.csv", listing), ("profiles.csv", features[::-1])):
        (root / name).write_bytes(
            make_variant(table.to_csv(index=False, lineterminator="\n")).encode()
        )
    cells = load_cell_images(root / "cells.csv", features=root / "profiles.csv")
    assert cells.paths == expected.paths
    assert cells.labels.tolist() == expected.labels.tolist()
    assert cells.features.to_dict("list") == {"AreaShape_Area": areas.tolist()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label,group\nx,y,z", "no header row with the columns path"),
        ("path,label,group\nd0/NA/cell0.png,,d0", "label is missing in row 2"),
        ("path,label,group\nd0/NA/cell0.png,a", "Line 2 .* has 2 cells"),
        ("path,label,group\nnone.png,a,d0", r"Cannot read the image .*none\.png"),
    ],
)
def test_load_cell_images_rejects_invalid_table(root, text, message):
    (root / "cells.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_cell_images(root / "cells.csv")


def test_load_cell_images_validates_feature_table(root):
    def load_features(rows):
        (root / "p.csv").write_text("file_name;AreaShape_Area\n" + "\n".join(rows))
        return load_cell_images(root, features=root / "p.csv").features

    rows = [f"cell{index}.png;{index},25" for index in range(8)]
    assert load_features(rows)["AreaShape_Area"][3] == 3.25
    for invalid_rows, message in (
        (rows[1:], "have no row"),
        (rows * 2, "several rows"),
        (["cell0.png;big", *rows[1:]], "Line 2 .*'big'"),
    ):
        with pytest.raises(ValueError, match=message):
            load_features(invalid_rows)


def test_quality_filter_reports_dropped_images(root):
    cells = load_cell_images(root, quality_filter=QualityFilter(max_size=17))
    is_oversized = [max(image.shape) > 17 for image in make_cells(2, 2)[0]]
    assert cells.dropped["reason"].tolist() == ["oversized"] * sum(is_oversized) != []
    assert len(cells.images) == len(is_oversized) - sum(is_oversized)
    assert f"Dropped: {sum(is_oversized)} oversized" in repr(cells)


def test_quality_filter_reproduces_study_cell_counts(real_data):
    data = datasets.fetch_tcells(real_data)
    cells = load_cell_images(data.root, quality_filter=True, features=data.features)
    group_sizes = np.unique(cells.groups, return_counts=True)[1]
    assert group_sizes.tolist() == [180, 80, 171, 206, 92, 102]
    assert cells.features.shape == (831, 123 - 9)


def test_load_cell_images_reads_blocks_from_pattern_or_column(root):
    cells = load_cell_images(root, block_pattern=r"cell(\d)")
    assert cells.blocks.tolist() == list("01234567")
    table = pd.DataFrame(
        {
            "path": cells.paths,
            "label": cells.labels,
            "group": cells.groups,
            "Well": list("AABBCCDD"),
        }
    )
    blocks = load_cell_images(table, block_column="well").blocks
    assert blocks.tolist() == list("AABBCCDD")
    with pytest.raises(ValueError, match=r"does not match cell0\.png"):
        load_cell_images(root, block_pattern="well")
