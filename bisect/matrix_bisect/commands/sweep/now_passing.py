"""Finds the `[[known]]` entries and the open issues that tonight's passes make out of date."""

from __future__ import annotations

from collections.abc import Sequence

from matrix_bisect.config.matrix import Known, Matrix, matches_test
from matrix_bisect.model.probe import SAYS_NOTHING
from matrix_bisect.model.results import CellResult

from .tracker import Tracker


def now_passing(matrix: Matrix, results: Sequence[CellResult], tracker: Tracker) -> list[str]:
    """Return a line for each entry and each issue whose tests ran tonight, and passed."""
    lines = []
    for entry in matrix.known:
        covered = _covered_by(entry, matrix, results)
        ran = [result for result in covered if result.status not in SAYS_NOTHING]
        passing = [result.id for result in covered if _passes(entry, result)]
        # An entry that names no cells is needed for as long as any cell fails.
        if passing and (entry.cells or len(passing) == len(ran)):
            lines.append(f"[[known]] {entry.test or ''} ({entry.reason}) now passes in {', '.join(passing)}")
    return [*lines, *tracker.now_passing(_passed_and_never_failed(results))]


def _covered_by(entry: Known, matrix: Matrix, results: Sequence[CellResult]) -> list[CellResult]:
    cells = {cell.id: cell for cell in matrix.cells()}
    in_matrix = [result for result in results if result.id in cells]
    return [result for result in in_matrix if cells[result.id].is_selected(entry.cells, result.installed)]


def _passes(entry: Known, result: CellResult) -> bool:
    if not entry.test:
        return result.status == "pass"
    outcomes = {test.outcome for test in result.tests if matches_test(entry.test, test.id)}
    return outcomes - {"skipped"} == {"pass"}


def _passed_and_never_failed(results: Sequence[CellResult]) -> set[str]:
    passed: set[str] = set()
    failed: set[str] = set()
    for result in results:
        passed.update(test.id for test in result.tests if test.outcome == "pass")
        failed.update(test.id for test in result.tests if test.signature)
    return passed - failed
