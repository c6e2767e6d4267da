import pytest

torch = pytest.importorskip("torch")

from nested_decoder._backends.images import precision


@pytest.mark.parametrize(
    ("capability", "has_onednn", "expected"),
    [
        ("avx512_bf16", True, True),
        ("amx_bf16", True, True),
        ("avx512_f", True, False),  # oneDNN would emulate bfloat16
        ("avx512_bf16", False, False),
    ],
)
def test_supports_bfloat16_requires_cpu_instructions(
    capability, has_onednn, expected, monkeypatch
):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {capability: True}, raising=False
    )
    monkeypatch.setattr(precision, "_has_onednn_bfloat16", lambda: has_onednn)
    assert precision.supports_bfloat16("cpu") == expected


def test_supports_bfloat16_requires_enabled_onednn(monkeypatch):
    monkeypatch.setattr(precision, "_has_cpu_bfloat16", lambda: True)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not precision.supports_bfloat16("cpu")


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), False), ((8, 0), True)])
def test_supports_bfloat16_requires_cuda_capability(capability, expected, monkeypatch):
    monkeypatch.setattr(precision, "choose_device", torch.device)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert precision.supports_bfloat16("cuda:1") == expected


@pytest.fixture
def _allow_tf32_products():
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


@pytest.mark.usefixtures("_allow_tf32_products")
def test_disable_tf32_restores_flags_after_last_context():
    def get_flags():
        flags = precision._list_tf32_flags()
        return [getattr(owner, name) == enabled for owner, name, enabled, _ in flags]

    assert all(get_flags())
    # The contexts of two threads can end in the order in which they began.
    contexts = [precision.disable_tf32(), precision.disable_tf32()]
    for context in contexts:
        context.__enter__()
    for context in contexts:
        assert not any(get_flags())
        context.__exit__(None, None, None)
    assert all(get_flags())
    assert torch.backends.cuda.matmul.allow_tf32
