"""The PyTorch primitives, which process a whole batch in each call.

Everything is computed in float64, so TF32 and autocast cannot change a result.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from nested_decoder._backends.arrays.base import ArrayOps, KernelSolver
from nested_decoder._backends.devices import choose_device, get_free_device_bytes
from nested_decoder._utils.slices import make_slices

# Leaves room for temporaries, which take a few times the size of a batch's arrays.
_BATCH_MEMORY_FRACTION = 0.1
_MAX_BLOCK_ELEMENTS = 2**27


class TorchOps(ArrayOps):
    xp, fast_dtype = array_api_compat.torch, torch.float64

    def __init__(self, device: Any) -> None:
        self.device = choose_device(device)
        if self.device.type in ("mps", "meta"):
            raise ValueError(
                f"device={device!r} cannot compute in float64, which linear models "
                "require. Use 'cpu' or a CUDA device."
            )
        self._batch_bytes = int(
            _BATCH_MEMORY_FRACTION * get_free_device_bytes(self.device)
        )

    def asarray(self, values: Any, dtype: Any = None) -> Tensor:
        # PyTorch warns about the read-only arrays of workers; they are never written.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return torch.as_tensor(values, dtype=dtype, device=self.device)

    def to_numpy(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def get_block_elements(self) -> int:
        return min(_MAX_BLOCK_ELEMENTS, self._batch_bytes // 8 + 1)

    def get_batch_bytes(self) -> int:
        return self._batch_bytes

    def as_operator(self, matrix: sparse.csr_array) -> Tensor:
        return self.asarray(matrix.toarray())

    def take(self, array: Tensor, indices: Tensor, axis: int) -> Tensor:
        return array[indices] if axis == 0 else array[..., indices]

    def expit(self, values: Tensor) -> Tensor:
        return torch.sigmoid(values)

    def rank_features(self, relevance: Tensor, feature_counts: Sequence[int]) -> Tensor:
        order = torch.argsort(relevance, dim=-1, descending=True, stable=True)
        return order[:, : feature_counts[-1]]

    def solve_shifted(
        self,
        matrices: Tensor,
        shifts: Tensor,
        rhs: Tensor,
        is_active: Tensor | None = None,
    ) -> Tensor:
        if is_active is not None:
            matrices = matrices * (is_active[:, None] & is_active[..., None])
            rhs = rhs * is_active[:, None]
        indices = torch.arange(len(matrices), device=self.device)
        indices = indices.repeat_interleave(shifts.shape[1])
        solutions = self._solve(matrices, indices, shifts.reshape(-1, 1), rhs[indices])
        return solutions.reshape(*shifts.shape, *rhs.shape[1:])

    def make_kernel_solver(self, grams: Tensor) -> KernelSolver:
        matrices = grams + 1

        def solve(weights: Tensor, rhs: Tensor, mask: Tensor) -> Tensor:
            # Scaling by the roots of the weights keeps the system finite at weight 0.
            roots = weights[mask].sqrt()[:, None]
            solutions = rhs.new_zeros(rhs.shape)
            solutions[mask] = roots * self._solve(
                matrices,
                mask.nonzero()[:, 0],
                roots.new_ones(len(roots), 1),
                roots * rhs[mask],
                roots,
            )
            return solutions

        return solve

    def _solve(
        self,
        matrices: Tensor,
        indices: Tensor,
        shifts: Tensor,
        rhs: Tensor,
        scales: Tensor | None = None,
    ) -> Tensor:
        """Solve ``matrices[indices]``, after scaling them and shifting the diagonal."""
        solutions = []
        batch_size = max(1, self.get_block_elements() // matrices[0].numel())
        for batch in make_slices(0, len(indices), batch_size):
            systems, columns = matrices[indices[batch]], rhs[batch].mT
            if scales is not None:
                systems.mul_(scales[batch]).mul_(scales[batch].mT)
            systems.diagonal(dim1=-2, dim2=-1).add_(shifts[batch])
            factors, error_codes = torch.linalg.cholesky_ex(systems)
            solution = torch.linalg.solve_triangular(
                factors.mT,
                torch.linalg.solve_triangular(factors, columns, upper=False),
                upper=True,
            )
            if (is_singular := error_codes != 0).any():
                inverses = torch.linalg.pinv(systems[is_singular], hermitian=True)
                solution[is_singular] = inverses @ columns[is_singular]
            solutions.append(solution.mT)
        return torch.cat(solutions)
