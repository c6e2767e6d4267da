import numpy as np
import pytest
from nilearn.image import get_data
from scipy import ndimage
from sklearn.base import clone

from nested_decoder import (
    Cohort,
    NestedDecoder,
    NestedRegionDecoder,
    NestedSearchLight,
    fit_cohort,
    permutation_test,
)
from nested_decoder._engine.samples import FitInputs, check_samples
from nested_decoder.estimators._subset_scorers import VectorizedScorer
from nested_decoder.inference import _map_correction
from nested_decoder.inference._shuffles import make_shuffle
from tests.support.maps import make_volume, simulate_volumes

pytestmark = pytest.mark.filterwarnings("ignore:.*This design allows too few")
ATLAS = make_volume(1 + np.indices((6, 4, 3))[0] // 2)


def get_null_maps(result):
    return result._data.test.null_maps


@pytest.mark.parametrize(
    ("name", "class_count", "radius", "scoring"),
    [
        ("lda", 2, 4.5, "auto"),
        ("lda", 2, 4.5, "roc_auc"),
        ("lda", 3, 4.5, "auto"),
        ("lda", 2, 30, "balanced_accuracy"),
        ("ridge_classifier", 3, 4.5, "auto"),
        ("ridge", 3, 4.5, "auto"),
    ],
)
def test_searchlight_null_maps_equal_refits_on_permuted_labels(
    name, class_count, radius, scoring
):
    data = simulate_volumes(class_count=class_count)
    searchlight = NestedSearchLight(name, data.mask, radius=radius, scoring=scoring)
    result = permutation_test(
        searchlight, *data.args, n_permutations=70, random_state=3
    )
    samples = check_samples(
        len(data.y), FitInputs(*data.args), is_regression=name == "ridge"
    )
    shuffle = make_shuffle(samples, None, "auto", in_time_order=True)
    for index in (0, 69):
        labels = shuffle.draw(np.random.default_rng([3, index]))
        expected = clone(searchlight).fit(data.X, labels, data.groups).scores_img_
        np.testing.assert_allclose(
            get_null_maps(result)[index], get_data(expected).ravel(), atol=1e-6
        )


def test_searchlight_pvalues_match_a_plain_computation():
    data = simulate_volumes((6, 6, 5), run_count=8, effect=1.5)
    searchlight = NestedSearchLight(mask=data.mask, radius=3, scoring="roc_auc")
    result = permutation_test(
        searchlight, *data.args, n_permutations=19, cluster_alpha=0.1
    )
    maps = np.vstack(
        [get_data(result.scores_img).ravel(), get_null_maps(result)]
    ).round(6)
    threshold = np.median(np.quantile(maps, 0.9, axis=1))
    expected = (maps.max(axis=1)[1:, None] >= maps[0]).sum(axis=0)
    np.testing.assert_allclose(get_data(result.pvalue_img).ravel(), (expected + 1) / 20)

    def compute_mass_image(scores):
        excess = scores.reshape(6, 6, 5) - threshold
        labels = ndimage.label(excess > 1e-5)[0]
        return (labels > 0) * np.bincount(labels.ravel(), excess.ravel())[labels]

    observed, *null_masses = map(compute_mass_image, maps)
    expected = sum(masses.max() >= observed - 1e-5 for masses in null_masses)
    np.testing.assert_allclose(get_data(result.cluster_pvalue_img), (expected + 1) / 20)
    assert result.cluster_table["mass"].iloc[0] == pytest.approx(
        observed.max(), abs=1e-4
    )


def test_searchlight_pvalues_do_not_depend_on_the_batch_size(monkeypatch):
    data = simulate_volumes()
    searchlight = NestedSearchLight(mask=data.mask)
    expected = permutation_test(searchlight, *data.args, n_permutations=230)
    monkeypatch.setattr(_map_correction, "_MAX_BATCH_ELEMENTS", 1)
    actual = permutation_test(searchlight, *data.args, n_permutations=230)
    np.testing.assert_array_equal(actual.null_maxima, expected.null_maxima)
    assert actual.cluster_table.equals(expected.cluster_table)
    assert len(get_null_maps(actual)) == 100


def test_searchlight_finds_a_planted_effect_where_it_is():
    data = simulate_volumes((9, 8, 7), run_count=10, effect=3)
    result = permutation_test(
        NestedSearchLight(mask=data.mask, radius=3), *data.args, n_permutations=99
    )
    for image in (result.pvalue_img, result.cluster_pvalue_img):
        significant_voxels = np.argwhere(get_data(image) <= 0.05)
        assert len(significant_voxels) >= 5
        assert significant_voxels.max() <= 2


def test_searchlight_controls_the_family_wise_error():
    pvalues = []
    for seed in range(40):
        data = simulate_volumes(run_count=8, effect=0, seed=seed)
        searchlight = NestedSearchLight(
            mask=data.mask, radius=3, outer_cv=2, estimator_args={"shrinkage": 0.5}
        )
        result = permutation_test(
            searchlight, *data.args, n_permutations=19, random_state=seed
        )
        pvalues.append([result.pvalue, get_data(result.cluster_pvalue_img).min()])
    assert (np.mean(np.less_equal(pvalues, 0.2), axis=0) <= 0.35).all()
    assert 0.4 < np.mean(pvalues) < 0.75


@pytest.mark.parametrize(("subject_count", "is_restricted"), [(30, True), (10, False)])
def test_searchlight_permutes_subjects_within_stratified_folds(
    subject_count, is_restricted
):
    data = simulate_volumes(run_count=subject_count // 2, block_length=1, effect=6)
    searchlight = NestedSearchLight(mask=data.mask, radius=3)
    result = permutation_test(
        searchlight, data.X, data.y, np.arange(subject_count), n_permutations=19
    )
    assert ("within folds" in result.methods()) == is_restricted
    assert get_null_maps(result).mean() == pytest.approx(0.5, abs=0.06)


def test_region_permutations_are_shared_and_corrected():
    data = simulate_volumes((6, 4, 3), run_count=12, effect=3)
    result = permutation_test(
        NestedRegionDecoder(atlas=ATLAS, mask=data.mask), *data.args, n_permutations=19
    )
    tests = [
        permutation_test(
            NestedDecoder(mask=make_volume(get_data(ATLAS) == label)),
            *data.args,
            n_permutations=19,
        )
        for label in (1, 2, 3)
    ]
    maxima = np.max([test.null_scores for test in tests], axis=0)
    expected = [(1 + np.sum(maxima >= test.score - 1e-9)) / 20 for test in tests]
    np.testing.assert_array_equal(result.region_pvalues, expected)
    assert (result.region_pvalues <= 0.05).tolist() == [True, False, False]
    assert result.cluster_pvalue_img is None


def make_subjects(effect):
    subjects = {}
    for seed in range(4):
        data = simulate_volumes((6, 4, 3), effect=effect, seed=seed)
        mask = np.ones((6, 4, 3))
        mask[5, seed] = 0
        subjects[seed] = {
            "X": data.X,
            "y": data.y,
            "groups": data.groups,
            "mask": make_volume(mask),
        }
    return subjects


def test_group_map_averages_and_tests_the_common_spheres():
    cohort = fit_cohort(
        NestedSearchLight(radius=3), make_subjects(3), n_permutations=30
    )
    group = cohort.compute_group_map()
    expected = np.mean(
        [get_data(result.scores_img) for result in cohort.subjects.values()], axis=0
    )
    expected[5] = 0
    np.testing.assert_allclose(get_data(group.scores_img), expected)
    pvalues = get_data(group.pvalue_img)
    assert (pvalues[:2, :2, :2] < 0.05).all()
    assert (pvalues[3:] > 0.05).all()
    assert group.notes == ["12 centers are omitted, because some subjects lack them."]
    untested = Cohort(
        {name: result.estimator for name, result in cohort.subjects.items()}
    )
    assert untested.compute_group_map().pvalue_img is None
    with pytest.raises(ValueError, match=r"those of \[0\] are missing"):
        Cohort(cohort.subjects | {0: untested.subjects[0]}).compute_group_map()
    with pytest.raises(TypeError, match="Use compute_group_map"):
        cohort.prevalence()


@pytest.mark.filterwarnings("ignore:Regions without data")
def test_group_map_matches_regions_by_name():
    estimator = NestedRegionDecoder(
        "ridge_classifier", ATLAS, list("abc"), param_grid={}, screening_percentile=None
    )
    subjects = make_subjects(3)
    subjects[1]["mask"] = make_volume(get_data(ATLAS) != 2)
    cohort = fit_cohort(estimator, subjects, n_permutations=19)
    group = cohort.compute_group_map()
    tables = [
        result.estimator.region_scores_.loc[["a", "c"]]
        for result in cohort.subjects.values()
    ]
    np.testing.assert_allclose(group.region_table[tables[0].columns], sum(tables) / 4)
    assert (group.region_pvalues < 0.05).to_dict() == {"a": True, "c": False}
    assert get_data(group.scores_img)[4, 0, 0] == group.region_table["roc_auc"]["c"]


def test_searchlight_resumes_from_a_checkpoint(tmp_path, monkeypatch):
    data = simulate_volumes()
    searchlight = NestedSearchLight(mask=data.mask, checkpoint=tmp_path)
    expected = permutation_test(searchlight, *data.args, n_permutations=19)
    file_count = len(list(tmp_path.iterdir()))
    with monkeypatch.context() as patch:
        patch.delattr(VectorizedScorer, "_make_backend")
        actual = permutation_test(
            searchlight.set_params(n_jobs=2), *data.args, n_permutations=19
        )
    np.testing.assert_array_equal(get_null_maps(actual), get_null_maps(expected))
    searchlight.set_params(radius=3).fit(*data.args)
    assert len(list(tmp_path.iterdir())) > file_count


def test_maps_are_equal_on_dask():
    distributed = pytest.importorskip("distributed")
    from joblib import parallel_config

    data = simulate_volumes((6, 4, 3))
    for estimator in (NestedSearchLight(), NestedRegionDecoder(atlas=ATLAS)):
        estimator.set_params(mask=data.mask)
        expected = permutation_test(estimator, *data.args, n_permutations=19)
        with (
            distributed.Client(
                processes=False, n_workers=1, dashboard_address=None
            ) as client,
            parallel_config("dask", client=client),
        ):
            actual = permutation_test(estimator, *data.args, n_permutations=19)
        np.testing.assert_array_equal(get_null_maps(actual), get_null_maps(expected))
        assert actual.pvalue == expected.pvalue
