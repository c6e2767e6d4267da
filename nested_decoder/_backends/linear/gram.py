"""Gram matrices of nested feature sets, each computed by updating the previous one."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import lapack

from nested_decoder._backends.arrays.base import Array
from nested_decoder._backends.features import FEATURE_BLOCK_SIZE
from nested_decoder._backends.linear.feature_reader import RankedFeatures

# The error of a float32 product is about 1e-7 of its norm. That is negligible if no
# eigenvalue is below this fraction of the norm.
_MIN_RELATIVE_EIGENVALUE = 1e-4


class IncrementalGram:
    """Inner products of the training rows with themselves and with the test rows."""

    def __init__(
        self, features: RankedFeatures, *, is_standardized: bool, includes_test: bool
    ) -> None:
        self._features, self._ops, n_train = features, features.ops, features.n_train
        allows_float32 = is_standardized and self._ops.fast_dtype is np.float32
        # With fewer features, the Gram matrix is too ill-conditioned for float32.
        self._min_float32_features = 2 * n_train if allows_float32 else np.inf
        self._n_features = 0
        self.float32_starts: set[int] = (
            set()
        )  # of the updates that were safe in float32
        n_rows = n_train + includes_test * features.n_test
        self._products = self._ops.make_zeros(features.job_count, n_rows, n_train)

    def extend_features(self, n_features: int) -> Array:
        """Return the (jobs, rows, training rows) products of ``n_features`` features.

        The next call overwrites the result.
        """
        start, n_train = self._n_features, self._features.n_train
        self._n_features = n_features
        if n_features >= self._min_float32_features and n_features - start >= n_train:
            update = np.zeros_like(self._products, np.float32)
            self._add_products(update, start, np.float32)
            if all(
                map(_is_float32_safe, self._products[:, :n_train], update[:, :n_train])
            ):
                self._products += update
                _center_kernels(self._products, n_train)
                self.float32_starts.add(start)
                return self._products
            self._min_float32_features = 8 * n_features
        self._add_products(self._products, start, self._ops.xp.float64)
        return self._products

    def _add_products(self, products: Array, start: int, dtype: Any) -> None:
        n_train = self._features.n_train
        includes_test = products.shape[1] > n_train
        # Each block costs a few passes over the products, so its size must grow too.
        min_size = max(
            n_train // (1 if dtype is np.float32 else 2),
            min(4 * n_train, FEATURE_BLOCK_SIZE),
        )
        for ranks in self._features.make_blocks(start, self._n_features, min_size):
            train_block, test_block = self._features.read(ranks, dtype, includes_test)
            products[:, :n_train] += train_block.mT @ train_block
            if includes_test:
                products[:, n_train:] += test_block.mT @ train_block
            del train_block, test_block  # frees their memory for the next ones


def _center_kernels(products: np.ndarray, n_train: int) -> None:
    """Remove, in place, the offset caused by rounding the feature means to float32.

    In float32, this would leave the Gram matrix too asymmetric for the solvers.
    """
    products -= products[:, :n_train].mean(axis=1, keepdims=True)
    products -= products.mean(axis=2, keepdims=True)


def _is_float32_safe(gram: np.ndarray, float32_update: np.ndarray) -> bool:
    min_eigenvalue = _MIN_RELATIVE_EIGENVALUE * np.linalg.norm(float32_update)
    # Centering creates a zero eigenvalue, which adding a constant makes positive.
    shifted = np.add(gram, float32_update, dtype=np.float32, order="C")
    shifted += np.float32(min_eigenvalue)
    shifted.flat[:: len(gram) + 1] -= min_eigenvalue
    return bool(lapack.spotrf(shifted.T, lower=True, overwrite_a=True)[1] == 0)
