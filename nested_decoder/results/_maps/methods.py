"""The methods paragraph of a searchlight or a region analysis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nested_decoder.results._formatting import join_unique
from nested_decoder.results._methods import describe_outer_folds, describe_preprocessing
from nested_decoder.results._run_methods import describe_runs
from nested_decoder.results._tables import AnalysisSettings


def describe_map(
    settings: AnalysisSettings,
    classes: Sequence[Any],
    subsets_text: str,
    tuned_values: dict[str, Sequence[Any]],
    scoring: str,
    fold_count: int,
) -> str:
    """``tuned_values`` is empty for a parameter whose range depends on the subset."""
    task_text = (
        f"classified {join_unique(classes)}"
        if len(classes)
        else "predicted a continuous target"
    )
    fixed_text = f", with {settings['fixed']}" if settings["fixed"] else ""
    grid_text = "; ".join(
        f"{name}: {join_unique(values) or 'a range set by the data'}"
        for name, values in tuned_values.items()
    )
    sentences = [
        f"We {task_text} from {settings['n_samples']} samples, separately in "
        f"{subsets_text}.",
        f"The model was {settings['model']}{fixed_text}.",
        *describe_runs(settings),
        *describe_preprocessing(settings, list(tuned_values)),
        *describe_outer_folds(settings, fold_count),
        f"Within each, and for each location, inner folds ({settings['inner_cv']}) "
        f"chose the parameters ({grid_text}) with the best mean {scoring}."
        if grid_text
        else "No parameter was tuned.",
        f"A location's score is its mean test {scoring}.",
        f"We used {settings['versions']}.",
    ]
    return " ".join(sentences)
