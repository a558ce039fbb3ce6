"""
The matrix as nox sessions. In a noxfile:

    from matrix_bisect.nox import add_sessions
    add_sessions()
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import nox

from . import api
from .cli import main
from .cli.commands import present, request_from
from .cli.parser import parse
from .commands.matrix.command import MatrixRun, select_cells
from .config.matrix import Cell
from .config.project import Request
from .model.results import CELL_FAILURES
from .report.live import LiveDisplay
from .report.outputs import check_outputs
from .runtime.probes import open_matrix
from .runtime.session import Session
from .support.errors import BisectError

__all__ = ["add_sessions"]
_GRID = "matrix-grid"


class _Sessions:
    """The cells share one run, which the grid's session concludes."""

    def __init__(self, file: str | None, arguments: Sequence[str]) -> None:
        self.file, self.arguments = file, arguments
        self.progress = LiveDisplay()

    @cached_property
    def request(self) -> Request:
        parsed = parse(["matrix", *self.arguments])
        assert parsed
        return request_from(replace(parsed, values={**({"matrix": self.file} if self.file else {}), **parsed.values}))

    def cells(self) -> list[Cell]:
        return select_cells(open_matrix(self.request), self.request.options)[0]

    @cached_property
    def run(self) -> MatrixRun:
        check_outputs(self.request.options)
        session = Session(self.request, self.progress)
        atexit.register(session.close)
        return MatrixRun(session, open_matrix(self.request))

    def cell(self, session: nox.Session, id: str) -> None:
        run, whole = self.run, "matrix" in sys.argv and not {"-k", "--keywords"} & set(sys.argv)
        session.notify(_GRID)
        at = [cell.id for cell in run.cells].index(id)
        if id not in run.results and not run.session.options.list:
            # With several slots, the first session runs all the cells, and the others report theirs.
            together = whole and run.session.scheduler.executor.slots > 1
            try:
                with self.progress:
                    run.run(
                        run.cells[at:] if together else [run.cells[at]],
                        run.cells[at + 1 :][:50] if whole and not together else (),
                    )
            except KeyboardInterrupt:
                run.session.close()
                raise
        result = run.results.get(id)
        if result is None or result.status == "unavailable":
            session.skip(result.reason if result else "only listed")
        if result.status in (*CELL_FAILURES, "infra"):
            session.error(f"{result.status}: {result.reason}")

    def grid(self, session: nox.Session) -> None:
        run = self.run
        result = api.deliver(run.session, run.session.stamp(run.conclude()))
        run.session.close()
        if present(result, run.session.options):
            session.error(result.summary or "no cell ran")


def add_sessions(file: str | os.PathLike[str] | None = None) -> None:
    """Define `matrix`, with a session for each cell, and `sweep`. Options follow `--`, as for `bisect`."""
    path = None if file is None else os.path.abspath(file)
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    sessions = _Sessions(path, sys.argv[cut + 1 :])
    # The cells must be known now, when the arguments may well be meant for another session.
    try:
        ids, problem = [cell.id for cell in sessions.cells()], ""
    except (BisectError, SystemExit) as error:
        ids, problem = [], str(error)

    def matrix(session: nox.Session, cell: str = "") -> None:
        """Run one cell of the matrix."""
        try:
            session.error(problem) if problem else sessions.cell(session, cell)
        except BisectError as error:
            session.error(str(error))

    def grid(session: nox.Session) -> None:
        """Show the cells that ran. `matrix` queues this."""
        sessions.grid(session)

    def sweep(session: nox.Session) -> None:
        """Run the matrix, compare it with history, and bisect what is new."""
        parsed = parse(["sweep", *session.posargs]) if path else None
        if status := main(
            ["sweep", *([path] if path and parsed and "matrix" not in parsed.values else []), *session.posargs]
        ):
            session.error(f"bisect sweep exited with {status}")

    cells = nox.parametrize("cell", [nox.param(id, id=id) for id in ids])(matrix) if ids else matrix
    nox.session(name="matrix", venv_backend="none")(cells)
    nox.session(name=_GRID, venv_backend="none", default=False)(grid)
    nox.session(name="sweep", venv_backend="none", default=False)(sweep)
