"""Time loading, prediction and plotting against the library calls that they wrap."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import files
import models
import numpy as np
import pandas as pd
from matplotlib import pyplot
from nilearn import image, plotting
from nilearn.decoding import Decoder
from sklearn import metrics
from timing import compare_timings, print_header

import nested_decoder as nd
from nested_decoder.cli._sample_tables import read_sample_table, select_features


def benchmark_loading() -> None:
    from imagecodecs import imread

    print_header("Loading", "ours", "peer", "ratio")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        files.write_runs(directory, (40, 64, 64), block_length=25)
        run_paths = sorted(directory.glob("run*.nii.gz"))
        compare_timings(
            "`load_runs`, 600 volumes, against `clean_img` and `concat_imgs`",
            lambda: nd.load_runs(run_paths, sorted(directory.glob("run*.tsv")), lag=0),
            lambda: image.concat_imgs(
                [image.clean_img(run_path) for run_path in run_paths]
            ),
        )

        def read_features() -> pd.DataFrame:
            cells, names = read_sample_table(table_path, ["label", "group"])
            other_columns = cells.drop(columns=names)
            return select_features(
                other_columns, table_path, *cells[names].to_numpy().T
            )

        files.write_table(
            table_path := directory / "table.csv", *models.make_feature_table()
        )
        compare_timings(
            "a table of 50,000 x 150, against `read_csv`",
            read_features,
            lambda: pd.read_csv(table_path).drop(columns=["label", "group"]).to_numpy(),
        )
        files.write_cells(directory, 8500)
        compare_timings(
            "`load_cell_images`, 8,500 crops, against `imread`",
            partial(nd.load_cell_images, directory / "cells"),
            lambda: [
                imread(image_path) for image_path in sorted(directory.rglob("*.png"))
            ],
        )


def make_renderer(plot: Callable[..., Any]) -> Callable[[], None]:
    """Return a function that calls ``plot`` and saves the figure as SVG in memory."""

    def render_figure() -> None:
        figure, ax = pyplot.subplots()
        plot(ax=ax)
        figure.savefig(io.BytesIO(), format="svg")
        pyplot.close(figure)

    return render_figure


def benchmark_fitted_decoder() -> None:
    print_header("With a fitted decoder", "ours", "peer", "ratio")
    fmri_data = nd.datasets.simulate_fmri((40, 64, 64))
    data = fmri_data.imgs, fmri_data.labels, fmri_data.groups
    decoder = nd.NestedDecoder(mask=fmri_data.mask, smoothing_fwhm=4).fit(*data)
    baseline_decoder = Decoder(mask=fmri_data.mask, smoothing_fwhm=4, cv=3).fit(
        *data[:2]
    )
    compare_timings(
        "`predict`, 216 volumes, against `Decoder`'s",
        partial(decoder.predict, fmri_data.imgs),
        partial(baseline_decoder.predict, fmri_data.imgs),
    )
    predictions = decoder.results_.predictions

    def plot_fold_curves(display: Any, ax: Any) -> None:
        for _, fold in predictions.groupby("outer_fold"):
            y_true = fold["y_true"] == decoder.classes_[1]
            display.from_predictions(y_true, fold["decision"], ax=ax)

    def plot_weight_map(ax: Any) -> None:
        weights = decoder.masker_.inverse_transform(np.ravel(decoder.coef_))
        display = plotting.plot_stat_map(weights, None, axes=ax, draw_cross=False)
        display.add_contours(fmri_data.mask, levels=[0.5])

    plot_confusion_matrix = metrics.ConfusionMatrixDisplay.from_predictions
    for name, our_plot, baseline_plot in [
        (
            "ROC curves",
            decoder.plot_roc_curves,
            partial(plot_fold_curves, metrics.RocCurveDisplay),
        ),
        (
            "PR curves",
            decoder.plot_pr_curves,
            partial(plot_fold_curves, metrics.PrecisionRecallDisplay),
        ),
        (
            "confusion matrix",
            decoder.plot_confusion_matrix,
            partial(
                plot_confusion_matrix, predictions["y_true"], predictions["y_pred"]
            ),
        ),
        ("weight map", partial(decoder.plot_map, "weights"), plot_weight_map),
    ]:
        compare_timings(
            f"{name}, against the library's plot",
            make_renderer(our_plot),
            make_renderer(baseline_plot),
        )
    plots = [
        decoder.plot_scheme,
        *(
            partial(decoder.plot_validation_curves, name)
            for name in decoder.best_params_
        ),
        decoder.plot_test_scores,
        decoder.plot_roc_curves,
        decoder.plot_pr_curves,
        decoder.plot_confusion_matrix,
        *(
            partial(decoder.plot_map, map_name)
            for map_name in ("selection", "pattern", "weights")
        ),
    ]
    compare_timings(
        "the report, against saving its ten figures",
        decoder.report,
        lambda: [make_renderer(plot)() for plot in plots],
    )


SUITES = {"loading": benchmark_loading, "using": benchmark_fitted_decoder}
