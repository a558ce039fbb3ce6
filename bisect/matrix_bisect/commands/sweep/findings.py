"""A finding is one cause of failure, followed from night to night. This is what is kept of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL
from matrix_bisect.model.numbers import Reading
from matrix_bisect.model.probe import Point
from matrix_bisect.model.results import Finding, Sighting
from matrix_bisect.model.signature import Signature
from matrix_bisect.store.history import History
from matrix_bisect.support.serial import digest, from_data
from matrix_bisect.support.text import shorten, shorten_between_words
from matrix_bisect.support.units import count

# This note stays with a finding. Its other notes are an investigation's, and the next one replaces them.
UNCOMMITTED_CHANGES = "The working tree had uncommitted changes, which no commit search can see."
_LONGEST_SUBJECT = 90
_LONGEST_FAILURE = 130


@dataclass(frozen=True)
class Case:
    """All that the triage and the search of a finding need, even on a runner with no history."""

    fingerprint: str
    cell: str
    signature: Signature
    tests: tuple[str, ...]  # a few that stand for the rest; none where the cell failed as a whole
    order: tuple[str, ...]  # what their worker ran, up to and including the last of them
    bad: Point
    bad_commit: str | None
    good: Point | None = None
    good_commit: str | None = None
    good_cell: str | None = None  # for a new lane, which has no good night of its own
    new_test: bool = False  # the first test was not there on the good night
    others: tuple[str, ...] = ()  # one test of each function that fails alike


@dataclass(frozen=True)
class Moved:
    """A metric that has stepped in one cell."""

    cell: str
    metric: str
    before: Reading
    after: Reading
    since: Sighting  # the first night at the new level


@dataclass(frozen=True)
class Tracked:
    """An open finding, as it is kept from night to night."""

    finding: Finding
    signatures: tuple[Signature, ...]  # the failures by which it is recognised
    seen: dict[str, tuple[str, ...]]  # the tests in each cell
    case: Case | None = None
    moved: tuple[Moved, ...] = ()  # only in a finding about numbers
    overflow: tuple[Signature, ...] = ()  # the unlike failures that it took in, each with its test


@dataclass(frozen=True)
class _StoredFindings:
    """The findings that were open before and after a night, so that comparing it again gives the same states."""

    night: str = ""
    before: Sequence[Tracked] = ()
    after: Sequence[Tracked] = ()


def open_findings(history: History, name: str, night: str = "") -> Sequence[Tracked]:
    """Return the open findings of a matrix. If `night` has been compared already, those that were open before it."""
    stored = from_data(history.recall(f"open {name}", "findings") or {}, _StoredFindings)
    if night and stored.night == night:
        return stored.before
    return stored.after


def store_open_findings(
    history: History, name: str, night: str, *, before: Sequence[Tracked], after: Sequence[Tracked]
) -> None:
    """Store the findings that were open before a night, and those that it leaves open."""
    history.remember(f"open {name}", "findings", _StoredFindings(night, before, after))


def ticket_id(case: Case) -> str:
    """Return the name under which another job sends back its investigation of a case."""
    return digest(case.fingerprint, case.cell, case.bad.key, case.bad_commit, case.good_commit)


def tests_in(seen: Mapping[str, Iterable[str]]) -> tuple[str, ...]:
    """Return the tests that were seen in any cell, each once."""
    tests: list[str] = []
    for in_one_cell in seen.values():
        tests += [test for test in in_one_cell if test != WHOLE_CELL]
    return tuple(dict.fromkeys(tests))


def title(signature: Signature, tests: Sequence[str], cells: Sequence[str]) -> str:
    """Return a finding's title: what fails, and how."""
    if not tests:
        subject = cells[0]
    elif len(tests) == 1:
        subject = tests[0].rpartition("/")[2]  # without its folders
    else:
        subject = count(len(tests), "test")
    failure = shorten_between_words(signature.text, _LONGEST_FAILURE)
    return f"{shorten(subject, _LONGEST_SUBJECT)}: {failure}".removeprefix(": ")
