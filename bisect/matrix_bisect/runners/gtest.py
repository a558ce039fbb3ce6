"""GoogleTest. It takes its options from variables too, so it reports also under a script or make."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.failures import signature
from matrix_bisect.failures.excerpts import excerpt
from matrix_bisect.model.probe import TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId

from . import ctest
from .junit_files import Place, read_cases
from .protocol import Attempt, Ending, Recording, Report, TestRunner
from .results import unless_tolerated
from .words import option_values, words_of

_STARTED = re.compile(r"\[ RUN      \] (?P<suite>[^\s.]+)\.(?P<name>\S+)\n")
_ENDED = re.compile(r"\[ +(?P<status>OK|FAILED|SKIPPED) +\] ")
_DEFAULT_FILE = "test_detail.xml"


class GoogleTest(TestRunner):
    """Its ids are `Suite::Name`."""

    def accepts(self, command: Command) -> bool:
        """Accept a program that is given one of its options. Nothing else shows what a program was built with."""
        return any(word.startswith("--gtest_") for word in command[1:])

    def record(self, attempt: Attempt) -> Recording:
        """Ask for a JUnit file, unless the user has, and for only the selected tests."""
        variables = attempt.variables
        # A name that ends in a slash is a folder, in which each program gets a file of its own.
        variables.setdefault("GTEST_OUTPUT", f"xml:{attempt.folder}/gtest/")
        places = [Place(attempt.folder, "gtest")]
        for output in [variables["GTEST_OUTPUT"], *option_values(words_of(attempt.command), "--gtest_output")]:
            format, _, path = output.partition(":")
            if format == "xml" and not path.startswith(str(attempt.folder)):
                places.append(Place.shared(attempt, path or _DEFAULT_FILE))
        # The program creates this file as it starts, and removes it if it gets to its end.
        unfinished = attempt.folder / "gtest-unfinished"
        variables.setdefault("TEST_PREMATURE_EXIT_FILE", str(unfinished))
        selected = [TestId(test) for test in attempt.probe.select or ()]
        if selected and all(map(_may_be_ours, selected)):
            variables["GTEST_FILTER"] = ":".join(map(self.spell, selected))
        return _GoogleTestRecording(places, unfinished)

    def select(self, command: Command, tests: Sequence[TestId]) -> Command:
        """Add a filter, which takes the place of any earlier one."""
        if not all(map(_may_be_ours, tests)):
            return command
        return (*command, "--gtest_filter=" + ":".join(map(self.spell, tests)))

    def spell(self, test: TestId) -> str:
        """Return `Suite.Name`."""
        return test.dotted


def _may_be_ours(test: TestId) -> bool:
    return len(test.names) == 1 and "." not in test.file


@dataclass
class _GoogleTestRecording(Recording):
    places: list[Place]
    unfinished: Path

    def report(self, ending: Ending) -> Report | None:
        if any(test.id.file == ctest.SUITE for test in ending.known):
            return None  # ctest ran these programs, and has reported them
        files = [file for place in self.places for file in place.new_files()]
        tests = [case.result() for case in read_cases(files)]
        died = self.unfinished.exists()
        if died:  # and so it wrote no file
            reported = {test.id for test in tests}
            tests += [test for test in _printed_tests(ending) if test.id not in reported]
        if not files and not tests:
            return None
        return unless_tolerated(Report("GoogleTest", tests, died=died, is_cut_short=died), ending.process)


def _printed_tests(ending: Ending) -> Iterator[TestResult]:
    """Yield the tests that the command's output shows, down to the one in which it crashed or hung."""
    starts = list(_STARTED.finditer(ending.output))
    ends = [start.start() for start in starts[1:]] + [len(ending.output)]
    for start, end in zip(starts, ends, strict=False):
        test = TestId.of(start["suite"], start["name"])
        text = ending.output[start.end() : end]
        ended = _ENDED.search(text)
        if not ended:
            yield _cut_off(test, text, ending)
            continue
        text = text[: ended.start()].strip()
        if ended["status"] == "OK":
            yield TestResult(test, "pass")
        elif ended["status"] == "SKIPPED":
            yield TestResult(test, "skipped", detail=excerpt(text))
        else:
            yield TestResult(test, "fail", signature=signature.of_report(test, "", text), detail=excerpt(text))


def _cut_off(test: TestId, output: str, ending: Ending) -> TestResult:
    detail = excerpt(output)
    if not ending.process.timed_out:
        crash = signature.of_crash(ending.process.returncode, output, test)
        return TestResult(test, "crash", signature=crash, detail=detail)
    if ending.was_stuck:
        return TestResult(test, "hang", signature=signature.of_hang("", test), detail=detail)
    return TestResult(test, "unfinished")
