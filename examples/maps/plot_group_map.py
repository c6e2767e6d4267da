"""
A group map
===========

Combine several searchlights into one map with corrected p-values. The public data have
one subject, so three sets of four runs stand in for three subjects.

Data: Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini, Science 293 (2001), subject
1, preprocessed by the PyMVPA authors (CC BY-SA 3.0).
"""

# %%
import matplotlib.pyplot as plt

from nested_decoder import NestedSearchLight, fit_cohort, load_runs
from nested_decoder.datasets import fetch_haxby_runs, fetch_haxby_slice

haxby = fetch_haxby_runs()
subjects = {}
for start in (0, 4, 8):
    runs = load_runs(
        haxby.slices[start : start + 4],
        haxby.events[start : start + 4],
        conditions=["face", "house", "scrambledpix"],
        t_r=haxby.t_r,
        lag=0,
    )
    name = f"runs {start + 1} to {start + 4}"
    subjects[name] = {"X": runs.imgs, "y": runs.labels, "groups": runs.groups}

searchlight = NestedSearchLight(mask=fetch_haxby_slice().mask, radius=6)
cohort = fit_cohort(searchlight, subjects, n_permutations=100)

# %%
# Each null map is the mean of one permutation map per subject.
result = cohort.compute_group_map()
print(result)
result.plot_map("pvalue")
plt.show()
