"""Cleaning, pairing and input validation of ``load_runs`` and ``load_bids``."""

import json
from itertools import combinations

import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel import Nifti1Image
from nilearn.glm.first_level import compute_regressor
from nilearn.image import index_img
from scipy import signal, stats

from nested_decoder import NestedDecoder, datasets, load_bids, load_runs
from tests.support.table_variants import TABLE_VARIANTS

EVENTS = pd.DataFrame(
    {
        "onset": [2.5, 14, 24, 30],
        "duration": [6, 4, 4, 0],
        "trial_type": ["NA", "None", "rest", "NA"],
    }
)


def make_run(seed=0, t_r=2.0, unit="sec", volume_count=20):
    rng = np.random.default_rng(seed)
    data = (
        100
        + rng.normal(size=(3, 4, 2, volume_count))
        + np.arange(volume_count) * rng.normal(size=(3, 4, 2, 1))
    )
    image = Nifti1Image(data.astype(np.float32), np.eye(4))
    image.header.set_zooms((1, 1, 1, t_r))
    image.header.set_xyzt_units("mm", unit)
    return image


def detrend_and_zscore(image):
    return stats.zscore(signal.detrend(image.get_fdata()), axis=-1, ddof=1)


def test_load_runs_cleans_run_before_selecting_volumes():
    images = [make_run(0), make_run(1)]
    runs = load_runs(images, [EVENTS] * 2, lag=4)
    volume_indices = [4, 5, 6, 9, 10, 17]
    expected = np.concatenate(
        [detrend_and_zscore(image)[..., volume_indices] for image in images], axis=-1
    )
    np.testing.assert_allclose(runs.imgs.get_fdata(), expected, atol=1e-3)
    assert runs.labels.tolist() == ["NA", "NA", "NA", "None", "None", "NA"] * 2
    assert runs.groups.tolist() == [0] * 6 + [1] * 6
    assert runs.blocks.tolist() == [0, 0, 0, 1, 1, 2, 3, 3, 3, 4, 4, 5]
    block_means = load_runs(
        images, [EVENTS] * 2, lag=4, output="blocks", conditions=["None"]
    )
    np.testing.assert_allclose(
        block_means.imgs.get_fdata()[..., 1], expected[..., 9:11].mean(-1), atol=1e-3
    )
    default_lag_data = load_runs(images[0], EVENTS[1:2]).imgs.get_fdata()
    np.testing.assert_allclose(
        default_lag_data, detrend_and_zscore(images[0])[..., 10:12], atol=1e-3
    )


def test_betas_recover_trial_amplitudes():
    rng, times = np.random.default_rng(0), np.arange(120) * 2.0
    events = pd.DataFrame(
        {"onset": np.arange(10, 200, 8.0), "duration": 2, "trial_type": ["a", "b"] * 12}
    )
    amplitudes = rng.normal(size=24)
    response = compute_regressor(
        [events["onset"], events["duration"], amplitudes], "glover", times
    )[0]
    image = make_run(volume_count=120)
    image.dataobj[0, 0, 0] = 100 + 5 * response[:, 0] + 0.1 * times
    runs = load_runs([image], [events], output="betas", beta_method="lsa")
    assert np.corrcoef(runs.imgs.dataobj[0, 0, 0], amplitudes)[0, 1] > 0.999


@pytest.mark.parametrize("header", ["", "x  y\n"])
def test_load_runs_regresses_out_confounds(tmp_path, header):
    image, motion = make_run(), np.random.default_rng(5).normal(size=(20, 2))
    (tmp_path / "motion.txt").write_text(
        header + "".join(f"{x}  {y}  \n" for x, y in motion)
    )
    full_run_events = pd.DataFrame(
        {"onset": [0], "duration": [40], "trial_type": ["a"]}
    )
    data = load_runs(
        [image], [full_run_events], lag=0, confounds=[tmp_path / "motion.txt"]
    ).imgs.get_fdata()
    np.testing.assert_allclose(data @ motion, 0, atol=1e-3)


def test_load_runs_zeroes_constant_voxels_and_propagates_nan():
    image = make_run()
    image.dataobj[0, 0, 0], image.dataobj[1, 0, 0, 0] = 7.3, np.nan
    data = load_runs([image], [EVENTS]).imgs.get_fdata()
    assert not data[0, 0, 0].any()
    assert np.isnan(data).sum() == np.isnan(data[1, 0, 0]).sum() == data.shape[3]


