"""Write the output directory of an analysis atomically."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nested_decoder._utils.atomic_write import (
    publish_files,
    reserve_staging_path,
    write_text_atomically,
)
from nested_decoder.cli._destination import (
    ANALYSIS_FILE,
    ANALYSIS_FORMAT_VERSION,
    MOVE_JOURNAL_FILE,
    check_replaceable,
    list_generated_files,
)
from nested_decoder.cli._workspace import get_workspace_path
from nested_decoder.estimators._linear_predictor import (
    LinearPredictor,
    find_export_obstacle,
)
from nested_decoder.results._aggregate_report import tabulate_aggregated_scores
from nested_decoder.results._reporting.page import Report
from nested_decoder.results._results import NestedResults
from nested_decoder.results._tsv import write_table


def write_analysis(
    output_directory: Path,
    estimator: Any,
    result: Any,
    report: Report,
    from_events: bool,
    aggregation_keys: Sequence[str] = (),
) -> None:
    """Write the results, the model and the report of a fit.

    ``result`` is a ``Comparison``, a ``PermutationResult`` or ``estimator`` itself.
    """
    report_fields = {
        key: getattr(report, key)
        for key in ("pvalue", "remarks", "methods", "tables", "figures")
    }

    def write_files(directory: Path) -> None:
        _write_files(directory, estimator, result, report)
        if aggregation_keys:
            _write_aggregated_tables(directory, estimator.results_, aggregation_keys)

    publish_analysis(
        output_directory,
        write_files,
        {"from_events": from_events, "report": report_fields},
    )


def publish_analysis(
    output_directory: Path,
    write_files: Callable[[Path], None],
    manifest_fields: dict[str, Any],
) -> None:
    """Call ``write_files`` on a staging directory, then move the files."""
    output_directory = output_directory.resolve()
    workspace = get_workspace_path(output_directory)
    with reserve_staging_path(workspace) as staging_directory:
        write_files(staging_directory)
        names = sorted(
            path.relative_to(staging_directory).as_posix()
            for path in staging_directory.rglob("*")
            if path.is_file()
        )
        manifest = {
            "format_version": ANALYSIS_FORMAT_VERSION,
            "files": names,
            **manifest_fields,
        }
        (staging_directory / ANALYSIS_FILE).write_text(
            json.dumps(manifest), encoding="utf-8"
        )
        if not output_directory.exists():
            staging_directory.rename(output_directory)
            return
        # Remove only the files of the previous analysis, never those of the user.
        previous_names = list_generated_files(output_directory)
        check_replaceable(output_directory, [*names, ANALYSIS_FILE])
        write_text_atomically(
            workspace / MOVE_JOURNAL_FILE,
            json.dumps([*previous_names, *names, ANALYSIS_FILE]),
        )
        names.append(ANALYSIS_FILE)
        publish_files(
            staging_directory, output_directory, names, previous_names - set(names)
        )


def _write_files(directory: Path, estimator: Any, result: Any, report: Report) -> None:
    estimator.save(directory)
    if hasattr(estimator, "get_feature_importances"):
        write_table(
            directory / "feature_importances.tsv", estimator.get_feature_importances()
        )
    if hasattr(estimator, "coef_") and find_export_obstacle(estimator) is None:
        LinearPredictor.from_estimator(estimator).save(directory, overwrite=True)
    report.write(directory / "report.html", overwrite=False)
    if estimator.results_.class_scores is not None:
        write_table(directory / "class_scores.tsv", estimator.results_.class_scores)
    (directory / "figures").mkdir()
    tuning_figures, performance_figures = report.standard_figures
    figures = tuning_figures | performance_figures | report.figures
    for number, (caption, svg) in enumerate(figures.items(), 1):
        file_name = f"{number:02}_{make_slug(caption)}.svg"
        (directory / "figures" / file_name).write_text(svg, encoding="utf-8")
    if hasattr(estimator, "masker_"):
        from nested_decoder.fmri._masking.images import write_image

        (directory / "maps").mkdir()
        write_image(estimator.selection_img_, directory / "maps" / "selection")
        for map_type, images in (
            ("weights", estimator.coef_img_),
            ("pattern", estimator.pattern_img_),
        ):
            for number, (label, image) in enumerate(images.items(), 1):
                stem = f"{map_type}_{number}_{make_slug(label)}"
                write_image(image, directory / "maps" / stem)
    if hasattr(result, "null_scores"):
        write_table(
            directory / "null_scores.tsv", pd.DataFrame({"score": result.null_scores})
        )
    if hasattr(result, "winner"):
        write_table(directory / "comparison.tsv", result.table.reset_index())
        for name, results in result.results.items():
            results.save(directory / "estimators" / make_slug(name))


def _write_aggregated_tables(
    directory: Path, results: NestedResults, keys: Sequence[str]
) -> None:
    tables = {
        "aggregated_predictions": results.aggregate_predictions(keys),
        "aggregated_scores": tabulate_aggregated_scores(results, list(keys)),
    }
    if results.holdout_predictions is not None:
        tables["aggregated_holdout_predictions"] = results.aggregate_predictions(
            keys, holdout=True
        )
    for name, table in tables.items():
        write_table(directory / f"{name}.tsv", table)


def make_slug(text: Any) -> str:
    return re.sub(r"\W+", "_", str(text).lower())[:40].strip("_")
