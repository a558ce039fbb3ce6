"""Says which cells of a matrix fail, and claims no more than the cells that ran can show."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.config.matrix import MAX_CELLS, Matrix
from matrix_bisect.failures.comparison import same_cause
from matrix_bisect.model.results import CELL_FAILURES, CellResult, Rule
from matrix_bisect.model.signature import Signature
from matrix_bisect.search.rules import fitting_rules
from matrix_bisect.store.history import History
from matrix_bisect.support.serial import from_data
from matrix_bisect.support.units import count

from .cells import Distance, distance, matrix_name
from .command_lines import search_command
from .outcomes import failures_of

_MOST_FAILURES = 6  # that get a rule of their own
_MOST_LISTED = 4  # of the rules that fit equally

# Failures and cells are compared in pairs. These bounds keep that quick in a huge matrix.
_MOST_FAILURES_OF_A_CELL = 20
_MOST_FAILURES_COMPARED = 50
_MOST_FAILING_CELLS_COMPARED = 30
_MOST_PASSING_CELLS_COMPARED = 2000


@dataclass
class _Failure:
    signature: Signature
    cells: dict[str, CellResult]  # those that show it, by id


def find_rules(matrix: Matrix, cells: Sequence[CellResult]) -> tuple[Rule, ...]:
    """Return a rule for all the failing cells, and one for each failure if there are several."""
    passing = [cell for cell in cells if cell.status == "pass"]
    failing = [cell for cell in cells if cell.status in CELL_FAILURES]
    if not failing:  # known failures get a rule only where there is no other failure
        failing = [cell for cell in cells if cell.status == "known"]
    if not failing or not passing:
        return ()
    compared = {cell.id for cell in (*passing, *failing)}
    ran = [cell for cell in cells if cell.id in compared]
    complete = _every_cell_ran(matrix, cells)

    def rule(showing: Sequence[CellResult], signature: Signature | None = None) -> Rule:
        return Rule(
            text=_describe(showing, ran, complete=complete),
            cells=tuple(cell.id for cell in showing),
            signature=signature.text if signature else "",
            deeper=_search_between_nearest(matrix, passing, showing, signature),
        )

    rules = [rule(failing)]
    failures = _distinct_failures(failing)
    if len(failures) > 1:
        for failure in failures[:_MOST_FAILURES]:
            rules.append(rule(list(failure.cells.values()), failure.signature))
    return tuple(rules)


def last_rules_about(cell: str, matrix: Matrix, history: History) -> tuple[Rule, ...]:
    """Return the rules of the run in which a cell last ran, if it failed there."""
    nights = history.nights(matrix_name(matrix), cell, limit=1)
    stored = history.result(nights[0].run, tests=False) if nights else None
    rules = tuple(from_data(rule, Rule) for rule in (stored or {}).get("rules", ()))
    return rules if any(cell in rule.cells for rule in rules) else ()


def _every_cell_ran(matrix: Matrix, cells: Sequence[CellResult]) -> bool:
    """Return False if --pairwise, --only, missing hardware or anything else kept a cell from giving a result."""
    if math.prod(len(axis.values) for axis in matrix.axes) > MAX_CELLS:
        return False
    ran = {cell.id for cell in cells if cell.status in (*CELL_FAILURES, "pass", "known")}
    return all(cell.id in ran for cell in matrix.cells())


def _distinct_failures(failing: Sequence[CellResult]) -> list[_Failure]:
    failures: list[_Failure] = []
    for cell in failing:
        for signature in itertools.islice(failures_of(cell).values(), _MOST_FAILURES_OF_A_CELL):
            for failure in failures[:_MOST_FAILURES_COMPARED]:
                if same_cause(failure.signature, signature):
                    failure.cells[cell.id] = cell
                    break
            else:
                failures.append(_Failure(signature, {cell.id: cell}))
    return failures


def _describe(failing: Sequence[CellResult], ran: Sequence[CellResult], *, complete: bool) -> str:
    """Return the words that follow "The matrix"."""
    failing_ids = {cell.id for cell in failing}
    others = [cell for cell in ran if cell.id not in failing_ids]
    rules = fitting_rules([cell.values for cell in failing], [cell.values for cell in others])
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


def _search_between_nearest(
    matrix: Matrix, passing: Sequence[CellResult], failing: Sequence[CellResult], signature: Signature | None
) -> str:
    """Return the command that searches between the nearest pair of a passing and a failing cell."""

    def distance_within(pair: tuple[CellResult, CellResult]) -> Distance:
        bad, good = pair
        return distance(good.values, bad.values, matrix)

    pairs = itertools.product(failing[:_MOST_FAILING_CELLS_COMPARED], passing[:_MOST_PASSING_CELLS_COMPARED])
    bad, good = min(pairs, key=distance_within)
    test = _test_to_name(bad, signature) if signature else None
    return search_command(matrix, good.id, bad.id, test)


def _test_to_name(cell: CellResult, signature: Signature) -> str | None:
    """Return a test that shows this failure, if the cell has other failures that a search could follow instead."""
    failures = failures_of(cell)
    if len(failures) > 1:
        for test, found in failures.items():
            if same_cause(found, signature):
                return test
    return None
