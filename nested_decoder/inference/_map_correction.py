"""Family-wise correction of a map, by the maximum statistic and by cluster mass."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nested_decoder._utils.slices import make_slices
from nested_decoder.fmri._regions.geometry import make_adjacency
from nested_decoder.results._maps.data import MapData, MapTest

# The first null maps set the cluster threshold, and are kept for a group map.
_FIRST_MAP_COUNT = 100
_MAX_BATCH_ELEMENTS = 2**26
# Relative, because null scores have single precision.
_TIE_TOLERANCE = 1e-6
_MASS_TIE_TOLERANCE = 1e-4


def compute_map_test(
    data: MapData,
    compute_null_maps: Callable[[slice], np.ndarray],
    permutation_count: int,
    cluster_alpha: float,
) -> MapTest:
    """Test ``data.scores``, with one batch of null maps in memory at a time."""
    scores, is_searchlight = data.scores.astype(np.float32), data.region_names is None
    batch_size = max(_FIRST_MAP_COUNT, _MAX_BATCH_ELEMENTS // len(scores))
    if is_searchlight:
        adjacency = make_adjacency(data.index_img, data.find_elements())
    maxima, max_masses = [], []
    for batch in make_slices(0, permutation_count, batch_size):
        null_maps = compute_null_maps(batch)
        maxima.append(null_maps.max(axis=1))
        if batch.start == 0:
            first_maps = null_maps[
                : _FIRST_MAP_COUNT if is_searchlight else None
            ].copy()
            # Including the true map keeps it exchangeable with the others, and the
            # median keeps its signal from raising the threshold.
            quantiles = [
                np.quantile(row, 1 - cluster_alpha) for row in (scores, *first_maps)
            ]
            threshold = float(np.median(quantiles))
        if is_searchlight:
            max_masses += [
                _find_clusters(row, threshold, adjacency)[1].max(initial=0)
                for row in null_maps
            ]
        del null_maps
    null_maxima = np.concatenate(maxima)
    test = MapTest(
        _compute_pvalues(scores, null_maxima, _TIE_TOLERANCE), null_maxima, first_maps
    )
    if is_searchlight:
        test.cluster_threshold = threshold
        test.cluster_labels, masses = _find_clusters(scores, threshold, adjacency)
        pvalues = _compute_pvalues(masses, np.array(max_masses), _MASS_TIE_TOLERANCE)
        test.cluster_pvalues = np.append(pvalues, 1)[test.cluster_labels]
    return test


def _compute_pvalues(
    values: np.ndarray, null_values: np.ndarray, tolerance: float
) -> np.ndarray:
    below_counts = np.searchsorted(
        np.sort(null_values), values - tolerance * np.abs(values)
    )
    return (len(null_values) - below_counts + 1) / (len(null_values) + 1)


def _find_clusters(
    scores: np.ndarray, threshold: float, adjacency: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cluster of each sphere, or -1, and each cluster's summed excess."""
    members = np.flatnonzero(scores > threshold + _TIE_TOLERANCE * abs(threshold))
    labels = np.full(len(scores), -1, np.int32)
    labels[members] = connected_components(
        adjacency[members][:, members], directed=False
    )[1]
    return labels, np.bincount(
        labels[members], scores[members].astype(float) - threshold
    )


def describe_correction(test: MapTest, cluster_alpha: float) -> str:
    text = "Family-wise error was controlled by the maximum score over all locations"
    if test.cluster_threshold is None:
        return f"{text}."
    return (
        f"{text} and, separately, by the largest cluster mass: the summed excess of "
        f"adjacent scores over {test.cluster_threshold:.3g}, which {cluster_alpha:.1%} "
        "of a typical null map exceeds."
    )


def check_cluster_alpha(cluster_alpha: float) -> None:
    if not 0 < cluster_alpha < 1:
        raise ValueError(
            f"cluster_alpha must be between 0 and 1, got {cluster_alpha!r}."
        )
