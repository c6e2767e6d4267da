"""The primal and kernel forms of a batch of L2-penalized linear models.

Every L2 solver reduces to weighted ridge regressions, so only this module depends on
the form. A space has M matrices, and each serves R outputs. Coefficients have the shape
(M, R, size), with the intercept first, and decision values (M, R, samples).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from nested_decoder._backends.arrays.base import Array, ArrayOps


class Iterate(NamedTuple):
    """A solver's iterate or search direction, with its decision values."""

    coef: Array
    decision: Array  # on the training samples

    def add_scaled(self, step: Array, direction: Iterate) -> Iterate:
        return Iterate(
            self.coef + step * direction.coef, self.decision + step * direction.decision
        )

    def subtract(self, other: Iterate) -> Iterate:
        return Iterate(self.coef - other.coef, self.decision - other.decision)


class CenteredSystem(NamedTuple):
    """The linear systems of a ridge regression, without the penalty's diagonal."""

    matrices: Array
    rhs: Array
    is_active: Array | None
    # Maps (M, shifts, R, unknowns) solutions to coefficients.
    recover_coefs: Callable[[Array], Array]


class Space(ABC):
    """The operations that the L2 solvers need from either form."""

    is_ill_conditioned = False  # set once conjugate gradients converge too slowly

    def __init__(
        self, ops: ArrayOps, matrices: Array, size: int, penalize_intercept: bool
    ) -> None:
        self.ops, self.matrices, self.size = ops, matrices, size
        self.n_rows = matrices.shape[-1]
        self.penalizes_intercept = penalize_intercept
        self.penalty = ops.make_zeros(size) + 1
        self.penalty[0] = float(penalize_intercept)

    @cached_property
    def fast_matrices(self) -> Array:
        return self.ops.astype(self.matrices, self.ops.fast_dtype)

    def _multiply(self, rows: Array, is_fast: bool, transpose: bool = False) -> Array:
        matrices = self.fast_matrices if is_fast else self.matrices
        products = self.ops.astype(rows, matrices.dtype) @ (
            matrices.mT if transpose else matrices
        )
        return self.ops.astype(products, rows.dtype)

    def _join(self, intercepts: Array, slopes: Array) -> Array:
        return self.ops.xp.concat([intercepts, slopes], axis=-1)

    @abstractmethod
    def make_iterate(self, coef: Array, is_fast: bool = False) -> Iterate: ...

    @abstractmethod
    def backproject(self, values: Array, is_fast: bool = False) -> Array:
        """Return the coefficients of the sum of the samples, weighted by ``values``."""

    @abstractmethod
    def get_dual(self, iterate: Iterate) -> Array:
        """Return what to multiply by a ``coef`` for an inner product of weights."""

    @abstractmethod
    def solve_ridge(self, weights: Array, targets: Array, mask: Array) -> Iterate:
        """Minimize the penalty plus ``sum(weights * (targets - decision)²) / 2``.

        Only the problems in the (M, R) ``mask`` are solved.
        """

    @abstractmethod
    def make_centered_system(self, weights: Array, targets: Array) -> CenteredSystem:
        """Eliminate the unpenalized intercept. ``weights`` is (M, 1, samples)."""


