import io
import sys

import pytest

from nested_decoder import NestedSearchCV
from nested_decoder._utils import progress
from tests.support.reference import make_data


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "delay", "is_shown"),
    [
        (1, False, 60, True),
        (0, True, 0, True),
        (0, True, 60, False),
        (0, False, 0, False),
    ],
)
def test_fit_shows_progress_if_verbose_or_long_in_a_terminal(
    verbose, is_terminal, delay, is_shown, monkeypatch
):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    NestedSearchCV(verbose=verbose).fit(*make_data())
    assert ("Training sets" in stream.getvalue()) == is_shown
