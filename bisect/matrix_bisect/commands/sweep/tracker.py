"""Whether a failure is in the tracker already. Looking alike is not enough."""

from __future__ import annotations

import enum
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from matrix_bisect.failures import messages
from matrix_bisect.failures.codes import codes_conflict
from matrix_bisect.inputs.failures.names import Suite
from matrix_bisect.inputs.failures.trackers import Issue
from matrix_bisect.model.results import TrackerMatch
from matrix_bisect.model.signature import Signature

from .issue_text import IssueReport

_MOST_SIMILAR = 3
_SHORTEST_LANE_NAME = 3  # a shorter one turns up in any text
_FEWEST_SHARED_WORDS = 2
_TESTS_THAT_GIVE_WORDS = 5
_WORDS_IN_ANY_ID = frozenset({"py", "test", "tests"})


class _Shared(enum.IntEnum):
    """What an issue has in common with a finding, the most telling first."""

    TEST_AND_FAILURE = enum.auto()
    TEST = enum.auto()
    FAILURE = enum.auto()
    LANE_NAME = enum.auto()
    WORDS = enum.auto()


@dataclass(frozen=True)
class _Likeness:
    issue: Issue
    shared: _Shared
    reason: str


class Tracker:
    """The issues of the user's tracker, held against the tests of tonight."""

    def __init__(self, issues: Sequence[Issue], tests: Iterable[str]) -> None:
        suite = Suite(tests if issues else ())  # a large suite is slow to index
        self._reports = [IssueReport.read(issue, suite) for issue in issues]
        self._open = [report for report in self._reports if report.issue.open]

    def same(self, test: str, signature: Signature) -> TrackerMatch | None:
        """Return the open issue that names the test, and gives either this failure or none."""
        for report in self._open:
            if test not in report.tests:
                continue
            if not report.gives_a_failure:
                return _match(report.issue, "it names the test, and no failure", same=True)
            if report.shows(signature):
                return _match(report.issue, "it names the test and this failure", same=True)
        return None

    def filed(self, fingerprint: str, codes: Collection[str] = ()) -> TrackerMatch | None:
        """Return the open issue that carries the fingerprint, unless it gives other error codes than `codes`."""
        for report in self._open:
            issue = report.issue
            if fingerprint in issue.body + issue.title and not codes_conflict(codes, report.codes):
                return _match(issue, "it carries this finding's fingerprint", same=True)
        return None

    def similar(self, tests: Sequence[str], signature: Signature, values: Sequence[str]) -> tuple[TrackerMatch, ...]:
        """Return the issues that are most like a new finding. `values` are those of the axes in its cells."""
        likenesses = []
        for report in self._reports:
            if likeness := _likeness(report, tests, signature, values):
                likenesses.append(likeness)
        likenesses.sort(key=lambda likeness: likeness.shared)
        return tuple(_match(likeness.issue, likeness.reason, same=False) for likeness in likenesses[:_MOST_SIMILAR])

    def now_passing(self, passing: Collection[str]) -> list[str]:
        """Return a line for each open issue whose tests are all among `passing`."""
        lines = []
        for report in self._open:
            if report.tests and all(test in passing for test in report.tests):
                lines.append(f"{report.issue.number} ({report.issue.title}): every test that it names passed")
        return lines


def _match(issue: Issue, reason: str, *, same: bool) -> TrackerMatch:
    return TrackerMatch(source=issue.number, title=issue.title, url=issue.url, same=same, reason=reason)


def _likeness(
    report: IssueReport, tests: Sequence[str], signature: Signature, values: Sequence[str]
) -> _Likeness | None:
    issue = report.issue
    if report.tests.intersection(tests):
        if report.gives_a_failure and not report.shows(signature):
            return _Likeness(issue, _Shared.TEST, "it names the same test, with another failure")
        # Had the issue been open, the failure would be a known one.
        reason = "it has the test and the failure but is closed, so this may be its return"
        return _Likeness(issue, _Shared.TEST_AND_FAILURE, reason)
    if signature.kind == "fail" and report.shows(signature):
        return _Likeness(issue, _Shared.FAILURE, "it has the same failure, but names none of these tests")
    if lane_names := [value for value in values if _names_lane(issue, value)]:
        return _Likeness(issue, _Shared.LANE_NAME, f"it only shares the lane name {', '.join(lane_names)}")
    words = _shared_words(issue, tests, signature)
    if len(words) >= _FEWEST_SHARED_WORDS:
        return _Likeness(issue, _Shared.WORDS, f"it only shares the words {', '.join(words)}")
    return None


def _names_lane(issue: Issue, value: str) -> bool:
    if len(value) < _SHORTEST_LANE_NAME or value == "none":
        return False
    # As a whole word, so that 4.7 is not found in 14.7 or 4.7.1.
    return bool(re.search(rf"(?<![\w.]){re.escape(value)}(?!\.?\w)", f"{issue.title} {issue.body}"))


def _shared_words(issue: Issue, tests: Sequence[str], signature: Signature) -> list[str]:
    """Return the telling words that the issue's title shares with the failure and the names of its tests."""
    names = " ".join(tests[:_TESTS_THAT_GIVE_WORDS])
    ours = messages.telling(f"{messages.mask(signature.text)} {names}") - _WORDS_IN_ANY_ID
    return sorted(messages.telling(issue.title) & ours)
