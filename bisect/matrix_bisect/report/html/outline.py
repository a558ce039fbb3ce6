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
    """A cell, with what the list of cells shows of it."""

    cell: CellResult
    anchor: str
    outcomes: dict[str, int]  # how many tests had each
    failing: int
    shown: Sequence[TestResult]  # the first of the failing tests
    tracebacks: int  # how many of the tests shown come with theirs
    states: Sequence[str]  # of the findings that hit it


def tally(statuses: Iterable[str | None]) -> dict[str, int]:
    """Return how often each status occurs, the most urgent first."""
    counts = Counter(status for status in statuses if status)
    return {status: counts[status] for status in sorted(counts, key=rank)}


def findings(found: Sequence[Finding]) -> list[Finding]:
    """Return the findings, the most urgent first."""
    return sorted(found, key=lambda finding: rank(finding.state))


def verdicts(tests: Sequence[TestVerdict]) -> list[TestVerdict]:
    """Return as many tests of a triage as a page lists, the most urgent first."""
    by_urgency = sorted(tests, key=lambda test: rank(test.verdict or "listed"))
    return by_urgency[:MOST_VERDICTS]


def columns(rows: Sequence[dict[str, str]]) -> list[str]:
    """Return the name of every column that some row has."""
    names: list[str] = []
    for row in rows:
        names += row
    return list(dict.fromkeys(names))


def cells(results: Sequence[CellResult], found: Sequence[Finding] = ()) -> dict[str, CellEntry]:
    """Return an entry for each cell, by its id, the most urgent first."""
    states = _states_by_cell(found)
    anchors = {cell.id: f"cell-{number}" for number, cell in enumerate(results, 1)}
    failing = {cell.id: _failing_tests(cell) for cell in results}
    failing_cells = sum(1 for tests in failing.values() if tests)
    most_tests = _share(_TESTS_IN_ALL, failing_cells, least=3, most=100)
    most_tracebacks = _share(_TRACEBACKS_IN_ALL, failing_cells, least=1, most=10)

    entries = {}
    for cell in sorted(results, key=lambda cell: rank(cell.status)):
        entries[cell.id] = CellEntry(
            cell=cell,
            anchor=anchors[cell.id],
            outcomes=tally(test.outcome for test in cell.tests),
            failing=len(failing[cell.id]),
            shown=failing[cell.id][:most_tests],
            tracebacks=most_tracebacks,
            states=states[cell.id],
        )
    return entries


def statuses_of(finding: Finding, entries: dict[str, CellEntry]) -> list[str]:
    """Return the statuses whose filter keeps a finding: its own state, and those of the cells that it explains."""
    statuses = [entries[id].cell.status for id in finding.cells if id in entries]
    return list(dict.fromkeys([finding.state, *statuses]))


def _states_by_cell(found: Sequence[Finding]) -> dict[str, list[str]]:
    states: dict[str, list[str]] = defaultdict(list)
    for finding in found:
        for id in finding.cells:
            if finding.state not in states[id]:
                states[id].append(finding.state)
    return states


def _share(total: int, sharers: int, *, least: int, most: int) -> int:
    """Return an equal share of a total, kept within bounds."""
    share = total // max(1, sharers)
    return min(most, max(least, share))


def _failing_tests(cell: CellResult) -> list[TestResult]:
    """Return the tests that failed or did not end. Known failures come last."""
    failed = [test for test in cell.tests if test.outcome in FAILURES or test.outcome == "unfinished"]
    return sorted(failed, key=lambda test: (test.id in cell.known, rank(test.outcome)))
