"""Write simulated data as input files for the benchmarks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder.datasets import simulate_fmri

T_R = 2.0
BACKBONE, INPUT_SIZE = "resnet18", 64


def write_runs(
    directory: Path, shape: tuple[int, int, int], **simulation_params: Any
) -> int:
    """Write compressed runs, events, labels and a mask.

    Return the size of the masked data in bytes, as float32.
    """
    directory.mkdir(exist_ok=True)
    data = simulate_fmri(shape, **simulation_params)
    data.mask.to_filename(directory / "mask.nii.gz")
    table = pd.DataFrame({"label": data.labels, "group": data.groups})
    table.to_csv(directory / "labels.csv", index=False)
    for run, rows in table.groupby("group"):
        image = data.imgs.slicer[..., rows.index[0] : rows.index[-1] + 1]
        image.header.set_zooms((*image.header.get_zooms()[:3], T_R))
        image.header.set_xyzt_units("mm", "sec")
        image.to_filename(directory / f"run{run:02}.nii.gz")
        trial_types, starts, lengths = np.unique(
            rows["label"], return_index=True, return_counts=True
        )
        events = {
            "onset": starts * T_R,
            "duration": lengths * T_R,
            "trial_type": trial_types,
        }
        pd.DataFrame(events).to_csv(
            directory / f"run{run:02}.tsv", sep="\t", index=False
        )
    return 4 * len(table) * int(data.mask.get_fdata().sum())


def write_table(path: Path, X: np.ndarray, y: np.ndarray, groups: np.ndarray) -> None:
    table = pd.DataFrame(X).add_prefix("feature_").assign(label=y, group=groups)
    table.to_csv(path, index=False, float_format="%.6g")


def write_cells(directory: Path, cell_count: int) -> list[str]:
    """Write noisy Gaussian images for five donors, and random backbone weights.

    Return the arguments of the ``cells`` command for these files.
    """
    import timm
    import torch
    from imagecodecs import png_encode
    from safetensors.torch import save_file

    rng = np.random.default_rng(0)
    rows, columns = np.ogrid[-1 : 1 : INPUT_SIZE * 1j, -1 : 1 : INPUT_SIZE * 1j]
    for index in range(cell_count):
        decay_rate = rng.normal(4 + index % 2, 0.6)
        image = 150 * np.exp(-decay_rate * (rows**2 + columns**2))
        image += rng.uniform(0, 60, image.shape)
        path = (
            directory / "cells" / f"donor{index % 5}" / "ab"[index % 2] / f"{index}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png_encode(image.astype(np.uint8)))
    torch.manual_seed(0)
    save_file(
        timm.create_model(BACKBONE).state_dict(), directory / "weights.safetensors"
    )
    return (
        f"cells cells --backbone {BACKBONE} --weights weights.safetensors "
        f"--grid input_size={INPUT_SIZE} --grid C=0.0001,0.001,0.01"
    ).split()
