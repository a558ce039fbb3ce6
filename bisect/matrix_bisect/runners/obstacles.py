"""Tells a command that could not get going from one that failed, and says what may help."""

from __future__ import annotations

import enum
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.failures.output import command_output
from matrix_bisect.model.probe import Outcome

_NO_SUCH_TEST = re.compile(r"(?m)^ERROR: (file or directory )?not found: |^\S*python[\d.]*: can't open file ")
_CHECKOUT = re.compile(r"/\S*/checkouts/\w+/\d+/[^/]+/")
_RUNNER_CRASH = re.compile(r'(?m)^  File "[^"]*/(bin/py\.?test|pytest/__main__\.py)"|^INTERNALERROR>')
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
_IMPORT_ERROR = re.compile(r"\b(ModuleNotFoundError|ImportError|SyntaxError)\b")
_IMPORT_STATEMENT = re.compile(r"import \w|from [\w.]+ import ")
_FROM_THE_STANDARD_LIBRARY = re.compile(r"(?:from|module) '(\w+)")
_REMOVED_FROM_PYTHON = ("distutils", "imp", "asyncore", "asynchat", "cgi", "imghdr", "pipes", "smtpd", "telnetlib")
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
    stage: Stage
    text: str
    is_runner_crash: bool = False  # pytest fell over by itself, before it reached any of the project's code

    @property
    def missing_module(self) -> str | None:
        found = _MISSING_MODULE.search(self.text)
        return found[1] if found else None

    def is_outside(self, project: Path | None) -> bool:
        """Return whether the environment is at fault: pytest crashed, or a module of someone else's is missing."""
        module = self.missing_module
        if not module or "." in module:
            return self.is_runner_crash
        folders = [project, project / "src"] if project else []
        return not any((folder / name).exists() for folder in folders for name in (module, f"{module}.py"))

    @property
    def wants_another_python(self) -> bool:
        """Return whether it misses something that the standard library had in another version."""
        if self.missing_module:
            return self.missing_module.partition(".")[0] in {*_REMOVED_FROM_PYTHON, *sys.stdlib_module_names}
        found = _FROM_THE_STANDARD_LIBRARY.search(self.text)
        return self.is_runner_crash or "SyntaxError" in self.text or bool(found and found[1] in sys.stdlib_module_names)


def find_obstacle(outcome: Outcome) -> Obstacle | None:
    """Return what kept the command from installing, importing, or finding and running a test."""
    if not outcome.ran or outcome.kind == "unbuildable":
        return Obstacle(Stage.INSTALL, outcome.reason)
    if outcome.kind == "empty":
        return Obstacle(Stage.RUN_TEST if outcome.tests else Stage.FIND_TEST, outcome.reason)
    failure = outcome.signature
    if outcome.kind != "fail" or failure is None:
        return None
    tests_ran = any("::" in test.id and test.ran for test in outcome.tests)
    if not outcome.tests:
        output = command_output(outcome, 64 << 10)
        if found := _NO_SUCH_TEST.search(output):
            return Obstacle(Stage.FIND_TEST, _CHECKOUT.sub("", output[found.start() :].partition("\n")[0]))
        if _RUNNER_CRASH.search(output):
            return Obstacle(Stage.IMPORT, outcome.reason, is_runner_crash=not _ran_own_code(output, outcome))
    did_not_collect = not tests_ran and (outcome.tests or outcome.returncode == _COMMAND_NOT_FOUND)
    refused = (
        not tests_ran and outcome.returncode == _PYTEST_USAGE_ERROR and "pytest" in command_output(outcome).lower()
    )
    in_an_import = _IMPORT_ERROR.search(failure.text) or _IMPORT_STATEMENT.match(failure.entry)
    every_test_misses_a_module = all(_MISSING_MODULE.search(found.text) for found in outcome.signatures)
    if did_not_collect or refused or every_test_misses_a_module or (in_an_import and not tests_ran):
        return Obstacle(Stage.IMPORT, outcome.reason)
    return None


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
    if obstacle.wants_another_python:
        return f"It may have been written for another Python: try {another_python}."
    if module == "pkg_resources":
        return "Try --with 'setuptools<81', which still has pkg_resources."
    if module and module == obstacle.missing_module:
        return f"Add the package that provides {module}: --with {module}, or the --group or --extra that lists it."
    return f"It may need other versions (--with 'NAME<VERSION'), or {another_python}."
