"""The classification losses, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nested_decoder._backends.arrays.base import Array, ArrayOps

_MIN_CURVATURE = 1e-15


def compute_squared_hinge_derivatives(
    ops: ArrayOps, margins: Array
) -> tuple[Array, Array]:
    curvature = 2 * ops.astype(margins < 1, margins.dtype)
    return curvature * (margins - 1), curvature


def compute_logistic_derivatives(ops: ArrayOps, margins: Array) -> tuple[Array, Array]:
    error_probability = ops.expit(-margins)
    return -error_probability, error_probability * (
        1 - error_probability
    ) + _MIN_CURVATURE


# Each maps margins to the first and second derivatives of its loss.
MARGIN_LOSSES: dict[str, Callable[[ArrayOps, Array], tuple[Array, Array]]] = {
    "squared_hinge": compute_squared_hinge_derivatives,
    "logistic": compute_logistic_derivatives,
}


class Derivatives(NamedTuple):
    """The derivatives of a weighted loss with respect to the decision values."""

    gradient: Array
    # The Hessian is diag(curvature), minus curvature x probabilities if those are set.
    curvature: Array
    probabilities: Array | None = None

    def multiply_hessian(self, changes: Array) -> Array:
        if self.probabilities is None:
            return self.curvature * changes
        mean_changes = (self.probabilities * changes).sum(axis=1, keepdims=True)
        return self.curvature * (changes - mean_changes)


@dataclass(frozen=True)
class Loss:
    """A loss of (matrices, outputs, samples) decision values."""

    ops: ArrayOps
    name: str  # a key of MARGIN_LOSSES, or "multinomial"
    signs: Array  # 1 for the samples of an output's class, and -1 for the others
    weights: Array

    @property
    def is_coupled(self) -> bool:
        """Whether the outputs form one problem, instead of one each."""
        return self.name == "multinomial"

    def compute_derivatives(self, decision: Array) -> Derivatives:
        if not self.is_coupled:
            gradient, curvature = MARGIN_LOSSES[self.name](
                self.ops, self.signs * decision
            )
            return Derivatives(
                self.weights * self.signs * gradient, self.weights * curvature
            )
        xp = self.ops.xp
        probabilities = xp.exp(decision - xp.max(decision, axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        gradient = self.weights * (probabilities - (self.signs + 1) / 2)
        return Derivatives(gradient, self.weights * probabilities, probabilities)

    def dot(self, first: Array, second: Array) -> Array:
        """Return one inner product per problem, in a shape that broadcasts."""
        products = self.ops.xp.vecdot(first, second)[..., None]
        return products.sum(axis=1, keepdims=True) if self.is_coupled else products
