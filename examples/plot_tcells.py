"""
Comparing classifiers on new donors
===================================

Classify T cells as activated or quiescent, and compare classifiers on donors outside
their training set. This example requires the extra ``images``, downloads two pretrained
networks (130 MB), and takes about two minutes on a CPU.

Data: Wang, Walsh, Skala and Gitter, Journal of Biophotonics (2020), who also labeled
the cells.
"""

# %%
# Load the crops
# --------------
# The files match ``root/donor/class/*.png``. The study's quality filter drops crops
# that contain no cell.
import matplotlib.pyplot as plt

from nested_decoder import NestedImageClassifier, compare, load_cell_images
from nested_decoder.datasets import fetch_tcells

cells = load_cell_images(fetch_tcells().root, quality_filter=True)
print(cells)

# %%
# Compare on identical splits
# ---------------------------
# The outer folds leave out one of five donors, and the inner folds one of the other
# four. Donor 4 is held out to score only the best model. "mlp", "lenet", "pretrained"
# and "finetuned" can be added to the list; without a GPU, they take half an hour.
models = ["frequency", "logistic_size_intensity", "logistic_features", "embedding"]
comparison = compare(
    # canvas_size is the size of the largest crop that passes the quality filter.
    {model: NestedImageClassifier(model, canvas_size=82) for model in models},
    cells.images,
    cells.labels,
    cells.groups,
    holdout_groups=["donor_4"],
    pos_label="activated",
)
print(comparison)

# %%
# Scores vary between donors, so inspect the score of each donor as well as the mean.
print(comparison.table.loc[comparison.winner].round(3).to_string())

figure, (left_ax, right_ax) = plt.subplots(
    1, 2, figsize=(10, 4.6), layout="constrained"
)
comparison.plot_roc_curves(ax=left_ax)
comparison.plot_pr_curves(ax=right_ax)

# %%
# Inspect the cells
# -----------------
# High-confidence errors often indicate incorrect labels or low-quality crops.
best_classifier = comparison.estimators[comparison.winner]
best_classifier.plot_gallery(cells.images)
plt.show()

# %%
# ``best_classifier.predict(new_images)`` classifies new crops.
# ``best_classifier.save(directory)`` saves the model, and
# ``NestedImageClassifier.load(directory)`` restores it.
