"""`bisect lock`: a lock for each cell."""

from __future__ import annotations

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.resolving.locks import lock_inputs, make_lock, read_lock
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.model.events import Event
from matrix_bisect.model.results import TableResult
from matrix_bisect.runtime.probes import cell_recipe, open_matrix
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.files import write_atomically

from .command import select_cells

_EXIT = {"stale": 1, "missing": 1, "conflict": 1, "unbuildable": 1, "infra": 3}


def lock(session: Session) -> TableResult:
    matrix, resolver, rows = open_matrix(session.request), Resolver(), []
    for cell in select_cells(matrix, session.options)[0]:
        status, detail = (
            _check(session, matrix, cell) if session.options.check else _write(session, matrix, cell, resolver)
        )
        session.emit(Event("done", detail, cell.id, status=status))
        rows.append({"cell": cell.id, "status": status, "detail": detail})
    statuses = {_EXIT.get(row["status"], 0) for row in rows}
    return TableResult(kind="lock", title="Locks", rows=tuple(rows), status=1 if 1 in statuses else max(statuses))


def _check(session: Session, matrix: Matrix, cell: Cell) -> tuple[str, str]:
    """Needs no index."""
    path, recipe = matrix.lock_path(cell), matrix.recipe(cell)
    found = read_lock(path, {})
    if found is None:
        lack = recipe.wanted.ties and session.scheduler.executor.lack(recipe)
        return ("unavailable", lack) if lack else ("missing", "run `bisect lock`")
    if found.inputs != lock_inputs(recipe):
        return "stale", "the cell has changed since it was locked; run `bisect lock`"
    if broken := found.contradicts(recipe.wanted):
        return "stale", f"it does not meet {broken}; run `bisect lock`"
    return "fresh", path.name


def _write(session: Session, matrix: Matrix, cell: Cell, resolver: Resolver) -> tuple[str, str]:
    path = matrix.lock_path(cell)
    earlier = None if session.options.upgrade else read_lock(path, {})
    try:
        recipe, keep = cell_recipe(session, matrix, cell), earlier.pins if earlier else {}
        made, tool = make_lock(recipe, matrix.recipe(cell), keep, resolver, session.scheduler.job())
    except SetupFailed as failure:
        return failure.kind, failure.reason
    write_atomically(path, made.text(cell.id))
    return "unchanged" if made == earlier else "locked", f"{path.name}, by {tool}"
