"""Frozen timm networks that accept canvases with any number of channels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

_MIN_INPUT_SIZE, _MAX_INPUT_SIZE = 96, 224
# Cells are small relative to a network's stride, so they are upsampled. The factor is
# smaller for transformers, whose cost grows faster with the input size.
_ZOOM, _TRANSFORMER_ZOOM = 2.0, 1.4


@contextmanager
def _record_key_mismatches() -> Iterator[list[Any]]:
    """Collect the results of ``load_state_dict`` on modules built in this context.

    timm adapts a file's keys to the model, but only logs missing and unexpected keys.
    """
    mismatches, handles = [], []

    def register_load_hook(parent: nn.Module, name: str, child: nn.Module) -> None:
        handles.append(
            parent.register_load_state_dict_post_hook(
                lambda _, keys: mismatches.append(keys)
            )
        )

    handles.append(register_module_module_registration_hook(register_load_hook))
    try:
        yield mismatches
    finally:
        for handle in handles:
            handle.remove()


def _check_state_dict_keys(mismatch: Any, network: nn.Module, config: Any) -> None:
    classifiers = config.classifier or ()
    classifiers = [classifiers] if isinstance(classifiers, str) else classifiers
    # The network is built without classifier layers, so their keys are ignored.
    ignored_prefixes = tuple(
        f"{name.partition('.')[0]}." for name in (*classifiers, "AuxLogits")
    )
    # timm builds some layers only to load them, such as Inception's auxiliary head.
    missing_keys = sorted(set(mismatch.missing_keys) & set(network.state_dict()))
    unused_keys = [
        key for key in mismatch.unexpected_keys if not key.startswith(ignored_prefixes)
    ]
    if missing_keys or unused_keys:
        raise ValueError(
            f"the file lacks {len(missing_keys)} tensors {missing_keys[:3]}, and "
            f"contains {len(unused_keys)} unexpected tensors {unused_keys[:3]}"
        )


def _find_cached_weights(config: Any) -> Path | None:
    """Return downloaded weights, for which timm would contact the hub on every load."""
    if not config.hf_hub_id or config.hf_hub_filename:
        return None
    path = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return Path(path) if isinstance(path, str) else None


class Backbone(nn.Module):
    """A frozen timm network that maps canvases to pooled features.

    A canvas with three channels is processed as one RGB image. With any other channel
    count, each channel is processed as a separate grayscale image.

    ``weights`` is the path of a weight file, True for the published weights, or False
    for random initialization.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, canvas_size: int, input_size: int | None, weights: Path | bool
    ) -> None:
        super().__init__()
        if not isinstance(name, str) or not timm.is_model(name):
            raise ValueError(
                f"backbone {name!r} is not a timm model; see timm.list_models(). For a "
                "local file, pass its architecture as backbone= and its path as "
                "weights=."
            )
        config = timm.models.get_pretrained_cfg(name)
        options: dict[str, Any] = {"pretrained": bool(weights), "num_classes": 0}
        weights_file = _find_cached_weights(config) if weights is True else weights
        if isinstance(weights_file, Path):
            options["pretrained_cfg_overlay"] = {
                "file": str(weights_file),
                "custom_load": False,
            }
        zoom = _TRANSFORMER_ZOOM if config.fixed_input_size else _ZOOM
        self.size = input_size or int(
            min(max(zoom * canvas_size, _MIN_INPUT_SIZE), _MAX_INPUT_SIZE)
        )
        if config.fixed_input_size:
            match = re.search(r"^(vit|deit).*patch(\d+)", name)
            patch_size = int(match[2]) if match else None
            if patch_size:
                patches_per_side = max(1, round(self.size / patch_size))
                options["img_size"] = self.size = patches_per_side * patch_size
            else:
                self.size = config.input_size[-1]
        try:
            with _record_key_mismatches() as mismatches:
                self.network: Any = timm.create_model(name, **options)
            if isinstance(weights, Path):
                _check_state_dict_keys(mismatches[-1], self.network, config)
        except Exception as error:  # the type depends on the source and file format
            source = weights if isinstance(weights, Path) else "the model hub"
            raise ValueError(
                f"Cannot load the weights of {name} from {source}: {error}"
            ) from error
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(getattr(config, key))[:, None, None])
        self.requires_grad_(False).eval()

    def _preprocess(self, canvases: Tensor) -> Tensor:
        """Return the network's input: one image per canvas, or one per channel."""
        if canvases.shape[1] != 3:
            canvases = canvases.flatten(0, 1)[:, None]
        resized = nn.functional.interpolate(
            canvases,
            self.size,
            mode="bilinear",
            antialias=self.size < canvases.shape[-1],
        )
        normalized = (resized - self.mean) / self.std
        return normalized.contiguous(memory_format=torch.channels_last)

    def count_pixels(self, channel_count: int) -> int:
        """Return the number of input pixels of the network per canvas."""
        return self.size**2 * (1 if channel_count == 3 else channel_count)

    def pool(self, features: Any) -> Tensor:
        # Some architectures return a list.
        if isinstance(features, Tensor) and features.dtype == torch.bfloat16:
            features = features.float()  # so that the mean is not rounded again
        return torch.as_tensor(self.network.forward_head(features, pre_logits=True))

    def forward(self, canvases: Tensor) -> Tensor:
        features = self.network.forward_features(self._preprocess(canvases))
        return self.pool(features).reshape(len(canvases), -1)
