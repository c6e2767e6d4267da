"""Permutation test that reruns nested cross-validation on permuted labels."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from nested_decoder._backends.protocol import Backend
from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import (
    CandidateFactory,
    compute_mean_scores,
    is_at_least,
)
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.serialization import register_serializable
from nested_decoder._execution.warning_records import WarningRecord
from nested_decoder._execution.workers import count_local_workers, map_in_processes
from nested_decoder._utils.progress import make_progress_bar
from nested_decoder._utils.warn import emit_warning
from nested_decoder.estimators._base import (
    build_report,
    check_is_nested_estimator,
    prepare_fit,
    run_fit,
    store_results,
)
from nested_decoder.estimators._image_classifier import NestedImageClassifier
from nested_decoder.estimators._loading import is_map_estimator
from nested_decoder.inference._relabeling import (
    PermutationOptions,
    Relabeler,
    make_checked_shuffle,
)
from nested_decoder.inference._shuffles import (
    SCHEME_DESCRIPTIONS,
)
from nested_decoder.results._plotting.null_distributions import plot_null_distribution
from nested_decoder.results._reporting.figures import render_svg
from nested_decoder.results._reporting.page import Report, ReportPath
from nested_decoder.results._results import NestedResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False)
class PermutationResult:
    """Result of ``permutation_test``.

    Attributes
    ----------
    estimator : estimator
        A clone of the estimator, fitted on the true labels.
    null_scores : ndarray
        The mean test score under each permutation.
    scheme : {"blocks", "groups", "shifts", "samples"}
        The permutation scheme that was used.
    random_state : int
        The seed that reproduces the permutations.
    notes : list of str
        Warnings about the p-value resolution, and from the fits on permuted labels.
    is_stratified : bool
        Whether ``strata`` restricted the permutations.
    """

    estimator: Any
    null_scores: np.ndarray
    scheme: str
    random_state: int
    notes: list[str]
    is_stratified: bool = False

    @property
    def results(self) -> NestedResults:
        """The nested cross-validation results on the true labels."""
        results: NestedResults = self.estimator.results_
        return results

    @property
    def score(self) -> float:
        """The mean test score on the true labels."""
        return self.results.mean_score

    @property
    def pvalue(self) -> float:
        """(b + 1) / (m + 1), where b of the m null scores are at least ``score``."""
        exceedance_count = int(is_at_least(self.null_scores, self.score).sum())
        return (exceedance_count + 1) / (len(self.null_scores) + 1)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Plot the null distribution and the observed score.

        Parameters
        ----------
        ax : Axes, optional
            Axes to draw on. By default a new figure is created.

        Returns
        -------
        Axes
        """
        return plot_null_distribution(
            self.null_scores, self.score, self.pvalue, self.results.scoring, ax
        )

    def methods(self) -> str:
        """Describe the analysis and the permutation test for a methods section.

        Returns
        -------
        str
        """
        return f"{self.results.methods()} {_describe_test(self)}"

    def report(
        self, path: ReportPath = None, *, images: Any = None, overwrite: bool = False
    ) -> str:
        """Render the HTML report, with the p-value and the null distribution.

        Parameters
        ----------
        path : path, optional
            File to write the report to.
        images : list of arrays, optional
            Cell images that were passed as ``X``, for the gallery.
        overwrite : bool, default=False
            Whether to replace an existing file at ``path``.

        Returns
        -------
        str
            A self-contained HTML page.
        """
        return build_permutation_report(self, images).write(path, overwrite)

    def __repr__(self) -> str:
        lines = [
            f"Test {self.results.scoring} {self.score:.3f}, p = {self.pvalue:.3g}",
            f"{len(self.null_scores)} permutations of {_describe_scheme(self)}; "
            f"their mean is {self.null_scores.mean():.3f}",
        ]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def _describe_test(result: PermutationResult) -> str:
    return (
        f"The whole procedure was rerun on {len(result.null_scores)} permutations of "
        f"the labels ({_describe_scheme(result)}; seed {result.random_state}), "
        f"giving p = {result.pvalue:.3g}."
    )


def _describe_scheme(result: PermutationResult) -> str:
    return SCHEME_DESCRIPTIONS[result.scheme] + ", within strata" * result.is_stratified


