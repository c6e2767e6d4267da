"""
Weight, pattern and selection maps
==================================

Plot the three maps of a fitted decoder, and compare their interpretations.

Data: Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject
1, preprocessed by the PyMVPA authors (CC BY-SA 3.0).
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from nilearn.image import index_img

from nested_decoder import NestedDecoder
from nested_decoder.datasets import fetch_haxby_slice

haxby = fetch_haxby_slice()
sample_mask = np.isin(haxby.labels, ["face", "house"])
decoder = NestedDecoder(
    mask=haxby.mask, standardize="group", screening_percentile=[8, 16, 32]
)
decoder.fit(
    index_img(haxby.imgs, sample_mask),
    haxby.labels[sample_mask],
    haxby.groups[sample_mask],
)

# %%
# The *weights* show which voxels the model uses, including voxels that only cancel
# noise. The *pattern* (Haufe et al., 2014) shows which voxels covary with the decision
# value, and is the map to interpret. The *selection* shows how often screening selected
# each voxel.
figure, axes = plt.subplots(1, 3, figsize=(13, 3))
for map_name, ax in zip(["weights", "pattern", "selection"], axes, strict=True):
    decoder.plot_map(map_name, ax=ax)
plt.show()

# %%
# The maps are NIfTI images:
# ``decoder.pattern_img_["house"].to_filename("house.nii")``.
