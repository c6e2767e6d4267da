"""Lags, blocks, betas and masks of ``load_runs``."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import Nifti1Image, load
from nilearn.glm.first_level import compute_regressor, make_first_level_design_matrix
from nilearn.image import index_img

from nested_decoder import NestedDecoder, datasets, load_runs

FRAME_TIMES = np.arange(150) * 2.0


def make_events(onsets, duration=1.0, trial_types=("a", "b")):
    trial_types = np.resize(trial_types, len(onsets))
    return pd.DataFrame(
        {"onset": onsets, "duration": duration, "trial_type": trial_types}
    )


def make_run(signal=0, shape=(4, 4, 2)):
    data = np.random.default_rng(0).normal(100, 1, (*shape, len(FRAME_TIMES))) + signal
    return Nifti1Image(data, np.eye(4))


def load_betas(image, events, **options):
    runs = load_runs(image, events, t_r=2, output="betas", **options)
    return runs.imgs.get_fdata().reshape(-1, len(runs.labels)).T


@given(st.sampled_from([0.8, 1.5, 2, 3]), st.integers(0, 12), st.integers(0, 99))
def test_load_runs_applies_same_lag_to_all_events(t_r, half_seconds, seed):
    durations = np.random.default_rng(seed).choice([0, 0.3, t_r, 2 * t_r], 12)
    events, lag = make_events(t_r * 7 * np.arange(12), durations), half_seconds / 2
    metadata = load_runs(make_run(), events, t_r=t_r, lag=lag).metadata
    first_volumes = metadata.groupby("onset")["volume"].min()
    lags = first_volumes * t_r - first_volumes.index
    np.testing.assert_allclose(lags, t_r * np.ceil(lag / t_r - 1e-6), atol=1e-9)


def test_load_runs_drops_volume_shared_by_adjacent_blocks():
    events = make_events(np.arange(26.0), 0.5, ["a"] * 13 + ["b"] * 13)
    metadata = load_runs(make_run(), events, t_r=3, lag=0).metadata
    assert metadata["volume"].tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    events.loc[13, "trial_type"] = "a"
    metadata = load_runs(make_run(), events, t_r=3, lag=0).metadata
    assert metadata["volume"].tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9]


def test_load_runs_blocks_ignore_unselected_events():
    onsets = (30.0 * np.arange(4)[:, None] + 2 * np.arange(6)).ravel()
    stimuli = make_events(onsets, 0.5, np.repeat(["a", "a", "b", "a"], 6))
    events = pd.concat([stimuli, make_events(onsets + 0.7, 0, ["response"])])
    runs = load_runs(make_run(), events, t_r=2, conditions=["a", "b"])
    assert runs.blocks.tolist() == np.arange(4).repeat(6).tolist()


@pytest.mark.parametrize("hrf_model", ["glover", "spm"])
@pytest.mark.parametrize("method", ["lss", "lsa", "run"])
def test_betas_match_nilearn_glm(method, hrf_model):
    onsets = 10 + np.cumsum(np.random.default_rng(0).uniform(6, 10, 28))
    events, image = make_events(onsets, 1, ["a", "b", "a", "other"]), make_run()
    series = image.get_fdata().reshape(32, -1).T
    is_selected = (events["trial_type"] != "other").to_numpy()

    def fit_glm(names):
        design = make_first_level_design_matrix(
            FRAME_TIMES,
            events.assign(trial_type=np.where(is_selected, names, "other")),
            hrf_model,
            high_pass=1 / 128,
        ).assign(trend=FRAME_TIMES)
        return pd.DataFrame(np.linalg.lstsq(design, series)[0], design.columns)

    names = np.array([f"event{index:02}" for index in range(28)])
    if method == "lss":
        expected = [
            fit_glm(np.where(names == name, name, "selected")).loc[name]
            for name in names[is_selected]
        ]
    elif method == "lsa":
        expected = fit_glm(names).loc[names[is_selected]]
    else:
        expected = fit_glm(events["trial_type"]).loc[["a", "b"]]
    options = {"beta_method": method, "hrf_model": hrf_model, "conditions": ["a", "b"]}
    actual = load_betas(image, events, **options)
    # load_runs z-scores each time series, so its betas differ by a factor per voxel.
    scale_factors = (actual * expected).sum(axis=0) / np.square(expected).sum(axis=0)
    np.testing.assert_allclose(actual, np.multiply(expected, scale_factors), atol=0.1)
    assert np.all((scale_factors > 0.8) & (scale_factors < 1.2))


def test_betas_invariant_to_slow_drift():
    events = make_events(np.arange(10, 260, 7.0))
    drift = 30 * np.cos(3 * np.pi * (np.arange(150) + 0.5) / 150) + FRAME_TIMES
    actual, expected = (load_betas(make_run(signal), events) for signal in (drift, 0))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("method", ["lss", "lsa", "run"])
@pytest.mark.parametrize(
    "events",
    [
        make_events(np.arange(10, 280, 2.5)),
        make_events([-30, -14, *range(0, 290, 10), 297, 299]),
        make_events(np.arange(0, 300, 20.0), 20),
        make_events(np.arange(0, 300, 20.0), 20, ["a", "fixation", "b", "rest"]),
        make_events(np.arange(10, 280, 8.0).repeat(2), 1, ["a", "cue", "b", "cue"]),
        make_events(np.arange(10, 280, 8.0), np.resize([1, 1, 0], 34)),
    ],
    ids=["rapid", "edges", "no rest", "fixation", "cues", "impulses"],
)
def test_betas_bounded_for_pure_noise(events, method):
    betas = load_betas(make_run(), events, beta_method=method, conditions=["a", "b"])
    duration = events["duration"].median()
    peak = compute_regressor([[0], [duration], [1]], "glover", FRAME_TIMES)[0].max()
    assert peak * betas.std(axis=1).max() < 8


def test_betas_omit_responses_outside_run():
    events = make_events([-30, -1, 100, 290, 297])
    runs = load_runs(make_run(), events, t_r=2, output="betas")
    assert runs.metadata["onset"].tolist() == [-1, 100, 290]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"t_r": 2000}, "TR of the parameter t_r is 2000"),
        ({"high_pass": 128}, "in hertz"),
        ({"beta_method": "lsa"}, "needs output='betas'"),
        ({"output": "betas", "hrf_model": "fir"}, "hrf_model must be"),
        ({"confound_columns": ["x"]}, "needs confounds"),
    ],
)
def test_load_runs_rejects_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        load_runs(make_run(), make_events([10, 50]), **{"t_r": 2} | options)


def test_automatic_mask_matches_haxby_brain_mask(real_data):
    files = datasets.fetch_haxby_runs()
    runs = load_runs(files.brains, files.events, lag=0)
    is_selected = np.isin(runs.labels, ["face", "house"])
    decoder = NestedDecoder(inner_cv=2, outer_cv=2)
    decoder.fit(
        index_img(runs.imgs, is_selected),
        runs.labels[is_selected],
        runs.groups[is_selected],
    )
    actual = decoder.mask_img_.get_fdata() > 0
    expected = load(files.masks["brain"]).get_fdata() > 0
    assert 2 * (actual & expected).sum() / (actual.sum() + expected.sum()) > 0.7
