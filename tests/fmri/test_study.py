"""Denoising, selection and surface runs, on a study with fMRIPrep's file names."""

import shutil

import numpy as np
import pandas as pd
import pytest
from nilearn import signal
from nilearn.glm.first_level import make_first_level_design_matrix
from nilearn.image import get_data
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.surface import SurfaceImage

from nested_decoder import NestedDecoder, load_bids, load_runs
from tests.support.fmriprep import (
    MOTION_COLUMNS,
    SPIKE_VOLUME,
    VOLUME_COUNT,
    write_gifti_series,
    write_study,
)


@pytest.fixture(scope="module")
def study(real_data, tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"), surfaces=True)


@pytest.fixture
def study_copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "study")


def load_study(root, **options):
    return load_bids(root, "01", "objects", **{"lag": 0} | options)


def find_files(root, pattern):
    return sorted(map(str, root.rglob(pattern)))


def get_samples(runs):
    return get_data(runs.imgs).reshape(-1, len(runs.labels), order="F").T


def regress_out(path, confounds, retained_volumes):
    """Clean a run by least squares; return (n_volumes, n_voxels), NaN if censored."""
    series = get_data(path).reshape(-1, VOLUME_COUNT, order="F").T.astype(float)
    design = np.column_stack([np.vander(np.arange(VOLUME_COUNT), 2), confounds])
    design, values = design[retained_volumes], series[retained_volumes]
    design /= np.linalg.norm(design, axis=0)
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    cleaned = np.full_like(series, np.nan)
    cleaned[retained_volumes] = signal.clean(
        residuals * (values.std(axis=0) > 0), detrend=False, standardize="zscore_sample"
    )
    return cleaned


@pytest.mark.parametrize(
    "strategy",
    [
        {"denoise_strategy": "simple"},
        {"denoise_strategy": "scrubbing"},
        {"denoise_strategy": "compcor", "motion": "basic"},
    ],
)
def test_confound_strategy_matches_least_squares_on_nilearn_confounds(study, strategy):
    argument = strategy if len(strategy) > 1 else strategy["denoise_strategy"]
    runs = load_study(study, confound_strategy=argument)
    for path, rows in runs.metadata.groupby("file"):
        confounds, retained = load_confounds_strategy(path, **strategy)
        retained = np.arange(VOLUME_COUNT) if retained is None else retained
        expected = regress_out(path, confounds, retained)[rows["volume"]]
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(get_samples(runs)[rows.index], expected, atol=2e-4)
    is_scrubbed = strategy["denoise_strategy"] == "scrubbing"
    assert len(runs.labels) == 6 * 72 - 2 * is_scrubbed


def test_load_runs_finds_strategy_confounds_next_to_images(study):
    runs = load_runs(
        find_files(study, "*preproc_bold.nii.gz"),
        find_files(study, "*events.tsv"),
        lag=0,
        confound_strategy={"strategy": ["motion", "scrub"], "motion": "basic"},
    )
    expected = load_study(study, confound_columns=[*MOTION_COLUMNS, "motion_outlier*"])
    np.testing.assert_allclose(get_samples(runs), get_samples(expected), atol=1e-4)


def test_load_bids_drops_non_steady_state_volumes_by_default(study):
    runs = load_study(study, filters={"ses": 1, "run": 1})
    path, volumes = runs.metadata["file"][0], runs.metadata["volume"]
    for options, first_volume in (({}, 2), ({"drop_non_steady_state": False}, 0)):
        runs = load_study(study, filters={"ses": 1, "run": 1}, **options)
        expected = regress_out(
            path, np.empty((VOLUME_COUNT, 0)), np.arange(first_volume, VOLUME_COUNT)
        )
        np.testing.assert_allclose(get_samples(runs), expected[volumes], atol=1e-4)


def test_confound_columns_accept_wildcards_and_columns_of_some_runs(study):
    runs = load_study(study, confound_columns=["TRANS_?", "rot_[xyz]", "a_comp_cor_04"])
    for path, rows in runs.metadata.groupby("file"):
        table_path = path.split("space-")[0] + "desc-confounds_timeseries.tsv"
        table = pd.read_csv(table_path, sep="\t")
        assert ("a_comp_cor_04" in table) == ("run-3" in path)
        retained = np.arange(2 * ("run-1" in path), VOLUME_COUNT)
        confounds = table.filter([*MOTION_COLUMNS, "a_comp_cor_04"])
        expected = regress_out(path, confounds, retained)[rows["volume"]]
        np.testing.assert_allclose(get_samples(runs)[rows.index], expected, atol=1e-4)
    # No selected run has an outlier.
    load_study(study, confound_columns="motion_outlier*", filters={"run": 3})


