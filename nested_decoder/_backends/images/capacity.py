"""Estimate how many networks of one architecture can be trained as one stack."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from nested_decoder._backends.devices import get_free_device_bytes
from nested_decoder._backends.images.stack import NetworkStack

# Initial and best weights, the stack, two Adam moments, gradients and temporaries.
_WEIGHT_COPY_COUNT = 8
# Saved activations, their gradients, and the workspace of a convolution.
_ACTIVATION_COPY_COUNT = 4
# On a CPU, stacking is faster only while the working set fits in the cache.
_CPU_BUDGET_BYTES = 96 * 2**20


def compute_stack_size(network: nn.Module, batch: Tensor) -> int:
    """Return the number of copies of ``network`` that fit in the memory budget.

    The result is 1 if ``network`` draws random numbers or updates running statistics.
    """
    device, activation_bytes = batch.device, 0

    if device.type == "cpu" and any(weight.ndim > 2 for weight in network.parameters()):
        return 1  # stacked convolutions are slower on a CPU than separate ones

    def count_activation_bytes(tensor: Tensor) -> Tensor:
        nonlocal activation_bytes
        activation_bytes += tensor.nbytes
        return tensor

    stack = NetworkStack([network, network], [0, 0], device)
    initial_state = {name: tensor.clone() for name, tensor in stack.state.items()}
    try:
        with torch.autograd.graph.saved_tensors_hooks(
            count_activation_bytes, lambda tensor: tensor
        ):
            inputs = torch.stack([batch, batch]).requires_grad_()
            stack.compute_logits(inputs, stack.state, training=True).sum().backward()
    except RuntimeError:
        return 1
    if not all(
        torch.equal(initial_state[name], stack.state[name]) for name in initial_state
    ):
        return 1
    weight_bytes = sum(tensor.nbytes for tensor in initial_state.values())
    bytes_per_network = (
        _WEIGHT_COPY_COUNT * weight_bytes + _ACTIVATION_COPY_COUNT * activation_bytes
    ) // 2
    budget_bytes = (
        _CPU_BUDGET_BYTES
        if device.type == "cpu"
        else get_free_device_bytes(device) // 2
    )
    return max(1, budget_bytes // bytes_per_network)
