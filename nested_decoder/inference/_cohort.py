"""Multi-subject analysis: per-subject fitting and group-level inference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from nested_decoder._engine.samples import FitInputs
from nested_decoder._engine.search import is_at_least
from nested_decoder._execution.runner import Runner
from nested_decoder._execution.warning_records import WarningRecord, record_warnings
from nested_decoder._execution.workers import count_local_workers, map_in_processes
from nested_decoder._utils.progress import make_progress_bar
from nested_decoder._utils.warn import emit_warning
from nested_decoder.estimators._base import (
    check_is_nested_estimator,
    validate_fit_inputs,
)
from nested_decoder.estimators._loading import is_map_estimator
from nested_decoder.inference._permutation import PermutationResult, permutation_test
from nested_decoder.results._plotting.null_distributions import plot_subject_scores
from nested_decoder.results._results import NestedResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nested_decoder.inference._group_map import GroupMap

_FIT_ARGUMENTS = FitInputs._fields
_PERMUTATION_ARGUMENTS = ("blocks", "strata")


class Cohort:
    """Results of several subjects, with group-level tests.

    Parameters
    ----------
    subjects : dict
        Maps each subject's name to a fitted estimator, a ``NestedResults`` or a
        ``PermutationResult``. The group-level tests require a ``PermutationResult``
        for every subject. For ``compute_group_map``, the values are searchlights,
        region decoders or their ``MapPermutationResult``.

    Attributes
    ----------
    results : dict
        The ``NestedResults`` of each subject, by name.
    scoring : str
        The metric used for model selection, which is the same for all subjects.
    """

    def __init__(self, subjects: Mapping[Any, Any]) -> None:
        if not isinstance(subjects, Mapping) or not subjects:
            raise TypeError(
                "subjects must be a non-empty mapping from names to results, got "
                f"{type(subjects).__name__}."
            )
        self.subjects = dict(subjects)
        self.results: dict[Any, Any] = {
            name: _get_subject_results(name, subject)
            for name, subject in subjects.items()
        }
        kinds = {
            isinstance(results, NestedResults) for results in self.results.values()
        }
        if len(kinds) > 1:
            raise TypeError("subjects must not mix maps with the results of decoders.")
        self._has_maps = not kinds.pop()
        scorings = sorted({results.scoring for results in self.results.values()})
        if len(scorings) > 1:
            raise ValueError(
                f"All subjects must have the same scoring, got {scorings}."
            )
        self.scoring = scorings[0]

    @property
    def table(self) -> pd.DataFrame:
        """Summary of the ``scoring`` metric per subject, with any p-values."""
        rows = {
            name: pd.Series({"highest": results.scores.max(), "chance": results.chance})
            if self._has_maps
            else results.summary().loc[self.scoring]
            for name, results in self.results.items()
        }
        table = pd.DataFrame(rows).T.rename_axis("subject")
        pvalues = [
            getattr(subject, "pvalue", np.nan) for subject in self.subjects.values()
        ]
        return table.assign(pvalue=pvalues) if np.isfinite(pvalues).any() else table

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Plot the score of each subject.

        The null distributions are drawn too if every subject has one.

        Parameters
        ----------
        ax : Axes, optional
            Axes to draw on. By default a new figure is created.

        Returns
        -------
        Axes
        """
        self._check_no_maps()
        null_distributions = (
            []
            if self._untested_subjects
            else [scores[1:] for scores in self._get_score_distributions()]
        )
        return plot_subject_scores(self.table, null_distributions, self.scoring, ax)

    def permutation_test(
        self, n_draws: int = 10_000, random_state: int | None = 0
    ) -> pd.Series:
        """Test the mean score across subjects against the global null hypothesis.

        Each null sample is the mean of one randomly drawn permutation score per
        subject. The null hypothesis is that no subject has decodable information, so
        a small p-value shows only that some do. See ``prevalence`` for the proportion.

        Parameters
        ----------
        n_draws : int, default=10000
            Number of null samples.
        random_state : int or None, default=0
            Seed of the draws.

        Returns
        -------
        Series
            The mean ``score``, the ``null_mean`` and the ``pvalue``.
        """
        rng = np.random.default_rng(random_state)
        distributions = self._get_score_distributions()
        score = np.mean([scores[0] for scores in distributions])
        null_sums = sum(rng.choice(scores, n_draws) for scores in distributions)
        null_scores = null_sums / len(distributions)
        exceedance_count = np.sum(is_at_least(np.asarray(null_scores), float(score)))
        pvalue = (exceedance_count + 1) / (n_draws + 1)
        return pd.Series(
            {"score": score, "null_mean": np.mean(null_scores), "pvalue": pvalue}
        )

    def prevalence(self, alpha: float = 0.05) -> pd.Series:
        """Infer the proportion of the population that has decodable information.

        This is the minimum-statistic test of Allefeld, Görgen and Haynes (2016),
        computed exactly over all combinations of the subjects' permutations.

        Parameters
        ----------
        alpha : float, default=0.05
            Significance level of ``lower_bound``.

        Returns
        -------
        Series
            ``minimum``, the lowest score; ``global_pvalue``, for the null hypothesis of
            zero prevalence; ``majority_pvalue``, for a prevalence of at most 0.5; and
            ``lower_bound``, the largest prevalence rejected at ``alpha``, or NaN if
            none is rejected.
        """
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must be between 0 and 1, got {alpha!r}.")
        distributions = self._get_score_distributions()
        subject_count = len(distributions)
        minimum = min(scores[0] for scores in distributions)
        # Use the geometric mean of the probabilities, as their product can underflow.
        log_probabilities = [
            np.log(np.mean(is_at_least(scores, minimum))) for scores in distributions
        ]
        probability = np.exp(np.mean(log_probabilities))
        subject_alpha = alpha ** (1 / subject_count)
        return pd.Series(
            {
                "minimum": minimum,
                "global_pvalue": probability**subject_count,
                "majority_pvalue": ((probability + 1) / 2) ** subject_count,
                "lower_bound": (subject_alpha - probability) / (1 - probability)
                if probability <= subject_alpha
                else np.nan,
            }
        )

    def compute_group_map(
        self,
        n_draws: int = 1000,
        random_state: int | None = 0,
        *,
        cluster_alpha: float = 0.01,
    ) -> GroupMap:
        """Average the subjects' searchlight maps or region tables, and test the mean.

        Each null map is the mean of one randomly drawn permutation map per subject. The
        null hypothesis is that no subject has decodable information.

        Parameters
        ----------
        n_draws : int, default=1000
            Number of null maps.
        random_state : int or None, default=0
            Seed of the draws.
        cluster_alpha : float, default=0.01
            As in :func:`permutation_test`.

        Returns
        -------
        GroupMap
        """
        if not self._has_maps:
            raise TypeError(
                "compute_group_map requires subjects that were fitted with "
                "NestedSearchLight or NestedRegionDecoder."
            )
        from nested_decoder.inference._group_map import compute_group_map

        return compute_group_map(self.results, n_draws, cluster_alpha, random_state)

    def _check_no_maps(self) -> None:
        if self._has_maps:
            raise TypeError(
                "The subjects have maps, not single scores. Use compute_group_map."
            )

    @property
    def _untested_subjects(self) -> list[Any]:
        return [
            name
            for name, subject in self.subjects.items()
            if not isinstance(subject, PermutationResult)
        ]

    def _get_score_distributions(self) -> list[np.ndarray]:
        """Return one array per subject: the observed score, then the null scores."""
        self._check_no_maps()
        if self._untested_subjects:
            raise ValueError(
                "Group-level tests require a PermutationResult for every subject; the "
                f"permutation_test results of {self._untested_subjects} are missing."
            )
        return [
            np.append(subject.score, subject.null_scores)
            for subject in self.subjects.values()
        ]

    def __repr__(self) -> str:
        return str(self.table.to_string(float_format="{:.3f}".format))