def build_permutation_report(result: PermutationResult, images: Any) -> Report:
    report = build_report(result.estimator, images)
    report.pvalue, report.methods = result.pvalue, _describe_test(result)
    report.remarks += result.notes
    report.figures = {"The null distribution": render_svg(result.plot)} | report.figures
    return report


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    blocks: Any = None,
    strata: Any = None,
    scheme: str = "auto",
    holdout_groups: Any = None,
    confounds: Any = None,
    sample_metadata: Any = None,
    train_samples: Any = None,
    test_samples: Any = None,
    n_permutations: int = 1000,
    alpha: float = 0.05,
    cluster_alpha: float = 0.01,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Any:
    """Test whether a nested analysis scores better than chance.

    Screening, tuning and refitting are rerun for each permutation. Steps that do not
    depend on the labels, such as masking and encoding, run once.

    Parameters
    ----------
    estimator : estimator
        Any estimator of this package. It is cloned. Its ``checkpoint`` also stores the
        permutation scores.
    X, y, groups, holdout_groups, confounds, sample_metadata
        As in ``fit``. Samples must be in time order within each run, unless
        ``blocks`` is set. Hold-out samples are excluded from the test.
    train_samples, test_samples
        As in ``fit``. Labels are permuted within each of them.
    blocks : array of shape (n_samples,), optional
        The block, field or well of each sample. By default a well column of
        ``sample_metadata`` or, except for cell images, the segments of consecutive
        equal labels.
    strata : array of shape (n_samples,), optional
        The stratum of each sample, such as a site. Labels are permuted within strata.
    scheme : {"auto", "blocks", "groups", "shifts", "samples"}, default="auto"
        The permutation scheme. "auto" selects "groups" if each group has one label,
        "shifts" for a continuous target that changes at most samples, "samples" if
        there are neither groups nor blocks, and otherwise "blocks".
    n_permutations : int, default=1000
        Number of permutations.
    alpha : float, default=0.05
        Significance level. A warning is issued if the smallest attainable p-value
        exceeds it.
    cluster_alpha : float, default=0.01
        For a searchlight, the fraction of a typical null map that exceeds the
        threshold that forms clusters.
    random_state : int or None, default=0
        Seed of the permutations.
    n_jobs : int, optional
        Number of worker processes. By default ``estimator.n_jobs``.

    Returns
    -------
    PermutationResult or MapPermutationResult
        The p-value, the null scores and the estimator fitted on the true labels. A
        searchlight or a region decoder gives the second, with corrected p-values.
    """
    if not is_map_estimator(estimator):
        check_is_nested_estimator(estimator)
    if not isinstance(n_permutations, Integral) or n_permutations < 1:
        raise ValueError(
            f"n_permutations must be an integer of at least 1, got {n_permutations!r}."
        )
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1, got {alpha!r}.")
    seed = np.random.SeedSequence(random_state).entropy
    assert isinstance(seed, int | np.integer)
    options = PermutationOptions(
        blocks, strata, scheme, n_permutations, alpha, int(seed)
    )
    inputs = FitInputs(
        X,
        y,
        groups,
        holdout_groups,
        confounds,
        sample_metadata,
        train_samples,
        test_samples,
    )
    if is_map_estimator(estimator):
        from nested_decoder.inference._map_permutation import run_map_permutations

        return run_map_permutations(estimator, inputs, options, cluster_alpha, n_jobs)
    fitted_estimator = clone(estimator)
    estimator_n_jobs = fitted_estimator.n_jobs
    runner = Runner.create(fitted_estimator.checkpoint)
    n_workers = count_local_workers(estimator_n_jobs if n_jobs is None else n_jobs)
    # Parallelize across permutations, which are independent, and not within a fit.
    task = prepare_fit(fitted_estimator.set_params(n_jobs=1), inputs)
    fitted_estimator.set_params(n_jobs=estimator_n_jobs)
    in_time_order = not isinstance(estimator, NestedImageClassifier)
    shuffle, notes = make_checked_shuffle(
        task.design, task.metadata, options, in_time_order=in_time_order
    )
    store_results(
        fitted_estimator, task, run_fit(fitted_estimator, task, runner), runner
    )

    permutation_task = _PermutationTask(
        Relabeler(task.design, shuffle, options.seed),
        task.backend,
        task.make_candidates,
    )
    local_map = partial(map_in_processes, n_jobs=1 if task.uses_device else n_workers)
    # The last batch is whole too, so that a score's rounding and its checkpoint depend
    # on neither n_permutations nor the workers.
    size = task.label_batch_size
    batches = [
        list(range(start, start + size)) for start in range(0, n_permutations, size)
    ]
    null_scores: list[float] = []
    warning_records: dict[WarningRecord, None] = {}
    with make_progress_bar(
        n_permutations, "Permutations", fitted_estimator.verbose
    ) as progress_bar:
        for batch in runner.map(permutation_task.run, batches, local_map):
            scores = batch.scores[: n_permutations - len(null_scores)]
            null_scores += scores
            warning_records |= dict.fromkeys(batch.warnings)
            progress_bar.update(len(scores))
    for record in warning_records:
        notes.append(f"On permuted labels: {record.message}")
        emit_warning(notes[-1], record.category)
    return PermutationResult(
        fitted_estimator,
        np.array(null_scores),
        shuffle.scheme,
        int(seed),
        notes,
        strata is not None,
    )


@register_serializable
@dataclass(frozen=True)
class _NullScores:
    scores: list[float]
    warnings: list[WarningRecord]


@dataclass(frozen=True)
class _PermutationTask:
    """Picklable task that computes the null scores of permutation indices."""

    relabeler: Relabeler
    backend: Backend
    make_candidates: CandidateFactory

    def run(self, indices: list[int]) -> _NullScores:
        return _NullScores(
            *compute_mean_scores(
                list(map(self.relabeler.draw, indices)),
                copy(self.backend),
                self.make_candidates,
                self.relabeler.design.scoring,
            )
        )