class PrimalSpace(Space):
    """One coefficient per feature; efficient with more samples than features."""

    def __init__(
        self, ops: ArrayOps, designs: Array, *, penalize_intercept: bool
    ) -> None:
        """``designs`` is (M, size, samples), and its first feature is a constant 1."""
        super().__init__(ops, designs, designs.shape[1], penalize_intercept)
        self._build_grams = ops.make_gram_builder(designs)

    def make_iterate(self, coef: Array, is_fast: bool = False) -> Iterate:
        return Iterate(coef, self._multiply(coef, is_fast))

    def backproject(self, values: Array, is_fast: bool = False) -> Array:
        return self._multiply(values, is_fast, transpose=True)

    def get_dual(self, iterate: Iterate) -> Array:
        return iterate.coef

    def solve_ridge(self, weights: Array, targets: Array, mask: Array) -> Iterate:
        ops, hessians = self.ops, self._build_grams(weights, mask)
        if not self.penalizes_intercept:
            hessians[:, 0, 0] -= 1  # cancels the shift below
        rhs = self.backproject(weights * targets)
        coef = ops.xp.zeros_like(rhs)
        shifts = ops.make_zeros(len(hessians), 1) + 1
        coef[mask] = ops.solve_shifted(hessians, shifts, rhs[mask][:, None])[:, 0, 0]
        return self.make_iterate(coef)

    def make_centered_system(self, weights: Array, targets: Array) -> CenteredSystem:
        grams = self._build_grams(weights, weights[..., 0] >= 0)
        total_weights, feature_sums = grams[:, :1, :1], grams[:, 1:, :1]
        target_means = (weights * targets).sum(axis=-1, keepdims=True) / total_weights
        feature_means = feature_sums / total_weights
        return CenteredSystem(
            grams[:, 1:, 1:] - feature_sums * feature_means.mT,
            self.backproject(weights * (targets - target_means))[..., 1:],
            None,
            lambda slopes: self._join(
                target_means[:, None] - slopes @ feature_means[:, None], slopes
            ),
        )


class KernelSpace(Space):
    """One dual coefficient per sample; efficient with more features than samples."""

    def __init__(
        self, ops: ArrayOps, grams: Array, *, penalize_intercept: bool
    ) -> None:
        super().__init__(ops, grams, grams.shape[1] + 1, penalize_intercept)
        self._solve = ops.make_kernel_solver(grams)

    def make_iterate(self, coef: Array, is_fast: bool = False) -> Iterate:
        return Iterate(coef, self._multiply(coef[..., 1:], is_fast) + coef[..., :1])

    def backproject(self, values: Array, is_fast: bool = False) -> Array:
        return self._join(values.sum(axis=-1, keepdims=True), values)

    def get_dual(self, iterate: Iterate) -> Array:
        intercepts = iterate.coef[..., :1]
        return self._join(intercepts, iterate.decision - intercepts)

    def solve_ridge(self, weights: Array, targets: Array, mask: Array) -> Iterate:
        # The solver adds the constant feature. With an unpenalized intercept, the dual
        # coefficients sum to zero, so that only removes the zero eigenvalue of a
        # centered Gram matrix.
        if self.penalizes_intercept:
            dual_coef = self._solve(weights, targets[:, :, None], mask)[:, :, 0]
            return self.make_iterate(self.backproject(dual_coef))
        xp = self.ops.xp
        solution = self._solve(
            weights, xp.stack([xp.ones_like(targets), targets], axis=2), mask
        )
        sums = solution.sum(axis=-1)
        intercepts = sums[..., 1:] / xp.where(mask[..., None], sums[..., :1], 1.0)
        dual_coef = solution[:, :, 1] - solution[:, :, 0] * intercepts
        return self.make_iterate(self._join(intercepts, dual_coef))

    def make_centered_system(self, weights: Array, targets: Array) -> CenteredSystem:
        fractions = weights / weights.sum(axis=-1, keepdims=True)
        roots, target_means = self.ops.xp.sqrt(weights), targets @ fractions.mT
        kernel_means = fractions @ self.matrices
        matrices = self.matrices - kernel_means
        matrices -= (kernel_means - kernel_means @ fractions.mT).mT
        if (roots != weights).any():
            matrices *= roots
            matrices *= roots.mT

        def recover_coefs(solutions: Array) -> Array:
            dual_coefs = roots[:, None] * solutions
            dual_coefs -= fractions[:, None] * dual_coefs.sum(axis=-1, keepdims=True)
            intercepts = target_means[:, None] - dual_coefs @ kernel_means.mT[:, None]
            return self._join(intercepts, dual_coefs)

        rhs = roots * (targets - target_means)
        return CenteredSystem(matrices, rhs, weights[:, 0] > 0, recover_coefs)


def solve_ridge_path(
    space: Space, weights: Array, targets: Array, alphas: Array
) -> Array:
    """Return (M, alphas, R, size) coefficients, with unpenalized intercepts."""
    matrices, rhs, is_active, recover_coefs = space.make_centered_system(
        weights, targets
    )
    return recover_coefs(space.ops.solve_shifted(matrices, alphas, rhs, is_active))