def _get_subject_results(name: Any, subject: Any) -> Any:
    if is_map_estimator(getattr(subject, "estimator", None)) or is_map_estimator(
        subject
    ):
        from nested_decoder.results._maps.brain_map import get_map_data

        return get_map_data(subject)
    results = getattr(subject, "results_", getattr(subject, "results", subject))
    if not isinstance(results, NestedResults):
        raise TypeError(
            f"subjects[{name!r}] must be a fitted estimator, a NestedResults or a "
            f"PermutationResult, got {type(subject).__name__}."
        )
    return results


def fit_cohort(
    estimator: Any,
    subjects: Mapping[Any, Any],
    *,
    n_permutations: int = 0,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Cohort:
    """Fit a clone of ``estimator`` on each subject, and collect the results.

    Parameters
    ----------
    estimator : estimator
        Any estimator of this package. Its ``checkpoint`` is used for all subjects.
    subjects : dict
        Maps each subject's name to a dict of ``fit`` arguments. That dict can also
        contain ``blocks`` and ``strata`` for the permutations, and estimator
        parameters such as ``mask``. To load the data on the worker, pass a callable
        without arguments that returns the dict.
    n_permutations : int, default=0
        Number of permutations per subject. The tests of ``Cohort`` require at least 1.
    random_state : int or None, default=0
        Seed from which an independent permutation seed is derived for each subject.
    n_jobs : int, optional
        Number of worker processes. By default ``estimator.n_jobs``.

    Returns
    -------
    Cohort
        The results of all subjects.
    """
    validate_inputs: Any = validate_fit_inputs
    if is_map_estimator(estimator):
        from nested_decoder.estimators._map_base import validate_map_inputs

        validate_inputs = validate_map_inputs
    else:
        check_is_nested_estimator(estimator)
    if not isinstance(subjects, Mapping) or not subjects:
        raise TypeError(
            "subjects must be a non-empty mapping from names to fit arguments, got "
            f"{type(subjects).__name__}."
        )
    seeds = np.random.SeedSequence(random_state).generate_state(len(subjects))
    subject_specs = [
        _SubjectSpec(name, source, int(seed))
        for (name, source), seed in zip(subjects.items(), seeds, strict=True)
    ]
    for subject in subject_specs:
        if not callable(subject.source):
            with subject.annotate_errors():
                subject_estimator, fit_arguments, _ = subject.load_inputs(estimator)
                validate_inputs(
                    subject_estimator,
                    FitInputs(*map(fit_arguments.get, _FIT_ARGUMENTS)),
                )

    n_workers = count_local_workers(estimator.n_jobs if n_jobs is None else n_jobs)
    worker_estimator = clone(estimator).set_params(n_jobs=1, verbose=0)
    worker_outputs = Runner.create().map(
        partial(_fit_subject, worker_estimator, n_permutations),
        subject_specs,
        partial(map_in_processes, n_jobs=n_workers),
    )
    subject_results = {}
    with make_progress_bar(
        len(subjects), "Subjects", estimator.verbose
    ) as progress_bar:
        for name, (result, records) in zip(subjects, worker_outputs, strict=True):
            subject_results[name] = result
            progress_bar.update()
            for record in records:
                emit_warning(f"Subject {name!r}: {record.message}", record.category)
    return Cohort(subject_results)


@dataclass(frozen=True)
class _SubjectSpec:
    name: Any
    source: Any
    seed: int

    def load_inputs(self, estimator: Any) -> tuple[Any, dict[str, Any], Any]:
        """Return a configured clone, fit arguments and permutation arguments."""
        arguments = self.source() if callable(self.source) else self.source
        if not isinstance(arguments, Mapping) or not {"X", "y"} <= set(arguments):
            raise TypeError(
                "Each value of subjects must be, or return, a dict with the keys 'X', "
                "'y' and optionally 'groups'."
            )
        params = dict(arguments)
        fit_arguments = {name: params.pop(name, None) for name in _FIT_ARGUMENTS}
        permutation_arguments = {
            name: params.pop(name, None) for name in _PERMUTATION_ARGUMENTS
        }
        return (
            clone(estimator).set_params(**params),
            fit_arguments,
            permutation_arguments,
        )

    @contextmanager
    def annotate_errors(self) -> Iterator[None]:
        """Add the subject's name to any exception raised in the context."""
        try:
            yield
        except Exception as error:
            error.add_note(f"This error concerns subject {self.name!r}.")
            raise


def _fit_subject(
    estimator: Any, n_permutations: int, subject: _SubjectSpec
) -> tuple[Any, list[WarningRecord]]:
    with subject.annotate_errors(), record_warnings() as warning_records:
        subject_estimator, fit_arguments, permutation_arguments = subject.load_inputs(
            estimator
        )
        if not n_permutations:
            return subject_estimator.fit(**fit_arguments), warning_records
        result = permutation_test(
            subject_estimator,
            **fit_arguments,
            **permutation_arguments,
            n_permutations=n_permutations,
            random_state=subject.seed,
        )
        return result, warning_records
