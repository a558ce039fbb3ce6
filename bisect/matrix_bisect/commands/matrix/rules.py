"""Says which cells of a matrix fail, and claims no more than the cells that ran can show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.config.matrix import MAX_CELLS, Matrix
from matrix_bisect.failures.comparison import same_cause
from matrix_bisect.model.results import CELL_FAILURES, CellResult, Rule
from matrix_bisect.model.signature import Signature
from matrix_bisect.search.rules import fitting_rules
from matrix_bisect.support.units import count

from .cells import deeper_command, distance, failures_of

_MOST_FAILURES = 6  # that get a rule of their own
_MOST_LISTED = 4  # of the rules that fit equally


@dataclass
class _Failure:
    signature: Signature
    cells: dict[str, CellResult]


def find_rules(matrix: Matrix, cells: Sequence[CellResult]) -> tuple[Rule, ...]:
    """Return a rule for all the failing cells, and one for each failure if there are several."""
    ran = [cell for cell in cells if cell.status in (*CELL_FAILURES, "pass")]
    passing = [cell for cell in ran if cell.status == "pass"]
    if len(passing) == len(ran):  # known failures get a rule only where there is no other failure
        ran += [cell for cell in cells if cell.status == "known"]
    failing = [cell for cell in ran if cell.status != "pass"]
    if not failing or not passing:
        return ()
    complete = _every_cell_ran(matrix, cells)

    def rule(some: Sequence[CellResult], signature: Signature | None = None) -> Rule:
        return Rule(
            text=_describe(some, ran, complete=complete),
            cells=tuple(cell.id for cell in some),
            signature=signature.text if signature else "",
            deeper=_search_command(matrix, passing, some, signature),
        )

    rules = [rule(failing)]
    failures = _distinct_failures(failing)
    if len(failures) > 1:
        rules += [rule(list(failure.cells.values()), failure.signature) for failure in failures[:_MOST_FAILURES]]
    return tuple(rules)


def _every_cell_ran(matrix: Matrix, cells: Sequence[CellResult]) -> bool:
    """Return False if --pairwise, --only, missing hardware or anything else kept a cell from giving a result."""
    if math.prod(len(axis.values) for axis in matrix.axes) > MAX_CELLS:
        return False
    ran = {cell.id for cell in cells if cell.status in (*CELL_FAILURES, "pass", "known")}
    return all(cell.id in ran for cell in matrix.cells())


def _distinct_failures(failing: Sequence[CellResult]) -> list[_Failure]:
    failures: list[_Failure] = []
    for cell in failing:
        for found in list(failures_of(cell).values())[:20]:
            same = next((failure for failure in failures[:50] if same_cause(failure.signature, found)), None)
            if same:
                same.cells[cell.id] = cell
            else:
                failures.append(_Failure(found, {cell.id: cell}))
    return failures


def _describe(failing: Sequence[CellResult], ran: Sequence[CellResult], *, complete: bool) -> str:
    """Return the words that follow "The matrix"."""
    ids = {cell.id for cell in failing}
    rules = fitting_rules([cell.values for cell in failing], [cell.values for cell in ran if cell.id not in ids])
    if not rules:
        return f"fails in {count(len(failing), 'cell')}, and no short rule fits"
    if complete:
        return f"fails if and only if {rules[0]}"
    if len(rules) == 1:
        return f"fails where {rules[0]}, among the {len(ran)} cells that ran"
    seen = f"fails in {len(failing)} of the {len(ran)} cells that ran, which cannot tell several rules apart"
    if len(rules) > _MOST_LISTED:
        return seen  # to list only some would point at their axes
    return f"{seen}: {'; '.join(rules)}"


def _search_command(
    matrix: Matrix, passing: Sequence[CellResult], failing: Sequence[CellResult], signature: Signature | None
) -> str:
    """Return the command that searches between the nearest pair of a passing and a failing cell."""
    pairs = [(good, bad) for bad in failing[:30] for good in passing[:2000]]
    good, bad = min(pairs, key=lambda pair: distance(pair[0].values, pair[1].values, matrix))
    failures, test = failures_of(bad), None
    if signature and len(failures) > 1:
        test = next((test for test, found in failures.items() if same_cause(found, signature)), None)
    return deeper_command(matrix, good.id, bad.id, test)
