"""Tells a command that could not get going from one that failed, and says what may help."""

from __future__ import annotations

import enum
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.failures.output import command_output
from matrix_bisect.failures.tracebacks import TRACEBACK
from matrix_bisect.model.probe import Outcome, Signature

_NO_SUCH_TEST = re.compile(r"(?m)^ERROR: (file or directory )?not found: |^\S*python[\d.]*: can't open file ")
_CHECKOUT = re.compile(r"/\S*/checkouts/\w+/\d+/[^/]+/")
_RUNNER_CRASH = re.compile(r'(?m)^  File "[^"]*/(bin/py\.?test|pytest/__main__\.py)"|^INTERNALERROR>')
_UNITTEST_WAS_LOADING = re.compile(r'(?m)^  File "[^"]*/unittest/loader\.py", line \d+, in loadTestsFromName$')
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
_IMPORT_ERROR = re.compile(r"\b(ModuleNotFoundError|ImportError|SyntaxError)\b")
_IMPORT_STATEMENT = re.compile(r"import \w|from [\w.]+ import ")
_OWNER_OF_A_NAME = re.compile(r"(?:from|module) '(\w+)")  # as in "cannot import name 'x' from 'collections'"
_REMOVED_FROM_PYTHON = ("distutils", "imp", "asyncore", "asynchat", "cgi", "imghdr", "pipes", "smtpd", "telnetlib")
_OUTPUT_SEARCHED = 64 << 10
_PYTEST_USAGE_ERROR = 4
_COMMAND_NOT_FOUND = 127


class Stage(enum.Enum):
    """Where it stopped."""

    INSTALL = enum.auto()
    IMPORT = enum.auto()
    FIND_TEST = enum.auto()
    RUN_TEST = enum.auto()  # every test was skipped


@dataclass(frozen=True)
class Obstacle:
    """What kept a command from testing anything."""

    stage: Stage
    text: str
    is_runner_crash: bool = False  # pytest fell over by itself, before it reached any of the project's code
    lacks_a_program: bool = False  # a shell did not find a command

    @property
    def missing_module(self) -> str | None:
        """The module that could not be found, if that is the trouble."""
        found = _MISSING_MODULE.search(self.text)
        return found[1] if found else None

    def is_outside(self, project: Path | None) -> bool:
        """Return whether the environment is at fault: pytest crashed, or a module of someone else's is missing."""
        module = self.missing_module
        if not module or "." in module:
            return self.is_runner_crash
        if not project:
            return True
        for folder in (project, project / "src"):
            if (folder / module).exists() or (folder / f"{module}.py").exists():
                return False
        return True

    @property
    def wants_another_python(self) -> bool:
        """Whether it misses something that the standard library had in another version."""
        if self.missing_module:
            package = self.missing_module.partition(".")[0]
            return package in _REMOVED_FROM_PYTHON or package in sys.stdlib_module_names
        if self.is_runner_crash or "SyntaxError" in self.text:
            return True
        owner = _OWNER_OF_A_NAME.search(self.text)
        return bool(owner and owner[1] in sys.stdlib_module_names)


def find_obstacle(outcome: Outcome) -> Obstacle | None:
    """Return what kept the command from installing, importing, or finding and running a test."""
    if not outcome.ran or outcome.kind == "unbuildable":
        return Obstacle(Stage.INSTALL, outcome.reason)
    if outcome.kind == "empty":
        return Obstacle(Stage.RUN_TEST if outcome.tests else Stage.FIND_TEST, outcome.reason)
    if outcome.kind != "fail" or outcome.signature is None:
        return None
    if not outcome.tests and (printed := _obstacle_in_output(outcome)):
        return printed
    every_test_misses_a_module = all(_MISSING_MODULE.search(found.text) for found in outcome.signatures)
    if every_test_misses_a_module or _stopped_before_any_test(outcome, outcome.signature):
        return Obstacle(Stage.IMPORT, outcome.reason, lacks_a_program=outcome.returncode == _COMMAND_NOT_FOUND)
    return None


def _obstacle_in_output(outcome: Outcome) -> Obstacle | None:
    """Return what a runner printed when it stopped before it could report anything."""
    output = command_output(outcome, _OUTPUT_SEARCHED)
    if found := _NO_SUCH_TEST.search(output):
        line = output[found.start() :].partition("\n")[0]
        return Obstacle(Stage.FIND_TEST, _CHECKOUT.sub("", line))
    if _RUNNER_CRASH.search(output):
        return Obstacle(Stage.IMPORT, outcome.reason, is_runner_crash=not _ran_own_code(output, outcome))
    if _UNITTEST_WAS_LOADING.search(output.rpartition(TRACEBACK)[2]):  # it catches an ImportError, and nothing else
        return Obstacle(Stage.IMPORT, outcome.reason)
    return None


def _stopped_before_any_test(outcome: Outcome, failure: Signature) -> bool:
    if any(test.ran and not test.id.is_file for test in outcome.tests):
        return False
    if outcome.tests or outcome.returncode == _COMMAND_NOT_FOUND:  # the only results are of files that did not import
        return True
    if outcome.returncode == _PYTEST_USAGE_ERROR and "pytest" in command_output(outcome).lower():
        return True
    return bool(_IMPORT_ERROR.search(failure.text) or _IMPORT_STATEMENT.match(failure.entry))


def _ran_own_code(output: str, outcome: Outcome) -> bool:
    """Return whether a traceback passes through a checkout, or through a package that was built from one."""
    files = re.findall(r'File "([^"]+)"', output)
    packages = [file.partition("-packages/")[2].partition("/")[0].lower() for file in files]
    built = [name.replace("-", "_") for name in outcome.point.built]
    return any("/checkouts/" in file for file in files) or any(name in top for name in built for top in packages)


def remedy(obstacle: Obstacle, python_of_its_day: str | None) -> str:
    """Return the likely way past an obstacle, as a sentence."""
    another_python = f"--python {python_of_its_day}" if python_of_its_day else "another Python, with --python X.Y"
    module = (obstacle.missing_module or "").partition(".")[0]
    if obstacle.stage is Stage.FIND_TEST:
        return (
            "Check the test's spelling and the command's folder. If `addopts` deselects it, add -m '' to the command."
        )
    if obstacle.stage is Stage.RUN_TEST:
        return "A skipped test shows nothing: supply what it asks for, with --with or --env."
    if obstacle.stage is Stage.INSTALL:
        return f"Read its log. What may help: {another_python}; --with, to change a version; --install none."
    if obstacle.lacks_a_program:
        return "Put the program on PATH, or install the package that provides it with --with."
    if obstacle.wants_another_python:
        return f"It may have been written for another Python: try {another_python}."
    if module == "pkg_resources":
        return "Try --with 'setuptools<81', which still has pkg_resources."
    if module and module == obstacle.missing_module:
        return f"Add the package that provides {module}: --with {module}, or the --group or --extra that lists it."
    return f"It may need other versions (--with 'NAME<VERSION'), or {another_python}."
