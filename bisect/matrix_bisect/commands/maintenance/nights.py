"""`bisect history --cell` and `--test`: how a cell or a test did on each night, and what changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.commands.matrix.cells import matrix_name
from matrix_bisect.commands.sweep.changes import changes_between, hardware_change
from matrix_bisect.config.folders import default_matrix
from matrix_bisect.config.matrix import matches_test
from matrix_bisect.config.project import Request
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import CellResult, TableResult
from matrix_bisect.runtime.probes import open_matrix
from matrix_bisect.store.history import History, Night
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.units import count

_NIGHTS_LISTED = 30
_LONGEST_VALUE = 24


@dataclass(frozen=True)
class _Entry:
    night: Night
    cell: CellResult  # without its tests
    outcome: str  # of the test that was asked for, or else of the cell


def list_nights(request: Request, history: History) -> TableResult:
    """Return the recent nights of each chosen cell, and a note on when it last passed."""
    test = request.options.test
    name = _choose_matrix(request, history)
    rows = []
    notes = []
    for cell in _choose_cells(history, name, request.options.cell):
        entries = _read_nights(history, history.nights(name, cell), test)
        rows += _rows(entries)
        notes.append(_last_pass(entries, cell, test))
    return TableResult(kind="history", title=test or "Nights", rows=tuple(rows), notes=tuple(notes))


def _choose_matrix(request: Request, history: History) -> str:
    """Return the name of this project's matrix, or else of the one that ran last."""
    if request.options.matrix or default_matrix(request.cwd):
        return matrix_name(open_matrix(request))
    names = history.matrices()
    return names[0] if names else ""


def _choose_cells(history: History, name: str, asked: str | None) -> list[str]:
    """Return the stored cells that have every AXIS=VALUE that was asked for."""
    stored = list(dict.fromkeys(night.cell for night in history.nights(name)))
    values = set((asked or "").split(",")) - {""}
    chosen = [cell for cell in stored if values.issubset(cell.split(","))]
    if not chosen:
        raise UsageError(f"no night of {asked or 'any cell'} is stored{did_you_mean(asked or '', stored)}")
    return chosen


def _read_nights(history: History, nights: Sequence[Night], test: str | None) -> list[_Entry]:
    """Read the nights that are listed and one more. Go on as far as the last pass, however long ago that was."""
    entries = []
    has_passed = False
    for night in nights:
        outcome = _outcome_of(test, history.cell(night)) if test else night.status
        entries.append(_Entry(night, history.cell(night, tests=False), outcome))
        has_passed = has_passed or outcome == "pass"
        if has_passed and len(entries) > _NIGHTS_LISTED:
            break
    return entries


def _outcome_of(pattern: str, cell: CellResult) -> str:
    """Return how the tests that match a pattern did. They passed only if all of them did."""
    if not cell.tests:
        return cell.status
    outcomes = [test.outcome for test in cell.tests if matches_test(pattern, test.id)]
    if not outcomes:
        return "absent"
    for outcome in outcomes:
        if outcome != "pass":
            return outcome
    return "pass"


def _rows(entries: Sequence[_Entry]) -> list[dict[str, str]]:
    rows = []
    for at, entry in enumerate(entries[:_NIGHTS_LISTED]):
        changed = ""
        if at + 1 < len(entries):
            changed = _describe_changes(entries[at + 1].cell, entry.cell)
        night = entry.night
        rows.append(
            {"cell": night.cell, "time": night.time, "run": night.run, "outcome": entry.outcome, "changed": changed}
        )
    return rows


def _last_pass(entries: Sequence[_Entry], cell: str, test: str | None) -> str:
    """Return a sentence on when it last passed, and on what has changed since."""
    if test and not any(entry.outcome in ("pass", "skipped", *FAILURES) for entry in entries):
        return f"no test {test} has run in {cell}"
    subject = f"{test} in {cell}" if test else cell
    passes = [entry for entry in entries if entry.outcome == "pass"]
    if not passes:
        return f"{subject} has not passed on any of {count(len(entries), 'night')}"

    last = passes[0]
    sentence = f"{subject} last passed at {last.night.time}, in run {last.night.run}"
    if last is entries[0]:
        return sentence
    # A night on which nothing was installed has no pins to compare.
    installed = [entry for entry in entries if entry.cell.point.key]
    latest = installed[0] if installed else last
    changes = _describe_changes(last.cell, latest.cell) or "nothing that is recorded"
    return f"{sentence}; changed since: {changes}"


def _describe_changes(before: CellResult, after: CellResult) -> str:
    if not before.point.key:
        return ""
    parts = []
    if hardware := hardware_change(before.point, after.point):
        parts.append(hardware)
    for name, (old, new) in changes_between(before, after).items():
        parts.append(f"{name} {_short(old)} → {_short(new)}")
    return "; ".join(parts)


def _short(value: str | None) -> str:
    return (value or "absent")[:_LONGEST_VALUE]
