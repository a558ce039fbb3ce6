"""A lane is one cell from night to night."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL, failures_of
from matrix_bisect.model.probe import FAILURES, SAYS_NOTHING, TestResult
from matrix_bisect.model.results import CellResult, Sighting
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners.dotted_names import is_dotted_name
from matrix_bisect.store.history import History, Night


@dataclass(frozen=True)
class PastNight:
    """A cell's result on an earlier night."""

    sighting: Sighting
    cell: CellResult


@dataclass
class Lane:
    """A cell tonight, beside its own past. Where it takes a test, that may also be a file, or `WHOLE_CELL`."""

    history: History
    cell: CellResult
    nights: list[Night]  # on which it ran before, newest first
    root: str  # the folder of the tests
    wrapped: bool = False  # pytest is started by a script
    _loaded: dict[str, CellResult] = field(default_factory=dict)  # by run

    @property
    def ran(self) -> bool:
        """Whether tonight says anything about the cell."""
        return self.cell.status not in SAYS_NOTHING

    @cached_property
    def results(self) -> dict[str, TestResult]:
        """Tonight's result of each test."""
        return {test.id: test for test in self.cell.tests}

    @cached_property
    def failures(self) -> dict[str, Signature]:
        """Tonight's failures, by test."""
        return failures_of(self.cell)

    @cached_property
    def functions(self) -> set[str]:
        """The functions that have any result tonight."""
        return {test.id.function for test in self.cell.tests}

    @cached_property
    def last_night(self) -> Lane | None:
        """The lane as it was when the cell last ran, without its past."""
        for night in self.past():
            return Lane(self.history, night.cell, [], self.root)
        return None

    def past(self, *, keep: bool = True) -> Iterator[PastNight]:
        """Yield the earlier nights, newest first. They can be large, so without `keep` none stays in memory."""
        for night in self.nights:
            cell = self._loaded.get(night.run) or self.history.cell(night)
            if keep:
                self._loaded[night.run] = cell
            yield PastNight(Sighting(cell=cell.id, run=night.run, time=night.time, commit=cell.commit), cell)

    def last_good(self, test: str, *, lost: bool = False) -> PastNight | None:
        """Return the last night on which the test passed. Unless it is lost, a night before it was added counts too."""
        wanted = TestId(test)
        for night in self.past():
            outcomes = [result.outcome for result in night.cell.tests if wanted.holds(result.id)]
            if "pass" in outcomes:
                return night
            if not outcomes and not lost and _would_have_run(wanted, night.cell):
                return night
        return None

    def passed(self, test: str) -> bool:
        """Return whether the test passed tonight. A file has passed once it imports, and any test in it passes."""
        if test == WHOLE_CELL:
            return self.ran and self.cell.complete and WHOLE_CELL not in self.failures
        if test in self.results:
            return self.results[test].outcome == "pass"
        file = TestId(test)
        if not file.is_file:
            return False
        if is_dotted_name(test):  # read from unittest's output, which names only the tests that fail
            return self.passed(WHOLE_CELL)
        return any(result.outcome == "pass" and file.holds(result.id) for result in self.cell.tests)

    def passed_last_night(self, test: str) -> bool:
        """Return whether the test passed when the cell last ran."""
        if not self.last_night:
            return False
        if test == WHOLE_CELL:
            return self.last_night.cell.status == "pass"
        return self.last_night.passed(test)

    def order_before(self, test: str) -> tuple[str, ...]:
        """Return what the worker of a failed test ran, up to and including it."""
        failed = self.results.get(test)
        if not failed or not failed.worker or failed.outcome not in FAILURES:
            return ()
        order = [result.id for result in self.cell.tests if result.worker == failed.worker]
        return tuple(order[: order.index(failed.id) + 1])


def _would_have_run(test: TestId, cell: CellResult) -> bool:
    """Return whether a night went well enough that the test would have a result, had it been there."""
    if cell.status in ("pass", "known") and WHOLE_CELL not in cell.known:
        return True
    failures = failures_of(cell)
    return bool(cell.tests) and WHOLE_CELL not in failures and test.file not in failures
