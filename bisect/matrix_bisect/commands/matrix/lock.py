"""`bisect lock`: write a lock for each cell, or check the locks that are there."""

from __future__ import annotations

from dataclasses import dataclass

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.resolving.locks import lock_inputs, make_lock, read_lock
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.model.events import Event
from matrix_bisect.model.results import TableResult
from matrix_bisect.runtime.probes import cell_recipe, open_matrix
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.files import write_atomically

from .cells import select_cells

_FAILING = frozenset({"stale", "missing", "conflict", "unbuildable"})


@dataclass(frozen=True)
class _LockState:
    status: str
    detail: str


def lock(session: Session) -> TableResult:
    """Write the lock of each chosen cell. Under --check, only say whether it is fresh."""
    matrix = open_matrix(session.request)
    cells, _ = select_cells(matrix, session.options)
    resolver = Resolver()
    rows = []
    for cell in cells:
        state = _check_or_write(session, matrix, cell, resolver)
        session.emit(Event("done", state.detail, cell.id, status=state.status))
        rows.append({"cell": cell.id, "status": state.status, "detail": state.detail})
    statuses = {row["status"] for row in rows}
    return TableResult(kind="lock", title="Locks", rows=tuple(rows), status=_exit_status(statuses))


def _exit_status(statuses: set[str]) -> int:
    if statuses & _FAILING:
        return 1
    if "infra" in statuses:
        return 3
    return 0


def _check_or_write(session: Session, matrix: Matrix, cell: Cell, resolver: Resolver) -> _LockState:
    if session.options.check:
        return _check(session, matrix, cell)
    return _write(session, matrix, cell, resolver)


def _check(session: Session, matrix: Matrix, cell: Cell) -> _LockState:
    """Hold a lock against its cell. This needs no index."""
    path = matrix.lock_path(cell)
    recipe = matrix.recipe(cell)
    found = read_lock(path, {})
    if found is None:
        # A cell with an index of its own may be impossible to lock on this machine.
        if recipe.wanted.ties and (lack := session.scheduler.executor.lack(recipe)):
            return _LockState("unavailable", lack)
        return _LockState("missing", "run `bisect lock`")
    if found.inputs != lock_inputs(recipe):
        return _LockState("stale", "the cell has changed since it was locked; run `bisect lock`")
    if unmet := found.contradicts(recipe.wanted):
        return _LockState("stale", f"it does not meet {unmet}; run `bisect lock`")
    return _LockState("fresh", path.name)


def _write(session: Session, matrix: Matrix, cell: Cell, resolver: Resolver) -> _LockState:
    """Write a cell's lock. It keeps the pins of the earlier one where it can, except under --upgrade."""
    path = matrix.lock_path(cell)
    earlier = None if session.options.upgrade else read_lock(path, {})
    pins_to_keep = earlier.pins if earlier else {}
    try:
        recipe = cell_recipe(session, matrix, cell)
        made, tool = make_lock(recipe, matrix.recipe(cell), pins_to_keep, resolver, session.scheduler.job())
    except SetupFailed as failure:
        return _LockState(failure.kind, failure.reason)
    write_atomically(path, made.text(cell.id))
    status = "unchanged" if made == earlier else "locked"
    return _LockState(status, f"{path.name}, by {tool}")
