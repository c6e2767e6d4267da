"""Text description of a plan, for ``dry_run``."""

from __future__ import annotations

import numpy as np

from nested_decoder._backends.protocol import TrainingSet
from nested_decoder._engine.dispatch import get_training_key
from nested_decoder._engine.plan import Plan
from nested_decoder._engine.samples import Samples
from nested_decoder._engine.search import CandidateFactory
from nested_decoder._utils.validation import format_values


def describe_plan(
    plan: Plan,
    samples: Samples,
    make_candidates: CandidateFactory,
    has_final_model: bool = True,
) -> str:
    """List the groups of each fold, and count the fits and training sets."""

    def format_groups(rows: np.ndarray) -> str:
        return format_values(np.unique(samples.get_group_names(rows)))

    lines, fit_count, training_keys = [], 0, set()
    for outer_index, search in enumerate(
        [*plan.outer, *[plan.final] * has_final_model]
    ):
        train_rows, test_rows = search.outer.train, search.outer.test
        name = "final model" if search is plan.final else f"outer fold {outer_index}"
        test_clause = (
            f", scored on {format_groups(test_rows)}" if len(test_rows) else ""
        )
        lines.append(f"{name}: trained on {format_groups(train_rows)}{test_clause}")
        lines += [
            f"  inner fold {inner_index} validates on {format_groups(fold.test)}"
            for inner_index, fold in enumerate(search.inner)
        ]
        candidate_count = len(
            make_candidates(TrainingSet(train_rows, samples.labels[train_rows]))
        )
        inner_bags = [bag for fold in search.inner for bag in fold.bags]
        fit_count += candidate_count * len(inner_bags) + len(search.outer.bags)
        training_keys |= set(map(get_training_key, inner_bags + search.outer.bags))
    lines.append(
        f"{fit_count} fits of {candidate_count} candidates, on "
        f"{len(training_keys)} distinct training sets"
    )
    return "\n".join(lines)
