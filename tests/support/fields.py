"""A simulated plate of two-channel fields, with known cell positions."""

import numpy as np
import pandas as pd

PATTERN = r"(?P<well>[A-H]\d+)_s(?P<site>\d+)_w(?P<channel>\d)"
FIELD_SIZE, RADIUS = 96, 6
# (y, x). The first cell touches the border.
CENTERS = np.array([(2, 48), (24, 22), (26, 70), (50, 46), (72, 24), (70, 72)])
WELLS = [f"{row}{column:02}" for row in "ABCD" for column in (1, 2, 3)]


def make_label_image(centers=CENTERS, radius=RADIUS, size=FIELD_SIZE):
    rows, columns = np.ogrid[:size, :size]
    labels = np.zeros((size, size), np.uint16)
    for value, (y, x) in enumerate(centers, 1):
        labels[(rows - y) ** 2 + (columns - x) ** 2 <= radius**2] = value
    return labels


def make_field(reporter_level=400, seed=0):
    """Return the reporter and the nuclei, with shape (2, height, width)."""
    levels = np.array([reporter_level, 800])[:, None, None]
    expected = 100 + levels * (make_label_image() > 0)
    return np.random.default_rng(seed).poisson(expected).astype(np.uint16)


def make_plate_map():
    """Column 1 has the label "low", column 2 "high", and column 3 none."""
    labels = [{"1": "low", "2": "high", "3": None}[well[-1]] for well in WELLS]
    return pd.DataFrame({"Well": WELLS, "Treatment": labels, "Dose": [0, 10, 2.5] * 4})


def write_plate(directory, seed=0, gain=1):
    """Write one file per well and channel, and return the fields by well."""
    import tifffile

    directory.mkdir(parents=True, exist_ok=True)
    fields = {}
    for index, well in enumerate(WELLS):
        level = {"1": 200, "2": 600, "3": 550}[well[-1]]
        fields[well] = gain * make_field(level, [seed, index])
        for channel, plane in enumerate(fields[well], 1):
            tifffile.imwrite(directory / f"{well}_s1_w{channel}.tif", plane)
    return fields
