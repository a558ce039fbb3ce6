"""A cell tonight, beside its own past."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from matrix_bisect.commands.matrix.cells import failures_of
from matrix_bisect.failures.messages import tidy
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import FAILURES, SAYS_NOTHING, Point, Signature, TestResult
from matrix_bisect.model.results import CellResult, Sighting
from matrix_bisect.model.test_id import TestId
from matrix_bisect.store.history import History, Night
from matrix_bisect.support.files import file_digest

_NIGHTS_FOR_LOSSES = 3
Changed = dict[str, tuple[str | None, str | None]]


def changes_between(before: CellResult, after: CellResult) -> Changed:
    """Pins by name, `$NAME` for a variable, and the Python and the commit."""

    def facts(cell: CellResult) -> dict[str, str]:
        variables = {f"${name}": value for name, value in cell.point.env.items()}
        return {**pins_at(cell.point), **variables, "(python)": cell.point.python, "(commit)": cell.commit or ""}

    changed = moves(facts(before), facts(after))
    return changed if after.point.key else {key: pair for key, pair in changed.items() if key == "(commit)"}


def hardware_change(before: Point, after: Point) -> str:
    if before.hardware == after.hardware or not before.key or not after.key:
        return ""
    return f"{'; '.join(before.hardware) or 'no GPU'} became {'; '.join(after.hardware) or 'no GPU'}"


@dataclass
class Lane:
    history: History
    cell: CellResult
    nights: list[Night]  # on which it ran, newest first
    root: str
    wrapped: bool = False  # pytest is started by a script
    _loaded: dict[str, CellResult] = field(default_factory=dict)

    @property
    def ran(self) -> bool:
        return self.cell.status not in SAYS_NOTHING

    @cached_property
    def results(self) -> dict[str, TestResult]:
        return {test.id: test for test in self.cell.tests}

    @cached_property
    def failures(self) -> dict[str, Signature]:
        return failures_of(self.cell)

    def past(self, *, keep: bool = True) -> Iterator[tuple[Sighting, CellResult]]:
        for night in self.nights:
            cell = self._loaded.get(night.run) or self.history.cell(night)
            if keep:
                self._loaded[night.run] = cell
            yield Sighting(cell=cell.id, run=night.run, time=night.time, commit=cell.commit), cell

    def last_good(self, test: str, *, lost: bool = False) -> tuple[Sighting, CellResult] | None:
        """The last night on which the test passed, or was not there yet while all else went well."""
        for sighting, cell in self.past():
            own = [t.outcome for t in cell.tests if t.id == test or t.id.startswith(f"{test}::")] if test else []
            if "pass" in own or (not lost and not own and cell.status in ("pass", "known") and "" not in cell.known):
                return sighting, cell
            if (
                not lost
                and not own
                and cell.tests
                and "" not in failures_of(cell)
                and test.partition("::")[0] not in failures_of(cell)
            ):
                return sighting, cell
        return None

    @cached_property
    def _last_night(self) -> Lane | None:
        return next((Lane(self.history, cell, [], self.root) for _, cell in self.past()), None)

    def passed_last_night(self, test: str) -> bool:
        last = self._last_night
        return bool(last and (last.passed(test) if test else last.cell.status == "pass"))

    def passed(self, test: str) -> bool:
        """`test` may be a file that did not import, or "" for the cell as a whole."""
        if not test:
            return self.ran and self.cell.complete and "" not in self.failures
        if test in self.results:
            return self.results[test].outcome == "pass"
        if not re.search(r"::|/|\.py$", test):  # unittest's, which names only the tests that fail
            return self.passed("")
        return "::" not in test and any(t.outcome == "pass" and t.id.startswith(f"{test}::") for t in self.cell.tests)

    @cached_property
    def losses(self) -> dict[str, Signature]:
        """Tests that passed lately, and tonight skip or are not collected though their source is there."""
        lost: dict[str, Signature] = {}
        failed: set[str] = set()
        earlier = (cell for _, cell in self.past(keep=False) if cell.tests)
        for _, cell in zip(range(_NIGHTS_FOR_LOSSES if self.ran else 0), earlier, strict=False):
            passed = [test.id for test in cell.tests if test.outcome == "pass"]
            silent = [id for id in passed if id not in self.results or self.results[id].outcome == "skipped"]
            failed.update(test.id for test in cell.tests if test.outcome in FAILURES)
            silent = [id for id in silent if id not in failed]  # it was failing when it stopped, and is no news
            variants = Counter(id.partition("[")[0] for id in passed if silent)
            for id in silent:
                function = id.partition("[")[0]
                renamed = id not in self.results and self._variants[function] >= variants[function]
                if not renamed and id not in lost and (found := self.loss(id, cell.sources)):
                    lost[id] = found
        return lost

    def loss(self, test: str, sources: dict[str, str]) -> Signature | None:
        """`sources` are the digests of the test files when it last passed."""
        file = test.partition("::")[0]
        result = self.results.get(test) or self.results.get(file)
        if result:
            why = tidy(re.sub(r"^Skipped: ", "", result.detail))
            return (
                Signature("lost", f"skipped: {why}", TestId(test), "skipped", why)
                if result.outcome == "skipped"
                else None
            )
        # Where pytest fell over, an absent test is part of that failure.
        whole = self.failures.get("")
        broken = any(id == "." or test.startswith(f"{id}/") for id in self.failures if id)
        broken |= self.wrapped and bool(self.failures.keys() - {""})  # a script may stop at the first failure
        if (whole and whole.kind not in ("empty", "must-run")) or broken or not self.cell.complete:
            return None
        gone = not self.source_is_there(test, sources.get(file))
        return None if gone else Signature("lost", "no longer collected", TestId(test), "absent", "no longer collected")

    def has_dropped(self, test: str) -> bool:
        """Whether the test was taken out of the suite, as far as tonight can tell."""
        return self.passed("") and bool(test) and test not in self.results and not self.source_is_there(test)

    def source_is_there(self, test: str, digest_then: str | None = None) -> bool:
        file, function = test.partition("::")[0], test.partition("[")[0]
        path = Path(self.root, file)
        if "{" in self.root or (digest_then and digest_then == self._digest(file)):
            return True
        if not os.path.isfile(path) or function in self._functions:  # deleted, or a parameter was edited away
            return False
        names = function.split("::")[1:]
        text = path.read_text(errors="replace")
        return all(re.search(rf"(def|class)\s+{re.escape(name)}\b", text) for name in names)

    def _digest(self, file: str) -> str | None:
        path = Path(self.root, file)
        return self.cell.sources.get(file) or (file_digest(path)[:12] if os.path.isfile(path) else None)

    @cached_property
    def _functions(self) -> set[str]:
        return {id.partition("[")[0] for id in self.results}

    @cached_property
    def _variants(self) -> Counter[str]:
        """How many of each function ran. Their ids may hold a version or a date, and so change."""
        return Counter(test.id.partition("[")[0] for test in self.cell.tests if test.outcome != "skipped")

    def order_before(self, test: str) -> tuple[str, ...]:
        """What its worker ran, up to and including it."""
        result = self.results.get(test)
        order = [t.id for t in self.cell.tests if result and result.worker and t.worker == result.worker]
        return tuple(order[: order.index(TestId(test)) + 1]) if order and result and result.outcome in FAILURES else ()
