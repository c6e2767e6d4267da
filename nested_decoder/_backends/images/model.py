"""Fitted image models: a frozen encoder followed by a trained head."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.utils import gen_batches

from nested_decoder._backends.images.encoders import Encoder
from nested_decoder._backends.images.encoding import encode_views
from nested_decoder._backends.images.network_heads import NetworkModel, use_device
from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import Model, Weights

_BATCH_SIZE = 512


@dataclass(frozen=True)
class PriorModel:
    """A baseline that predicts the training class frequencies for every image."""

    class_priors: np.ndarray
    weights: Weights | None = None

    def predict(self, X: np.ndarray) -> Predictions:
        probability = np.tile(self.class_priors, (1, len(X), 1))
        return Predictions(probability.argmax(axis=-1), None, probability)


@dataclass(frozen=True)
class ImageModel:
    encoder: Encoder
    head: Model
    n_views: int  # number of views averaged per prediction
    device: torch.device
    weights: Weights | None = None

    def predict(self, X: np.ndarray) -> Predictions:
        row_slices = gen_batches(len(X), _BATCH_SIZE)
        return Predictions.concatenate_samples(
            [self._predict_batch(X[row_slice]) for row_slice in row_slices]
        )

    def _predict_batch(self, canvases: np.ndarray) -> Predictions:
        view_mask = np.ones((self.n_views, len(canvases)), dtype=bool)
        values = encode_views(self.encoder, canvases, view_mask, self.device)[0]
        views = np.split(values, self.n_views)
        if isinstance(self.head, NetworkModel):
            self.head.network.to(self.device)
            with use_device(self.encoder, self.device):
                predictions = [
                    self.head.predict(torch.as_tensor(view)) for view in views
                ]
        else:
            predictions = [
                self.head.predict(view.reshape(len(view), -1)) for view in views
            ]
        return Predictions.average(predictions)
