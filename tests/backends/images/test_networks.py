"""Compare stacked training and cached layers with reference PyTorch code."""

from copy import deepcopy

import numpy as np
import pytest

from nested_decoder._backends.protocol import TrainingSet
from nested_decoder.cells._canvas import Canvas, check_images
from tests.support.cells import make_cells

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from torch import nn

from nested_decoder._backends import devices
from nested_decoder._backends.images import (
    architectures,
    capacity,
    encoders,
    encoding,
    graphs,
    training,
    training_data,
    views,
)
from tests.backends.images.simulated_cuda import requires_gpu, simulate_cuda_graphs

CPU = torch.device("cpu")
CLASSES = np.arange(2)


def make_canvases(channels=None):
    images, y, groups = make_cells(channels=channels)
    images = check_images(images)
    X = torch.as_tensor(Canvas.fit(images, None, None).transform(images))
    return X, (y == "b").astype(int), groups


def train_reference_network(
    network, X, data, learning_rate, batch_size, patience, max_epochs
):
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)
    weight = torch.tensor(data.class_weights, dtype=torch.float32).to(X)

    def compute_loss(inputs, labels):
        labels = torch.tensor(labels, device=X.device)
        return nn.functional.cross_entropy(
            network(inputs), labels, weight, reduction="none"
        ).mean()

    history = []
    for epoch in range(max_epochs):
        network.train()
        for batch in data.make_batches(epoch, batch_size):
            optimizer.zero_grad()
            inputs = torch.stack(
                [views.make_view(X[row], view) for row, view, _ in batch]
            )
            compute_loss(inputs, batch[:, 2]).backward()
            optimizer.step()
        network.eval()
        loss = compute_loss(X[data.validation.rows], data.validation.labels).item()
        history.append((loss, epoch, deepcopy(network.state_dict())))
        if epoch - min(history)[1] >= patience:
            break
    network.load_state_dict(min(history)[2])
    return min(history)[1] + 1, len(history)


@pytest.mark.parametrize(
    ("device", "mode"),
    [
        *(("cpu", mode) for mode in ("resident", "streamed", "simulated_graphs")),
        pytest.param("cuda", "resident", marks=requires_gpu),
        pytest.param("cuda", "streamed", marks=requires_gpu),
    ],
)
@pytest.mark.filterwarnings("error:A training step could not be captured")
@pytest.mark.parametrize("head_type", ["mlp", "lenet", "tail"])
def test_train_network_stack_matches_separate_training(
    head_type, device, mode, monkeypatch
):
    X, y, groups = make_canvases()
    X, device = X.double(), torch.device(device)
    # Add label noise, so that some networks stop early.
    y = np.where(np.arange(len(y)) % 5 == 0, 1 - y, y)
    monkeypatch.setattr(graphs, "_EAGER_STEP_COUNT", 2)
    if mode == "simulated_graphs":
        simulated_graphs = simulate_cuda_graphs(monkeypatch)
    if mode == "streamed":
        monkeypatch.setattr(devices, "get_free_device_bytes", lambda device: 0)
    torch.manual_seed(0)
    make_network = {
        "mlp": lambda: architectures.make_mlp(18 * 18, 8, 2),
        "lenet": lambda: architectures.make_lenet(1, 18, 2),
    }.get(head_type)
    if head_type == "tail":
        settings = {"backbone": "test_resnet", "input_size": 32, "depth": 1}
        trunk = encoders.make_encoder("trunk", settings, X.shape[1:], None).double()
        X = trunk(X)[:, 0]

        def make_network():
            head = architectures.FineTunedHead(trunk, X[:1, None], 8, 2)
            return nn.Sequential(nn.Unflatten(1, (1, -1)), head)

    states = []
    for test_groups, learning_rate in [
        ([0], 0.02),
        ([1, 2], 0.001),
        ([3], 0.001),
        ([0, 1], 0.02),
    ]:
        rows = np.flatnonzero(~np.isin(groups, test_groups))
        data = training_data.make_training_data(
            TrainingSet(rows, y[rows]), np.arange(len(y)), CLASSES, "balanced", 6, 0
        )
        states.append(
            training.TrainingState(make_network().double(), data, learning_rate, 2, 7)
        )
    reference_networks = [deepcopy(state.network).to(device) for state in states]
    training.train_network_stack(
        states, views.PixelStore(X.numpy(), device), 16, device
    )

    X = X.to(device)
    for state, network in zip(states, reference_networks, strict=True):
        expected = train_reference_network(
            network, X, state.data, state.learning_rate, 16, 2, 7
        )
        assert (state.best_epoch, state.epoch) == expected
        torch.testing.assert_close(state.network(X), network(X), atol=1e-5, rtol=1e-5)
    assert any(state.best_epoch < state.epoch for state in states)
    if mode == "simulated_graphs":
        # A network that leaves the stack causes another capture.
        assert sum(graph.replay_count > 0 for graph in simulated_graphs) > 1


