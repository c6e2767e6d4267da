"""Compare batched encoding by inference copies with the unmodified backbones."""

from copy import deepcopy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from torch import nn

from nested_decoder._backends.images import encoders, encoding
from nested_decoder._backends.images.inference_copy import get_inference_copy
from nested_decoder._backends.images.views import make_view
from tests.backends.images.simulated_cuda import requires_gpu

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_gpu)]
CANVASES = np.random.default_rng(0).random((7, 2, 20, 20), np.float32)


@torch.no_grad()
def make_encoder(name, input_size=32, **settings):
    torch.manual_seed(0)
    settings |= {"backbone": name, "input_size": input_size}
    encoder = encoders.make_encoder("multilayer", settings, (2, 20, 20), None, True)
    for module in encoder.modules():
        # The initial values would hide a wrong folding.
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor.uniform_(-0.2, 0.2)
    return encoder


def encode(encoder, canvases=CANVASES, device="cpu", **options):
    view_mask = np.ones((1, len(canvases)), dtype=bool)
    return encoding.encode_views(encoder, canvases, view_mask, device, **options)[0]


@torch.no_grad()
def encode_reference(encoder, canvases=CANVASES):
    (backbone,) = encoder.backbones
    views = [make_view(torch.as_tensor(canvases), view) for view in range(6)]
    return np.mean([backbone(view).numpy() for view in views], axis=0)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "input_size"),
    [
        ("resnet18", 32),
        ("test_resnet", 32),
        ("inception_v3", 75),
        ("test_efficientnet", 32),
        ("test_convnext", 32),
        ("test_vit", 32),
    ],
)
def test_encode_views_matches_unmodified_backbone(name, input_size, device):
    encoder, canvases = make_encoder(name, input_size), CANVASES[:2]
    state = deepcopy(encoder.state_dict())
    actual = encode(encoder, canvases, device)
    # TF32 has errors of about 1e-3.
    assert compute_relative_error(actual, encode_reference(encoder, canvases)) < 5e-5
    torch.testing.assert_close(encoder.state_dict(), state, rtol=0, atol=0)


def test_inference_copy_has_no_batch_norm():
    copy = get_inference_copy(make_encoder("resnet18"), CPU, torch.float32)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in copy.modules())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"]
)
def test_bfloat16_differs_from_float32_by_rounding(name, device, monkeypatch):
    monkeypatch.setattr(encoding, "supports_bfloat16", lambda device: True)
    encoder = make_encoder(name, precision="bfloat16")
    actual = encode(encoder, device=device)
    assert actual.dtype == np.float32
    assert 1e-5 < compute_relative_error(actual, encode_reference(encoder)) < 0.02
    single = encode(encoder, CANVASES[:1], device)
    assert compute_relative_error(single, actual[:1]) < 0.01


def test_bfloat16_does_not_round_input_images():
    encoder = make_encoder("resnet18")
    layer = get_inference_copy(encoder, CPU, torch.bfloat16).backbones[0].network.conv1
    images = torch.rand(1, 3, 16, 16)
    expected = layer(images)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(images), expected)


def test_bfloat16_is_not_emulated_and_not_mixed_in_a_fit(monkeypatch):
    monkeypatch.setattr(encoding, "supports_bfloat16", lambda device: False)
    encoder = make_encoder("test_resnet", precision="bfloat16")
    np.testing.assert_array_equal(encode(encoder), encode(make_encoder("test_resnet")))
    with pytest.raises(ValueError, match="no bfloat16 instructions"):
        encode(encoder, is_fitting=True)


@pytest.mark.parametrize("max_batch_size", [0, 1, 2])
def test_encode_views_halves_batch_after_out_of_memory(max_batch_size, monkeypatch):
    encoder, forward = make_encoder("test_resnet"), encoders.ViewAveragedEncoder.forward
    batch_sizes = []

    def forward_with_little_memory(self, canvases):
        batch_sizes.append(len(canvases))
        if len(canvases) > max_batch_size:
            raise torch.OutOfMemoryError
        return forward(self, canvases)

    monkeypatch.setattr(type(encoder), "forward", forward_with_little_memory)
    monkeypatch.setattr(encoding, "compute_batch_size", lambda *args: 4)
    if max_batch_size:
        assert compute_relative_error(encode(encoder), encode_reference(encoder)) < 1e-5
    else:
        with pytest.raises(torch.OutOfMemoryError):
            encode(encoder)
    expected = {0: [4, 2, 1], 1: [4, 2, *[1] * 7], 2: [4, 2, 2, 2, 1]}
    assert batch_sizes == expected[max_batch_size]


def test_compute_batch_size_follows_free_gpu_memory(monkeypatch):
    def compute_size(free_bytes):
        monkeypatch.setattr(encoding, "get_free_device_bytes", lambda _: free_bytes)
        return encoding.compute_batch_size(128**2, torch.device("cuda"))

    assert compute_size(0) == 1
    assert compute_size(8 * 2**30) == 4 * compute_size(2 * 2**30)
    assert compute_size(9 * 2**30) == compute_size(8 * 2**30)
    assert compute_size(2**40) == compute_size(2**42)


def test_encode_views_makes_larger_chunks_for_gpu_workers():
    encoder, chunk_counts = make_encoder("test_resnet"), []
    encoder.chunk_size = 2

    def count_chunks(function, chunks):
        chunk_counts.append(len(chunks))
        return map(function, chunks)

    for device_type in ("cpu", "cuda"):
        encode(encoder, device_type=device_type, mapper=count_chunks)
    assert chunk_counts == [4, 1]
