"""
Cross-decoding from one hand to the other
=========================================

Train on the fingers of one hand, and test on the same fingers of the other hand.

Data: the Diedrichsen lab (Diedrichsen et al., 2013; MIT license).
"""

# %%
import matplotlib.pyplot as plt

from nested_decoder import NestedSearchCV, permutation_test
from nested_decoder.datasets import fetch_finger_hands

recording = fetch_finger_hands().recordings[0]
fingers = (recording.labels - 1) % 5 + 1
is_first_hand = recording.labels <= 5

# %%
# A class has the same label on both sides. No run is on both sides of a fold.
result = permutation_test(
    NestedSearchCV(scoring="accuracy", standardize="group"),
    recording.X,
    fingers,
    recording.groups,
    train_samples=is_first_hand,
    test_samples=~is_first_hand,
    n_permutations=99,
)
print(result)
result.plot()
plt.show()
print(result.methods())
