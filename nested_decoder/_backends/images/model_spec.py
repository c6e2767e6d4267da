"""Build the encoder and network of an image model, for fitting or loading."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from nested_decoder._backends.devices import choose_device
from nested_decoder._backends.images.architectures import make_network
from nested_decoder._backends.images.encoders import (
    Encoder,
    WeightSource,
    make_encoder,
)
from nested_decoder._backends.images.encoding import encode_views
from nested_decoder._backends.images.network_heads import fork_random_state
from nested_decoder._backends.linear.problem import LinearProblem


@dataclass(frozen=True)
class ImageModelSpec:
    encoder: str
    head: str
    factory: Any
    shape: tuple[int, ...]  # of one canvas, or of one row of a feature table
    n_classes: int
    augment: bool
    average_views: bool
    requested_device: str

    @property
    def device(self) -> torch.device:
        """The device, resolved on each access because workers have other devices."""
        return choose_device(self.requested_device)

    def make_encoder(self, settings: dict[str, Any], weights: WeightSource) -> Encoder:
        with fork_random_state(0, self.device):
            return make_encoder(
                self.encoder, settings, self.shape, weights, self.averages_features
            )

    def make_example_batch(self, encoder: Encoder) -> torch.Tensor:
        canvases = np.zeros((2, *self.shape), np.float32)
        view_mask = np.ones((1, 2), dtype=bool)
        values = encode_views(encoder, canvases, view_mask, self.device)[0]
        return torch.as_tensor(values)

    def make_network(
        self, encoder: Encoder, example_batch: torch.Tensor, settings: dict[str, Any]
    ) -> nn.Module:
        return make_network(
            self.head, settings, encoder, example_batch, self.n_classes, self.factory
        )

    @property
    def has_network(self) -> bool:
        return self.head not in ("prior", "l1", "l2", "lda")

    @property
    def averages_features(self) -> bool:
        """Whether the head sees one row per image: the mean over its views.

        LDA then estimates the covariance of the averages, which it also predicts.
        """
        return self.head == "lda" and self.augment and self.average_views

    @property
    def trains_on_views(self) -> bool:
        """Whether each view of an image is a training sample."""
        has_views = self.encoder in ("pixels", "pooled", "multilayer", "trunk")
        return self.augment and has_views and not self.averages_features

    @property
    def problem(self) -> LinearProblem:
        """The optimization problem of a linear head."""
        if self.head == "lda":
            return LinearProblem("lda")
        return LinearProblem("logistic", "l1" if self.head == "l1" else "l2")

    def count_prediction_views(self, encoder: Encoder) -> int:
        return encoder.n_views if self.average_views else 1