def test_betas_of_scrubbed_run_match_glm_with_spike_regressor(study):
    runs = load_study(
        study,
        filters={"ses": 1, "run": 2},
        confound_columns="motion_outlier*",
        output="betas",
        beta_method="lsa",
        high_pass=None,
        lag=5,
    )
    events = runs.metadata[["onset", "duration", "trial_type"]]
    is_spike = np.arange(VOLUME_COUNT) == SPIKE_VOLUME
    design = make_first_level_design_matrix(
        2.5 * np.arange(VOLUME_COUNT),
        events,
        drift_model="polynomial",
        add_regs=1.0 * is_spike[:, None],
    )
    cleaned = regress_out(
        runs.metadata["file"][0], np.empty((VOLUME_COUNT, 0)), ~is_spike
    )
    betas = np.linalg.lstsq(design, np.nan_to_num(cleaned, nan=99))[0]
    expected = pd.DataFrame(betas, design.columns).loc[runs.labels]
    np.testing.assert_allclose(get_samples(runs), expected, atol=0.03)


def test_confound_strategy_selects_aroma_images(study_copy):
    with pytest.raises(ValueError, match="no desc-smoothAROMAnonaggr BOLD run"):
        load_study(study_copy, confound_strategy="ica_aroma")
    for path in find_files(study_copy, "*preproc_bold.nii.gz"):
        shutil.copy(path, path.replace("desc-preproc", "desc-smoothAROMAnonaggr"))
    for strategy, description in (("ica_aroma", "AROMA"), ("simple", "desc-preproc")):
        runs = load_study(study_copy, confound_strategy=strategy)
        assert runs.metadata["file"].str.contains(description).all()
        assert runs.mask.get_fdata().sum() == 530


@pytest.mark.parametrize(
    ("options", "expected_runs"),
    [
        ({"filters": {"session": 2, "resolution": "02"}}, ["02 1", "02 2", "02 3"]),
        ({"filters": {"ses": "ses-01", "run": range(1, 3)}}, ["01 1", "01 2"]),
        (
            {"exclude_runs": [2, "ses-02_run-03", "sub-07_run-1"]},
            ["01 1", "01 3", "02 1"],
        ),
    ],
)
def test_load_bids_selects_runs(study, options, expected_runs):
    metadata = load_study(study, **options).metadata
    assert (metadata["ses"] + " " + metadata["run"]).unique().tolist() == expected_runs


def test_load_bids_merges_conditions_and_groups_by_session(study):
    conditions = {"animate": ["face", "cat"], "building": "house"}
    runs = load_study(study, conditions=conditions, group_by="session")
    expected = load_study(study, conditions=["face", "cat", "house"])
    np.testing.assert_array_equal(get_samples(runs), get_samples(expected))
    np.testing.assert_array_equal(runs.labels == "building", expected.labels == "house")
    np.testing.assert_array_equal(runs.blocks, expected.blocks)
    assert runs.groups.tolist() == ["01"] * 81 + ["02"] * 81
    run_betas = load_study(
        study, conditions=conditions, output="betas", beta_method="run"
    )
    assert sorted(run_betas.labels) == ["animate"] * 6 + ["building"] * 6


def test_label_column_gives_regression_targets(study_copy):
    paths = find_files(study_copy, "*events.tsv")
    tables = [pd.read_csv(path, sep="\t") for path in paths]
    tables[0].loc[tables[0]["trial_type"] == "face", "rating"] = np.nan
    tables[0].to_csv(paths[0], sep=";", decimal=",", na_rep="n/a", index=False)
    tables[1]["rating"] = 4
    tables[1].to_csv(paths[1], sep="\t", index=False)
    runs = load_study(
        study_copy, label_column="rating", conditions=["face", "cat"], output="blocks"
    )
    expected = pd.concat(tables).query("trial_type in ['face', 'cat']")["rating"]
    assert runs.labels.tolist() == expected.dropna().tolist()


