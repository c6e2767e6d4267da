"""Copy a frozen module into the form that runs fastest on a device.

The original keeps its layers and float32 weights, which are saved and fine-tuned.
"""

from __future__ import annotations

from copy import deepcopy
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import torch
from timm.layers import BatchNormAct2d, ConvNormAct
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

# In these classes, only the batch norm reads the output of the convolution.
_NORM_NAMES_BY_CLASS = {
    ResNet: {"conv1": "bn1"},
    BasicBlock: {"conv1": "bn1", "conv2": "bn2"},
    Bottleneck: {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3"},
    ConvNormAct: {"conv": "bn"},
}
# Stored outside the modules, so that pickles and fingerprints omit the copies.
_COPIES: WeakKeyDictionary[nn.Module, dict[Any, nn.Module]] = WeakKeyDictionary()


class _Float32Conv2d(nn.Conv2d):
    """An input layer that is exempt from autocast.

    bfloat16 would round a normalized image to about 256 levels, few for a dim cell.
    """

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def get_inference_copy(
    original: nn.Module, device: torch.device, dtype: torch.dtype
) -> nn.Module:
    """Return a copy on ``device``, whose matrices and kernels are of ``dtype``.

    The copy is cached, so the weights of ``original`` must not change afterwards.
    """
    copies = _COPIES.setdefault(original, {})
    if (device, dtype) not in copies:
        copies[device, dtype] = _make_copy(original, device, dtype)
    return copies[device, dtype]


@torch.no_grad()
def _make_copy(
    original: nn.Module, device: torch.device, dtype: torch.dtype
) -> nn.Module:
    # The parameters share the original's storage, and are never modified in place.
    memo: dict[int, Any] = {
        id(parameter): nn.Parameter(parameter.detach(), requires_grad=False)
        for parameter in original.parameters()
    }
    copy = deepcopy(original, memo).to(device)
    for module in list(copy.modules()):
        _fold_batch_norms(module)
    for module in copy.modules():
        is_input_layer = type(module) is nn.Conv2d and module.in_channels == 3
        if is_input_layer and dtype != torch.float32:
            module.__class__ = _Float32Conv2d
        # Otherwise each batch would convert the layout and type of the weights.
        if type(module) is nn.Conv2d:
            module.weight.data = module.weight.to(
                dtype, memory_format=torch.channels_last
            )
        elif type(module) is nn.Linear:
            module.weight.data = module.weight.to(dtype)
    return copy


def _fold_batch_norms(parent: nn.Module) -> None:
    """Merge each batch norm among the children into the convolution before it."""
    children: dict[str, Any] = dict(parent.named_children())
    norm_names = _NORM_NAMES_BY_CLASS.get(type(parent), {})
    # named_children omits a module that occurs twice.
    if type(parent) is nn.Sequential and len(parent) == len(children):
        norm_names = dict(pairwise(children))
    for conv_name, norm_name in norm_names.items():
        conv: Any = children.get(conv_name)
        norm: Any = children.get(norm_name)
        if (
            type(conv) is not nn.Conv2d
            or type(norm) not in (nn.BatchNorm2d, BatchNormAct2d)
            or not norm.track_running_stats
        ):
            continue
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight,
            conv.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
