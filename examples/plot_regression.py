"""
Predicting a rating
===================

Decode a continuous value. In this simulated experiment, the signal in one region is
proportional to the rating of each trial.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from nilearn.image import new_img_like

from nested_decoder import NestedDecoderRegressor
from nested_decoder.datasets import simulate_fmri

data = simulate_fmri(effect=0)
ratings = np.random.default_rng(1).uniform(1, 7, len(data.labels))
response = 1.5 * data.region.get_fdata()[..., None] * ratings
imgs = new_img_like(data.imgs, data.imgs.get_fdata() + response)

# %%
# Voxels are screened by their correlation with the training ratings, and ridge's
# ``alpha`` is tuned jointly with the number of voxels.
decoder = NestedDecoderRegressor("ridge", mask=data.mask, smoothing_fwhm=4)
decoder.fit(imgs, ratings, groups=data.groups)
print(decoder.results_)
print(decoder.results_.summary().round(3).to_string())

# %%
figure, (left_ax, right_ax) = plt.subplots(
    1, 2, figsize=(10, 4.2), layout="constrained"
)
decoder.plot_heatmap(ax=left_ax)
decoder.plot_predictions(ax=right_ax)
figure.suptitle("Simulated ratings")
decoder.plot_map("pattern")
plt.show()
