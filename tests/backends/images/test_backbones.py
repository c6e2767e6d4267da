import pytest

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from huggingface_hub import constants
from safetensors.torch import save_file

from nested_decoder._backends.images.backbones import Backbone


def test_backbone_loads_downloaded_weights_without_the_hub(tmp_path, monkeypatch):
    name = "test_resnet.r160_in1k"
    repository = tmp_path / f"models--timm--{name}"
    (repository / "snapshots/0").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0")
    expected = timm.create_model(name).state_dict()
    save_file(expected, repository / "snapshots/0/model.safetensors")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(timm.models._hub, "hf_hub_download", None)
    for key, actual in Backbone(name, 32, None, True).network.state_dict().items():
        assert torch.equal(actual, expected[key])
