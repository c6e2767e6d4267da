"""Summarize the decoders of all subjects: scores, group tests and mean maps."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from nested_decoder.cli._options import Options
from nested_decoder.cli._saved_analysis import read_analysis_manifest
from nested_decoder.cli._study.mean_maps import add_mean_maps
from nested_decoder.cli._study.methods import describe_subject_analyses
from nested_decoder.cli._study.summary import GroupSummary, Section
from nested_decoder.inference._cohort import Cohort
from nested_decoder.inference._permutation import PermutationResult
from nested_decoder.inference._shuffles import SCHEME_DESCRIPTIONS
from nested_decoder.results._formatting import join_unique
from nested_decoder.results._plotting.style import format_name
from nested_decoder.results._reporting.figures import (
    render_confusion_matrix,
    render_subject_scores,
)
from nested_decoder.results._results import NestedResults

_DRAW_COUNT = 100_000


def add_decoder_results(
    summary: GroupSummary,
    directories: dict[str, Path],
    options: Options,
    has_aligned_maps: bool,
) -> None:
    """Summarize the analyses in ``directories``, which were run with ``options``."""
    models = options["models"]
    is_comparison = len(models) > 1
    # A comparison's main results are those of each subject's best estimator, whose
    # mean would be biased upward.
    subdirectory = f"estimators/{models[0]}" if is_comparison else ""
    cohort = _load_cohort(directories, subdirectory)
    all_results = list(cohort.results.values())
    has_equal_classes = len({tuple(results.classes) for results in all_results}) == 1
    summary.methods.append(describe_subject_analyses(all_results))
    for subject, results in cohort.results.items():
        summary.messages[subject] = [
            f"see the diagnostic '{format_name(name)}'."
            for name in results.diagnostics()["name"]
        ]
    _add_scores(summary, cohort)
    if options["permutations"]:
        _add_group_tests(summary, cohort, options)
    else:
        summary.headlines["Group p-value"] = "not tested"
    if is_comparison:
        _add_comparison(summary, directories, models)
    if has_equal_classes and all_results[0].classes:
        _add_confusion_matrix(summary, all_results)
    if has_aligned_maps and not is_comparison and has_equal_classes:
        add_mean_maps(summary, directories)


def _load_cohort(directories: dict[str, Path], subdirectory: str) -> Cohort:
    return Cohort(
        {
            subject: _load_subject(directory / subdirectory)
            for subject, directory in directories.items()
        }
    )


def _load_subject(directory: Path) -> NestedResults | PermutationResult:
    results, manifest = NestedResults.load(directory), read_analysis_manifest(directory)
    # The metadata would make the memory grow with the columns of the events.
    results.predictions = results.predictions.filter(
        regex="^(outer_fold|sample|group|y_true|y_pred|decision.*)$"
    )
    if "null_scores.tsv" not in manifest.get("files", ()):
        return results
    path = directory / "null_scores.tsv"
    table = pd.read_csv(path, sep="\t", float_precision="round_trip")
    scheme = next(
        name
        for name, description in SCHEME_DESCRIPTIONS.items()
        if description in manifest["report"]["methods"]
    )
    result = PermutationResult(
        SimpleNamespace(results_=results), table.iloc[:, 0].to_numpy(), scheme, 0, []
    )
    if result.pvalue != manifest["report"]["pvalue"]:
        raise ValueError(f"{path} was edited: it does not give the stored p-value.")
    return result


def _add_scores(summary: GroupSummary, cohort: Cohort) -> None:
    table = summary.tables["subjects"].join(cohort.table)
    scores, metric = table["mean"], format_name(cohort.scoring)
    score_text, spread_text = f"{scores.mean():.3f}", ""
    if len(scores) > 1:
        score_text += f" ± {scores.std():.3f}"
        spread_text = f", mean ± SD of {len(scores)} subjects"
    summary.headlines[f"Test {metric}{spread_text}"] = score_text
    if table["chance"].notna().all():
        summary.headlines["Chance"] = f"{table['chance'].mean():.3f}"
    summary.methods.append(
        f"The test {metric}{spread_text}{',' * bool(spread_text)} was {score_text}."
    )
    summary.tables["subjects"] = table
    null_distributions = [
        subject.null_scores
        for subject in cohort.subjects.values()
        if isinstance(subject, PermutationResult)
    ]
    figure = render_subject_scores(table, null_distributions, cohort.scoring)
    summary.sections.append(
        Section(
            "Subjects",
            "The mean and SD of a subject are over its outer folds. Its 95% interval "
            "is approximate"
            + ", and its p-value is uncorrected" * ("pvalue" in table)
            + ".",
            {f"Test {metric} of each subject": figure},
            {"Scores and data": table.rename_axis("subject")},
        )
    )


def _add_group_tests(summary: GroupSummary, cohort: Cohort, options: Options) -> None:
    test, prevalence = cohort.permutation_test(_DRAW_COUNT), cohort.prevalence()
    summary.tables["group_test"] = pd.DataFrame([test])
    summary.tables["prevalence"] = pd.DataFrame([prevalence])
    lower_bound = prevalence["lower_bound"]
    # Rounding up would overstate a lower bound.
    bound_text = (
        "not above 0%"
        if np.isnan(lower_bound)
        else f"above {np.floor(100 * lower_bound):.0f}%"
    )
    summary.headlines |= {
        "Group p-value": _format_pvalue(test["pvalue"]),
        "Prevalence, at 95% confidence": bound_text,
    }
    rows = {
        "No subject has information": ("mean score", test["score"], test["pvalue"]),
        "At most half of the population has information": (
            "lowest score",
            prevalence["minimum"],
            prevalence["majority_pvalue"],
        ),
    }
    table = pd.DataFrame.from_dict(
        rows, orient="index", columns=["statistic", "value", "pvalue"]
    ).rename_axis("null hypothesis")
    table["pvalue"] = table["pvalue"].map(_format_pvalue)
    summary.sections.insert(
        0,
        Section(
            "Group tests",
            "A significant mean shows that some subjects have information, not that "
            "most do. Prevalence is the proportion of the population that does.",
            tables={"Permutation tests": table},
        ),
    )
    schemes = [
        SCHEME_DESCRIPTIONS[result.scheme] for result in cohort.subjects.values()
    ]
    summary.methods.append(
        f"Each subject's whole procedure was rerun on {options['permutations']} "
        f"permutations of the labels ({join_unique(schemes)}; independent seeds "
        f"derived from {options['seed']}). The mean score was compared with "
        f"{_DRAW_COUNT:,} means of one permutation per subject, giving p = "
        f"{test['pvalue']:.2g}. By the minimum statistic (Allefeld, Görgen and Haynes, "
        f"2016), the prevalence of information was {bound_text} at 95% confidence."
    )


def _format_pvalue(pvalue: float) -> str:
    return "< 0.0001" if pvalue < 1e-4 else f"{pvalue:.2g}"


def _add_comparison(
    summary: GroupSummary, directories: dict[str, Path], models: list[str]
) -> None:
    table = pd.DataFrame(
        {
            name: _load_cohort(directories, f"estimators/{name}").table["mean"]
            for name in models
        }
    )
    summary.tables["estimators"] = table.rename_axis("participant_id")
    summary.remarks.append(
        f"Scores are those of {models[0]}, the first of the compared estimators."
    )
    with_mean = pd.concat([table, table.mean().to_frame("mean").T])
    summary.sections.append(
        Section("Estimators", tables={"Test scores": with_mean.rename_axis("subject")})
    )


def _add_confusion_matrix(
    summary: GroupSummary, all_results: list[NestedResults]
) -> None:
    predictions = pd.concat(
        [results.predictions[["y_true", "y_pred"]] for results in all_results],
        ignore_index=True,
    )
    figure = render_confusion_matrix(
        replace(all_results[0], predictions=predictions), normalize=True
    )
    summary.sections.append(
        Section("Classes", figures={"Confusion matrix, pooled over subjects": figure})
    )
