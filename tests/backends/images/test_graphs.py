"""Compare training by CUDA graphs, real or simulated, with eager training."""

import numpy as np
import pytest

from nested_decoder._backends.protocol import TrainingSet

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from torch import nn

from nested_decoder._backends.images import (
    architectures,
    graphs,
    training,
    training_data,
    views,
)
from nested_decoder._backends.images.network_heads import fork_random_state
from tests.backends.images.simulated_cuda import requires_gpu, simulate_cuda_graphs

pytestmark = pytest.mark.filterwarnings("error:A training step could not be captured")


class StepCounter(nn.Module):
    """A replay would freeze the count."""

    count = 0

    def forward(self, x):
        self.count += self.training
        return x * (1 + self.count % 2)


class HostReader(nn.Module):
    """A capture fails at the transfer to the host."""

    def forward(self, x):
        return x / (1 + x.abs().max().item())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        simulate_cuda_graphs(monkeypatch)
    return torch.device(request.param)


@pytest.fixture
def captured_graphs(monkeypatch):
    results, capture_graph = [], graphs._capture_graph

    def record_result(step):
        results.append(capture_graph(step))
        return results[-1]

    monkeypatch.setattr(graphs, "_capture_graph", record_result)
    return results


def train_network(make_layers, device):
    X, rows = np.random.default_rng(0).random((40, 1, 4, 4)), np.arange(40)
    X[1::2] += 0.3
    data = training_data.make_training_data(
        TrainingSet(rows, rows % 2), rows, np.arange(2), None, 6, 0
    )
    with fork_random_state(0, device):
        layers = nn.Flatten(), nn.Linear(16, 8), *make_layers(), nn.Linear(8, 2)
        network = nn.Sequential(*layers).double()
        state = training.TrainingState(network, data, 0.003, 9, 4)
        training.train_network_stack([state], views.PixelStore(X, device), 16, device)
    assert state.best_epoch > 1  # the weights include steps after the capture
    return network.state_dict()


def train_network_eagerly(make_layers, device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "supports_graphs", lambda device: False)
        return train_network(make_layers, device)


@pytest.mark.parametrize(
    ("make_layers", "graph_count"),
    [
        (lambda: [nn.ReLU()], 1),
        (lambda: [nn.BatchNorm1d(8), nn.Dropout(0.2)], 1),
        (lambda: [nn.BatchNorm1d(8, momentum=None)], 0),
        (lambda: [StepCounter()], 0),
    ],
)
def test_graph_training_matches_eager_training(
    make_layers, graph_count, device, captured_graphs
):
    torch.testing.assert_close(
        train_network(make_layers, device), train_network_eagerly(make_layers, device)
    )
    assert len(captured_graphs) == graph_count


def test_failed_capture_continues_eagerly(device, captured_graphs, monkeypatch):
    def make_layers():
        return [nn.BatchNorm1d(8), nn.Dropout(0.2), HostReader()]

    expected = train_network_eagerly(make_layers, device)
    monkeypatch.setattr(training, "is_capturable", lambda network: True)
    with pytest.warns(UserWarning, match="could not be captured"):
        actual = train_network(make_layers, device)
    torch.testing.assert_close(actual, expected)
    assert captured_graphs == [None]
    train_network(lambda: [nn.Dropout(0.2)], device)
    assert captured_graphs[1] is not None


def test_is_capturable_rejects_user_code():
    hooked, patched = nn.Linear(2, 2), nn.Linear(2, 2)
    hooked.register_forward_hook(lambda *args: None)
    patched.forward = lambda x: x
    for layer in (hooked, patched, StepCounter()):
        assert not graphs.is_capturable(nn.Sequential(nn.ReLU(), layer))
    assert graphs.is_capturable(architectures.make_lenet(1, 18, 2))
