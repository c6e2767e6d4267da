"""The validated options of ``load_runs``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nested_decoder.fmri._runs.betas import DEFAULT_LAG
from nested_decoder.fmri._runs.strategies import normalize_strategy
from nested_decoder.fmri._runs.timing import StoredRepetitionTime, check_repetition_time

_OPTION_CHOICES = {
    "output": ("volumes", "blocks", "betas"),
    "beta_method": ("lss", "lsa", "run"),
    "hrf_model": ("glover", "spm"),
}
_BETA_HIGH_PASS = 1 / 128


class StoredConditions(NamedTuple):
    """The conditions of a saved fit. New runs may lack some or all of them."""

    value: Any


@dataclass
class RunOptions:
    t_r: Any = None
    lag: float = DEFAULT_LAG
    output: str = "volumes"
    beta_method: str = "lss"
    high_pass: Any = "auto"
    hrf_model: str = "glover"
    conditions: Any = None
    confound_columns: Any = None
    confound_strategy: Any = None
    drop_non_steady_state: bool = True
    label_column: str = "trial_type"
    group_by: str = "run"

    def __post_init__(self) -> None:
        for name, choices in _OPTION_CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                raise ValueError(f"{name} must be one of {choices}, got {value!r}.")
            if name != "output" and self.output != "betas" and value != choices[0]:
                raise ValueError(
                    f"{name}={value!r} needs output='betas', got "
                    f"output={self.output!r}."
                )
        if self.t_r is not None and not isinstance(self.t_r, StoredRepetitionTime):
            check_repetition_time(self.t_r, "the parameter t_r")
            self.t_r = float(self.t_r)
        if not isinstance(self.lag, Real) or not np.isfinite(self.lag):
            raise ValueError(
                f"lag must be a finite number of seconds, got {self.lag!r}."
            )
        if self.high_pass == "auto":
            self.high_pass = _BETA_HIGH_PASS if self.output == "betas" else None
        high_pass = self.high_pass or 0.0
        if not isinstance(high_pass, Real) or not 0 <= float(high_pass) < np.inf:
            raise ValueError(
                "high_pass must be None, 'auto' or a finite, non-negative frequency "
                f"in hertz, got {high_pass!r}."
            )
        self.lag, self.high_pass = float(self.lag), float(high_pass)
        if self.group_by not in ("run", "session"):
            raise ValueError(
                f"group_by must be 'run' or 'session', got {self.group_by!r}."
            )
        if not isinstance(self.label_column, str):
            raise TypeError(
                f"label_column must be a column name, got {self.label_column!r}."
            )
        if isinstance(self.conditions, Mapping):
            self.conditions = {
                label: convert_to_list(values)
                for label, values in self.conditions.items()
            }
        elif not isinstance(self.conditions, StoredConditions):
            self.conditions = convert_to_list(self.conditions)
        self.drop_non_steady_state = bool(self.drop_non_steady_state)
        self.confound_strategy = normalize_strategy(self.confound_strategy)
        if self.confound_strategy is not None and not self.drop_non_steady_state:
            raise ValueError(
                "confound_strategy always drops non-steady-state volumes, so it "
                "conflicts with drop_non_steady_state=False."
            )
        if self.confound_columns is not None:
            self.confound_columns = list(
                map(str, convert_to_list(self.confound_columns) or [])
            )
        elif self.confound_strategy is not None:
            self.confound_columns = []


def convert_to_list(values: Any) -> list[Any] | None:
    if values is None:
        return None
    items = [values] if np.isscalar(values) else values
    return [item.item() if isinstance(item, np.generic) else item for item in items]
