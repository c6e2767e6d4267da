"""
Decoding in regions
===================

Run the nested analysis in each quarter of a slice, and correct for their number.

Data: Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject
1, preprocessed by the PyMVPA authors (CC BY-SA 3.0).
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from nilearn.image import coord_transform, load_img, new_img_like

from nested_decoder import NestedRegionDecoder, load_runs, permutation_test
from nested_decoder.datasets import fetch_haxby_runs, fetch_haxby_slice

haxby = fetch_haxby_runs()
runs = load_runs(
    haxby.slices, haxby.events, conditions=["face", "house"], t_r=haxby.t_r, lag=0
)

# %%
# The atlas is a label image here. It can also be one of nilearn's atlases, a labels
# masker, or a dict of masks.
mask = load_img(fetch_haxby_slice().mask)
x, y, _ = coord_transform(*np.indices(mask.shape), mask.affine)
atlas = new_img_like(mask, (1 + (x > 0) + 2 * (y > 0)).astype(np.int16))
names = ["left posterior", "right posterior", "left anterior", "right anterior"]

decoder = NestedRegionDecoder(atlas=atlas, region_names=names, mask=mask)
result = permutation_test(
    decoder, runs.imgs, runs.labels, runs.groups, n_permutations=39
)
print(result.region_table.round(3).to_string())
result.plot_regions()
result.plot_map()
plt.show()
