"""The test runners. A new one is a file beside this one, and a line in the table."""

from __future__ import annotations

from matrix_bisect.model.recipe import Command

from .ctest import CTest
from .gtest import GoogleTest
from .junit import JUnit
from .plain import Plain
from .protocol import Attempt, Recording, TestRunner
from .pytest import Pytest
from .unittest import Unittest

# The first that accepts a command is its runner. Results are listed in this order too.
RUNNERS: tuple[TestRunner, ...] = (
    Pytest(),  # the default, where the user names a test and no command
    Unittest(),
    CTest(),
    GoogleTest(),
    JUnit(),
    Plain(),  # it accepts everything, so it comes last
)


def runner_of(command: Command) -> TestRunner:
    """Return the runner that a command calls directly."""
    return next(runner for runner in RUNNERS if runner.accepts(command))


def is_pytest(command: Command) -> bool:
    """Return whether a command is a direct call of pytest. Triage, for one, works with pytest alone."""
    return isinstance(runner_of(command), Pytest)


def start_recording(attempt: Attempt) -> list[Recording]:
    """Let the runners prepare an attempt, and return what will read its results."""
    alone = [runner for runner in RUNNERS if runner.records_alone(attempt)]
    recordings = [runner.record(attempt) for runner in alone[:1] or RUNNERS]
    return [recording for recording in recordings if recording]
