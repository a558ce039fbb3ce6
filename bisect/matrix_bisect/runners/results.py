"""Decides what a command's outcome is, from how it ended and from what its runners reported."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from matrix_bisect.failures import signature
from matrix_bisect.failures.messages import mask
from matrix_bisect.failures.tracebacks import read_error
from matrix_bisect.model.probe import FAILURES, Kind, Outcome, Signature, TestResult
from matrix_bisect.support.process import Ended
from matrix_bisect.support.units import format_duration

from .protocol import Report

_KINDS_WORST_FIRST = ("crash", "hang", "fail", "unbuildable", "pass", "empty")
_RESULTS_WORST_LAST = ("not-run", "skipped", "pass", "unfinished", "fail", "hang", "crash")
_UNTESTABLE = 125  # as for `git bisect run`
_NO_TEST_RAN = 5  # the exit status of pytest, and of unittest since Python 3.12


def worst_of_each(results: Iterable[TestResult]) -> tuple[TestResult, ...]:
    """Return one result for each id, where several passes or shards ran the same test."""
    merged: dict[str, TestResult] = {}
    for result in results:
        earlier = merged.get(result.id)
        if earlier is None or _RESULTS_WORST_LAST.index(result.outcome) > _RESULTS_WORST_LAST.index(earlier.outcome):
            merged.pop(result.id, None)  # so that it takes the later place in the order
            merged[result.id] = result
    return tuple(merged.values())


def worst_outcome(outcomes: Sequence[Outcome]) -> Outcome:
    """Return one outcome for all the commands of a probe."""
    worst = min(outcomes, key=lambda outcome: _KINDS_WORST_FIRST.index(outcome.kind))
    # Failed tests speak for themselves, so a failure that belongs to no test must be the one that is named.
    for outcome in outcomes:
        if outcome.signature and not outcome.signature.test:
            worst = replace(outcome, kind=worst.kind)
            break
    return replace(worst, tests=worst_of_each(test for outcome in outcomes for test in outcome.tests))


def unless_tolerated(report: Report, ended: Ended) -> Report | None:
    """
    Return the report, unless tests failed in it and the command still exited with 0.

    The script around the runner then has its own idea of what a failed test means, and it has the last word.
    """
    has_failures = report.failure or any(test.outcome in FAILURES for test in report.tests)
    if has_failures and ended.returncode == 0 and not report.died:
        return None
    return report


@dataclass(frozen=True)
class FinishedCommand:
    """A command after its last attempt."""

    ended: Ended
    reports: Sequence[Report]  # of the last attempt
    tests: tuple[TestResult, ...]  # of all attempts
    output: str  # the end of what the last attempt printed
    cap: float

    def outcome(self) -> Outcome:
        """Return what the command's end means."""
        code = self.ended.returncode
        if code == _UNTESTABLE:
            return self._as("unbuildable", "the command exited with 125, which means untestable")
        if code is None and not self._a_test_hung():
            stack = signature.of_hang(self.ended.stderr)
            return self._as("hang", f"still running after {format_duration(self.cap)}", stack)
        if self._is_scripted() and code == 0:
            return self._as("pass")
        if self._is_scripted() and code is not None and read_error(self.ended.stderr):
            return replace(self, tests=())._without_a_failed_test()  # the script's own error is the failure
        for report in self.reports:
            if report.failure:
                return self._failed(report.failure)
        failed = [test for test in self.tests if test.outcome in FAILURES]
        failed.sort(key=lambda test: _KINDS_WORST_FIRST.index(test.outcome))
        if failed and (later := self._later_failure(failed)):
            return self._failed(later)
        if failed and (first := failed[0].signature):
            more = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
            return self._failed(first, f"{first.test}: {first.text}{more}")
        return self._without_a_failed_test()

    def _without_a_failed_test(self) -> Outcome:
        code = self.ended.returncode
        for report in self.reports:
            if report.died and code == 0:
                crash = signature.of_crash(None, self.output)
                return self._as("crash", f"{report.runner} died before it had finished", crash)
        if self.reports and code in (0, _NO_TEST_RAN) and not any(test.ran for test in self.tests):
            for test in self.tests:
                if test.outcome == "skipped":
                    return self._as("empty", f"every test was skipped: {test.detail}")
            return self._as("empty", "no test ran")
        if not code:
            return self._as("pass")
        return self._failed(signature.of_output(code, self.ended.stderr, self.output))

    def _a_test_hung(self) -> bool:
        return any(test.outcome == "hang" for test in self.tests) or any(report.is_stuck for report in self.reports)

    def _is_scripted(self) -> bool:
        return bool(self.reports) and all(report.is_scripted for report in self.reports)

    def _later_failure(self, failed: Sequence[TestResult]) -> Signature | None:
        """Return a failure that the failed tests do not account for: a crash at exit, or a wrapper's later step."""
        code = self.ended.returncode
        if not code or any(report.is_cut_short for report in self.reports):
            return None
        if signature.signal_name(code):
            return signature.of_crash(code, self.ended.stderr)
        start = max((report.own_stderr for report in self.reports), default=0)
        error = read_error(self.ended.stderr[start:])
        if not error or not error.frames or error.frames[0].function != "<module>":
            return None  # it was caught, and only printed
        if error.exception == "CalledProcessError":
            return None  # the wrapper only passes on the runner's exit status
        found = signature.of_error(error)
        known = {mask(test.signature.text) for test in failed if test.signature}
        return None if mask(found.text) in known else found

    def _failed(self, failure: Signature, reason: str = "") -> Outcome:
        return self._as(cast(Kind, failure.kind), reason or failure.text, failure)

    def _as(self, kind: Kind, reason: str = "", failure: Signature | None = None) -> Outcome:
        return Outcome(kind, reason, signature=failure, tests=self.tests, returncode=self.ended.returncode)
