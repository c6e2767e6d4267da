"""The methods paragraph of a study, from the settings of its subjects."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any, cast

from nested_decoder.cli._study.derivative import SubjectRecord
from nested_decoder.results._formatting import format_range, join_unique
from nested_decoder.results._methods import describe_methods
from nested_decoder.results._tables import AnalysisSettings, ResultTables

_SUMMED_KEYS = ("volume_count", "non_steady_count", "censored_count")
_POOLED_KEYS = ("used_t_rs", "start_times", "confound_counts")


def describe_data(
    task: str, records: dict[str, SubjectRecord], generators: list[dict[str, Any]]
) -> str:
    pipelines = [
        f"{generator['Name']} {generator.get('Version', '')}".strip()
        for generator in generators
        if "Name" in generator
    ]
    spaces = [record["space"] or "native" for record in records.values()]
    text = f"We analyzed the task {task} of {len(records)} subjects"
    if pipelines:
        text += f", preprocessed with {join_unique(pipelines)}"
    text += f", in {join_unique(spaces)} space."
    options = next(iter(records.values()))["options"]
    if "filter" in options:
        text += f" Runs were selected by {'; '.join(options['filter'])}."
    excluded_runs = [
        f"run {entry}" if entry.isdecimal() else entry
        for record in records.values()
        for entry in record["excluded_runs"]
    ]
    if excluded_runs:
        text += f" We excluded {join_unique(excluded_runs)}."
    return f"{text} Each subject was analyzed separately."


def describe_subject_analyses(all_results: list[ResultTables]) -> str:
    """Describe the most common design, with the counts of all subjects."""
    designs = [
        (results.splits["group"].nunique(), len(results.test_scores))
        for results in all_results
    ]
    (design, subject_count), *other_designs = Counter(designs).most_common()
    settings = _merge_settings([results.settings for results in all_results])
    text = describe_methods(
        replace(all_results[designs.index(design)], settings=settings)
    )
    # The score, and the smoothing that the final model selected, are one subject's.
    text = re.sub(r"(The test \S+ was|The final model's images) .*?\. ", "", text)
    if other_designs:
        group_counts, fold_counts = zip(*designs, strict=True)
        text += (
            f" Those groups and folds apply to {subject_count} subjects; over all, "
            f"there were {format_range(group_counts)} groups and "
            f"{format_range(fold_counts)} outer folds."
        )
    return text


def _merge_settings(all_settings: list[AnalysisSettings]) -> AnalysisSettings:
    """Return settings with ranges of sizes, and the run counts of all subjects."""
    merged: dict[str, Any] = dict(all_settings[0])
    for key in ("n_samples", "n_features"):
        if merged.get(key):
            merged[key] = format_range([settings.get(key) for settings in all_settings])
    run_options = [settings["run_preprocessing"] or {} for settings in all_settings]
    merged["run_preprocessing"] = {
        **run_options[0],
        **{key: sum(options[key] for options in run_options) for key in _SUMMED_KEYS},
        **{
            key: sorted({value for options in run_options for value in options[key]})
            for key in _POOLED_KEYS
        },
    }
    return cast(AnalysisSettings, merged)
