"""
A nested decoding in one call
=============================

Tune and test a decoder on a simulated experiment. Nothing is downloaded.
"""

# %%
# Twelve simulated runs each contain a block of faces and a block of houses.
import matplotlib.pyplot as plt

from nested_decoder import NestedDecoder
from nested_decoder.datasets import simulate_fmri

data = simulate_fmri()

# %%
# The inner folds select the number of voxels and the regularization strength. The outer
# folds test the selected model on runs that were not used for the selection.
decoder = NestedDecoder(mask=data.mask, smoothing_fwhm=4, inner_cv=3, outer_cv=3)
decoder.fit(data.imgs, data.labels, groups=data.groups)
print("Simulated data: face against house")
print(decoder.results_)

# %%
# Each curve shows one outer fold's validation scores; a star marks the selected value.
ax = decoder.plot_validation_curves()
ax.set_title("Simulated data")
plt.show()
