"""Predictions and scores per well, and the plate heatmap."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from nested_decoder import NestedResults, NestedSearchCV

KEYS = ["Plate", "Well"]


def make_wells(class_count=2, effect=0.5):
    """Return three plates of 12 wells with 5 cells. Their layouts differ."""
    plates, wells = np.divmod(np.repeat(np.arange(36), 5), 12)
    codes = (plates + wells) % class_count
    X = np.random.default_rng(0).normal(size=(180, 4)) + effect * np.eye(4)[codes]
    metadata = pd.DataFrame(
        {
            "Plate": [f"p{plate}" for plate in plates],
            "Well": [f"{'BC'[well % 2]}{well + 1}" for well in wells],
            "dose": 2.0**wells,
            "cell": np.arange(180),
        }
    )
    return X, np.array(list("abc"))[codes], plates, metadata


def fit_search(X, y, groups, metadata, estimator="auto", **arguments):
    search = NestedSearchCV(estimator)
    return search.fit(X, y, groups, sample_metadata=metadata, **arguments)


@pytest.mark.parametrize("class_count", [2, 3])
def test_aggregate_predictions_matches_groupby(tmp_path, class_count):
    fit_search(*make_wells(class_count)).results_.save(tmp_path)
    results = NestedResults.load(tmp_path)
    wells = results.aggregate_predictions()
    assert wells["Well"][:6].tolist() == ["B1", "B3", "B5", "B7", "B9", "B11"]
    assert wells["dose"].tolist() == [2 ** (int(w[1:]) - 1) for w in wells["Well"]]
    assert "cell" not in wells
    for _, well in wells.iterrows():
        cells = results.predictions.merge(well[KEYS].to_frame().T)
        means = cells.filter(like="decision").mean()
        index = int(means.iloc[0] > 0) if class_count == 2 else means.argmax()
        assert well[means.index].tolist() == pytest.approx(means.tolist())
        assert (well["y_true"], well["y_pred"]) == (cells["y_true"][0], "abc"[index])
        assert well["cell_count"] == 5
        assert well["fraction_b"] == (cells["y_pred"] == "b").mean()
    scores = results.score_aggregated_predictions(["plate", "well"])
    expected = balanced_accuracy_score(wells["y_true"], wells["y_pred"])
    assert scores["balanced_accuracy"] == pytest.approx(expected)
    if class_count == 2:
        expected = roc_auc_score(wells["y_true"], wells["decision"])
        assert scores["roc_auc"] == pytest.approx(expected)


def test_aggregate_predictions_thresholds_probabilities_at_half():
    search = fit_search(*make_wells(), KNeighborsClassifier())
    wells = search.results_.aggregate_predictions()
    assert (wells["y_pred"] == np.where(wells["decision"] > 0.5, "b", "a")).all()


def test_aggregate_predictions_averages_regression_targets():
    X, _, groups, metadata = make_wells()
    results = fit_search(X, X[:, 0] + X[:, 1] ** 2, groups, metadata, "ridge").results_
    expected = results.predictions.groupby("dose")[["y_true", "y_pred"]].mean()
    np.testing.assert_allclose(
        results.aggregate_predictions("dose")[["y_true", "y_pred"]], expected
    )
    r2 = results.score_aggregated_predictions("dose")["r2"]
    assert r2 == pytest.approx(r2_score(*expected.to_numpy().T))


def test_aggregate_predictions_rejects_mixed_or_unknown_key():
    results = fit_search(*make_wells()).results_
    with pytest.raises(ValueError, match=r"\{'Well': '\w+'\} has several classes"):
        results.aggregate_predictions("well")
    with pytest.raises(ValueError, match="'site', which is not among the columns"):
        results.aggregate_predictions("site")
    assert len(results.aggregate_predictions(["group", "y_true"])) == 6


def test_predict_aggregated_equals_holdout_aggregation():
    X, y, groups, metadata = make_wells()
    search = fit_search(
        X,
        y,
        groups % 3 * 2 + (X[:, 3] > 0) * (groups < 2),
        metadata,
        holdout_groups=[4],
    )
    wells = search.predict_aggregated(X[120:], sample_metadata=metadata[120:])
    expected = search.results_.aggregate_predictions(holdout=True)
    pd.testing.assert_frame_equal(wells, expected.drop(columns=["y_true", "group"]))


def test_plot_plate_puts_wells_at_their_positions():
    search = fit_search(*make_wells())
    wells = search.results_.aggregate_predictions()
    ax = search.plot_plate()
    image = ax.images[0].get_array()
    assert image.count() == 36
    # The third plate starts the second row of plates, two rows below the first.
    well = wells.set_index(KEYS).loc["p2", "C4"]
    assert image[10 + 2, 3] == well["fraction_b"]
    assert len(ax.lines[0].get_xdata()) == (wells["y_true"] != wells["y_pred"]).sum()
    assert search.plot_plate(wells[:12], "dose").images[0].get_array()[1, 2] == 4
    with pytest.raises(ValueError, match="one row per plate and well"):
        search.plot_plate(wells.drop(columns="Plate"))
    assert "Scores by Plate and Well" in search.report()
