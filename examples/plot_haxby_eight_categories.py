"""
Decoding eight categories
=========================

Decode which of eight object categories was presented, from one slice of real data.

Data: Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject
1, preprocessed by the PyMVPA authors (CC BY-SA 3.0). The shoe-against-bottle example
shows how to load the whole brain instead.
"""

# %%
# Fit
# ---
# Every run contains every category, so each run can be z-scored separately, which
# removes the offsets between runs. This uses the unlabeled data of the test runs, as
# the results note. The last two runs are held out to score the final model once.
import matplotlib.pyplot as plt
from nilearn.image import index_img

from nested_decoder import NestedDecoder
from nested_decoder.datasets import fetch_haxby_slice

haxby = fetch_haxby_slice()
sample_mask = haxby.labels != "rest"
imgs = index_img(haxby.imgs, sample_mask)
labels, runs = haxby.labels[sample_mask], haxby.groups[sample_mask]

decoder = NestedDecoder(
    mask=haxby.mask, standardize="group", inner_cv=3, outer_cv=5
).fit(imgs, labels, groups=runs, holdout_groups=[10, 11])
print(decoder.results_)

# %%
# With more than two classes, the AUC is the mean of the one-vs-rest AUCs. Other metrics
# are always reported with it.
print(decoder.results_.test_scores.round(3).to_string())

# %%
# Confusion matrix
# ----------------
figure, (left_ax, right_ax) = plt.subplots(
    1, 2, figsize=(11, 4.6), layout="constrained"
)
decoder.plot_test_scores("accuracy", ax=left_ax)
decoder.plot_confusion_matrix(normalize=True, ax=right_ax)

# %%
# One-vs-rest curves and weights
# ------------------------------
# The weights show which voxels the model uses, including voxels that only cancel noise.
# They do not localize the signal.
figure, (left_ax, right_ax) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
decoder.plot_pr_curves("house", ax=left_ax)
weights = decoder.coef_img_["house"].get_fdata()[..., 0].T
color_limit = abs(weights).max()
image = right_ax.imshow(
    weights, cmap="RdBu_r", vmin=-color_limit, vmax=color_limit, origin="lower"
)
right_ax.set(title="Weights for house", xticks=[], yticks=[])
figure.colorbar(image, shrink=0.6)
plt.show()
