"""Conversion between fitted image models and flat state dicts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nested_decoder._backends.images.model import ImageModel, PriorModel
from nested_decoder._backends.images.model_spec import ImageModelSpec
from nested_decoder._backends.images.network_heads import (
    NetworkModel,
    fork_random_state,
)
from nested_decoder._backends.linear.backend import LinearModel
from nested_decoder._backends.protocol import Model, Weights


def export_state_dict(models: Sequence[Any]) -> dict[str, Tensor]:
    """Return the tensors of all heads, and of the encoder that ``models`` share.

    The encoder is included so that loading requires no download.
    """
    states = {"encoder": models[0].encoder.state_dict()}
    states |= {
        f"head{index}": _get_head_state(model.head)
        for index, model in enumerate(models)
    }
    return {
        f"{prefix}/{name}": torch.as_tensor(value)
        .cpu()
        .clone(memory_format=torch.contiguous_format)
        for prefix, state in states.items()
        for name, value in state.items()
    }


def _get_head_state(head: Any) -> dict[str, Any]:
    if isinstance(head, NetworkModel):
        return head.network.state_dict()
    return (
        {"shares": head.class_priors}
        if isinstance(head, PriorModel)
        else head.weights._asdict()
    )


def build_models_from_state_dict(
    tensors: dict[str, Tensor], spec: ImageModelSpec, settings: dict[str, Any]
) -> list[Model]:
    states: dict[str, dict[str, Tensor]] = {"encoder": {}}
    for key, tensor in tensors.items():
        prefix, name = key.split("/", 1)
        states.setdefault(prefix, {})[name] = tensor
    encoder = spec.make_encoder(settings, None)
    encoder.load_state_dict(states.pop("encoder"))

    def build_head(state: dict[str, Tensor]) -> Model:
        if spec.has_network:
            with fork_random_state(0, spec.device):
                network = spec.make_network(
                    encoder, spec.make_example_batch(encoder), settings
                )
            network.load_state_dict(state)
            return NetworkModel(network.to(spec.device).eval())
        arrays = {name: tensor.numpy() for name, tensor in state.items()}
        if spec.head == "prior":
            return PriorModel(arrays["shares"])
        return LinearModel(Weights(**arrays), spec.problem.get_link(spec.n_classes))

    n_views = spec.count_prediction_views(encoder)
    return [
        ImageModel(encoder, build_head(states[f"head{index}"]), n_views, spec.device)
        for index in range(len(states))
    ]
