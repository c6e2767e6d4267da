"""The Lanczos solver for large ridge problems, compared with direct solvers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from nested_decoder._backends.arrays import numpy_ops
from nested_decoder._backends.arrays.lanczos import solve_shifted_systems
from nested_decoder._backends.linear.spaces import (
    KernelSpace,
    PrimalSpace,
    solve_ridge_path,
)

ALPHAS = [1e5, 1e3, 10, 0.1]


@pytest.mark.parametrize("shape", [(2400, 720), (720, 730), (720, 3000)])
@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("decay", [0, 0.7])
def test_solve_ridge_path_matches_sklearn(shape, n_outputs, decay, monkeypatch):
    rng = np.random.default_rng(0)
    X = 0.1 + rng.normal(size=shape) * np.arange(1.0, shape[1] + 1) ** -decay
    targets = np.eye(3)[rng.integers(3, size=len(X))][:, :n_outputs]
    weights, is_wide = rng.uniform(0.5, 2, len(X)), shape[1] > shape[0]
    matrix = X @ X.T if is_wide else np.vstack([np.ones(len(X)), X.T])
    space = (KernelSpace if is_wide else PrimalSpace)(
        numpy_ops.NUMPY_OPS, matrix[None], penalize_intercept=False
    )
    factorizations, solve = [], numpy_ops.solve_positive_definite
    monkeypatch.setattr(
        numpy_ops,
        "solve_positive_definite",
        lambda *args: factorizations.append(1) or solve(*args),
    )
    (coefs,) = solve_ridge_path(
        space, weights[None, None], targets.T[None], np.array([ALPHAS])
    )
    assert len(factorizations) < len(ALPHAS)
    X_test = rng.normal(size=(20, shape[1]))
    for alpha, coef in zip(ALPHAS, coefs, strict=True):
        expected = Ridge(alpha).fit(X, targets, weights).predict(X_test).reshape(20, -1)
        actual = (X_test @ X.T if is_wide else X_test) @ coef.T[1:] + coef.T[0]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@given(
    rank=st.sampled_from([1, 5, 100, 400]),
    n_rhs=st.integers(1, 4),
    log_condition=st.sampled_from([0, 2, 6]),
    scale=st.sampled_from([0, 1e-6, 1, 1e6]),
    seed=st.integers(0, 1000),
)
def test_solve_shifted_systems_returns_only_accurate_solutions(
    rank, n_rhs, log_condition, scale, seed
):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(200, rank)) * np.logspace(0, -log_condition, rank)
    matrix, rhs = factor @ factor.T, scale * rng.normal(size=(200, n_rhs))
    rhs[:, -1] = rhs[:, 0]
    solutions = solve_shifted_systems(matrix, rhs, [1e7, *ALPHAS])
    assert 1e7 in solutions
    for shift, actual in solutions.items():
        expected = np.linalg.solve(matrix + shift * np.eye(200), rhs)
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())