def test_pixel_store_returns_rotations_and_flips():
    X = make_canvases(channels=2)[0]
    image, store = X[3].numpy(), views.PixelStore(X.numpy(), CPU)
    rotations = [np.rot90(image, k, (1, 2)) for k in range(4)]
    expected = [*rotations, image[:, :, ::-1], image[:, ::-1]]
    np.testing.assert_array_equal(
        store.get_batch(torch.full([6], 3), torch.arange(6)), expected
    )


def test_make_training_data_excludes_validation_duplicates():
    rows, labels = np.arange(10, 90), np.arange(80) % 2
    original_rows = np.r_[np.arange(50), np.arange(10, 50)]
    data = training_data.make_training_data(
        TrainingSet(rows, labels), original_rows, CLASSES, None, 6, 0
    )
    batches = data.make_batches(0, 32).reshape(-1, 3)
    assert len(data.validation.rows) == 20
    assert not set(original_rows[data.validation.rows]) & set(
        original_rows[batches[:, 0]]
    )
    assert len({tuple(sample) for sample in batches}) == 60 * 6


def test_compute_stack_size_depends_on_memory_and_stateful_layers(monkeypatch):
    batch = torch.rand(8, 1, 4, 4)

    def compute_size(*layers):
        return capacity.compute_stack_size(
            nn.Sequential(nn.Flatten(), nn.Linear(16, 64), *layers), batch
        )

    default_size = compute_size()
    assert default_size > 100
    assert compute_size(nn.Dropout()) == compute_size(nn.BatchNorm1d(64)) == 1
    monkeypatch.setattr(capacity, "_CPU_BUDGET_BYTES", capacity._CPU_BUDGET_BYTES // 10)
    assert compute_size() == default_size // 10


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    "name",
    ["inception_v3", "resnet18", "test_vit", "test_convnext", "test_efficientnet"],
)
def test_fine_tuned_head_on_cached_trunk_matches_backbone(name, depth):
    X = make_canvases(channels=2)[0][:3]
    settings = {"backbone": name, "input_size": 96, "depth": depth}
    trunk = encoders.make_encoder("trunk", settings, X.shape[1:], None)
    activations, view_indices = encoding.encode_views(
        trunk, X.numpy(), np.ones((2, 3), dtype=bool), CPU
    )
    activations = torch.as_tensor(activations)
    head = architectures.FineTunedHead(trunk, activations[:1], 4, 2).train()
    expected = trunk.backbone(views.make_view(X, 1))
    torch.testing.assert_close(
        head._extract_features(activations[view_indices[1]]),
        expected,
        atol=1e-5 * expected.abs().max().item(),
        rtol=1e-3,
    )
    assert not any(module.training for module in head.blocks.modules())
    if name == "inception_v3":
        network = trunk.backbone.network
        assert trunk.tail == [network.Mixed_7b, network.Mixed_7c][-depth:]
