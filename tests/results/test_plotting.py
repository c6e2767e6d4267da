import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import KNeighborsClassifier

from nested_decoder import NestedResults, NestedSearchCV
from tests.support.reference import make_data

PLOT_METHODS = [
    name
    for name in vars(NestedResults)
    if name.startswith("plot_") and name not in ("plot_predictions", "plot_plate")
]


@pytest.fixture(scope="module", params=[2, 3])
def search(request):
    X, y, groups = make_data(n_groups=7, n_classes=request.param, effect=0.5)
    # These labels are invalid mathtext, so rendering fails unless they are escaped.
    y, groups = (
        np.char.add(y, r" $\invalid$"),
        np.char.add(r"$\run$", groups.astype(str)),
    )
    return NestedSearchCV("svc", inner_cv=2, outer_cv=3).fit(
        X, y, groups, holdout_groups=groups[-1]
    )


@pytest.mark.parametrize("method_name", PLOT_METHODS)
def test_plot_methods_draw_on_ax_and_return_it(search, method_name):
    figure, ax = pyplot.subplots()
    assert getattr(search, method_name)(ax=ax) is ax
    figure.canvas.draw()
    assert pyplot.get_fignums() == [figure.number]
    assert getattr(search.results_, method_name)().has_data()
    with pytest.raises(NotFittedError):
        getattr(NestedSearchCV(), method_name)()


@pytest.mark.parametrize("param", ["screening_percentile", "C"])
def test_plot_validation_curves_marks_best_params(search, param):
    ax, results = search.plot_validation_curves(param), search.results_
    means = results.validation_scores.groupby(
        ["outer_fold", "screening_percentile", "C"]
    )["score"].mean()
    assert len(ax.lines) == 3
    for fold, line in enumerate(ax.lines):
        np.testing.assert_allclose(line.get_ydata(), means[fold].groupby(param).max())
        marker_position = ax.collections[fold].get_offsets()[0]
        np.testing.assert_allclose(
            marker_position, [results.best_params[param][fold], means[fold].max()]
        )


def test_plot_heatmap_shows_mean_validation_scores(search):
    results = search.results_
    for fold, table in (
        (None, results.validation_scores),
        ("final", results.final_validation_scores),
    ):
        expected = table.pivot_table("score", "C", "screening_percentile")
        np.testing.assert_allclose(
            search.plot_heatmap(outer_fold=fold).images[0].get_array(), expected
        )


def test_tuning_plots_accept_non_numeric_parameters():
    grid = {"weights": ["uniform", "distance", None], "n_neighbors": [1, 3]}
    search = NestedSearchCV(KNeighborsClassifier(), grid).fit(*make_data())
    ax = search.plot_validation_curves("weights")
    assert [label.get_text() for label in ax.get_xticklabels()] == [
        "uniform",
        "distance",
        "None",
    ]
    assert search.plot_heatmap().images[0].get_array().shape == (3, 2)
    with pytest.raises(ValueError, match="got 'C'"):
        search.plot_validation_curves("C")


def test_plot_test_scores_shows_fold_scores_and_chance(search):
    lines = {
        line.get_label().split(":")[0]: line
        for line in search.plot_test_scores("accuracy").lines
    }
    assert lines["chance"].get_ydata()[0] == pytest.approx(1 / len(search.classes_))
    np.testing.assert_allclose(
        lines["test fold"].get_ydata(), search.results_.test_scores["accuracy"]
    )


def test_roc_and_pr_curve_areas_match_test_scores(search):
    scores = search.results_.test_scores
    roc_lines, pr_lines = search.plot_roc_curves().lines, search.plot_pr_curves().lines
    for fold in range(3):
        area = np.trapezoid(roc_lines[fold].get_ydata(), roc_lines[fold].get_xdata())
        assert area == pytest.approx(scores["roc_auc"][fold], abs=0.003)
        area = np.diff(pr_lines[fold].get_xdata()) @ pr_lines[fold].get_ydata()[1:]
        assert area == pytest.approx(scores["average_precision"][fold])


def test_plot_confusion_matrix_counts_test_predictions(search):
    table = search.results_.predictions
    expected = confusion_matrix(table["y_true"], table["y_pred"])
    np.testing.assert_array_equal(
        search.plot_confusion_matrix().images[0].get_array(), expected
    )


def test_plot_scheme_shows_group_roles(search):
    train, validate, test, holdout, unused = range(5)
    role_matrix = search.plot_scheme().images[0].get_array()
    assert (role_matrix[:, -1].compressed() == holdout).all()
    for fold in range(3):
        inner_roles, refit_roles = (
            role_matrix[4 * fold : 4 * fold + 2, :-1],
            role_matrix[4 * fold + 2, :-1],
        )
        test_indices = search.results_.predictions.query("outer_fold == @fold")[
            "sample"
        ]
        assert set(np.flatnonzero(refit_roles == test)) == set(
            test_indices // (4 * len(search.classes_))
        )
        assert (inner_roles[:, refit_roles == test] == unused).all()
        assert (
            [train, validate] == np.sort(inner_roles[:, refit_roles == train], axis=0).T
        ).all()


@pytest.mark.parametrize("class_count", [2, 16])
def test_plots_keep_legends_and_long_labels_clear_of_the_data(class_count):
    rng = np.random.default_rng(0)
    names = [
        f"photographs_of_category_{index}_seen from the left" for index in range(16)
    ]
    y = np.resize(names[:class_count], 96)
    search = NestedSearchCV(screening_percentile=[50, 100], outer_cv=3, inner_cv=2)
    results = search.fit(rng.normal(size=(96, 8)), y, np.arange(96) // 16).results_
    for name in ("roc_curves", "test_scores", "validation_curves", "confusion_matrix"):
        ax = getattr(results, f"plot_{name}")()
        ax.figure.draw_without_rendering()
        content_box, figure_box = ax.get_tightbbox(), ax.figure.bbox.padded(1)
        assert all(figure_box.contains(*corner) for corner in content_box.corners())
        assert "roc_auc" not in ax.get_ylabel()
        if legend := ax.get_legend():
            assert not legend.get_window_extent().overlaps(ax.bbox)
    shown_names = [label.get_text() for label in ax.get_yticklabels()]
    assert {"".join(name.split()) for name in shown_names} == {
        "".join(name.split()) for name in y
    }
