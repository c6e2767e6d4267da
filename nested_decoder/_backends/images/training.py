"""Train a stack of networks, with separate data and early stopping per network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from nested_decoder._backends.images.graphs import (
    StepRunner,
    is_capturable,
    supports_graphs,
)
from nested_decoder._backends.images.stack import (
    NetworkStack,
    StateDict,
    compute_weighted_losses,
)
from nested_decoder._backends.images.training_data import TrainingData
from nested_decoder._backends.images.views import ViewStore

_VALIDATION_BATCH_SIZE = 64


@dataclass(eq=False)
class TrainingState:
    network: nn.Module  # has the weights of best_epoch after training
    data: TrainingData
    learning_rate: float
    patience: int
    max_epochs: int
    epoch: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf

    @property
    def has_converged(self) -> bool:
        return self.epoch - self.best_epoch >= self.patience

    @property
    def is_finished(self) -> bool:
        return self.has_converged or self.epoch >= self.max_epochs


def train_network_stack(
    states: Sequence[TrainingState],
    store: ViewStore,
    batch_size: int,
    device: torch.device,
) -> None:
    """Train the networks of ``states`` in place, with synchronous optimizer steps.

    Epoch lengths may differ between networks. A finished network is removed from the
    stack.
    """
    active = sorted(states, key=lambda state: state.learning_rate)
    stack = NetworkStack(
        [state.network for state in active],
        [state.learning_rate for state in active],
        device,
    )
    best_weights = {
        state: _copy_weights(stack, index) for index, state in enumerate(active)
    }
    pending_batches = {
        state: state.data.make_batches(0, batch_size) for state in active
    }
    # A graph cannot contain the transfers of a store that streams from the host.
    use_graph = supports_graphs(store.storage_device) and all(
        is_capturable(state.network) for state in active
    )
    runner = None
    while active:
        n_steps = min(len(pending_batches[state]) for state in active)
        batches = np.stack(
            [pending_batches[state][:n_steps] for state in active], axis=1
        )
        if runner is None:
            batch_buffer = torch.empty(
                batches.shape[1:], dtype=torch.int64, device=store.storage_device
            )
            class_weights = _stack_class_weights(active, device)
            step = partial(_train_step, stack, store, batch_buffer, class_weights)
            runner = StepRunner(step, device, use_graph)
        for batch in torch.as_tensor(batches, device=store.storage_device):
            batch_buffer.copy_(batch)
            runner.run_step()
        pending_batches = {state: pending_batches[state][n_steps:] for state in active}

        epoch_end_indices = [
            index
            for index, state in enumerate(active)
            if not len(pending_batches[state])
        ]
        losses = _compute_validation_losses(stack, active, epoch_end_indices, store)
        for index, loss in zip(epoch_end_indices, losses, strict=True):
            state = active[index]
            state.epoch += 1
            if loss < state.best_loss:
                state.best_loss, state.best_epoch = loss, state.epoch
                best_weights[state] = _copy_weights(stack, index)
            pending_batches[state] = state.data.make_batches(state.epoch, batch_size)
        unfinished_indices = [
            index for index, state in enumerate(active) if not state.is_finished
        ]
        if len(unfinished_indices) < len(active):
            # The stack gets new tensors, which need a new graph.
            use_graph, runner = runner.use_graph, None
            stack.select_networks(unfinished_indices)
            active = [active[index] for index in unfinished_indices]

    for state in states:
        network, weights = state.network.to(device).eval(), best_weights.pop(state)
        with torch.no_grad():
            for name, tensor in (*network.named_parameters(), *network.named_buffers()):
                tensor.copy_(weights[name])


def _train_step(
    stack: NetworkStack, store: ViewStore, batch: Tensor, class_weights: Tensor
) -> None:
    """Train on ``batch``, which has a (row, view, label) per network and sample."""
    rows, views, labels = batch.unbind(-1)
    labels = labels.to(class_weights.device)
    stack.train_batch(store.get_batch(rows, views), labels, class_weights)


def _copy_weights(stack: NetworkStack, index: int) -> StateDict:
    return {name: tensor[index].clone() for name, tensor in stack.state.items()}


def _stack_class_weights(
    states: Sequence[TrainingState], device: torch.device
) -> Tensor:
    weights = np.array([state.data.class_weights for state in states], np.float32)
    return torch.as_tensor(weights, device=device)


@torch.no_grad()
def _compute_validation_losses(
    stack: NetworkStack,
    active: list[TrainingState],
    indices: list[int],
    store: ViewStore,
) -> list[float]:
    states = [active[index] for index in indices]
    weights = stack.state
    if len(indices) < len(active):
        weights = {name: tensor[indices] for name, tensor in weights.items()}
    device = next(iter(weights.values())).device
    sizes = np.array([len(state.data.validation.rows) for state in states])
    # Pad shorter sets by repetition; the padding is excluded from the mean loss.
    padded = [
        [np.resize(array, sizes.max()) for array in state.data.validation]
        for state in states
    ]
    rows, labels = torch.as_tensor(
        np.array(padded), device=store.storage_device
    ).unbind(1)
    logits = [
        stack.compute_logits(
            store.get_batch(batch_rows, torch.zeros_like(batch_rows)),
            weights,
            training=False,
        )
        for batch_rows in rows.split(_VALIDATION_BATCH_SIZE, dim=1)
    ]
    losses = compute_weighted_losses(
        torch.cat(logits, dim=1),
        labels.to(device),
        _stack_class_weights(states, device),
    )
    return [
        float(network_losses[:size].mean())
        for network_losses, size in zip(losses.cpu(), sizes, strict=True)
    ]
