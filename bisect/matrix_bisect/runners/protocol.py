"""
What a test runner must tell us. `plain.py` is the smallest runner, and `gtest.py` a short real one.

A command may be a script that starts any runner, or several. So every runner records every command, and reports
only if it finds that it ran. What the reports mean together is decided in `results.py`.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from matrix_bisect.model.probe import Probe, Signature, TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.process import Ended
from matrix_bisect.support.text import read_tail

# The modules that run inside tested environments.
HOOKS = Path(__file__).parent / "hooks"
# A Python that has our hooks prints its stack on this signal. Programs seldom have a use of their own for it.
STACK_SIGNAL = getattr(signal, "SIGRTMIN", signal.SIGUSR2 - 7) + 7

# The results of earlier attempts: by the run of a runner that they belong to, and then by test.
Replay = dict[str, dict[str, TestResult]]


@dataclass
class Attempt:
    """One start of a command. Runners may change its command and its variables, and add to its lists."""

    probe: Probe
    command: Command
    variables: dict[str, str]
    cwd: Path
    name: str  # such as "1.2", for the second attempt at the first command
    folder: Path  # it is empty, is this attempt's alone, and is removed afterwards
    replay: Replay
    shared_files: list[Path] = field(default_factory=list)  # two probes must not write these at the same time
    before_start: list[Callable[[], None]] = field(default_factory=list)  # called once those files are ours alone

    def add_to_python_path(self, folder: Path) -> None:
        """Let every Python that the command starts import from a folder, after the user's own."""
        earlier = self.variables.get("PYTHONPATH")
        if not earlier:
            self.variables["PYTHONPATH"] = str(folder)
        elif str(folder) not in earlier.split(os.pathsep):
            self.variables["PYTHONPATH"] = f"{earlier}{os.pathsep}{folder}"


@dataclass
class Ending:
    """How an attempt ended, and what it printed."""

    process: Ended
    log: Path
    output_size: int  # the attempt's output is this many bytes at the end of the log
    was_stuck: bool = False  # it was killed at the cap, and had printed nothing for a good while
    known: list[TestResult] = field(default_factory=list)  # what the runners higher in the table have reported

    @cached_property
    def output(self) -> str:
        """Both of the command's streams, with secrets masked."""
        return read_tail(self.log, self.output_size)


@dataclass(frozen=True)
class Report:
    """What one runner saw in one attempt. Most runners need to give only the first two fields."""

    runner: str  # its name, for messages
    tests: Sequence[TestResult]  # in the order in which they ran
    left: Sequence[TestId] = ()  # collected, and not reached in any attempt so far
    whole_suite: frozenset[str] = frozenset()  # the tests of all shards together
    failure: Signature | None = None  # one that belongs to no test
    died: bool = False  # its main process ended before it had finished
    is_cut_short: bool = False  # some process of the runner did not finish, which explains the exit status
    is_stuck: bool = False  # a failed test left the runner waiting for ever
    is_scripted: bool = False  # a script called the runner, and decides for itself what the results mean
    can_resume: bool = False  # another attempt would get further
    own_stderr: int = 0  # how many characters of the standard error only repeat these results
    stacks: str = ""  # to be added to the log
    environments: Sequence[str] = ()  # the `sys.prefix` of each process that must be in the point's environment


@dataclass(frozen=True)
class RunningTest:
    """A test that has started, and not yet ended."""

    pid: int
    since: float
    read_stack: Callable[[], str]
    end_as_hang: Callable[[str], bool]  # takes a description; returns False if the test has ended meanwhile


class Recording(Protocol):
    """Follows one attempt for one runner."""

    def report(self, ending: Ending) -> Report | None:
        """Return the results, or None if the command did not use this runner."""

    def running_tests(self) -> list[RunningTest]:
        """Return the tests that run right now, where the runner can tell. Only these can be ended one by one."""
        return []


class TestRunner(Protocol):
    """A program that runs tests. Derive from this class, and override what the runner can do."""

    # The package to install for a command that it accepts.
    package: str | None = None

    def accepts(self, command: Command) -> bool:
        """Return whether the command is a direct call of this runner."""
        return False

    def record(self, attempt: Attempt) -> Recording | None:
        """Prepare an attempt so that its results can be read. This is called for commands of other runners too."""
        return None

    def records_alone(self, attempt: Attempt) -> bool:
        """Return whether the other runners must keep out, since whatever they see is inside a test of this one."""
        return False

    def select(self, command: Command, tests: Sequence[TestId]) -> Command:
        """Return a command that it accepts, narrowed to these tests. It may still run more than those."""
        return command

    def spell(self, test: TestId) -> str:
        """Return a test's name as the runner takes it on its command line."""
        return test