@pytest.mark.parametrize("convert_format", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_load_runs_reads_event_table_variants(tmp_path, convert_format):
    text = (
        EVENTS.to_csv(index=False, lineterminator="\n").replace("30.0,0", "30.0,n/a")
        + "36,1,n/a\n"
    )
    (tmp_path / "events.tsv").write_bytes(
        convert_format(text).replace("n\\a", "n/a").encode()
    )
    actual, expected = (
        load_runs([make_run()], [events])
        for events in (tmp_path / "events.tsv", EVENTS)
    )
    assert actual.labels.tolist() == expected.labels.tolist()
    np.testing.assert_array_equal(actual.imgs.dataobj, expected.imgs.dataobj)


def test_load_runs_pairs_events_by_run_number(tmp_path):
    for run in range(1, 13):
        nibabel.save(make_run(run), tmp_path / f"run{run}.nii")
        EVENTS[:1].assign(trial_type=f"of {run}").to_csv(tmp_path / f"run-{run:02}.csv")
    images, tables = sorted(tmp_path.glob("*.nii")), sorted(tmp_path.glob("*.csv"))
    for sources, order in (
        ((images, tables), [1, 10, 11, 12, *range(2, 10)]),
        ((tmp_path / "*.nii", tmp_path / "*.csv"), range(1, 13)),
    ):
        runs = load_runs(*sources, output="blocks")
        assert runs.labels.tolist() == [f"of {run}" for run in order]
    with pytest.raises(
        ValueError, match=r"No events table has the run number of .*run1\.nii"
    ):
        load_runs(images[:11], tables[1:])


def test_load_runs_requires_unambiguous_t_r(tmp_path):
    expected = load_runs([make_run()], [EVENTS]).labels.tolist()
    assert (
        load_runs([make_run(t_r=2000, unit="msec")], [EVENTS]).labels.tolist()
        == expected
    )
    nibabel.save(make_run(t_r=1, unit="unknown"), path := tmp_path / "bold.nii.gz")
    with pytest.raises(ValueError, match="has no TR"):
        load_runs(path, EVENTS)
    (tmp_path / "bold.json").write_text('{"RepetitionTime": 2}')
    assert load_runs(path, EVENTS).labels.tolist() == expected
    nibabel.save(make_run(t_r=3), path)
    with pytest.raises(ValueError, match=r"3 s in its header but 2 s in .*bold\.json"):
        load_runs(path, EVENTS)
    assert load_runs(path, EVENTS, t_r=2).labels.tolist() == expected


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (EVENTS.assign(onset=EVENTS["onset"] * 1000), {}, "onsets are seconds"),
        (EVENTS.assign(duration=20), {}, "shares a volume"),
        (EVENTS.assign(trial_type=["a", "A", "b", "b"]), {}, "letter case"),
        (EVENTS.drop(columns="duration"), {}, "need the columns"),
        (EVENTS, {"conditions": ["face"]}, "trial types are"),
        (EVENTS, {"confounds": [np.ones((19, 1))]}, "a row per volume"),
    ],
)
def test_load_runs_rejects_invalid_tables(events, options, message):
    with pytest.raises(ValueError, match=message):
        load_runs([make_run()], [events], **options)


def test_load_bids_matches_load_runs(tmp_path):
    (tmp_path / "task-see_bold.json").write_text(json.dumps({"RepetitionTime": 2}))
    raw_directory, preprocessed_directory = (
        tmp_path / subdirectory / "sub-01" / "func"
        for subdirectory in ("", "derivatives/fmriprep")
    )
    raw_directory.mkdir(parents=True)
    tables = {run: EVENTS.assign(onset=EVENTS["onset"] + run / 5) for run in (1, 2, 10)}
    for run, table in tables.items():
        nibabel.save(
            make_run(run, 1, "unknown"),
            raw_directory / f"sub-01_task-see_run-{run}_bold.nii.gz",
        )
        table.to_csv(
            raw_directory / f"sub-01_task-see_run-{run}_events.tsv",
            sep="\t",
            index=False,
        )
    expected = load_runs([make_run(run) for run in tables], list(tables.values()))
    np.testing.assert_array_equal(
        load_bids(tmp_path, "01", "see").imgs.dataobj, expected.imgs.dataobj
    )

    preprocessed_directory.mkdir(parents=True)
    motion = pd.DataFrame(
        {"trans_x": [np.nan, *np.sin(np.arange(19))], "other": np.arange(20) ** 2}
    )
    for run in tables:
        stem = f"{preprocessed_directory}/sub-01_task-see_run-{run}"
        motion.to_csv(
            f"{stem}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a"
        )
        for space in ("T1w", "MNI"):
            nibabel.save(
                make_run(run + 50), f"{stem}_space-{space}_desc-preproc_bold.nii.gz"
            )
            mask = Nifti1Image(
                (np.arange(24) != run).reshape(3, 4, 2).astype("uint8"), np.eye(4)
            )
            nibabel.save(mask, f"{stem}_space-{space}_desc-brain_mask.nii.gz")
    with pytest.raises(ValueError, match="Pass space="):
        load_bids(tmp_path, "01", "see")
    expected = load_runs(
        [make_run(run + 50) for run in tables],
        list(tables.values()),
        confounds=[motion[["trans_x"]]] * 3,
    )
    for root in (tmp_path, preprocessed_directory.parents[1]):
        runs = load_bids(
            root, "sub-01", "see", space="MNI", confound_columns=["trans_x"]
        )
        np.testing.assert_allclose(runs.imgs.dataobj, expected.imgs.dataobj, atol=1e-5)
        assert runs.mask.get_fdata().sum() == 21


def test_load_runs_reproduces_haxby_labels_and_scores(real_data):
    files, haxby = datasets.fetch_haxby_runs(), datasets.fetch_haxby_slice()
    runs = load_runs(files.slices, files.events, lag=0)
    assert runs.labels.tolist() == haxby.labels[haxby.labels != "rest"].tolist()
    scores = []
    for pair in combinations(np.unique(runs.labels), 2):
        is_selected = np.isin(runs.labels, pair)
        decoder = NestedDecoder(mask=haxby.mask, inner_cv=3, outer_cv=3)
        decoder.fit(
            index_img(runs.imgs, is_selected),
            runs.labels[is_selected],
            runs.groups[is_selected],
        )
        scores.append(decoder.results_.mean_score)
    assert np.mean(scores) >= 0.93
