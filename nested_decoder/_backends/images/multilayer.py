"""A backbone that also pools two of its intermediate layers, in the same pass."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from nested_decoder._backends.images.backbones import Backbone


class MultilayerBackbone(Backbone):
    """The pooled output, followed by the spatial mean of each of ``layer_indices``.

    ``layer_indices`` is empty if timm does not expose the network's layers.
    """

    def __init__(
        self, name: str, canvas_size: int, input_size: int | None, weights: Path | bool
    ) -> None:
        super().__init__(name, canvas_size, input_size, weights)
        self.layer_indices = self._find_layer_indices()

    @torch.no_grad()
    def _find_layer_indices(self) -> list[int]:
        gradient = torch.linspace(0, 1, self.size**2)
        inputs = self._preprocess(gradient.reshape(1, 1, self.size, self.size))
        try:
            _, layers = self.network.forward_intermediates(inputs)
            indices = _select_layer_indices([layer.shape for layer in layers])
            features, layers = self.network.forward_intermediates(
                inputs, indices=indices
            )
            # In some architectures, forward_intermediates omits the last layers.
            torch.testing.assert_close(
                self.pool(features), self.pool(self.network.forward_features(inputs))
            )
        except Exception:  # the type depends on the architecture
            return []
        return indices if [layer.ndim for layer in layers] == [4, 4] else []

    # The indices are saved with the weights, because another version of timm may
    # expose the layers of more architectures.
    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.layer_indices, dtype=torch.int64)

    def set_extra_state(self, state: Tensor) -> None:
        self.layer_indices = state.tolist()

    def forward(self, canvases: Tensor) -> Tensor:
        if not self.layer_indices:
            return super().forward(canvases)
        features, layers = self.network.forward_intermediates(
            self._preprocess(canvases), indices=self.layer_indices
        )
        means = [layer.mean(dim=(2, 3), dtype=torch.float32) for layer in layers]
        outputs = [self.pool(features), *means]
        return torch.cat(
            [output.reshape(len(canvases), -1) for output in outputs], dim=1
        )


def _select_layer_indices(shapes: list[torch.Size]) -> list[int]:
    """Return the two stages before the last, or two blocks of a plain transformer.

    A transformer's last block is included, because its pooled output is usually the
    class token instead of the mean patch token.
    """
    count = len(shapes)
    if len(set(shapes)) == 1:
        return [2 * count // 3 - 1, count - 1]
    return [count - 3, count - 2]
