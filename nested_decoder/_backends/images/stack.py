"""Vectorized training of many networks of one architecture."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.optim.adam import adam

StateDict = dict[str, Tensor]


class NetworkStack:
    """Networks with separate weights, Adam states and learning rates.

    The first axis of every tensor indexes the networks.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        learning_rates: Sequence[float],
        device: torch.device,
    ) -> None:
        self._template = networks[0].to(device)
        self._learning_rates = list(learning_rates)
        self._trainable_names = [
            name
            for name, parameter in self._template.named_parameters()
            if parameter.requires_grad
        ]
        states = [
            dict(network.named_parameters()) | dict(network.named_buffers())
            for network in networks
        ]
        self.state = {
            name: torch.stack(
                [state[name].detach().to(device) for state in states]
            ).contiguous()
            for name in states[0]
        }
        self._first_moments, self._second_moments = (
            {name: torch.zeros_like(self.state[name]) for name in self._trainable_names}
            for _ in range(2)
        )
        # A tensor, so that the replay of a CUDA graph increments it.
        self._n_steps = torch.zeros((), dtype=torch.float32, device=device)

    def compute_logits(
        self, inputs: Tensor, state: StateDict, *, training: bool
    ) -> Tensor:
        """Map (n_networks, batch_size, ...) to (n_networks, batch_size, n_classes)."""
        self._template.train(training)

        def run_network(weights: StateDict, batch: Tensor) -> Tensor:
            return torch.as_tensor(functional_call(self._template, weights, (batch,)))

        if len(inputs) == 1:
            # A single network runs without vmap, which does not support every layer.
            weights = {name: state[name].squeeze(0) for name in state}
            return run_network(weights, inputs[0])[None]
        return torch.as_tensor(vmap(run_network)(state, inputs))

    def train_batch(
        self, inputs: Tensor, labels: Tensor, class_weights: Tensor
    ) -> None:
        parameters = {
            name: self.state[name].detach().requires_grad_()
            for name in self._trainable_names
        }
        logits = self.compute_logits(inputs, self.state | parameters, training=True)
        loss = compute_weighted_losses(logits, labels, class_weights).mean(dim=1).sum()
        gradients = torch.autograd.grad(
            loss, list(parameters.values()), materialize_grads=True
        )
        self._update_weights([gradient.contiguous() for gradient in gradients])

    @torch.no_grad()
    def _update_weights(self, gradients: list[Tensor]) -> None:
        """Call fused Adam once for consecutive networks with equal learning rates."""
        start = 0
        for learning_rate, group in groupby(self._learning_rates):
            network_slice = slice(start, start + len(list(group)))
            start = network_slice.stop
            weights, first_moments, second_moments = (
                [tensors[name][network_slice] for name in self._trainable_names]
                for tensors in (self.state, self._first_moments, self._second_moments)
            )
            steps = self._n_steps.repeat(len(weights))  # adam increments this copy
            adam(
                weights,
                [gradient[network_slice] for gradient in gradients],
                first_moments,
                second_moments,
                [],
                list(steps),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
        self._n_steps.add_(1)

    def select_networks(self, indices: list[int]) -> None:
        self._learning_rates = [self._learning_rates[index] for index in indices]
        for tensors in (self.state, self._first_moments, self._second_moments):
            tensors.update({name: tensor[indices] for name, tensor in tensors.items()})


def compute_weighted_losses(
    logits: Tensor, labels: Tensor, class_weights: Tensor
) -> Tensor:
    """Return weighted cross-entropy losses of shape (n_networks, batch_size).

    ``class_weights`` has shape (n_networks, n_classes).
    """
    losses = -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]
    return losses * class_weights.gather(1, labels)
