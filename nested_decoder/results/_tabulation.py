"""Convert a ``PlanResult`` to the tables of ``NestedResults``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from nested_decoder._backends.predictions import decode_labels
from nested_decoder._backends.protocol import Candidate
from nested_decoder._engine.plan import Fold
from nested_decoder._engine.samples import Samples
from nested_decoder._engine.scoring import Scoring
from nested_decoder._engine.search import PlanResult, SearchResult
from nested_decoder._utils.metadata import join_metadata
from nested_decoder.results._results import NestedResults
from nested_decoder.results._tables import (
    FINAL_FOLD,
    REFIT_FOLD,
    AnalysisSettings,
    get_decision_columns,
)

# These are read back, so they stay dicts. Other objects are stored as their repr.
_STRUCTURED_SETTINGS = ("run_preprocessing", "loader_params", "exposure")


def tabulate_results(
    plan_result: PlanResult,
    samples: Samples,
    scoring: Scoring,
    notes: list[str],
    score_holdout: bool,
    settings: AnalysisSettings,
    confound_result: PlanResult | None,
    metadata: pd.DataFrame | None,
) -> NestedResults:
    outer, final = plan_result.outer, plan_result.final
    has_holdout = score_holdout and len(final.search.outer.test) > 0
    fold_index = pd.RangeIndex(len(outer), name="outer_fold")
    classes = _make_serializable_array(samples.classes).tolist()
    predictions = _make_prediction_table(outer, samples, metadata)
    holdout_predictions = (
        _make_prediction_table([final], samples, metadata) if has_holdout else None
    )
    best_candidates = [result.best_candidate for result in outer]
    return NestedResults(
        test_scores=_make_score_table(outer, samples, scoring).set_axis(fold_index),
        validation_scores=_make_validation_table(outer),
        best_params=_make_parameter_table(best_candidates).set_axis(fold_index),
        predictions=predictions,
        final_validation_scores=_make_validation_table([final]).drop(
            columns="outer_fold"
        ),
        final_params=_make_parameter_table([final.best_candidate]),
        splits=_make_split_table(plan_result, samples),
        holdout_scores=_make_score_table([final], samples, scoring)
        if has_holdout
        else None,
        holdout_predictions=None
        if holdout_predictions is None
        else holdout_predictions.drop(columns="outer_fold"),
        scoring=scoring.name,
        classes=classes,
        pos_label=None
        if scoring.positive_index is None
        else classes[scoring.positive_index],
        notes=notes + plan_result.warnings,
        confound_scores=None
        if confound_result is None
        else _make_score_table(confound_result.outer, samples, scoring).set_axis(
            fold_index
        ),
        settings=cast(
            AnalysisSettings,
            {
                name: value
                if name in _STRUCTURED_SETTINGS
                else _make_serializable_value(value)
                for name, value in settings.items()
            },
        ),
    )


def _make_score_table(
    search_results: list[SearchResult], samples: Samples, scoring: Scoring
) -> pd.DataFrame:
    rows = []
    for result in search_results:
        assert result.predictions is not None
        metric_args = samples.labels[result.search.outer.test], result.predictions
        row = {
            name: scoring.compute_metric(name, *metric_args)[0]
            for name in scoring.reported_metrics
        }
        if scoring.name not in row:
            row[scoring.name] = scoring(*metric_args)[0]
        rows.append(row)
    return pd.DataFrame(rows)


def _make_parameter_table(candidates: Sequence[Candidate]) -> pd.DataFrame:
    columns = {}
    for name in candidates[0].params:
        values = [
            _make_serializable_value(candidate.params[name]) for candidate in candidates
        ]
        value_types = set(map(type, values))
        is_homogeneous = value_types <= {int, float} or value_types in ({str}, {bool})
        columns[name] = pd.Series(values, dtype=None if is_homogeneous else object)
    return pd.DataFrame(
        columns,
        index=pd.RangeIndex(len(candidates)),
        columns=pd.Index(list(columns), dtype=str),
    )


def _make_validation_table(search_results: list[SearchResult]) -> pd.DataFrame:
    candidates = [
        candidate for result in search_results for candidate in result.candidates
    ]
    index_blocks, offset = [], 0
    for outer_fold, result in enumerate(search_results):
        shape = result.validation_scores.shape
        inner_fold, candidate_index = np.indices(shape).reshape(2, -1)
        index_blocks.append(
            [
                np.full_like(candidate_index, outer_fold),
                inner_fold,
                offset + candidate_index,
            ]
        )
        offset += len(result.candidates)
    outer_folds, inner_folds, candidate_indices = np.hstack(index_blocks)
    table = (
        _make_parameter_table(candidates).take(candidate_indices).reset_index(drop=True)
    )
    table.insert(0, "outer_fold", outer_folds)
    table.insert(1, "inner_fold", inner_folds)
    table["score"] = np.concatenate(
        [result.validation_scores.ravel() for result in search_results]
    )
    return table


def _make_prediction_table(
    search_results: list[SearchResult], samples: Samples, metadata: pd.DataFrame | None
) -> pd.DataFrame:
    test_indices = [result.search.outer.test for result in search_results]
    fold_predictions = [
        result.predictions
        for result in search_results
        if result.predictions is not None
    ]
    sample_indices = np.concatenate(test_indices)
    classes = _make_serializable_array(samples.classes)
    decision_columns = get_decision_columns(classes.tolist())
    scores = np.concatenate(
        [
            predictions.scores[0, :, -len(decision_columns) :]
            for predictions in fold_predictions
        ]
    )
    predicted_labels = np.concatenate(
        [predictions.labels[0] for predictions in fold_predictions]
    )
    fold_sizes = list(map(len, test_indices))
    table = pd.DataFrame(
        {
            "sample": sample_indices,
            "outer_fold": np.repeat(np.arange(len(test_indices)), fold_sizes),
            "group": _make_serializable_array(samples.get_group_names(sample_indices)),
            "y_true": decode_labels(samples.labels[sample_indices], classes),
            "y_pred": decode_labels(predicted_labels, classes),
            **dict(zip(decision_columns, scores.T, strict=False)),
        }
    )
    return (
        table
        if metadata is None
        else join_metadata(table, metadata.take(sample_indices))
    )


def _make_split_table(plan_result: PlanResult, samples: Samples) -> pd.DataFrame:
    sample_indices = np.arange(len(samples))
    group_codes = sample_indices if samples.groups is None else samples.groups
    group_names = _make_serializable_array(
        sample_indices if samples.group_names is None else samples.group_names
    )
    role_names = np.array(["unused", "train", "validate", "test", "holdout"])
    unused, train, validate, test, holdout = range(len(role_names))

    def assign_roles(fold: Fold, test_role: int) -> np.ndarray:
        roles = np.full(len(group_names), unused)
        roles[group_codes[fold.train]] = train
        roles[group_codes[fold.test]] = test_role
        roles[group_codes[samples.holdout_mask]] = holdout
        return roles

    blocks = []
    for outer_fold, result in [
        *enumerate(plan_result.outer),
        (FINAL_FOLD, plan_result.final),
    ]:
        refit_roles = assign_roles(result.search.outer, test)
        entries = [(REFIT_FOLD, np.arange(len(group_names)), refit_roles)]
        for inner_fold, fold in enumerate(result.search.inner):
            # Omit roles unchanged from the refit; leave-one-out would be O(n³) rows.
            roles = assign_roles(fold, validate)
            group_indices = np.flatnonzero((refit_roles == train) & (roles != train))
            entries.append((inner_fold, group_indices, roles[group_indices]))
        blocks += [
            np.stack(np.broadcast_arrays(outer_fold, *entry)) for entry in entries
        ]
    outer_folds, inner_folds, group_indices, roles = np.hstack(blocks)
    return pd.DataFrame(
        {
            "outer_fold": outer_folds,
            "inner_fold": inner_folds,
            "group": group_names[group_indices],
            "role": role_names[roles],
        }
    )


def _make_serializable_array(values: np.ndarray) -> np.ndarray:
    """Convert ``values`` to strings, unless they are numeric or boolean."""
    return values if values.dtype.kind in "biuf" else values.astype(str)


def _make_serializable_value(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    return " ".join(repr(value).split())
