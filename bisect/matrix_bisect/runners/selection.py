"""Makes the commands that run only some tests."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from matrix_bisect.config.command_lines import fill_command
from matrix_bisect.config.folders import configuration_picks_markers
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId

from .plain import Plain
from .pytest import may_be_pytests
from .table import is_pytest, runner_of

_PLACEHOLDER = "{test}"


def select_in(commands: Sequence[Command], tests: Sequence[str]) -> tuple[Command, ...]:
    """
    Return commands that run these tests, and as little else as can be.

    The probe's `select` then picks the tests and puts them in order, which a command line cannot be trusted to do.
    It does that under a wrapper script too.
    """
    ids = [TestId(test) for test in tests]
    pytests = [command for command in commands if is_pytest(command)]
    if pytests and all(may_be_pytests(test) for test in ids):
        commands = pytests[:1]  # with a selection, its markers and keywords are dropped, so one pass finds them all
    return tuple(runner_of(command).select(command, ids) for command in commands)


def fill_test_command(template: Command, tests: Sequence[str]) -> Command | None:
    """Return a matrix's `test-command` for these tests, or None if it cannot take them."""
    runner = runner_of(template)
    ids = [TestId(test) for test in tests]
    if len(ids) == 1:
        return fill_command(template, {"test": runner.spell(ids[0])})
    takes_files = is_pytest(template) or isinstance(runner, Plain)
    if not takes_files or _PLACEHOLDER not in template:
        return None
    files = list(dict.fromkeys(test.file for test in ids))
    words: list[str] = []
    for word in template:
        words += files if word == _PLACEHOLDER else [word]
    return tuple(words)


def commands_for_named_test(commands: Sequence[Command], test: str) -> tuple[Command, ...]:
    """Return what runs a test that the user named with no command. `commands` are the matrix's, if there is one."""
    # A script is taken to start pytest, unless the test's id says otherwise.
    may_run_pytest = any(map(is_pytest, commands)) or all(isinstance(runner_of(one), Plain) for one in commands)
    if not commands or (may_run_pytest and may_be_pytests(TestId(test))):
        return (("pytest", test),)
    return select_in(commands, [test])


def commands_to_rerun(probe: Probe, test: str | None) -> Sequence[Command]:
    """Return the probe's commands. If only some tests are wanted, they replace the paths that pytest was given."""
    tests = [test] if test else probe.select
    pytest_commands = [command for command in probe.commands if is_pytest(command)]
    if not tests or not pytest_commands:
        return probe.commands
    pytest = pytest_commands[0]
    kept = [pytest[0]]
    for previous, word in pairwise(pytest):
        if previous in ("-k", "-m") or not _is_path_to_any(word, tests):
            kept.append(word)
    return [(*kept, *tests)]


def plain_commands(probe: Probe, test: str | None, folder: Path) -> Sequence[Command]:
    """Return what runs a probe's tests, or one test, in a folder without our plugin to pick them."""
    commands = commands_to_rerun(probe, test)
    names_tests = bool(test or probe.select) and all(map(is_pytest, commands))
    if names_tests and configuration_picks_markers(folder):
        return [(*command, "-m", "") for command in commands]
    return commands


def _is_path_to_any(word: str, tests: Sequence[str]) -> bool:
    path = word.removeprefix("./").rstrip("/.")
    return any(test.startswith(path) for test in tests)