def test_label_column_needs_no_trial_type(study):
    images = find_files(study, "*preproc_bold.nii.gz")
    tables = [pd.read_csv(path, sep="\t") for path in find_files(study, "*events.tsv")]
    renamed = [table.rename(columns={"trial_type": "Object"}) for table in tables]
    options = {"output": "betas", "conditions": ["face", "cat"]}
    runs = load_runs(images, renamed, label_column="object", **options)
    expected = load_runs(images, tables, **options)
    np.testing.assert_array_equal(runs.labels, expected.labels)
    np.testing.assert_array_equal(get_samples(runs), get_samples(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confound_columns": "trans_q"}, "'trans_q', which matches no column"),
        ({"confound_strategy": "simpel"}, "must be one of"),
        (
            {"confound_strategy": {"denoise_strategy": "simple", "fd_treshold": 1}},
            "Did you mean 'fd_threshold'",
        ),
        (
            {
                "confound_strategy": {
                    "denoise_strategy": "scrubbing",
                    "fd_threshold": 0.01,
                }
            },
            "Scrubbing leaves 0 of the 121 volumes of .*run-1",
        ),
        ({"filters": {"session": 3}}, r"ses in \['3'\]; the runs have \['01', '02'\]"),
        ({"filters": {"sesion": 1}}, "no such entity"),
        ({"exclude_runs": 9}, "9, which matches no run"),
        ({"exclude_runs": [1, 2, 3]}, "excludes every run"),
        ({"conditions": {"a": "cat", "b": ["cat"]}}, "'cat' to both 'a' and 'b'"),
        ({"conditions": {"a": "dog"}}, r"\['dog'\], which no event has"),
        ({"label_column": "score"}, "no header row with .*'score'"),
    ],
)
@pytest.mark.filterwarnings("ignore:All volumes were marked")
def test_load_bids_rejects_invalid_options(study, options, message):
    with pytest.raises(ValueError, match=message):
        load_study(study, **options)


def test_surface_runs_match_volume_runs(study):
    options = {"confound_strategy": "scrubbing", "conditions": ["face", "house"]}
    runs = load_study(study, space="fsnative", **options)
    expected = load_study(study, **options)
    samples = np.vstack(list(runs.imgs.data.parts.values())).T
    np.testing.assert_array_equal(samples, get_samples(expected))
    np.testing.assert_array_equal(runs.groups, expected.groups)
    decoder = NestedDecoder(outer_cv=3).fit(runs.imgs, runs.labels, runs.groups)
    assert decoder.results_.mean_score > 0.9
    assert 400 < decoder.n_elements_ <= 530  # without the constant vertices
    assert "detrended" in decoder.results_.methods()

    events = find_files(study, "*events.tsv")
    hemisphere_paths = [find_files(study, f"*hemi-{side}*.func.gii") for side in "LR"]
    images = [
        SurfaceImage(runs.imgs.mesh, {"left": left, "right": right})
        for left, right in zip(*hemisphere_paths, strict=True)
    ]
    from_images, from_paths = (
        load_runs(source, events, t_r=2.5).imgs.data.parts["right"]
        for source in (images, f"{study}/*/*/*/*/func/*.func.gii")
    )
    np.testing.assert_array_equal(from_images, from_paths)


def test_surface_runs_use_fsaverage_mesh_and_reject_invalid_files(tmp_path):
    events = pd.DataFrame({"onset": [0, 10], "duration": 4, "trial_type": ["a", "b"]})
    series = np.random.default_rng(0).normal(size=(10242, 12))
    left, right = (
        tmp_path / f"sub-01_space-fsaverage5_hemi-{side}_bold.func.gii" for side in "LR"
    )
    write_gifti_series(left, series)
    assert load_runs(left, events, t_r=2).imgs.mesh.n_vertices == 10242
    for invalid_series, message in (
        (series[:, :11], "equal numbers of volumes"),
        (series[:99], "mesh has the vertex counts"),
    ):
        write_gifti_series(right, invalid_series)
        with pytest.raises(ValueError, match=message):
            load_runs([(left, right)], [events], t_r=2)
    left.write_bytes(left.read_bytes()[:100_000])
    with pytest.raises(ValueError, match="truncated"):
        load_runs(left, events, t_r=2)
