"""
Controlling for a motion confound
=================================

This simulated experiment has no neural signal, but motion is larger in one condition
and affects every voxel.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from nilearn.masking import apply_mask, unmask

from nested_decoder import NestedDecoder
from nested_decoder.datasets import simulate_fmri

data = simulate_fmri(effect=0)
rng = np.random.default_rng(1)
motion = 1.5 * (data.labels == "face") + rng.normal(size=len(data.labels))
X = apply_mask(data.imgs, data.mask)
X += np.outer(motion, rng.normal(0, 3, X.shape[1]))
imgs = unmask(X, data.mask)

# %%
# Without ``confounds``, the decoder scores above chance.
decoder = NestedDecoder(mask=data.mask).fit(imgs, data.labels, data.groups)
print(decoder.results_)

# %%
# ``confounds`` are regressed out within the folds. Regressing them out of all the data
# beforehand would bias the score below chance. The results also report the score of a
# model that uses only the confounds.
deconfounded_decoder = NestedDecoder(mask=data.mask).fit(
    imgs, data.labels, data.groups, confounds=pd.DataFrame({"motion": motion})
)
print(deconfounded_decoder.results_)

figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
decoder.plot_test_scores(ax=axes[0]).set_title("Simulated: motion ignored")
deconfounded_decoder.plot_test_scores(ax=axes[1]).set_title(
    "Simulated: motion regressed out"
)
plt.show()
