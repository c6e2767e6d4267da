"""
A searchlight with corrected p-values
=====================================

Find where faces and houses can be told apart, in one slice.

Data: Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject
1, preprocessed by the PyMVPA authors (CC BY-SA 3.0).
"""

# %%
import matplotlib.pyplot as plt

from nested_decoder import NestedSearchLight, load_runs, permutation_test
from nested_decoder.datasets import fetch_haxby_runs, fetch_haxby_slice

haxby = fetch_haxby_runs()
runs = load_runs(
    haxby.slices, haxby.events, conditions=["face", "house"], t_r=haxby.t_r, lag=0
)
searchlight = NestedSearchLight(mask=fetch_haxby_slice().mask, radius=6)
result = permutation_test(
    searchlight, runs.imgs, runs.labels, runs.groups, n_permutations=499
)
print(result)

# %%
# The maximum statistic supports a claim about each sphere. Cluster mass is often more
# sensitive, but supports a claim only about a cluster as a whole.
figure, axes = plt.subplots(3, 1, figsize=(6, 9))
for kind, ax in zip(["scores", "pvalue", "cluster_pvalue"], axes, strict=True):
    result.plot_map(kind, ax=ax)
plt.show()
print(result.cluster_table.head().round(3).to_string())
