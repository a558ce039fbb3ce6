"""
unittest, and the runners that are built on it, such as Django's.

Its hook, `hooks/_matrix_bisect_unittest.py`, is loaded through variables, so also under a script or make.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.failures import signature
from matrix_bisect.failures.excerpts import excerpt
from matrix_bisect.failures.tracebacks import FATAL_ERROR, read_error
from matrix_bisect.model.probe import Signature, TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId

from .protocol import HOOKS, Attempt, Ending, Recording, Report, RunningTest, TestRunner
from .results import unless_tolerated
from .stream import Stream, error_in
from .words import without_python

_DJANGO = ("manage.py", "django-admin", "django")
_SUMMARY = re.compile(r"(?m)^Ran \d+ tests? in ")
_PRINTED_FAILURE = re.compile(
    r"(?ms)^={70}\n(?:FAIL|ERROR): (?P<method>\w+) \((?P<scope>[\w.]+)\)(?P<text>.*?)(?=^={70}$|^Ran \d|\Z)"
)


class Unittest(TestRunner):
    """Its ids are those that pytest would give. A test outside the command's folder has its module for a file."""

    def accepts(self, command: Command) -> bool:
        """Accept `python -m unittest`, and Django's `test` command."""
        words = without_python(command)
        if words[:1] == ("unittest",):
            return True
        return words[1:2] == ("test",) and Path(words[0]).name in _DJANGO

    def record(self, attempt: Attempt) -> Recording:
        """Make every Python load the hook, but only once it imports unittest."""
        attempt.add_to_python_path(HOOKS)
        attempt.add_to_python_path(HOOKS / "startup")
        attempt.variables["BISECT_AFTER_IMPORT"] = "unittest:_matrix_bisect_unittest"
        attempt.variables.pop("BISECT_UNITTEST_RUN", None)  # of a run that we ourselves are inside
        return _UnittestRecording(Stream("unittest", attempt))

    def select(self, command: Command, tests: Sequence[TestId]) -> Command:
        """Add a `-k` for each test. Unlike a dotted name, that works from wherever the tests are discovered."""
        options = []
        for test in tests:
            if len(test.names) < 2 or not all(name.isidentifier() for name in test.names):
                return command  # it is no method, so `-k` would not find it
            options += ["-k", ".".join(["*", *test.names])]
        return (*command, *options)

    def spell(self, test: TestId) -> str:
        """Return the dotted name. A `src` folder holds packages, and is not one."""
        return TestId(test.removeprefix("src/")).dotted


@dataclass
class _UnittestRecording(Recording):
    stream: Stream

    def running_tests(self) -> list[RunningTest]:
        return self.stream.running_tests()

    def report(self, ending: Ending) -> Report | None:
        stream, ended = self.stream, ending.process
        is_stuck = self._end_running_tests(ending)
        if not stream.workers:
            return _printed_report(ending)
        tests = stream.keep_results()
        left = stream.tests_left()
        dead_mains = [worker for worker in stream.workers if worker.is_main and not worker.finish]
        if left and ended.returncode == 0 and not dead_mains:
            # A suite with a `run` of its own ran these out of our sight.
            if not tests:
                return None
            left = []
        # Django cannot send a traceback to its main process without tblib, and gives up at the first failure.
        gave_up = any(worker.finish and worker.finish["raised"] and not worker.is_main for worker in stream.workers)
        report = Report(
            "unittest",
            tests,
            left=left,
            failure=self._load_failure(),
            died=bool(dead_mains),
            is_cut_short=bool(dead_mains) or gave_up,
            is_stuck=is_stuck,
            can_resume=bool(left) and any(worker.results for worker in dead_mains),
            own_stderr=_end_of_summary(ended.stderr),
            stacks=stream.stacks(),
        )
        return unless_tolerated(report, ended)

    def _end_running_tests(self, ending: Ending) -> bool:
        """Record the tests that never ended. Return whether a helper crashed, for which Django waits for ever."""
        ended = ending.process
        in_flight = self.stream.in_flight()
        helper_crashed = False
        for worker in in_flight:
            dump = _dump_in(ended.stderr)
            if worker.is_main and not ended.timed_out:
                self.stream.end_crashed(worker, ended.returncode, dump)
            elif not worker.is_main and worker.running and _passes_through(dump, worker.running):
                self.stream.end_crashed(worker, None, dump)
                helper_crashed = True
            elif worker.has_failed:
                self.stream.end_crashed(worker, None, "")  # which keeps the failure
            else:
                self.stream.end_unfinished(worker)  # at the cap, or the main process stopped it after a failure
        return helper_crashed

    def _load_failure(self) -> Signature | None:
        """Return an error in loading that belongs to no file of tests, such as a name that does not exist."""
        for worker in self.stream.workers:
            if worker.finish and worker.finish["load_error"]:
                return signature.of_error(error_in(worker.finish["load_error"]))
        return None


def _dump_in(stderr: str) -> str:
    """Return the last dump of a crash, with the line before it, which gives the reason for an abort."""
    before, fatal, dump = stderr.rpartition(FATAL_ERROR)
    if not fatal:
        return ""
    last_line = before.rstrip("\n").rpartition("\n")[2]
    return f"{last_line}\n{fatal}{dump}"


def _passes_through(dump: str, test: TestId) -> bool:
    """Return whether a stack is that of a test."""
    return bool(test.names) and f" in {test.names[-1]}\n" in dump and Path(test.file).name in dump


def _end_of_summary(stderr: str) -> int:
    """Return where unittest's own output ends. The tracebacks before that are those of its tests."""
    return max((found.end() for found in _SUMMARY.finditer(stderr)), default=0)


def _printed_report(ending: Ending) -> Report | None:
    """
    Return the failures that a unittest without the hook printed, as one in a container or under `python -I` does.

    They keep their dotted names. That tells a sweep that the tests which passed are not listed.
    """
    ended = ending.process
    if not ended.returncode or signature.signal_name(ended.returncode) or ending.known:
        return None
    tests = []
    for found in _PRINTED_FAILURE.finditer(ended.stderr):
        method, text = found["method"], found["text"]
        scope = found["scope"].removesuffix(f".{method}")  # it is repeated there since Python 3.11
        test = TestId(f"{scope}.{method}")
        if error := read_error(text):
            failure = signature.of_error(error, test)
            tests.append(TestResult(test, "fail", signature=failure, detail=excerpt(text)))
    return Report("unittest", tests, own_stderr=len(ended.stderr)) if tests else None
