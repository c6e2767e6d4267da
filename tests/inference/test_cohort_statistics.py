"""Group-level permutation tests and prevalence inference of a ``Cohort``."""

from itertools import product

import numpy as np
import pytest

from nested_decoder import (
    Cohort,
    NestedSearchCV,
    permutation_test,
)
from tests.support.reference import make_data


def make_cohort(effects):
    search = NestedSearchCV(
        "ridge_classifier", {}, screening_percentile=None, inner_cv=2, outer_cv=2
    )
    return Cohort(
        {
            f"$\\sub{seed}$": permutation_test(
                search,
                *make_data(10, effect=effect, seed=seed),
                n_permutations=19,
                random_state=seed,
            )
            for seed, effect in enumerate(effects)
        }
    )


def test_cohort_pvalues_match_exhaustive_enumeration():
    cohort = make_cohort([0.5, 0.5, 0])
    subject_scores = [
        np.append(result.score, result.null_scores)
        for result in cohort.subjects.values()
    ]
    combinations = np.array(list(product(*subject_scores)))
    means, minima = combinations.mean(axis=1), combinations.min(axis=1)
    assert cohort.permutation_test(100_000)["pvalue"] == pytest.approx(
        np.mean(means >= means[0] - 1e-12), abs=0.005
    )
    assert cohort.prevalence()["global_pvalue"] == pytest.approx(
        np.mean(minima >= minima[0] - 1e-12)
    )
    assert cohort.table["mean"].tolist() == [scores[0] for scores in subject_scores]
    cohort.plot().figure.canvas.draw()


def test_prevalence_requires_effect_in_majority_of_subjects():
    all_informative, minority_informative = (
        make_cohort([2] * 8),
        make_cohort([2] * 3 + [0] * 5),
    )
    prevalence = all_informative.prevalence()
    lower_bound = prevalence["lower_bound"]
    subject_pvalue = prevalence["global_pvalue"] ** (1 / 8)
    assert ((1 - lower_bound) * subject_pvalue + lower_bound) ** 8 == pytest.approx(
        0.05
    )
    assert lower_bound > 0.5
    assert prevalence["majority_pvalue"] < 0.05
    assert (
        minority_informative.permutation_test()["pvalue"]
        < 0.05
        < minority_informative.prevalence()["majority_pvalue"]
    )


def test_cohort_without_permutations_has_table_but_rejects_prevalence():
    cohort = Cohort({"one": NestedSearchCV().fit(*make_data())})
    assert list(cohort.table) == ["mean", "std", "approx_low", "approx_high", "chance"]
    assert cohort.plot().has_data()
    with pytest.raises(ValueError, match=r"permutation_test results of \['one'\]"):
        cohort.prevalence()
