"""
Shoe against bottle: tuning without selection bias
==================================================

Tune the number of voxels that a decoder selects. The validation score of the best
candidate is biased, so it must not be reported as the performance. This example shows
why, on one slice of real data.

Data: Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject
1, preprocessed by the PyMVPA authors (CC BY-SA 3.0).
"""

# %%
# Load the volumes of the two categories
# --------------------------------------
import matplotlib.pyplot as plt
import numpy as np
from nilearn.image import index_img

from nested_decoder import NestedDecoder
from nested_decoder.datasets import fetch_haxby_slice

haxby = fetch_haxby_slice()
sample_mask = np.isin(haxby.labels, ["shoe", "bottle"])
imgs = index_img(haxby.imgs, sample_mask)
labels, runs = haxby.labels[sample_mask], haxby.groups[sample_mask]

decoder = NestedDecoder(
    "svc",
    mask=haxby.mask,
    smoothing_fwhm=4,
    screening_percentile=[2, 4, 8, 16, 32, 64],
    outer_cv=3,
)

# %%
# One split: runs 0 to 9 against runs 10 and 11
# ---------------------------------------------
# A pair of index arrays is a single train/validation split. The final model is tuned
# on exactly that split.
split = np.flatnonzero(runs < 10), np.flatnonzero(runs >= 10)
decoder.set_params(inner_cv=split).fit(imgs, labels, groups=runs)

validation_scores = decoder.results_.final_validation_scores
print(f"Chosen on runs 10 and 11: {decoder.best_params_}")
print(f"Its AUC on those runs: {validation_scores['score'].max():.3f}")
decoder.plot_validation_curves(outer_fold="final")

# %%
# That AUC is not a performance estimate. It is the maximum of many noisy scores from
# the same two runs, so it is biased upward. It also does not measure the variability
# between runs. An unbiased estimate requires test runs that were not used for the
# selection, which the outer folds provide:
print(decoder.results_)

# %%
# 3 x 3 nested cross-validation
# -----------------------------
# With three inner folds, every training run is used for validation once.
decoder.set_params(inner_cv=3).fit(imgs, labels, groups=runs)
print(decoder.results_)
decoder.plot_scheme()

# %%
# The outer folds can select different candidates. The result to report is the mean ±
# standard deviation of the test scores, on the right.
figure, (left_ax, right_ax) = plt.subplots(
    1, 2, figsize=(10, 3.8), layout="constrained"
)
decoder.plot_validation_curves(ax=left_ax).set_title("Tuning in the inner folds")
decoder.plot_test_scores(ax=right_ax).set_title("Performance on unseen runs")
figure.suptitle("Shoe against bottle, one slice of Haxby's subject 1")

# %%
# The percentile and ``C`` were tuned jointly.
figure, (left_ax, right_ax) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
decoder.plot_heatmap(ax=left_ax)
decoder.plot_roc_curves(ax=right_ax)
plt.show()

# %%
# The whole brain
# ---------------
# nilearn fetches the full data set. Replace the loading code above with::
#
#     import pandas as pd
#     from nilearn.datasets import fetch_haxby
#
#     haxby = fetch_haxby(subjects=[1])
#     table = pd.read_csv(haxby.session_target[0], sep=" ")
#     sample_mask = table["labels"].isin(["shoe", "bottle"]).to_numpy()
#     imgs = index_img(haxby.func[0], sample_mask)
#     labels, runs = table["labels"][sample_mask], table["chunks"][sample_mask]
