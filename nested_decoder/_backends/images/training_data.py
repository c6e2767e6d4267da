"""The training set, early-stopping set and batch order of one network."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from nested_decoder._backends.protocol import TrainingSet

_VALIDATION_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class TrainingData:
    train: TrainingSet  # each row is used in all n_views views
    validation: TrainingSet  # for early stopping only; not augmented
    class_weights: np.ndarray
    n_views: int
    seed: int

    def count_steps_per_epoch(self, batch_size: int) -> int:
        return -(-len(self.train.rows) * self.n_views // batch_size)

    def make_batches(self, epoch: int, batch_size: int) -> np.ndarray:
        """Return (row, view, label) triples, of shape (n_steps, batch_size, 3).

        The last batch wraps around to the first samples, so that all sizes are equal.
        """
        n_rows = len(self.train.rows)
        order = np.random.default_rng([self.seed, epoch]).permutation(
            n_rows * self.n_views
        )
        order = np.resize(order, (self.count_steps_per_epoch(batch_size), batch_size))
        views, indices = np.divmod(order, n_rows)
        return np.stack(
            [self.train.rows[indices], views, self.train.labels[indices]], -1
        )


def make_training_data(
    train: TrainingSet,
    original_rows: np.ndarray,
    classes: np.ndarray,
    class_weight: object,
    n_views: int,
    random_state: int,
) -> TrainingData:
    """Split off a quarter of each class, with its duplicates, for early stopping.

    The seed is derived from ``train.rows``, so that a fit does not depend on the other
    networks in its stack.
    """
    seed = zlib.crc32(train.rows.astype(np.int64).tobytes(), random_state)
    rng, originals = np.random.default_rng(seed), original_rows[train.rows]
    validation_originals = []
    for label in range(len(classes)):
        class_originals = np.unique(originals[train.labels == label])
        validation_count = max(
            round(len(class_originals) * _VALIDATION_FRACTION), len(class_originals) > 1
        )
        validation_originals += list(
            rng.permutation(class_originals)[:validation_count]
        )
    is_validation = np.isin(originals, validation_originals)
    training_set, validation_set = (
        TrainingSet(train.rows[mask], train.labels[mask])
        for mask in (~is_validation, is_validation)
    )
    if not is_validation.any() or len(np.unique(training_set.labels)) < len(classes):
        raise ValueError(
            f"A training set of {len(train.rows)} images is too small to split off a "
            "validation set for early stopping."
        )
    class_weights = compute_class_weight(
        class_weight, classes=classes, y=classes[training_set.labels]
    )
    return TrainingData(training_set, validation_set, class_weights, n_views, seed)
