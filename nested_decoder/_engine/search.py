"""Run a plan: select the best candidate of each search, refit it and predict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nested_decoder._backends.predictions import Predictions
from nested_decoder._backends.protocol import (
    Backend,
    Candidate,
    JobResult,
    Model,
    TrainingSet,
)
from nested_decoder._engine.dispatch import Request, dispatch_requests
from nested_decoder._engine.plan import Plan, Search
from nested_decoder._engine.scoring import Scoring
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.warning_records import WarningRecord
from nested_decoder._utils.progress import make_progress_bar
from nested_decoder._utils.warn import emit_warning

# The tolerance is relative, because error metrics have the units of y.
_TIE_TOLERANCE = 1e-11


def is_at_least(scores: np.ndarray, threshold: Any) -> np.ndarray:
    """Test ``scores >= threshold``, with a tolerance for rounding errors."""
    return scores >= threshold - _TIE_TOLERANCE * abs(threshold)


def find_best_indices(scores: Any, xp: Any = np) -> Any:
    """Return the first index along axis 0 that ties with the maximum."""
    is_best = is_at_least(scores, xp.max(scores, axis=0))
    return xp.argmax(xp.astype(is_best, xp.uint8), axis=0)


class Labeling(NamedTuple):
    """The true or permuted labels of all rows, and the plan that is valid for them."""

    plan: Plan
    labels: np.ndarray


@dataclass(eq=False)
class SearchResult:
    """The validation scores of one search, and the output of its best candidate."""

    search: Search
    labels: np.ndarray  # of all rows
    candidates: Sequence[Candidate]  # in order of preference for ties
    validation_scores: np.ndarray  # (inner folds, candidates)
    predictions: Predictions | None = None  # of best_candidate, on the test rows
    models: list[Model] = field(default_factory=list)  # of the final search only

    @property
    def best_index(self) -> int:
        return int(find_best_indices(self.validation_scores.sum(axis=0)))

    @property
    def best_candidate(self) -> Candidate:
        return self.candidates[self.best_index]


@dataclass(frozen=True)
class PlanResult:
    """The results of all searches, and the messages of the backend's warnings."""

    outer: list[SearchResult]
    final: SearchResult
    warnings: list[str]


CandidateFactory = Callable[[TrainingSet], Sequence[Candidate]]


def run_plan(
    plan: Plan,
    labels: np.ndarray,
    backend: Backend,
    make_candidates: CandidateFactory,
    scoring: Scoring,
    runner: Runner,
    *,
    verbose: int | None,
) -> PlanResult:
    """Run all searches of ``plan``, and re-emit the backend's warnings."""
    (*outer_results, final_result), warning_records = run_searches(
        [(search, labels) for search in (*plan.outer, plan.final)],
        backend,
        make_candidates,
        scoring,
        runner,
        keeps_last_models=True,
        verbose=verbose,
    )
    for record in warning_records:
        emit_warning(record.message, record.category)
    return PlanResult(
        outer_results, final_result, [record.message for record in warning_records]
    )


def run_searches(
    searches: Sequence[tuple[Search, np.ndarray]],
    backend: Backend,
    make_candidates: CandidateFactory,
    scoring: Scoring,
    runner: Runner,
    *,
    keeps_last_models: bool = False,
    verbose: int | None = None,
) -> tuple[list[SearchResult], list[WarningRecord]]:
    """Return the result of each search, in order, and the backend's warnings.

    Each search has its own labels. The backend receives the jobs of all of them
    together, so it can share the work that does not depend on the labels.
    """

    def initialize_result(search: Search, labels: np.ndarray) -> SearchResult:
        rows = search.outer.train
        candidates = make_candidates(TrainingSet(rows, labels[rows]))
        scores = np.empty((len(search.inner), len(candidates)))
        return SearchResult(search, labels, candidates, scores)

    results = [initialize_result(*search) for search in searches]
    final_result = results[-1] if keeps_last_models else None
    validation_requests = {
        Request(fold, result.labels, result.candidates): (result, fold_index)
        for result in results
        for fold_index, fold in enumerate(result.search.inner)
    }
    validation_sets = dict(
        item for request in validation_requests for item in request.training_sets
    )
    # An outer training set is often also an inner training set of the final search.
    # That outer fold needs no refit: the test predictions of all candidates are stored,
    # unscored, until its best candidate is known.
    early_requests, results_to_refit = {}, []
    refit_sets: dict[tuple[int, bytes], TrainingSet] = {}
    for result in results:
        request = Request(result.search.outer, result.labels, result.candidates)
        is_validated = all(key in validation_sets for key, _ in request.training_sets)
        if is_validated and result is not final_result:
            early_requests[request] = result
        else:
            results_to_refit.append(result)
            refit_sets.update(request.training_sets)
    backend.prepare(list((validation_sets | refit_sets).values()))

    run_jobs = partial(backend.run, runner=runner)
    warning_records: dict[WarningRecord, None] = {}
    training_set_count = len(validation_sets) + len(refit_sets)
    with make_progress_bar(
        training_set_count, "Training sets", verbose
    ) as progress_bar:

        def record_job_result(job_result: JobResult) -> None:
            warning_records.update(dict.fromkeys(job_result.warnings))
            progress_bar.update()

        requests = [*validation_requests, *early_requests]
        for request, predictions in dispatch_requests(
            run_jobs, requests, record_job_result
        ):
            assert predictions is not None
            if request in early_requests:
                early_requests[request].predictions = predictions
                continue
            result, fold_index = validation_requests[request]
            result.validation_scores[fold_index] = scoring(
                result.labels[request.fold.test], predictions
            )
            _check_not_nan(
                result.validation_scores[fold_index], request.candidates, scoring.name
            )

        for result in early_requests.values():
            assert result.predictions is not None
            result.predictions = result.predictions.select_subset([result.best_index])
        refit_requests = {
            Request(
                result.search.outer,
                result.labels,
                [result.best_candidate],
                keep_models=result is final_result,
            ): result
            for result in results_to_refit
        }
        for request, predictions in dispatch_requests(
            run_jobs, list(refit_requests), record_job_result
        ):
            refit_requests[request].predictions = predictions
            refit_requests[request].models = request.models
    return results, list(warning_records)


def compute_mean_scores(
    labelings: Sequence[Labeling],
    backend: Backend,
    make_candidates: CandidateFactory,
    scoring: Scoring,
) -> tuple[list[float], list[WarningRecord]]:
    """Return the mean outer test score of each labeling, and the backend's warnings."""
    results, warning_records = run_searches(
        [(search, labels) for plan, labels in labelings for search in plan.outer],
        backend,
        make_candidates,
        scoring,
        Runner(),
    )
    fold_scores = (
        scoring(result.labels[result.search.outer.test], result.predictions)[0]
        for result in results
        if result.predictions is not None
    )
    scores = [
        float(np.mean(list(islice(fold_scores, len(plan.outer)))))
        for plan, _ in labelings
    ]
    return scores, warning_records


def _check_not_nan(
    scores: np.ndarray, candidates: Sequence[Candidate], scoring_name: str
) -> None:
    if np.isnan(scores).any():
        raise ValueError(
            f"The validation {scoring_name} is NaN for "
            f"{candidates[np.isnan(scores).argmax()].params}, so the best candidate "
            "is undefined. Remove that candidate from param_grid, or change scoring."
        )
