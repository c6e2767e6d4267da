"""Draw permuted labels, each with a plan that is valid for them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nested_decoder._engine.search import Labeling
from nested_decoder._utils.warn import emit_warning
from nested_decoder.estimators._base import ValidationDesign
from nested_decoder.inference._block_columns import find_well_column
from nested_decoder.inference._shuffles import (
    SCHEME_DESCRIPTIONS,
    Shuffle,
    make_shuffle,
)

_MAX_DRAW_ATTEMPTS = 1000


@dataclass(frozen=True)
class PermutationOptions:
    """The validated arguments of ``permutation_test``."""

    blocks: Any
    strata: Any
    scheme: str
    n_permutations: int
    alpha: float
    seed: int


@dataclass(frozen=True)
class Relabeler:
    design: ValidationDesign
    shuffle: Shuffle
    seed: int

    def draw(self, index: int) -> Labeling:
        """Return permutation ``index``, which is the same on any worker."""
        rng = np.random.default_rng([self.seed, index])
        for _ in range(_MAX_DRAW_ATTEMPTS):
            try:
                design = self.design.relabel(self.shuffle.draw(rng))
            except ValueError as error:
                # The true labels passed these checks, so the null distribution is
                # conditioned on passing them.
                last_error = error
            else:
                return Labeling(design.plan, design.samples.labels)
        raise ValueError(
            f"None of {_MAX_DRAW_ATTEMPTS} random permutations of y is valid for these "
            f"splits. Last error: {last_error}"
        )


def make_checked_shuffle(
    design: ValidationDesign,
    metadata: pd.DataFrame | None,
    options: PermutationOptions,
    *,
    in_time_order: bool,
) -> tuple[Shuffle, list[str]]:
    """Return the shuffle, and the messages of the warnings about its resolution."""
    samples, blocks = design.samples, options.blocks
    if blocks is None and options.scheme in ("auto", "blocks") and metadata is not None:
        group_codes = (
            np.zeros(len(samples)) if samples.groups is None else samples.groups
        )
        if well_column := find_well_column(metadata, samples.labels, group_codes):
            blocks = metadata[well_column]
    shuffle = make_shuffle(
        samples,
        blocks,
        options.scheme,
        in_time_order=in_time_order,
        strata=options.strata,
    )
    notes = _check_pvalue_resolution(shuffle, options.n_permutations, options.alpha)
    for note in notes:
        emit_warning(note)
    return shuffle, notes


def _check_pvalue_resolution(
    shuffle: Shuffle, n_permutations: int, alpha: float
) -> list[str]:
    """Return a warning message for each reason why no p-value can reach ``alpha``."""
    notes = []
    if shuffle.min_pvalue > alpha:
        notes.append(
            "This design allows too few permutations of "
            f"{SCHEME_DESCRIPTIONS[shuffle.scheme]} for alpha={alpha:g}: the smallest "
            f"attainable p-value is about {shuffle.min_pvalue:.3g}. Use more groups or "
            "blocks."
        )
    if 1 / (n_permutations + 1) > alpha:
        notes.append(
            f"{n_permutations} permutations are too few for alpha={alpha:g}; use at "
            f"least {int(np.ceil(1 / alpha)) - 1}."
        )
    return notes
