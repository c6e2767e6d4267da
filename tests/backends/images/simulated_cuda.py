"""A CPU simulation of CUDA graphs, which replays operators and runs no Python."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nested_decoder._backends.images import graphs, training

requires_gpu = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="requires a GPU"
)


def list_tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class SimulatedGraph(TorchDispatchMode):
    """As on CUDA, a capture changes no tensor, and a replay uses the same memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.backups, self.replay_count = [], [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        kwargs = kwargs or {}
        inputs = list_tensors([args, kwargs])
        if operator._schema.is_mutable or "batch_norm" in str(operator):
            self.backups += [(tensor.data, tensor.clone()) for tensor in inputs]
        outputs = operator(*args, **kwargs)
        if not operator.is_view:
            self.calls.append((operator, args, kwargs, list_tensors(outputs)))
        return outputs

    def capture_begin(self, pool, capture_error_mode):
        self.random_state = torch.get_rng_state()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.set_rng_state(self.random_state)
        for tensor, backup in reversed(self.backups):
            tensor.copy_(backup)

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        for operator, args, kwargs, outputs in self.calls:
            values = list_tensors(operator(*args, **kwargs))
            for output, value in zip(outputs, values, strict=True):
                output.data.copy_(value)


def simulate_cuda_graphs(monkeypatch):
    """Make training capture graphs on the CPU, and return the list of those graphs."""
    created_graphs = []

    def create_graph():
        created_graphs.append(SimulatedGraph())
        return created_graphs[-1]

    simulated_torch = Mock()
    simulated_torch.cuda.CUDAGraph = create_graph
    simulated_torch.cuda.device = simulated_torch.cuda.stream = nullcontext
    monkeypatch.setattr(graphs, "torch", simulated_torch)
    monkeypatch.setattr(training, "supports_graphs", lambda device: True)
    return created_graphs
