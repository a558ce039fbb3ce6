"""A cell tonight, beside its own past."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from matrix_bisect.model.probe import FAILURES, SAYS_NOTHING, Point, Signature, TestResult
from matrix_bisect.model.results import CellResult, Sighting
from matrix_bisect.results.messages import normalise
from matrix_bisect.spaces.pins import moves, pins_at
from matrix_bisect.store.history import History, Night
from matrix_bisect.support.files import file_digest

from .cells import failures_of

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

    def passed(self, test: str) -> bool:
        """`test` may be a file that did not import, or "" for the cell as a whole."""
        if not test:
            return self.ran and self.cell.complete and "" not in self.failures
        if test in self.results:
            return self.results[test].outcome == "pass"
        return "::" not in test and any(t.outcome == "pass" and t.id.startswith(f"{test}::") for t in self.cell.tests)

    @cached_property
    def losses(self) -> dict[str, Signature]:
        """Tests that passed lately, and tonight skip or are not collected though their source is there."""
        lost: dict[str, Signature] = {}
        earlier = (cell for _, cell in self.past(keep=False) if cell.tests)
        for _, cell in zip(range(_NIGHTS_FOR_LOSSES if self.ran else 0), earlier, strict=False):
            for test in cell.tests:
                now = self.results.get(test.id)
                silent = test.outcome == "pass" and (now is None or now.outcome == "skipped")
                if silent and test.id not in lost and (found := self.loss(test.id, cell.sources)):
                    lost[test.id] = found
        return lost

    def loss(self, test: str, sources: dict[str, str]) -> Signature | None:
        """`sources` are the digests of the test files when it last passed."""
        file = test.partition("::")[0]
        result = self.results.get(test) or self.results.get(file)
        if result:
            why = normalise(re.sub(r"^Skipped: ", "", result.detail))
            return Signature("lost", f"skipped: {why}", test, "skipped", why) if result.outcome == "skipped" else None
        # Where pytest fell over, an absent test is part of that failure.
        whole = self.failures.get("")
        broken = any("::" not in id for id in self.failures if id)
        if (whole and whole.kind not in ("empty", "must-run")) or broken or not self.cell.complete:
            return None
        gone = not self.source_is_there(test, sources.get(file))
        return None if gone else Signature("lost", "no longer collected", test, "absent", "no longer collected")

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

    def order_before(self, test: str) -> tuple[str, ...]:
        """What its worker ran, up to and including it."""
        result = self.results.get(test)
        order = [t.id for t in self.cell.tests if result and result.worker and t.worker == result.worker]
        return tuple(order[: order.index(test) + 1]) if order and result and result.outcome in FAILURES else ()
