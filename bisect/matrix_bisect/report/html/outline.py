"""What a page lists, in which order, and how much of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from matrix_bisect.model.probe import FAILURES, TestResult
from matrix_bisect.model.results import CellResult, Finding, TestVerdict

from .words import rank

MOST_VERDICTS = 1000
MOST_GROUPS = 200
MOST_ROWS = 5000
# Shared among the failing cells, so that the page stays small on the night when everything fails.
_TESTS_IN_ALL = 2500
_TRACEBACKS_IN_ALL = 300


@dataclass(frozen=True)
class CellEntry:
    cell: CellResult
    anchor: str
    outcomes: list[tuple[str, int]]
    failing: int
    shown: Sequence[TestResult]
    tracebacks: int  # how many of the tests shown come with theirs
    states: Sequence[str]  # of the findings that hit it


def tally(statuses: Iterable[str | None]) -> list[tuple[str, int]]:
    return sorted(Counter(filter(None, statuses)).items(), key=lambda pair: rank(pair[0]))


def findings(found: Sequence[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: rank(finding.state))


def verdicts(tests: Sequence[TestVerdict]) -> list[TestVerdict]:
    return sorted(tests, key=lambda test: rank(test.verdict or "listed"))[:MOST_VERDICTS]


def columns(rows: Sequence[dict[str, str]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def cells(results: Sequence[CellResult], found: Sequence[Finding] = ()) -> dict[str, CellEntry]:
    """By id, the most urgent first."""
    states: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in found:
        for id in finding.cells:
            states[id][finding.state] = None
    failing = {cell.id: _failing(cell) for cell in results}
    sharers = max(1, sum(map(bool, failing.values())))
    most = min(100, max(3, _TESTS_IN_ALL // sharers))
    return {
        cell.id: CellEntry(
            cell=cell,
            anchor=f"cell-{number}",
            outcomes=tally(test.outcome for test in cell.tests),
            failing=len(failing[cell.id]),
            shown=failing[cell.id][:most],
            tracebacks=min(10, max(1, _TRACEBACKS_IN_ALL // sharers)),
            states=list(states[cell.id]),
        )
        for number, cell in sorted(enumerate(results, 1), key=lambda pair: rank(pair[1].status))
    }


def statuses_of(finding: Finding, entries: dict[str, CellEntry]) -> list[str]:
    """Filtering by a cell's status keeps the findings that explain it."""
    return list(dict.fromkeys([finding.state, *(entries[id].cell.status for id in finding.cells if id in entries)]))


def _failing(cell: CellResult) -> list[TestResult]:
    failed = (test for test in cell.tests if test.outcome in FAILURES or test.outcome == "unfinished")
    return sorted(failed, key=lambda test: (test.id in cell.known, rank(test.outcome)))
