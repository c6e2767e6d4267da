"""Time ``load_cell_fields`` beside plain tifffile and scikit-image scripts.

The data are the 26 fields of BBBC013. Usage: python benchmarks/fields.py
"""

import resource
import tempfile
import timeit
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from skimage import feature, filters, measure, segmentation

from nested_decoder import load_cell_fields
from nested_decoder.datasets import fetch_bbbc013

CROP_SIZE = 48


def label_regions(nuclei):
    smoothed = filters.gaussian(nuclei, 1)
    is_foreground = smoothed > filters.threshold_otsu(smoothed)
    return measure.label(ndimage.binary_fill_holes(is_foreground))


def split_regions(nuclei):
    regions = label_regions(nuclei)
    distance = ndimage.distance_transform_edt(regions)
    peaks = feature.peak_local_max(distance, min_distance=7)
    seeds = np.zeros_like(regions)
    seeds[*peaks.T] = np.arange(len(peaks)) + 1
    return segmentation.watershed(-distance, seeds, mask=regions > 0)


def crop_with_script(root, find_objects):
    crops, radius = [], CROP_SIZE // 2
    for path in sorted(root.glob("*_w1.tif")):
        paths = [path, path.with_name(path.name.replace("_w1", "_w2"))]
        image = np.stack([tifffile.imread(item) for item in paths])
        labels = segmentation.clear_border(find_objects(path, image[1]))
        for region in measure.regionprops(labels):
            top, left = (round(value) - radius for value in region.centroid)
            crop = image[:, top : top + CROP_SIZE, left : left + CROP_SIZE]
            if min(top, left) >= 0 and crop.shape[1:] == (CROP_SIZE, CROP_SIZE):
                crops.append(crop.copy())
    return crops


def measure_screen(directory):
    """Load 24 links to the plate as one screen of over 100,000 cells."""
    data = fetch_bbbc013()
    for plate in range(24):
        (directory / str(plate)).symlink_to(data.root)
    start_time = timeit.default_timer()
    cells = load_cell_fields(
        directory, pattern=rf"(?P<plate>\d+)/.*{data.pattern}", segment_channel="2"
    )
    seconds = timeit.default_timer() - start_time
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # on Linux
    print(
        f"{len(cells.images)} crops of shape {cells.images[0].shape}: {seconds:.0f} s, "
        f"peak memory {peak_bytes / 1e9:.2f} GB"
    )


def compare_with_scripts(mask_directory):
    data = fetch_bbbc013()
    for path in data.root.glob("*_w2.tif"):
        labels = split_regions(tifffile.imread(path)).astype(np.uint16)
        tifffile.imwrite(mask_directory / path.name.replace("_w2", "_w1"), labels)

    def load_fields(**options):
        return load_cell_fields(
            data.root, pattern=data.pattern, crop_size=CROP_SIZE, **options
        ).images

    cases = {
        "segment: load_cell_fields": lambda: load_fields(segment_channel="2"),
        "segment: script with a watershed": lambda: crop_with_script(
            data.root, lambda _, nuclei: split_regions(nuclei)
        ),
        "segment: script with a threshold only": lambda: crop_with_script(
            data.root, lambda _, nuclei: label_regions(nuclei)
        ),
        "masks: load_cell_fields": lambda: load_fields(masks=mask_directory),
        "masks: script": lambda: crop_with_script(
            data.root, lambda path, _: tifffile.imread(mask_directory / path.name)
        ),
    }
    for name, load_crops in cases.items():
        cell_count = len(load_crops())
        seconds = min(timeit.repeat(load_crops, number=1, repeat=3))
        print(f"{name:40} {seconds:6.2f} s {cell_count:6} cells")


if __name__ == "__main__":
    for run_benchmark in (compare_with_scripts, measure_screen):
        with tempfile.TemporaryDirectory() as directory:
            run_benchmark(Path(directory))
