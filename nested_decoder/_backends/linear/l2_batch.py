"""Fit the candidates of jobs that differ only in their labels, with an L2 penalty."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nested_decoder._backends.arrays.base import Array
from nested_decoder._backends.linear.feature_reader import RankedFeatures
from nested_decoder._backends.linear.gram import IncrementalGram
from nested_decoder._backends.linear.paths import (
    PathFamily,
    Solutions,
    list_feature_counts,
)
from nested_decoder._backends.linear.problem import LinearProblem, count_outputs
from nested_decoder._backends.linear.spaces import KernelSpace, PrimalSpace, Space
from nested_decoder._backends.protocol import Weights
from nested_decoder._utils.slices import make_slices

# Up to this many rows, calls cost more than arithmetic, so feature counts are batched.
_MAX_BATCHED_COUNT_ROWS = 300
# With more test rows, their kernel costs more than a second pass over the features.
_MAX_TEST_KERNEL_ROWS = 256

# Maps a space, its feature counts, a family and the (M, costs) costs to coefficients
# and convergence flags. The space has one matrix per feature count and, within it, job.
PathSolver = Callable[
    [Space, list[int], PathFamily, np.ndarray], tuple[Array, np.ndarray]
]


class _Path(NamedTuple):
    n_features: int
    indices: list[int]  # of the candidates
    coefs: Array  # (jobs, candidates * outputs, 1 + features or rows)


def get_count_batch_size(n_rows: int, feature_counts: Sequence[int]) -> int:
    """Return the number of feature counts whose matrices are in memory together."""
    return len(feature_counts) if n_rows <= _MAX_BATCHED_COUNT_ROWS else 1


class L2Batch:
    """Selects the primal or the kernel form for each feature count, and predicts."""

    def __init__(
        self,
        features: RankedFeatures,
        problem: LinearProblem,
        classes: np.ndarray,
        families: list[PathFamily],
        *,
        is_standardized: bool,
    ) -> None:
        self._features, self._ops = features, features.ops
        self._problem, self._families = problem, families
        self._is_standardized = is_standardized
        self._float32_starts: set[int] = set()
        self._n_outputs = count_outputs(classes)
        # For a multiclass hinge loss, kernel systems have at most half of the samples.
        is_multiclass_hinge = problem.loss == "squared_hinge" and len(classes) > 2
        self._min_kernel_features = features.n_train / (1 + is_multiclass_hinge)

    def solve(self, solve_paths: PathSolver, keep_models: bool) -> list[Solutions]:
        ops, features = self._ops, self._features
        n_candidates = sum(
            len(path) for f in self._families for path in f.paths.values()
        )
        shape = features.job_count, n_candidates
        self._decision = ops.make_zeros(*shape, self._n_outputs, features.n_test)
        converged, paths, unpredicted = np.empty(shape, dtype=bool), [], []
        for counts, space, test_designs in self._iter_spaces():
            for family in self._families:
                if family.paths.keys().isdisjoint(counts):
                    continue
                costs = np.repeat(
                    _stack_costs(family, counts), features.job_count, axis=0
                )
                coefs, has_converged = solve_paths(space, counts, family, costs)
                for position, count in enumerate(counts):
                    if indices := [index for _, index in family.paths.get(count, ())]:
                        jobs = slice(position * shape[0], (position + 1) * shape[0])
                        converged[:, indices] = has_converged[jobs, : len(indices)]
                        coef = coefs[jobs, : len(indices)].reshape(
                            shape[0], -1, space.size
                        )
                        paths.append(path := _Path(count, indices, coef))
                        if test_designs is None:
                            unpredicted.append(path)
                        else:
                            self._add_decision(
                                path.indices,
                                coef[..., :1] + coef[..., 1:] @ test_designs[jobs],
                            )
            del space, test_designs  # frees their memory for the next ones
        for path in unpredicted:
            self._add_decision(path.indices, path.coefs[..., :1])
        for active_paths, slopes, test_block in self._iter_kernel_slopes(
            unpredicted, self._float32_starts
        ):
            indices = [index for path in active_paths for index in path.indices]
            self._add_decision(indices, slopes @ test_block)
        decision = ops.to_numpy(self._decision).swapaxes(2, 3)
        weights = self._compute_weights(paths) if keep_models else [[]] * shape[0]
        return list(map(Solutions, decision, converged, weights))

    def _add_decision(self, indices: list[int], values: Array) -> None:
        shape = len(values), len(indices), self._n_outputs, values.shape[2]
        self._decision[:, indices] += values.reshape(shape)

    def _iter_spaces(self) -> Iterator[tuple[list[int], Space, Array | None]]:
        """Yield feature counts, their space, and its slopes' factors for test rows."""
        ops, features, counts = (
            self._ops,
            self._features,
            list_feature_counts(self._families),
        )
        penalize_intercept, n_train = (
            self._problem.penalizes_intercept,
            features.n_train,
        )
        step = get_count_batch_size(n_train, counts)
        primal_counts = [count for count in counts if count < self._min_kernel_features]
        if primal_counts:
            designs = features.read_designs(primal_counts[-1])
            for count_slice in make_slices(0, len(primal_counts), step):
                batch = primal_counts[count_slice]
                train, test = (self._stack_designs(design, batch) for design in designs)
                yield (
                    batch,
                    PrimalSpace(ops, train, penalize_intercept=penalize_intercept),
                    test[:, 1:],
                )
            del designs, train, test
        if kernel_counts := counts[len(primal_counts) :]:
            includes_test = features.n_test <= _MAX_TEST_KERNEL_ROWS
            gram = IncrementalGram(
                features,
                is_standardized=self._is_standardized,
                includes_test=includes_test,
            )
            self._float32_starts = gram.float32_starts
            for count_slice in make_slices(0, len(kernel_counts), step):
                batch = kernel_counts[count_slice]
                # 1 * copies the products, which the next extension changes in place.
                products = (
                    gram.extend_features(batch[0])
                    if len(batch) == 1
                    else ops.xp.concat(
                        [1 * gram.extend_features(count) for count in batch]
                    )
                )
                yield (
                    batch,
                    KernelSpace(
                        ops,
                        products[:, :n_train],
                        penalize_intercept=penalize_intercept,
                    ),
                    products[:, n_train:].mT if includes_test else None,
                )

    def _stack_designs(self, design: Array, counts: list[int]) -> Array:
        """Stack one design per count, in which the later features are zero."""
        design = design[:, : 1 + counts[-1]]
        if len(counts) == 1:
            return design
        masks = self._ops.asarray(
            np.arange(1 + counts[-1]) <= np.array(counts)[:, None]
        )
        return (design * masks[:, None, :, None]).reshape(
            len(counts) * len(design), *design.shape[1:]
        )

    def _iter_kernel_slopes(
        self, paths: list[_Path], float32_starts: Collection[int] = ()
    ) -> Iterator[tuple[list[_Path], Array, Array]]:
        """Convert dual coefficients to slopes, in one pass over the features.

        For each block of features, yields the paths that use it, their stacked slopes,
        and its values in the test rows.
        """
        start = 0
        for stop in sorted({path.n_features for path in paths}):
            paths = [path for path in paths if path.n_features >= stop]
            dual_coefs = self._ops.xp.concat(
                [path.coefs[..., 1:] for path in paths], axis=1
            )
            if start in float32_starts:
                dual_coefs = self._ops.astype(dual_coefs, np.float32)
            for ranks in self._features.make_blocks(start, stop):
                train_block, test_block = self._features.read(ranks, dual_coefs.dtype)
                yield paths, dual_coefs @ train_block.mT, test_block
            start = stop

    def _compute_weights(self, paths: list[_Path]) -> list[list[Weights]]:
        """Return each job's weights of the input columns, in candidate order."""
        ops, weights = self._ops, {}
        for path in paths:
            slopes = path.coefs[..., 1 : 1 + path.n_features]
            if path.n_features >= self._min_kernel_features:
                slopes = ops.xp.concat(
                    [block for _, block, _ in self._iter_kernel_slopes([path])], axis=2
                )
            for job_index, (coef, intercept) in enumerate(
                zip(ops.to_numpy(slopes), ops.to_numpy(path.coefs[..., 0]), strict=True)
            ):
                transform = self._features.get_transform(job_index)[: path.n_features]
                for position, index in enumerate(path.indices):
                    outputs = slice(
                        position * self._n_outputs, (position + 1) * self._n_outputs
                    )
                    weights[job_index, index] = transform.unscale_weights(
                        coef[outputs], intercept[outputs]
                    )
        job_count, n_candidates = self._decision.shape[:2]
        return [
            [weights[job, index] for index in range(n_candidates)]
            for job in range(job_count)
        ]


def _stack_costs(family: PathFamily, counts: list[int]) -> np.ndarray:
    """Return one row of costs per count. Shorter paths repeat their last cost."""
    paths = [family.paths[count] for count in counts if count in family.paths]
    rows = [[cost for cost, _ in family.paths.get(count, paths[0])] for count in counts]
    length = max(map(len, rows))
    return np.array([row + row[-1:] * (length - len(row)) for row in rows])
