"""Generate a methods paragraph from the stored settings of an analysis."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import pandas as pd

from nested_decoder.results._cell_methods import describe_cell_loading
from nested_decoder.results._diagnostics import align_grids
from nested_decoder.results._formatting import join_unique
from nested_decoder.results._run_methods import describe_runs
from nested_decoder.results._tables import AnalysisSettings, ResultTables, format_score

_STANDARDIZE_SENTENCES = {
    "train": "Features were z-scored with the mean and scale of each training set.",
    "group": "Features were z-scored within each group, test groups included, without "
    "their labels.",
}
_LDA_SENTENCE = (
    "That is shrinkage linear discriminant analysis, with features weighted by a power "
    "(feature_weighting, by default 0.5) of their moderated F score, and class means "
    "corrected by cross-validation within each training set."
)


def describe_methods(results: ResultTables) -> str:
    """Describe the analysis in a paragraph for a methods section.

    Returns
    -------
    str
        The settings, splits, seeds and library versions that were used.
    """
    if not results.settings:
        raise ValueError(
            "methods() requires settings, but these results were saved in format 1, "
            "which does not store them."
        )
    return " ".join(
        [
            *_describe_data(results),
            *describe_runs(results.settings),
            *describe_cell_loading(results.settings),
            *describe_preprocessing(results.settings, list(results.best_params)),
            *_describe_cross_validation(results),
            *_describe_score_and_environment(results),
        ]
    )


def _sort_if_numeric(values: pd.Series) -> pd.Series:
    return values.sort_values() if values.dtype.kind in "if" else values


def _describe_data(results: ResultTables) -> Iterator[str]:
    settings = results.settings
    task_text = (
        f"classified {join_unique(results.classes)}"
        if results.classes
        else "predicted a continuous target"
    )
    size_text = f"{settings['n_samples']} samples"
    if settings["grouped"]:
        size_text += f" in {results.splits['group'].nunique()} groups"
    if settings.get("n_features"):
        size_text += f", with {settings['n_features']} features"
    fixed_params_text = f", with {settings['fixed']}" if settings["fixed"] else ""
    yield (
        f"We {task_text} from {size_text}. "
        f"The model was {settings['model']}{fixed_params_text}."
    )
    if settings["model"] == "lda":
        yield _LDA_SENTENCE


def describe_preprocessing(
    settings: AnalysisSettings, param_names: Collection[str]
) -> Iterator[str]:
    templates = {
        "smoothing_fwhm": "Images were smoothed by {} mm FWHM.",
        "cleaning": "Each run was cleaned by itself, with {}.",
        "normalization": "{}",
        "imputed": "Missing and infinite values were replaced by the feature's mean in "
        "each training set.",
        "confounds": "Confounds ({}) were regressed out, with coefficients cross-"
        "fitted within each training set.",
        "canvas_size": "Crops were padded to {} pixels and scaled by one "
        "intensity range per channel.",
        "hot_pixels": "Isolated hot pixels took the median of their neighbours.",
        "shrunk_crops": "{} oversized crops were shrunk to fit.",
        "common_scale": "All features were divided by their root mean variance in "
        "each training set.",
        "scaled_target": "The target was scaled to unit variance in each training set.",
        "augment": "Training images were augmented by three rotations and two flips.",
        "average_views": "Predictions were averaged over six views.",
        "early_stopping": "A quarter of the training images, unaugmented, served "
        "for early stopping.",
    }
    if "smoothing_fwhm" in param_names:
        templates["smoothing_fwhm"] = (
            "The final model's images were smoothed by {} mm FWHM."
        )
    yield from (
        template.format(settings.get(key))
        for key, template in templates.items()
        if settings.get(key)
    )
    if settings.get("standardize") in _STANDARDIZE_SENTENCES:
        yield _STANDARDIZE_SENTENCES[settings["standardize"]]
    if any(name.startswith("screening_") for name in param_names):
        uses_brain_reference = settings.get("screening_reference") == "brain"
        reference_text = (
            ", with percentiles as shares of a standard brain"
            if uses_brain_reference
            else ""
        )
        yield (
            "Features were screened by their F score on each training "
            f"set{reference_text}."
        )


def describe_outer_folds(settings: AnalysisSettings, fold_count: int) -> Iterator[str]:
    folds_text = f"{fold_count} outer folds" if fold_count > 1 else "1 outer fold"
    yield f"Performance was estimated in {folds_text} ({settings['outer_cv']})."
    if "train_sample_count" in settings:
        yield (
            "This was a cross-decoding: models were tuned and fitted only on a subset "
            f"of {settings['train_sample_count']} samples, and tested only on a subset "
            f"of {settings['test_sample_count']}, with no "
            f"{'group' if settings['grouped'] else 'sample'} on both sides of a fold."
        )


def _describe_cross_validation(results: ResultTables) -> Iterator[str]:
    settings, table = results.settings, align_grids(results.validation_scores)
    yield from describe_outer_folds(settings, len(results.test_scores))
    if table.empty:
        yield "No parameter was tuned."
    grid_text = "; ".join(
        f"{name}: {join_unique(_sort_if_numeric(table[name]))}"
        for name in results.best_params
    )
    if settings.get("scaled_grid"):
        grid_text += "; in a range set by the number of features kept"
    if grid_text and not table.empty:
        yield (
            f"Within each, inner folds ({settings['inner_cv']}) chose the parameters "
            f"({grid_text}) with the best mean {results.scoring}, "
            "and that model was refitted."
        )
    if settings["cv"]:
        yield f"Each model was bagged over its training set ({settings['cv']})."
    holdout_groups = results.splits["group"][results.splits["role"] == "holdout"]
    if len(holdout_groups):
        yield (
            f"The held-out groups ({join_unique(holdout_groups)}) took no part in "
            "any fit."
        )


def _describe_score_and_environment(results: ResultTables) -> Iterator[str]:
    settings = results.settings
    spread_text = " (mean ± standard deviation over the outer folds)"
    yield (
        f"The test {results.scoring} was {format_score(results)}"
        f"{spread_text * (len(results.test_scores) > 1)}."
    )
    if "random_state" in settings:
        yield f"The seed was {settings['random_state']} (on {settings['device']})."
    yield f"We used {settings['versions']}."
