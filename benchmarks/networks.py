"""Time the study's network grids against a baseline PyTorch loop, without downloads.

    python benchmarks/networks.py [mlp] [lenet] [finetuned]

Cells are simulated and the backbone has random weights. Early stopping is off, so both
implementations run the same fits and optimizer steps. Without a GPU, the problem size
is reduced. The baseline keeps PyTorch's defaults, such as TF32 convolutions.

The baseline time is extrapolated: it is measured for one learning rate and one training
set of each size, and multiplied by the number of fits with the same steps.
"""

from __future__ import annotations

import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import comb
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from torch import nn

from nested_decoder import NestedImageClassifier
from nested_decoder._backends.devices import choose_device
from nested_decoder.estimators._image_registry import PRESETS

IMAGE_SIZE = 68
MODELS = ("mlp", "lenet", "finetuned")
WARM_UP_CELLS_PER_DONOR = 12
# The epoch counts of make_problem are estimated to take this long, on an H100 and on
# two CPU cores.
GPU_SECONDS, CPU_SECONDS = 240, 900


@dataclass(frozen=True)
class Problem:
    model: str
    device: torch.device
    donor_count: int
    cells_per_donor: int
    epoch_count: int
    input_size: int  # of the backbone

    def make_cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return images, labels and donors."""
        rows = np.arange(self.donor_count * self.cells_per_donor)
        shape = (len(rows), IMAGE_SIZE, IMAGE_SIZE)
        images = np.random.default_rng(0).random(shape, np.float32)
        return images, rows % 2, rows // self.cells_per_donor

    def make_grid(self) -> dict[str, list[Any]]:
        grid = dict(PRESETS[self.model].study_grid or {})
        if self.model == "finetuned":
            grid["input_size"] = [self.input_size]
        return grid


def make_problem(model: str, device: torch.device, budget_seconds: float) -> Problem:
    """Scale the epochs to the budget of all grids, and below one epoch the cells."""
    if device.type == "cpu":
        donor_count, cell_count, input_size = 3, 48, 75
        epochs = 2 * budget_seconds / CPU_SECONDS
    else:
        donor_count, cell_count, input_size = 5, 128, 299
        epochs = (2 if model == "finetuned" else 5) * budget_seconds / GPU_SECONDS
    cell_count = max(WARM_UP_CELLS_PER_DONOR, int(cell_count * min(epochs, 1)))
    return Problem(
        model, device, donor_count, cell_count, max(1, round(epochs)), input_size
    )


def make_baseline_network(
    problem: Problem, params: dict[str, Any], inception: Any
) -> nn.Module:
    if problem.model == "mlp":
        hidden_size = params["hidden"]
        return nn.Sequential(
            nn.Flatten(),
            nn.Linear(IMAGE_SIZE**2, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, 2),
        )
    if problem.model == "lenet":
        return nn.Sequential(
            *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(16 * 14**2, 120), nn.ReLU(), nn.Linear(120, 2)),
        )
    inception.requires_grad_(False).eval()
    for block in [inception.Mixed_7b, inception.Mixed_7c][-params["depth"] :]:
        block.requires_grad_(True)
    head = nn.Linear(2048, 1024), nn.ReLU(), nn.Linear(1024, 2)
    upsample = nn.Upsample(problem.input_size, mode="bilinear")
    return nn.Sequential(upsample, inception, *head)


def fit_baseline_network(
    network: nn.Module,
    params: dict[str, Any],
    epoch_count: int,
    X: Any,
    y: Any,
    rows: Any,
    test_rows: Any,
) -> None:
    """Train ``network``; ``X`` holds all six views of every image, on the device."""
    network.to(X.device)
    trainable_weights = [
        weight for weight in network.parameters() if weight.requires_grad
    ]
    optimizer = torch.optim.Adam(trainable_weights, params["learning_rate"])
    validation_rows, train_rows = rows[: len(rows) // 4], rows[len(rows) // 4 :]
    for _ in range(epoch_count):
        order = torch.randperm(6 * len(train_rows), device=X.device)
        for batch in order.split(params["batch_size"]):
            batch_rows = train_rows[batch // 6]
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                network(X[batch % 6, batch_rows]), y[batch_rows]
            ).backward()
            optimizer.step()
        with torch.no_grad():
            nn.functional.cross_entropy(
                network(X[0, validation_rows]), y[validation_rows]
            ).item()
    with torch.no_grad():
        network(X[0, test_rows if len(test_rows) else validation_rows]).cpu()


def estimate_baseline_seconds(problem: Problem, best_params: dict[str, Any]) -> float:
    """Estimate the time of one fit per distinct training set and candidate."""
    images, labels, donors = (
        torch.as_tensor(array, device=problem.device) for array in problem.make_cells()
    )
    X = images[:, None]
    X = torch.stack([*(X.rot90(k, (2, 3)) for k in range(4)), X.flip(2), X.flip(3)])
    inception = None
    if problem.model == "finetuned":
        X = X.expand(-1, -1, 3, -1, -1)
        inception = timm.create_model("inception_v3", num_classes=0)

    def time_fit(
        left_out_count: int,
        params: dict[str, Any],
        epoch_count: int = problem.epoch_count,
    ) -> float:
        is_test = donors < left_out_count
        split = (~is_test).nonzero()[:, 0], is_test.nonzero()[:, 0]
        return measure_seconds(
            lambda: fit_baseline_network(
                make_baseline_network(problem, params, inception),
                params,
                epoch_count,
                X,
                labels,
                *split,
            )
        )

    grid = problem.make_grid()
    sampled_candidates = ParameterGrid(select_first_learning_rate(grid))
    for params in sampled_candidates:
        time_fit(problem.donor_count - 1, params, epoch_count=1)  # warm-up
    return time_fit(0, best_params) + sum(
        len(grid["learning_rate"])
        * comb(problem.donor_count, left_out_count)
        * time_fit(left_out_count, params)
        for left_out_count in (2, 1)
        for params in sampled_candidates
    )


def time_classifier(problem: Problem) -> tuple[float, dict[str, Any]]:
    """Return the seconds of the whole nested fit, and the selected parameters."""
    grid = problem.make_grid()
    classifier = NestedImageClassifier(
        problem.model,
        grid,
        estimator_args=dict.fromkeys(("max_epochs", "patience"), problem.epoch_count),
        device=str(problem.device),
    )
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some networks reached max_epochs")
        if problem.model == "finetuned":
            classifier.weights = Path(directory) / "random.safetensors"
            network = timm.create_model("inception_v3.tv_in1k", aux_logits=True)
            save_file(network.state_dict(), classifier.weights)
        warm_up = replace(problem, cells_per_donor=WARM_UP_CELLS_PER_DONOR)
        clone(classifier).set_params(
            param_grid=select_first_learning_rate(grid),
            estimator_args={"max_epochs": 1},
        ).fit(*warm_up.make_cells())
        seconds = measure_seconds(partial(classifier.fit, *problem.make_cells()))
    return seconds, classifier.best_params_


def select_first_learning_rate(grid: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return grid | {"learning_rate": grid["learning_rate"][:1]}


def measure_seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()  # ends with a copy to the CPU, which synchronizes the GPU
    return time.perf_counter() - start


def print_table(models: Sequence[str], device: torch.device, seconds: float) -> None:
    # timm would log Inception's unused auxiliary weights between the rows.
    logging.getLogger("timm").setLevel(logging.ERROR)
    deadline = time.perf_counter() + seconds
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type)
    print("| grid | candidates | cells | epochs | ours | plain loop, sampled | ratio |")
    print("|---|---|---|---|---|---|---|")
    for model in models:
        if time.perf_counter() > deadline:
            print(f"| `{model}` | skipped: the time budget is spent | | | | | |")
            continue
        problem = make_problem(model, device, seconds)
        our_seconds, best_params = time_classifier(problem)
        baseline_seconds = estimate_baseline_seconds(problem, best_params)
        print(
            f"| `{model}` | {len(ParameterGrid(problem.make_grid()))} "
            f"| {problem.donor_count} x {problem.cells_per_donor} "
            f"| {problem.epoch_count} | {our_seconds:.1f} s "
            f"| {baseline_seconds:.1f} s | {baseline_seconds / our_seconds:.1f}x |",
            flush=True,
        )


def benchmark_networks(device: str, time_budget_seconds: float) -> None:
    """Print the table of all grids. No grid starts after ``time_budget_seconds``."""
    print_table(MODELS, choose_device(device), time_budget_seconds)


def main() -> None:
    device = choose_device("auto")
    seconds = CPU_SECONDS if device.type == "cpu" else GPU_SECONDS
    print_table(sys.argv[1:] or MODELS, device, seconds)


if __name__ == "__main__":
    main()
