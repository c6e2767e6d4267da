"""
From a plate's files to a dose response
=======================================

Segment the cells of a translocation assay, train on its control wells, and predict a
dose series. This example requires the extra ``images``, downloads the plate and one
pretrained network (90 MB), and takes under a minute on a CPU.

Data: BBBC013, Broad Bioimage Benchmark Collection, as distributed by the CellProfiler
team.
"""

# %%
# Load the control wells
# ----------------------
# Each well has two files: channel 1 is the reporter, and channel 2 shows the nuclei.
# The named groups of the pattern pair the files and join the plate map.
import matplotlib.pyplot as plt
import pandas as pd

from nested_decoder import NestedImageClassifier, load_cell_fields
from nested_decoder.datasets import fetch_bbbc013

data = fetch_bbbc013()
plate_map = pd.read_csv(data.plate_map)
plate_map["reporter"] = plate_map["PosNegCtrls"].map({0: "cytoplasmic", 1: "nuclear"})
options = {
    "pattern": r"_(?P<Well>[A-H]\d+)_s(?P<site>\d+)_w(?P<channel>\d)",
    "segment_channel": "2",
    "channels": ["1"],
    "crop_size": 32,
    "plate_map": plate_map,
}
controls = load_cell_fields(
    data.root, label_column="reporter", group_column="plate_row", **options
)
print(controls)

# %%
# Test on unseen plate rows
# -------------------------
# To save time, this uses every fourth cell, one backbone and no augmentation.
classifier = NestedImageClassifier(
    backbone="resnet18.a1_in1k", augment=False, pos_label="nuclear"
)
images = controls.images[::4]
classifier.fit(
    images,
    controls.labels[::4],
    controls.groups[::4],
    sample_metadata=controls.metadata[::4],
)
print(classifier.results_)
print(classifier.results_.score_aggregated_predictions())

# %%
# Inspect the errors, and the pixels that the model uses
# ------------------------------------------------------
# Each cell has the label of its well, also if it does not express the reporter.
figure, (left_ax, right_ax) = plt.subplots(
    1, 2, figsize=(11, 5.5), width_ratios=[2, 1], layout="constrained"
)
classifier.plot_errors(images, 8, ax=left_ax)
classifier.plot_saliency(images, ax=right_ax)

# %%
# Predict the dose series
# -----------------------
# The plate map marks these wells with 0.5. The model has not seen them.
cells = load_cell_fields(
    data.root, label_column="PosNegCtrls", conditions=[0.5], **options
)
doses = classifier.predict_aggregated(cells.images, sample_metadata=cells.metadata)
print(doses[["Well", "Dose", "cell_count", "fraction_nuclear"]])

figure, (left_ax, right_ax) = plt.subplots(
    1, 2, figsize=(11, 3.8), width_ratios=[4, 3], layout="constrained"
)
wells = pd.concat([classifier.results_.aggregate_predictions(), doses])
classifier.plot_plate(wells, ax=left_ax)
right_ax.plot(doses["Dose"], doses["fraction_nuclear"], "o-")
right_ax.set_xscale("symlog", linthresh=0.3)
right_ax.set(xlabel="Dose", ylabel="Fraction of cells predicted as nuclear")
plt.show()
