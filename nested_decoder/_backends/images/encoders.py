"""Frozen encoders, which map canvases to features independently of the labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nested_decoder._backends.images.backbones import Backbone
from nested_decoder._backends.images.blocks import find_last_blocks
from nested_decoder._backends.images.multilayer import MultilayerBackbone
from nested_decoder._backends.images.views import VIEW_COUNT, make_view

ENCODER_SETTINGS = ("backbone", "input_size", "depth", "precision")
# Maps backbone names to local weight files; other backbones load the published weights.
# None loads no weights.
WeightSource = Mapping[str, Path] | None


class Encoder(nn.Module):
    """The identity encoder, and the base class of the other encoders.

    ``n_views`` is 1 if the output is invariant to the views, or averaged over them.
    """

    chunk_size = 256  # the unit of distribution to workers, and of checkpointing
    precision = "float32"  # also of the pickles of release 0.1.0

    def __init__(self, n_views: int = VIEW_COUNT) -> None:
        super().__init__()
        self.n_views = n_views

    def forward(self, canvases: Tensor) -> Tensor:
        return canvases

    @property
    def has_weights(self) -> bool:
        return any(True for _ in self.parameters())

    def count_pixels(self, channel_count: int) -> int:
        """Return the most input pixels that one backbone receives per canvas."""
        return max(
            module.count_pixels(channel_count)
            for module in self.modules()
            if isinstance(module, Backbone)
        )

    @contextmanager
    def move_shared_layers(self, device: torch.device) -> Iterator[None]:
        """Keep the frozen layers that a head calls on ``device``, in this context."""
        yield


class MeasurementEncoder(Encoder):
    def __init__(self, measure: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(n_views=1)
        self.measure = measure

    def forward(self, canvases: Tensor) -> Tensor:
        values = [self.measure(canvas) for canvas in canvases.cpu().numpy()]
        return torch.as_tensor(np.array(values))


class PooledEncoder(Encoder):
    """The concatenated pooled features of one or more backbones."""

    def __init__(self, backbones: list[Backbone], n_views: int = VIEW_COUNT) -> None:
        super().__init__(n_views)
        self.backbones = nn.ModuleList(backbones)

    def forward(self, canvases: Tensor) -> Tensor:
        return torch.cat([backbone(canvases) for backbone in self.backbones], dim=1)


class ViewAveragedEncoder(PooledEncoder):
    """The mean of the pooled features over the views of each canvas."""

    chunk_size = 48  # each canvas takes VIEW_COUNT passes

    def __init__(self, backbones: list[Backbone]) -> None:
        super().__init__(backbones, n_views=1)

    def forward(self, canvases: Tensor) -> Tensor:
        views = torch.cat([make_view(canvases, view) for view in range(VIEW_COUNT)])
        features = super().forward(views).float()
        return features.unflatten(0, (VIEW_COUNT, -1)).mean(dim=0)

    def count_pixels(self, channel_count: int) -> int:
        return VIEW_COUNT * super().count_pixels(channel_count)


class _StopForward(Exception):
    """Raised to end a forward pass early; ``args[0]`` is the current activation."""


class TrunkEncoder(Encoder):
    """A backbone without its last ``depth`` blocks, which are stored in ``tail``."""

    def __init__(self, backbone: Backbone, depth: int) -> None:
        super().__init__()
        self.backbone = backbone
        network = backbone.network
        example_batch = torch.zeros(1, 3, backbone.size, backbone.size)
        self.tail = find_last_blocks(
            network, network.forward_features, example_batch, depth
        )

    def forward(self, canvases: Tensor) -> Tensor:
        """Return the input of ``tail``, of shape (n_canvases, n_planes, ...)."""

        def stop_forward(module: nn.Module, args: Any) -> None:
            raise _StopForward(args[0])

        with self.tail[0].register_forward_pre_hook(stop_forward):
            try:
                self.backbone(canvases)
            except _StopForward as stop:
                activations: Tensor = stop.args[0]
        return activations.unflatten(0, (len(canvases), -1))

    @contextmanager
    def move_shared_layers(self, device: torch.device) -> Iterator[None]:
        # Backbone.pool has weights in some architectures, such as ConvNeXt.
        try:
            self.to(device)
            yield
        finally:
            self.cpu()  # the device may not exist where the model is unpickled


def make_encoder(
    encoder_type: str,
    settings: dict[str, Any],
    input_shape: tuple[int, ...],
    weights: WeightSource,
    average_features: bool = False,
) -> Encoder:
    """Build an encoder for canvases, or feature table rows, of ``input_shape``."""
    if len(input_shape) == 1:
        return Encoder(n_views=1)
    if encoder_type == "pixels":
        return Encoder()
    if encoder_type == "constant":
        return MeasurementEncoder(_make_constant_feature)
    if encoder_type in ("size", "measurements"):
        from nested_decoder._backends.images import measurements

        if encoder_type == "size":
            return MeasurementEncoder(measurements.measure_size_and_intensity)
        return MeasurementEncoder(measurements.measure_cellprofiler_features)
    names = get_backbone_names(settings)
    if encoder_type == "trunk" and len(names) > 1:
        raise ValueError(
            f"backbone must be a single name for fine-tuning, got {names}."
        )
    backbone_class = MultilayerBackbone if encoder_type == "multilayer" else Backbone
    backbones = [
        backbone_class(
            name,
            input_shape[-1],
            settings["input_size"],
            weights is not None and weights.get(name, True),
        )
        for name in names
    ]
    encoder: Encoder
    if encoder_type == "trunk":
        encoder = TrunkEncoder(backbones[0], settings["depth"])
    elif average_features:
        encoder = ViewAveragedEncoder(backbones)
    else:
        encoder = PooledEncoder(backbones)
    encoder.precision = settings.get("precision", encoder.precision)
    return encoder


def get_backbone_names(settings: dict[str, Any]) -> list[str]:
    names = settings.get("backbone", [])
    return list(names) if isinstance(names, list | tuple) else [names]


def _make_constant_feature(canvas: np.ndarray) -> np.ndarray:
    return np.zeros(1)
