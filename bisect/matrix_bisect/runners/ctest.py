"""
CMake's ctest.

The lines that it prints say how each test ended, also under a script or make. A direct call is asked for a JUnit
file too, which has each test's output.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matrix_bisect.failures import signature
from matrix_bisect.failures.excerpts import excerpt
from matrix_bisect.model.probe import TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId

from .junit_files import Case, Place, read_cases
from .protocol import Attempt, Ending, Recording, Report, TestRunner
from .results import unless_tolerated, worst_of_each
from .words import option_values, words_of

SUITE = "ctest"

_OTHER_MODES = ("--build-and-test", "-S", "-SP", "--script", "--script-new-process", "-N", "--show-only")
_FIRST_LINE = "Test project "
_NO_TESTS = "No tests were found!!!"
_STARTED = re.compile(r" +Start +\d+: (?P<name>.+?)(?: \(run \d+/\d+\))?")
# " 2/14 Test  #2: backward ......***Failed    0.01 sec". A test that is repeated has no count in front.
_ENDED = re.compile(r" *(?:\d+/\d+ +)?Test +#\d+: (?P<name>.+?) \.{2,} *(?P<status>.*?)(?: +(?P<seconds>[\d.]+) sec)?")
_SUMMARY = re.compile(r"\d+% tests passed")
_SIGNALS = {"SegFault": "SIGSEGV", "aborted": "SIGABRT", "Illegal": "SIGILL", "Numerical": "SIGFPE", "Bus": "SIGBUS"}
_SPECIAL_IN_A_PATTERN = re.compile(r"[][\\^$.|?*+()]")
_STAND_IN_FOR_ESCAPE = re.compile(r"\[NON-XML-CHAR-0x1B\]\[[\d;]*[A-Za-z]")  # of a colour, in the JUnit file


class CTest(TestRunner):
    """Its ids are `ctest::NAME`."""

    def accepts(self, command: Command) -> bool:
        """Accept `ctest` where it runs the tests of a build."""
        return Path(command[0]).name == "ctest" and not any(word in _OTHER_MODES for word in command)

    def records_alone(self, attempt: Attempt) -> bool:
        """Keep the others out if its own tests are selected, or a pytest inside one would run nothing and pass."""
        return any(_is_ours(TestId(test)) for test in attempt.probe.select or ())

    def record(self, attempt: Attempt) -> Recording:
        """Ask a direct call for a JUnit file, unless the user has, and pass the cap on a test on to it."""
        words = words_of(attempt.command)
        is_direct = self.accepts(attempt.command)
        options = []
        place = Place(attempt.folder, "ctest.xml")
        if files := option_values(words, "--output-junit"):
            build = ["", *option_values(words, "--test-dir")][-1]
            place = Place.shared(attempt, str(Path(build, files[-1])))
        elif is_direct:
            options += ["--output-junit", str(attempt.folder / place.pattern)]
        if is_direct and attempt.probe.test_timeout:
            options += ["--timeout", str(attempt.probe.test_timeout)]  # the user's own comes later, and so wins
        attempt.command = (attempt.command[0], *options, *attempt.command[1:])
        return _CTestRecording(place)

    def select(self, command: Command, tests: Sequence[TestId]) -> Command:
        """Add a `-R` that matches just these tests."""
        if not all(map(_is_ours, tests)):
            return command
        return (*command, "-R", "|".join(self.spell(test) for test in tests))

    def spell(self, test: TestId) -> str:
        """Return a pattern for `-R`. ctest takes no plain names."""
        if not _is_ours(test):
            return test
        name = _SPECIAL_IN_A_PATTERN.sub(r"\\\g<0>", test.within_file)
        return f"^{name}$"


def _is_ours(test: TestId) -> bool:
    return test.file == SUITE and not test.is_file


@dataclass
class _PrintedTest:
    """What ctest printed about one test."""

    name: str
    status: str = ""  # it is empty until the test has ended
    seconds: float = 0.0
    lines: list[str] = field(default_factory=list)  # its output, under --output-on-failure


@dataclass
class _CTestRecording(Recording):
    place: Place

    def report(self, ending: Ending) -> Report | None:
        files = self.place.new_files()
        cases = {case.name: case for case in read_cases(files)}
        printed = []
        if _FIRST_LINE in ending.output:
            for run in ending.output.split(_FIRST_LINE)[1:]:
                printed += _read_run(run)
        found_none = _FIRST_LINE in ending.output and _NO_TESTS in ending.output
        if not files and not printed and not found_none:
            return None
        tests = [_result(test, cases.get(test.name), ending) for test in printed]
        # With --quiet there is only the file.
        names = {test.name for test in printed}
        tests += [_result(_as_printed(case), case, ending) for case in cases.values() if case.name not in names]
        return unless_tolerated(Report("ctest", worst_of_each(tests)), ending.process)


def _read_run(output: str) -> list[_PrintedTest]:
    """Return the tests of one run of ctest. Of a test that was repeated, the last time counts."""
    tests: dict[str, _PrintedTest] = {}
    current = None
    for line in output.split("\n"):
        if started := _STARTED.fullmatch(line):
            tests[started["name"]] = _PrintedTest(started["name"])
            current = None
        elif ended := _ENDED.fullmatch(line):
            current = _PrintedTest(ended["name"], ended["status"], float(ended["seconds"] or 0))
            tests[current.name] = current
        elif _SUMMARY.match(line):
            break
        elif current:
            current.lines.append(line)
    return list(tests.values())


def _as_printed(case: Case) -> _PrintedTest:
    """Return what ctest would have printed about a test in its file."""
    status = "Passed"
    if case.outcome == "fail":
        status = f"***{case.message or 'Failed'}"
    elif case.outcome == "skipped":
        # The file also calls a test skipped that could not be started, though that fails the run.
        status = "***Skipped" if case.message.startswith(("SKIP_", "disabled")) else "***Not Run"
    return _PrintedTest(case.name, status, case.seconds)


def _result(printed: _PrintedTest, case: Case | None, ending: Ending) -> TestResult:
    test = TestId.of(SUITE, printed.name)
    status, seconds = printed.status, printed.seconds
    output = _STAND_IN_FOR_ESCAPE.sub("", case.output) if case else "\n".join(printed.lines)
    detail = excerpt(output.strip())
    if status.startswith("Passed"):
        return TestResult(test, "pass", seconds)
    if status.startswith(("***Skipped", "***Not Run (Disabled)")):
        return TestResult(test, "skipped", seconds, detail=detail.rpartition("\n")[2] or status.lstrip("*"))
    if status.startswith("***Timeout") or (not status and ending.was_stuck):
        return TestResult(test, "hang", seconds, signature=signature.of_hang("", test), detail=detail)
    if not status:
        return TestResult(test, "unfinished")
    if "***Exception" in status:
        crash = signature.of_signal(_signal_in(status), output, test)
        return TestResult(test, "crash", seconds, signature=crash, detail=detail)
    # Most often it says no more than "Failed". Otherwise it names a pattern that the output had, or lacked.
    reason = status.lstrip("*").removeprefix("Failed").strip()
    failure = signature.of_report(test, "" if status.startswith("***Not Run") and output else reason, output)
    return TestResult(test, "fail", seconds, signature=failure, detail=detail)


def _signal_in(status: str) -> str:
    """Return the signal that ctest describes in its own words."""
    for words, name in _SIGNALS.items():
        if words in status:
            return name
    return status.replace("***Exception:", "").strip() or "signal"
