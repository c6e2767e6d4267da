"""Label permutations that preserve the dependence between samples."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from nested_decoder._engine.samples import Samples, encode_labels

SCHEMES = ("auto", "blocks", "groups", "shifts", "samples")
SCHEME_DESCRIPTIONS = {
    "blocks": "whole blocks within each group",
    "groups": "whole groups",
    "shifts": "circular shifts within each group",
    "samples": "single samples within each group",
}
_SIMULATED_EXCHANGE_COUNT = 200
_ATYPICAL_FRACTION = 0.05

Units = list[np.ndarray]  # the row indices of each unit


@dataclass(frozen=True)
class Shuffle:
    """Generator of label permutations among the units of each stratum.

    A unit is a group, a block or a sample, depending on ``scheme``. The values of
    ``method`` differ in effect only if the units of a stratum differ in size:

    - "reorder" permutes the label segments in time and preserves their lengths.
    - "exchange" assigns each unit the label of another unit, so class counts can vary.
    - "fill" preserves the class counts and assigns them to the units in random order,
      which splits at most one unit per class boundary.
    """

    scheme: str
    labels: np.ndarray
    strata: list[Units]
    method: Literal["reorder", "exchange", "fill"] = "reorder"

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Return a randomly permuted copy of ``labels``."""
        labels = self.labels.copy()
        for units in self.strata:
            order = (
                np.roll(np.arange(len(units)), rng.integers(len(units)))
                if self.scheme == "shifts"
                else rng.permutation(len(units))
            )
            rows = np.concatenate(units)
            permuted_units = [units[index] for index in order]
            if self.method == "reorder":
                labels[rows] = self.labels[np.concatenate(permuted_units)]
            elif self.method == "exchange":
                unit_labels = self.labels[[unit[0] for unit in permuted_units]]
                labels[rows] = unit_labels.repeat(list(map(len, units)))
            else:
                values, counts = np.unique(self.labels[rows], return_counts=True)
                order = rng.permutation(len(values))
                labels[np.concatenate(permuted_units)] = values[order].repeat(
                    counts[order]
                )
        return labels

    @property
    def min_pvalue(self) -> float:
        """The p-value of a perfect score under exhaustive enumeration."""
        log_permutation_count = 0.0
        is_symmetric = len(np.unique(self.labels)) == 2
        for units in self.strata:
            key_counts = Counter(_make_label_key(self.labels[unit]) for unit in units)
            if self.scheme == "shifts":
                log_permutation_count += math.log(len(units))
            else:
                log_duplicate_count = sum(
                    math.lgamma(count + 1) for count in key_counts.values()
                )
                log_permutation_count += (
                    math.lgamma(len(units) + 1) - log_duplicate_count
                )
            is_symmetric &= len(key_counts) == 2 and len(set(key_counts.values())) == 1
        # Swapping the two classes in every stratum gives the same score.
        return min(1.0, (1 + is_symmetric) * math.exp(-log_permutation_count))


def _make_label_key(labels: np.ndarray) -> bytes:
    """Return a hashable key of ``labels``, which ignores their count if constant."""
    return (labels[:1] if _is_constant(labels) else labels).tobytes()


def _is_constant(values: np.ndarray) -> bool:
    return bool((values == values[0]).all())


def make_shuffle(
    samples: Samples,
    blocks: Any,
    scheme: str,
    *,
    in_time_order: bool,
    strata: Any = None,
) -> Shuffle:
    """Validate the permutation options, and build the ``Shuffle`` for ``samples``.

    Hold-out samples are not permuted. If ``in_time_order`` is true and ``blocks`` is
    None, each segment of consecutive equal labels is a block.
    """
    if scheme not in SCHEMES:
        raise ValueError(f"scheme must be one of {SCHEMES}, got {scheme!r}.")
    if blocks is not None and scheme not in ("auto", "blocks"):
        raise ValueError(
            f"blocks requires scheme='auto' or 'blocks', got scheme={scheme!r}. Omit "
            "blocks or scheme."
        )
    if blocks is not None:
        blocks = encode_labels(blocks, "blocks", len(samples))[1]
    stratum_codes = np.zeros(len(samples), dtype=int)
    if strata is not None:
        stratum_codes = encode_labels(strata, "strata", len(samples))[1]
    is_used = ~samples.holdout_mask & (samples.train_mask | samples.test_mask)
    labels, rows = samples.labels, np.flatnonzero(is_used)
    groups = [rows] if samples.groups is None else _group_rows(rows, samples.groups)
    if scheme == "auto":
        scheme = _choose_scheme(samples, groups, blocks)
    if samples.is_cross_decoding:
        stratum_codes = 4 * stratum_codes + _encode_roles(
            samples, groups, blocks, scheme
        )
    if scheme == "groups":
        shuffle = _make_group_shuffle(labels, groups, blocks, stratum_codes)
    elif blocks is None and scheme != "samples" and not in_time_order:
        raise ValueError(
            "Cells from the same field or well are correlated and must be permuted "
            "together. Pass blocks= (see block_column and block_pattern in "
            "load_cell_images) or, if the cells are independent, scheme='samples'."
        )
    else:
        stratum_rows = [
            stratum for group in groups for stratum in _group_rows(group, stratum_codes)
        ]
        if scheme != "blocks":
            shuffle = Shuffle(
                scheme, labels, [list(stratum[:, None]) for stratum in stratum_rows]
            )
        elif blocks is None:
            shuffle = Shuffle(
                scheme,
                labels,
                [_split_at_changes(stratum, labels) for stratum in stratum_rows],
            )
        else:
            shuffle = _make_block_shuffle(
                labels, [_group_rows(stratum, blocks) for stratum in stratum_rows]
            )
    if all(
        len({_make_label_key(labels[unit]) for unit in units}) == 1
        for units in shuffle.strata
    ):
        raise ValueError(
            f"No permutation of {SCHEME_DESCRIPTIONS[scheme]} changes y. Each block "
            "should have one label, and at least one stratum must contain two labels. "
            "Check blocks, strata and scheme."
        )
    return shuffle


