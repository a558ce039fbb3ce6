"""What the page shows of each cell: its findings, and the tests that did not pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.model.probe import FAILURES, TestResult
from matrix_bisect.model.results import ALARMS, CellResult, Finding
from matrix_bisect.model.signature import Signature

from .outline import FindingEntry, tally
from .words import rank

# Shared among the cells, so that the page stays small on the night when everything fails.
_TESTS_IN_ALL = 2500
_TRACEBACKS_IN_ALL = 300


@dataclass(frozen=True)
class SilentTest:
    """A test that said nothing in a cell."""

    id: str
    status: str  # "lost", or its outcome
    reason: str


@dataclass(frozen=True)
class CellEntry:
    """A cell, with what the grid and the list of cells show of it."""

    cell: CellResult
    anchor: str
    outcomes: dict[str, int]  # how many tests had each
    failing: Sequence[TestResult]
    silent: Sequence[SilentTest]
    findings: Sequence[FindingEntry]  # that hit it, the most urgent first
    most_tests: int  # how many of each list are shown
    most_tracebacks: int

    @property
    def states(self) -> list[str]:
        """The states of its findings."""
        return list(dict.fromkeys(entry.finding.state for entry in self.findings))

    @property
    def failure(self) -> Signature | None:
        """The failure that its log is opened at."""
        if self.failing and not self.cell.signature:
            return self.failing[0].signature
        return self.cell.signature

    @property
    def cause(self) -> FindingEntry | None:
        """The finding that has kept it failing the longest."""

        def remoteness(entry: FindingEntry) -> tuple[bool, bool, bool, str]:
            finding = entry.finding
            fails_no_test = finding.signature is not None and finding.signature.kind in ("lost", "slow")
            has_another_colour = (finding.state == "known") != (self.cell.status == "known")
            return fails_no_test, has_another_colour, not finding.since, finding.since

        if not self.cell.since:
            return None
        return min((entry for entry in self.findings if entry.finding.state != "fixed"), key=remoteness, default=None)

    @property
    def news(self) -> list[FindingEntry]:
        """The first finding of each alarming state. A cell that passes, or has long been red, can have these too."""
        firsts: dict[str, FindingEntry] = {}
        for entry in self.findings:
            if entry.finding.state in ALARMS:
                firsts.setdefault(entry.finding.state, entry)
        return list(firsts.values())


def cell_entries(cells: Sequence[CellResult], findings: Sequence[FindingEntry] = ()) -> dict[str, CellEntry]:
    """Return an entry for each cell, by its id, the most urgent first."""
    by_cell: dict[str, list[FindingEntry]] = defaultdict(list)
    for entry in findings:
        for id in entry.finding.cells:
            by_cell[id].append(entry)
    anchors = {cell.id: f"cell-{number}" for number, cell in enumerate(cells, 1)}
    outcomes = {cell.id: tally(test.outcome for test in cell.tests) for cell in cells}
    failing_cells = sum(1 for counts in outcomes.values() if counts.keys() & FAILURES)
    cells_with_lists = sum(1 for counts in outcomes.values() if counts.keys() - {"pass"})

    entries = {}
    for cell in sorted(cells, key=lambda cell: rank(cell.status)):
        failing = _failing_tests(cell)
        entries[cell.id] = CellEntry(
            cell=cell,
            anchor=anchors[cell.id],
            outcomes=outcomes[cell.id],
            failing=failing,
            silent=_silent_tests(cell, [entry.finding for entry in by_cell[cell.id]]),
            findings=_own_failure_first(by_cell[cell.id], cell),
            most_tests=_share(_TESTS_IN_ALL, failing_cells if failing else cells_with_lists, least=3, most=100),
            most_tracebacks=_share(_TRACEBACKS_IN_ALL, failing_cells, least=1, most=10),
        )
    return entries


def statuses_of(finding: Finding, entries: dict[str, CellEntry]) -> list[str]:
    """Return the statuses of the cells that a finding hits."""
    return list(dict.fromkeys(entries[id].cell.status for id in finding.cells if id in entries))


def _own_failure_first(findings: Sequence[FindingEntry], cell: CellResult) -> list[FindingEntry]:
    """Among findings of one state, put first those that give the cell its status: a cell that hangs leads to a hang."""

    def urgency(entry: FindingEntry) -> tuple[int, bool]:
        signature = entry.finding.signature
        return rank(entry.finding.state), signature is None or signature.kind != cell.status

    return sorted(findings, key=urgency)


def _share(total: int, sharers: int, *, least: int, most: int) -> int:
    """Return an equal share of a total, kept within bounds."""
    share = total // max(1, sharers)
    return min(most, max(least, share))


def _failing_tests(cell: CellResult) -> list[TestResult]:
    """Return the tests that failed or did not end. Known failures come last."""
    failed = [test for test in cell.tests if test.outcome in FAILURES or test.outcome == "unfinished"]
    return sorted(failed, key=lambda test: (test.id in cell.known, rank(test.outcome)))


def _silent_tests(cell: CellResult, findings: Sequence[Finding]) -> list[SilentTest]:
    """Return the tests that were skipped, were not reached, or are no longer collected. Lost ones come first."""
    lost = dict.fromkeys(test for finding in findings if _is_open_loss(finding) for test in finding.tests)
    silent = [
        SilentTest(test.id, "lost" if test.id in lost else test.outcome, test.detail.removeprefix("Skipped: "))
        for test in cell.tests
        if test.outcome in ("skipped", "not-run")
    ]
    if lost:
        with_a_result = {test.id for test in cell.tests}
        silent += [SilentTest(test, "lost", "not collected") for test in lost if test not in with_a_result]
    return sorted(silent, key=lambda test: rank(test.status))


def _is_open_loss(finding: Finding) -> bool:
    return "lost" in (finding.state, finding.first_state) and finding.state != "fixed"
