"""Permutation tests and their label permutation schemes."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB

from nested_decoder import (
    NestedDecoder,
    NestedImageClassifier,
    NestedSearchCV,
    permutation_test,
)
from nested_decoder._engine.samples import FitInputs, check_samples
from nested_decoder.fmri._masking.extractor import FeatureExtractor
from nested_decoder.inference._shuffles import make_shuffle
from tests.support import nulls
from tests.support.cells import make_cells
from tests.support.reference import make_data

FAST_PARAMS = {"screening_percentile": [20, 100], "inner_cv": 2, "outer_cv": 3}


def make_shuffle_from_labels(y, groups, blocks=None, scheme="auto", holdout=None):
    is_regression = np.asarray(y).dtype.kind == "f"
    samples = check_samples(
        len(y), FitInputs(None, y, groups, holdout, None), is_regression=is_regression
    )
    return make_shuffle(samples, blocks, scheme, in_time_order=True)


@pytest.mark.parametrize(
    "estimator", ["svc", "logistic_l1", "ridge", GaussianNB()], ids=str
)
@pytest.mark.parametrize("one_label_per_group", [False, True])
def test_null_scores_match_full_fits_on_permuted_labels(estimator, one_label_per_group):
    X, y, groups = make_data(n_groups=8)
    groups = np.arange(len(y)) // 4 if one_label_per_group else groups
    y = (y == "b").astype(float if estimator == "ridge" else int)
    scoring = "neg_mean_squared_error" if estimator == "ridge" else "roc_auc"
    search = NestedSearchCV(estimator, scoring=scoring, **FAST_PARAMS)
    result = permutation_test(
        search, X, y, groups, n_permutations=4, alpha=0.5, random_state=7
    )
    assert result.scheme == ("groups" if one_label_per_group else "blocks")
    assert result.score == clone(search).fit(X, y, groups).results_.mean_score
    for index, score in enumerate(result.null_scores):
        permuted = make_shuffle_from_labels(y, groups).draw(
            np.random.default_rng([7, index])
        )
        assert score == pytest.approx(
            clone(search).fit(X, permuted, groups).results_.mean_score
        )
    assert result.pvalue == (1 + np.sum(result.null_scores >= result.score)) / 5


@given(
    sizes=st.lists(st.integers(1, 5), min_size=9, max_size=9), seed=st.integers(0, 99)
)
def test_shuffle_preserves_blocks_or_class_counts(sizes, seed):
    blocks = np.repeat(np.arange(9), sizes)
    y, groups = blocks % 3, blocks // 3
    block_starts = np.flatnonzero(np.diff(blocks, prepend=-1))
    for explicit_blocks in (None, blocks % 3):
        shuffle = make_shuffle_from_labels(y, groups, explicit_blocks, holdout=2)
        permuted = shuffle.draw(np.random.default_rng(seed))
        np.testing.assert_array_equal(permuted[groups == 2], y[groups == 2])
        if shuffle.method == "exchange":
            assert explicit_blocks is not None
            np.testing.assert_array_equal(permuted, permuted[block_starts][blocks])
            labels_by_group = np.sort(permuted[block_starts].reshape(3, 3))
            np.testing.assert_array_equal(labels_by_group, [[0, 1, 2]] * 3)
        else:
            assert sorted(3 * groups + permuted) == sorted(3 * groups + y)


@pytest.mark.parametrize(
    "design",
    [
        nulls.simulate_imbalanced_trials,
        nulls.simulate_unequal_blocks,
        nulls.simulate_wells_sized_by_class,
    ],
)
def test_permutation_test_preserves_constant_predictor_score(design):
    _, data = design(np.random.default_rng(0), 0)
    search = NestedSearchCV("dummy_classifier", scoring="accuracy", **FAST_PARAMS)
    result = permutation_test(search, **data, n_permutations=19)
    assert result.score > 0.7
    np.testing.assert_allclose(result.null_scores, result.score)


def test_shuffle_does_not_split_wells_of_random_size():
    _, data = nulls.simulate_unequal_wells(np.random.default_rng(0), 0)
    shuffle = make_shuffle_from_labels(data["y"], data["groups"], data["blocks"])
    permuted = shuffle.draw(np.random.default_rng(0))
    assert (permuted != data["y"]).any()
    assert len(set(zip(data["blocks"], permuted, strict=True))) == 48


def test_permutation_test_reads_wells_from_sample_metadata():
    search, data = nulls.simulate_unequal_wells(np.random.default_rng(0), 0)
    data |= {"n_permutations": 4, "alpha": 0.5}
    expected = permutation_test(search, **data).null_scores
    metadata = {"Metadata_Well": data.pop("blocks") % 6}
    actual = permutation_test(search, **data, sample_metadata=metadata).null_scores
    np.testing.assert_array_equal(actual, expected)


def test_shuffle_preserves_class_counts_if_group_size_depends_on_label():
    labels = np.arange(20) % 2
    groups = np.arange(20).repeat(np.where(labels, 2, 9))
    shuffle = make_shuffle_from_labels(labels[groups], groups)
    counts = {shuffle.draw(np.random.default_rng(seed)).sum() for seed in range(20)}
    assert counts == {20}


def test_permutation_test_controls_site_effect_with_strata():
    search, data = nulls.simulate_subjects_in_sites(np.random.default_rng(0), 0)
    sites = data.pop("strata")
    data["y"] = np.isin(np.arange(40), [0, 1, *range(20, 38)])
    options = {"n_permutations": 39, **data}
    assert permutation_test(search, **options).pvalue <= 0.05
    result = permutation_test(search, strata=sites, **options)
    assert result.pvalue > 0.1
    assert "whole groups, within strata" in result.methods()
    with pytest.raises(ValueError, match="pass it as strata="):
        permutation_test(search, blocks=sites, **options)
    with pytest.raises(ValueError, match="No permutation"):
        permutation_test(search, strata=data["y"], **options)


def test_shuffle_permutes_multi_group_blocks_as_units():
    groups, families = np.arange(24), np.arange(24) // 3
    permuted = make_shuffle_from_labels(families % 2, groups, families).draw(
        np.random.default_rng(1)
    )
    assert (permuted != families % 2).any()
    assert not np.ptp(permuted.reshape(8, 3), axis=1).any()


def test_shuffle_preserves_order_within_shifts_and_mixed_blocks():
    y, groups = np.arange(24.0), np.arange(24) // 12
    rng = np.random.default_rng(1)
    shifted = make_shuffle_from_labels(y, groups).draw(rng)
    assert (np.diff(shifted.reshape(2, 12)) % 12 == 1).all()
    block_permuted = make_shuffle_from_labels(y, groups, y // 3).draw(rng)
    assert (np.diff(block_permuted.reshape(8, 3)) == 1).all()
    for permuted in (shifted, block_permuted):
        assert (permuted != y).any()
        np.testing.assert_array_equal(permuted // 12, groups)


def test_permutation_test_warns_if_alpha_is_unattainable():
    search = NestedSearchCV(**FAST_PARAMS)
    with pytest.warns(UserWarning, match=r"design allows too few .* 0\.125"):
        result = permutation_test(search, *make_data(4), n_permutations=19)
    assert "too few" in repr(result)
    assert "whole blocks within each group" in repr(result)
    with pytest.warns(UserWarning, match="use at least 19"):
        permutation_test(search, *make_data(8), n_permutations=5)
    assert not permutation_test(search, *make_data(8), n_permutations=19).notes


@pytest.mark.parametrize("has_groups", [False, True])
def test_permutation_test_is_invariant_to_n_jobs(has_groups):
    X, y, groups = make_data(8)
    cv_params = (
        {}
        if has_groups
        else dict.fromkeys(
            ("inner_cv", "outer_cv"), StratifiedKFold(2, shuffle=True, random_state=0)
        )
    )
    data = (
        NestedSearchCV(**FAST_PARAMS | cv_params),
        X,
        y,
        groups if has_groups else None,
    )
    serial_scores, parallel_scores, other_seed_scores = (
        permutation_test(
            *data, n_permutations=19, n_jobs=n_jobs, random_state=seed
        ).null_scores
        for n_jobs, seed in ((1, 0), (2, 0), (1, 1))
    )
    np.testing.assert_array_equal(serial_scores, parallel_scores)
    assert (serial_scores != other_seed_scores).any()


def test_permutation_test_memory_is_independent_of_n_permutations():
    data, peak_bytes = make_data(8, n_features=2000), []
    for permutation_count in (5, 5, 50):
        tracemalloc.start()
        permutation_test(
            NestedSearchCV(**FAST_PARAMS),
            *data,
            n_permutations=permutation_count,
            alpha=0.5,
        )
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < 1.3 * peak_bytes[1]


def test_permutation_test_masks_images_once_and_plots_null_scores(brain, monkeypatch):
    calls, transform = [], FeatureExtractor.extract_matrices
    monkeypatch.setattr(
        FeatureExtractor,
        "extract_matrices",
        lambda *args: calls.append(1) or transform(*args),
    )
    result = permutation_test(
        NestedDecoder(mask=brain.mask, **FAST_PARAMS),
        brain.imgs,
        brain.labels,
        brain.groups,
        n_permutations=19,
    )
    assert len(calls) == 1
    ax = result.plot()
    assert sum(bar.get_height() for bar in ax.patches) == 19
    assert ax.lines[0].get_xdata()[0] == result.score
    assert "19 permutations of the labels (whole blocks" in result.methods()


@pytest.mark.filterwarnings("ignore:.*Some networks reached max_epochs")
def test_permutation_test_requires_cell_blocks_and_encodes_once(monkeypatch):
    pytest.importorskip("timm")
    from nested_decoder._backends.images import backend

    data, calls, encode = make_cells(), [], backend.encode_views
    classifier = NestedImageClassifier("logistic_size_intensity")
    with pytest.raises(ValueError, match="Pass blocks="):
        permutation_test(classifier, *data)
    monkeypatch.setattr(
        backend,
        "encode_views",
        lambda *args, **kwargs: calls.append(1) or encode(*args, **kwargs),
    )
    result = permutation_test(classifier, *data, scheme="samples", n_permutations=19)
    assert (result.pvalue, result.scheme, len(calls)) == (0.05, "samples", 1)
    network = NestedImageClassifier(
        "mlp", {}, estimator_args={"max_epochs": 2, "hidden": 4}, outer_cv=2, inner_cv=2
    )
    serial_scores, parallel_scores = (
        permutation_test(
            network,
            *data,
            blocks=np.arange(48) // 3,
            n_permutations=2,
            alpha=0.5,
            n_jobs=n_jobs,
        ).null_scores
        for n_jobs in (1, 2)
    )
    np.testing.assert_allclose(serial_scores, parallel_scores)


@pytest.mark.parametrize("design", nulls.DESIGNS)
def test_permutation_test_controls_false_positives_and_detects_effect(design):
    if design is nulls.simulate_cells_in_fields:
        pytest.importorskip("timm")

    def compute_pvalue(seed, effect):
        estimator, data = design(np.random.default_rng(seed), effect)
        return permutation_test(
            estimator, **data, n_permutations=4, alpha=0.2, random_state=seed
        ).pvalue

    # At alpha=0.2, 8 of 40 rejections are expected; P(more than 14) is below 1%.
    assert sum(compute_pvalue(seed, 0) <= 0.2 for seed in range(40)) <= 14
    assert all(compute_pvalue(seed, 2) == 0.2 for seed in range(3))


def test_permutation_test_detects_haxby_face_house_effect(haxby):
    result = permutation_test(
        NestedSearchCV(**FAST_PARAMS), **haxby("face", "house"), n_permutations=99
    )
    assert result.pvalue <= 0.02
    assert abs(result.null_scores.mean() - 0.5) < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "runs"}, "scheme must be"),
        ({"scheme": "groups"}, "one label per group"),
        ({"blocks": [1]}, "blocks has 1"),
        ({"n_permutations": 0}, "at least 1"),
    ],
)
def test_permutation_test_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        permutation_test(NestedSearchCV(), *make_data(), **options)