def _encode_roles(
    samples: Samples, groups: Units, blocks: np.ndarray | None, scheme: str
) -> np.ndarray:
    """Return codes below 4 that keep labels within train_samples and test_samples.

    Units that contain both move whole, since their two parts share noise and a label.
    """
    roles = samples.train_mask + 2 * samples.test_mask
    for group in groups if scheme in ("groups", "blocks") else ():
        units = [group]
        if scheme == "blocks":
            units = (
                _split_at_changes(group, samples.labels)
                if blocks is None
                else _group_rows(group, blocks)
            )
        unit_roles = {np.bitwise_or.reduce(roles[unit]) for unit in units}
        if len(unit_roles) == 1:
            roles[group] = unit_roles.pop()
    return roles


def _make_group_shuffle(
    labels: np.ndarray, groups: Units, blocks: np.ndarray | None, strata: np.ndarray
) -> Shuffle:
    if not all(_is_constant(labels[group]) for group in groups):
        raise ValueError(
            "scheme='groups' requires one label per group, but y varies within a group."
        )
    units = groups
    if blocks is not None:
        block_counts = [len(np.unique(blocks[group])) for group in groups]
        block_rows = _group_rows(np.concatenate(groups), blocks)
        if sum(block_counts) > len(block_rows):
            # A block spans several groups, such as the members of a family.
            units = block_rows
            if max(block_counts) > 1 or not all(
                _is_constant(labels[unit]) for unit in units
            ):
                raise ValueError(
                    "Each group has one label, so entire groups are permuted, but a "
                    "value of blocks spans several groups. To permute groups only "
                    "within such a variable (a site, for example), pass it as strata=; "
                    "otherwise omit blocks."
                )
    units_by_stratum = defaultdict(list)
    for unit in units:
        if not _is_constant(strata[unit]):
            raise ValueError(
                "strata must be constant within each group when entire groups are "
                f"permuted, but it varies in the group of sample {unit[0]}."
            )
        units_by_stratum[strata[unit[0]]].append(unit)
    return _choose_method(Shuffle("groups", labels, list(units_by_stratum.values())))


def _make_block_shuffle(labels: np.ndarray, strata: list[Units]) -> Shuffle:
    if all(_is_constant(labels[unit]) for units in strata for unit in units):
        return _choose_method(Shuffle("blocks", labels, strata))
    # Label sequences can be exchanged only between blocks of equal size.
    units_by_size = defaultdict(list)
    for index, units in enumerate(strata):
        for unit in units:
            units_by_size[index, len(unit)].append(unit)
    return Shuffle("blocks", labels, list(units_by_size.values()))


def _choose_method(shuffle: Shuffle) -> Shuffle:
    """Select the method "exchange", or "fill" if the design fixes the class counts.

    Unit labels are exchangeable if they were assigned independently of unit size. The
    observed class counts are then typical of those of simulated exchanges. They are
    atypical if size depends on the label, or if the design balances each stratum.
    """
    if all(len(set(map(len, units))) == 1 for units in shuffle.strata):
        return shuffle
    codes = np.unique(shuffle.labels, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    # Row 0 holds the counts of the observed labels.
    total_counts = np.zeros((1 + _SIMULATED_EXCHANGE_COUNT, codes.max() + 1))
    imbalance = np.zeros(len(total_counts))
    for units in shuffle.strata:
        unit_codes = np.tile(codes[[unit[0] for unit in units]], (len(total_counts), 1))
        unit_codes[1:] = rng.permuted(unit_codes[1:], axis=1)
        counts = np.zeros_like(total_counts)
        draw_indices = np.arange(len(total_counts))[:, None]
        np.add.at(counts, (draw_indices, unit_codes), list(map(len, units)))
        total_counts += counts
        imbalance += (counts**2).sum(axis=1)
    expected_counts = np.maximum(total_counts[1:].mean(axis=0), 1)
    chi_squared = ((total_counts - expected_counts) ** 2 / expected_counts).sum(axis=1)
    is_typical = (
        min(np.mean(chi_squared >= chi_squared[0]), np.mean(imbalance <= imbalance[0]))
        > _ATYPICAL_FRACTION
    )
    return replace(shuffle, method="exchange" if is_typical else "fill")


def _choose_scheme(samples: Samples, groups: Units, blocks: Any) -> str:
    if samples.groups is None:
        # Without groups, the samples are assumed to be independent.
        return "samples" if blocks is None else "blocks"
    if all(_is_constant(samples.labels[group]) for group in groups):
        return "groups"
    if samples.is_regression and blocks is None:
        segment_count = sum(
            len(_split_at_changes(group, samples.labels)) for group in groups
        )
        # A target that changes at every sample has no blocks, but can be
        # autocorrelated.
        if 2 * segment_count > sum(map(len, groups)):
            return "shifts"
    return "blocks"


def _group_rows(rows: np.ndarray, codes: np.ndarray) -> Units:
    return _split_at_changes(rows[np.argsort(codes[rows], kind="stable")], codes)


def _split_at_changes(rows: np.ndarray, values: np.ndarray) -> Units:
    return np.split(rows, np.flatnonzero(np.diff(values[rows])) + 1)
