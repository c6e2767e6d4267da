import pytest

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from nested_decoder._backends.images.backbones import Backbone
from nested_decoder._backends.images.multilayer import MultilayerBackbone

CANVASES = torch.rand(3, 2, 20, 20, generator=torch.Generator().manual_seed(0))


def make_backbone(name):
    torch.manual_seed(0)
    return MultilayerBackbone(name, 20, 32, False)


def pool_map(output):
    return output.mean(dim=(2, 3))


def pool_patch_tokens(output):
    return output[:, 1:].mean(dim=1)


@pytest.mark.parametrize(
    ("name", "layer_names", "pool"),
    [
        ("resnet18", ["layer2", "layer3"], pool_map),
        ("test_convnext", ["stages.1", "stages.2"], pool_map),
        ("vit_small_patch14_dinov2", ["blocks.7", "blocks.11"], pool_patch_tokens),
    ],
)
def test_multilayer_backbone_matches_hooks_in_one_pass(name, layer_names, pool):
    backbone, outputs = make_backbone(name), []
    for layer_name in layer_names:
        backbone.network.get_submodule(layer_name).register_forward_hook(
            lambda module, args, output: outputs.append(pool(output))
        )
    expected = [Backbone.forward(backbone, CANVASES)]
    expected += [output.reshape(len(CANVASES), -1) for output in outputs]
    outputs.clear()
    torch.testing.assert_close(backbone(CANVASES), torch.cat(expected, dim=1))
    assert len(outputs) == len(layer_names)


@pytest.mark.parametrize("defect", ["absent", "other_output", "tokens"])
def test_multilayer_backbone_falls_back_to_pooled_output(defect, monkeypatch):
    forward_intermediates = timm.models.ResNet.forward_intermediates

    def forward_with_defect(self, *args, **kwargs):
        features, layers = forward_intermediates(self, *args, **kwargs)
        if defect == "tokens":
            return features, [layer.flatten(2) for layer in layers]
        return features + 1, layers

    monkeypatch.setattr(
        timm.models.ResNet, "forward_intermediates", forward_with_defect
    )
    if defect == "absent":
        monkeypatch.delattr(timm.models.ResNet, "forward_intermediates")
    backbone = make_backbone("test_resnet")
    assert torch.equal(backbone(CANVASES), Backbone.forward(backbone, CANVASES))


def test_multilayer_backbone_restores_saved_layers(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(timm.models.ResNet, "forward_intermediates")
        saved = make_backbone("test_resnet")
    loaded = make_backbone("test_resnet")
    assert loaded(CANVASES).shape[1] > saved(CANVASES).shape[1]
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded(CANVASES), saved(CANVASES))
