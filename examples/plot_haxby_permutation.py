"""
Permutation test against chance
===============================

Compute a p-value for face against house by rerunning the nested analysis on permuted
labels.

Data: Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject
1, preprocessed by the PyMVPA authors (CC BY-SA 3.0).
"""

# %%
# Permute blocks, not volumes
# ---------------------------
# Volumes of one block are correlated, so a binomial test or a permutation of single
# volumes gives false positives. By default, block labels are permuted within each run.
import matplotlib.pyplot as plt
import numpy as np
from nilearn.image import index_img

from nested_decoder import NestedDecoder, compare_with_untuned, permutation_test
from nested_decoder.datasets import fetch_haxby_slice

haxby = fetch_haxby_slice()
sample_mask = np.isin(haxby.labels, ["face", "house"])
data = (
    index_img(haxby.imgs, sample_mask),
    haxby.labels[sample_mask],
    haxby.groups[sample_mask],
)

permutation_result = permutation_test(
    NestedDecoder(mask=haxby.mask, inner_cv=3, outer_cv=4), *data, n_permutations=99
)
print(permutation_result)

# %%
# Confidence intervals and diagnostics
# ------------------------------------
decoder = permutation_result.estimator
print(decoder.results_.summary().round(3).to_string())
for diagnostic in decoder.results_.diagnostics().itertuples():
    print(f"{diagnostic.name}: {diagnostic.finding} {diagnostic.advice}")

# %%
# Gain from tuning and optimism of the validation scores
# ------------------------------------------------------
figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
permutation_result.plot(ax=axes[0])
compare_with_untuned(decoder, *data).plot_test_scores(ax=axes[1])
decoder.plot_optimism(ax=axes[2])
plt.show()

# %%
# Methods paragraph
# -----------------
print(permutation_result.methods())
