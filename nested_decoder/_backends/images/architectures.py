"""Architectures of the trainable networks."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from nested_decoder._backends.images.encoders import Encoder, TrunkEncoder


class Dense(nn.Module):
    """A linear layer whose weight has shape (n_inputs, n_outputs).

    Unlike the transposed layout of ``nn.Linear``, this needs no copy of the stacked
    gradient.
    """

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(n_inputs)
        self.weight = nn.Parameter(
            torch.empty(n_inputs, n_outputs).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.empty(n_outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class ChannelsLast(nn.Module):
    """Conversion to the channels-last memory layout, for faster pooling on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu":
            return x
        return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def make_mlp(n_inputs: int, hidden_size: int, n_classes: int) -> nn.Sequential:
    layers = (
        nn.Flatten(),
        Dense(n_inputs, hidden_size),
        nn.ReLU(),
        Dense(hidden_size, n_classes),
    )
    return nn.Sequential(*layers)


def make_lenet(n_channels: int, canvas_size: int, n_classes: int) -> nn.Sequential:
    feature_map_size = ((canvas_size - 4) // 2 - 4) // 2
    if feature_map_size < 1:
        raise ValueError(
            f"canvas_size must be at least 16 for model='lenet', got {canvas_size}."
        )
    # Pooling before the ReLU gives identical values with 4x fewer ReLU inputs.
    return nn.Sequential(
        *(nn.Conv2d(n_channels, 6, 5), ChannelsLast(), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *make_mlp(16 * feature_map_size**2, 120, n_classes),
    )


class FineTunedHead(nn.Module):
    """Trainable copies of a backbone's last blocks, followed by a new MLP."""

    def __init__(
        self,
        trunk: TrunkEncoder,
        example_batch: Tensor,
        hidden_size: int,
        n_classes: int,
    ) -> None:
        super().__init__()
        self.blocks = deepcopy(nn.Sequential(*trunk.tail)).requires_grad_(True).eval()
        self.pool = trunk.backbone.pool
        with torch.no_grad():
            n_features = self._extract_features(
                example_batch.to(trunk.backbone.mean.device)
            ).shape[1]
        self.head = make_mlp(n_features, hidden_size, n_classes)

    def train(self, mode: bool = True) -> Self:
        """Keep evaluation mode: small batches give noisy batch norm statistics."""
        return self

    def _extract_features(self, x: Tensor) -> Tensor:
        return self.pool(self.blocks(x.flatten(0, 1))).reshape(len(x), -1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.as_tensor(self.head(self._extract_features(x)))


def make_network(
    head_type: str,
    settings: dict[str, Any],
    encoder: Encoder,
    example_batch: Tensor,
    n_classes: int,
    factory: Callable[..., nn.Module],
) -> nn.Module:
    """Build an untrained network for ``encoder`` outputs like ``example_batch``."""
    input_shape = tuple(example_batch.shape[1:])
    if head_type == "mlp":
        return make_mlp(math.prod(input_shape), settings["hidden"], n_classes)
    if head_type == "lenet":
        return make_lenet(input_shape[0], input_shape[-1], n_classes)
    if isinstance(encoder, TrunkEncoder):
        return FineTunedHead(encoder, example_batch[:1], settings["hidden"], n_classes)
    arguments = settings | {
        "input_shape": input_shape,
        "n_channels": input_shape[0],
        "n_classes": n_classes,
    }
    parameters = inspect.signature(factory).parameters
    network = factory(
        **{name: arguments[name] for name in parameters if name in arguments}
    )
    if not isinstance(network, nn.Module):
        raise TypeError(f"The model factory must return an nn.Module, got {network!r}.")
    with torch.no_grad():
        # This forward pass also initializes lazy layers.
        output_shape = tuple(network.eval()(example_batch.cpu()).shape)
    if output_shape != (len(example_batch), n_classes):
        raise ValueError(
            f"The network must return one logit per class: expected shape "
            f"{(len(example_batch), n_classes)}, got {output_shape}."
        )
    return network
