"""Attribute an image model's class scores to the pixels, by integrated gradients."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nested_decoder._backends.ensemble import Ensemble
from nested_decoder._backends.images.model import ImageModel
from nested_decoder._backends.images.network_heads import NetworkModel
from nested_decoder._backends.images.views import make_view


def compute_saliency(
    ensemble: Ensemble, canvases: np.ndarray, class_indices: np.ndarray, step_count: int
) -> np.ndarray:
    """Return integrated gradients from a black canvas, by the midpoint rule."""
    members: list[Any] = ensemble.members
    gradients = np.zeros_like(canvases)
    fractions = ((np.arange(step_count) + 0.5) / step_count).tolist()
    # One canvas at a time, because a backbone stores its activations.
    for model, row, fraction in product(members, range(len(canvases)), fractions):
        gradients[row] += _compute_gradient(
            model, fraction * canvases[row], class_indices[row]
        )
    return np.asarray(canvases * gradients / (step_count * len(members)))


@torch.enable_grad()
def _compute_gradient(model: ImageModel, values: np.ndarray, index: int) -> np.ndarray:
    """Differentiate the logit of class ``index`` minus the others' mean, on the CPU."""
    canvas = torch.tensor(values[None], requires_grad=True)
    gradient = torch.zeros_like(canvas)
    for view in range(model.n_views):
        logits = _compute_logits(model, make_view(canvas, view))[0]
        score = (logits[index] - logits.mean()) * len(logits) / (len(logits) - 1)
        gradient += torch.autograd.grad(score, canvas, materialize_grads=True)[0]
    return gradient[0].numpy() / model.n_views


def _compute_logits(model: ImageModel, canvases: Tensor) -> Tensor:
    features = model.encoder(canvases)
    if isinstance(model.head, NetworkModel):
        return torch.as_tensor(model.head.network.cpu()(features))
    assert model.head.weights is not None
    coef = torch.tensor(model.head.weights.coef, dtype=torch.float32)
    logits = features.flatten(1) @ coef.T  # the intercept has no gradient
    return torch.cat([0 * logits, logits], dim=1) if len(coef) == 1 else logits
