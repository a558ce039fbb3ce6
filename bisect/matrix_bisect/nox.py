"""
The matrix as nox sessions. In a noxfile:

    from matrix_bisect.nox import add_sessions
    add_sessions()
"""

from __future__ import annotations

import atexit
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import nox

from . import api
from .cli import main
from .cli.answers import present
from .cli.commands import request_from
from .cli.parser import parse_command, split_at_dashes
from .commands.matrix.cells import select_cells
from .commands.matrix.matrix_run import MatrixRun
from .config.project import Request
from .model.events import Event
from .model.results import CELL_FAILURES
from .report.live import LiveDisplay
from .report.outputs import check_outputs
from .runtime.probes import open_matrix
from .runtime.session import Session
from .support.errors import BisectError

__all__ = ["add_sessions"]

_GRID = "matrix-grid"
_CELLS_PREPARED_AHEAD = 50
_LIBRARIES_THAT_LOG = ("urllib3", "git", "filelock", "charset_normalizer", "asyncio")


def add_sessions(file: str | os.PathLike[str] | None = None) -> None:
    """Define `matrix`, with a session for each cell, and `sweep`. Options follow `--`, as for `bisect`."""
    path = None if file is None else os.path.abspath(file)
    _, arguments = split_at_dashes(sys.argv)
    for library in _LIBRARIES_THAT_LOG:  # nox turns on the debug messages of every logger
        logging.getLogger(library).setLevel(logging.WARNING)
    _add_matrix(_NoxMatrix(path, arguments))
    _add_sweep(path)


def _add_matrix(shared: _NoxMatrix) -> None:
    # The cells must be known now, when the arguments may well be meant for another session.
    # So a problem is kept, and reported only if `matrix` is run.
    ids = []
    problem = ""
    try:
        ids = shared.cell_ids()
    except (BisectError, SystemExit) as error:
        problem = str(error)

    # nox shows these docstrings in its list of sessions.
    def matrix(session: nox.Session, cell: str = "") -> None:
        """Run one cell of the matrix."""
        if problem:
            session.error(problem)
        try:
            shared.run_cell(session, cell)
        except BisectError as error:
            session.error(str(error))

    def grid(session: nox.Session) -> None:
        """Show the cells that ran. `matrix` queues this."""
        shared.conclude(session)

    if ids:
        for_each_cell = nox.parametrize("cell", [nox.param(id, id=id) for id in ids])
        matrix = for_each_cell(matrix)
    nox.session(name="matrix", venv_backend="none")(matrix)
    nox.session(name=_GRID, venv_backend="none", default=False)(grid)


def _add_sweep(path: str | None) -> None:
    def sweep(session: nox.Session) -> None:
        """Run the matrix, compare it with history, and bisect what is new."""
        arguments = list(session.posargs)
        # A matrix file that is named after `--` wins over that of the noxfile.
        if path and "matrix" not in parse_command("sweep", arguments).values:
            arguments.insert(0, path)
        status = main(["sweep", *arguments])
        if status:
            session.error(f"bisect sweep exited with {status}")

    nox.session(name="sweep", venv_backend="none", default=False)(sweep)


class _NoxMatrix:
    """One run of the matrix, which the nox sessions of all its cells share. The grid's session concludes it."""

    def __init__(self, file: str | None, arguments: Sequence[str]) -> None:
        self._file = file
        self._arguments = arguments
        self._progress = LiveDisplay()
        self._runs_several = False  # cells, in one nox session

    def _show(self, event: Event) -> None:
        """Show an event, unless nox says it better. How a probe ended is not yet how its cell did: it may be known."""
        if event.kind == "done" and event.status != "pass":
            event = replace(event, status="")
        if event.kind != "progress" or self._runs_several:
            self._progress(event)

    @cached_property
    def _request(self) -> Request:
        parsed = parse_command("matrix", self._arguments)
        if self._file and "matrix" not in parsed.values:
            parsed = replace(parsed, values={**parsed.values, "matrix": self._file})
        return request_from(parsed)

    @cached_property
    def _run(self) -> MatrixRun:
        """The run. It starts with the first cell, so that listing the sessions stores nothing."""
        check_outputs(self._request.options)
        session = Session(self._request, self._show)
        atexit.register(session.close)
        return MatrixRun(session, open_matrix(self._request))

    def cell_ids(self) -> list[str]:
        """Return the ids of the cells that the options select."""
        cells, _ = select_cells(open_matrix(self._request), self._request.options)
        return [cell.id for cell in cells]

    def run_cell(self, nox_session: nox.Session, id: str) -> None:
        """Run a cell unless it has run already, and end the nox session as the cell ended."""
        run = self._run
        nox_session.notify(_GRID)
        if id not in run.results and not run.session.options.list:
            try:
                self._run_from(id)
            except KeyboardInterrupt:
                run.session.close()
                raise

        result = run.results.get(id)
        if result is None:
            nox_session.skip("only listed")
        if result.status == "unavailable":
            nox_session.skip(result.reason)
        if result.status == "known":
            nox_session.log(f"known failure: {result.reason}")
        if result.status in (*CELL_FAILURES, "infra"):
            nox_session.error(f"{result.status}: {result.reason}")

    def _run_from(self, id: str) -> None:
        """Run this cell. If nox is going to ask for all the others too, get ahead with them."""
        run = self._run
        at = [cell.id for cell in run.cells].index(id)
        cell, *later = run.cells[at:]
        with self._progress:
            if not _runs_every_cell():
                run.run([cell])
            elif run.session.scheduler.executor.slots > 1:
                # With several slots, the first nox session runs all the cells, and the others report theirs.
                self._runs_several = bool(later)
                run.run([cell, *later])
            else:
                run.run([cell], later[:_CELLS_PREPARED_AHEAD])

    def conclude(self, nox_session: nox.Session) -> None:
        """Finish the run, write its outputs and show the grid."""
        session = self._run.session
        result = api.deliver(session, session.stamp(self._run.conclude()))
        session.close()
        if present(result, session.options):
            nox_session.error(result.summary or "no cell ran")


def _runs_every_cell() -> bool:
    """Return whether nox was asked for the whole `matrix` session, and not for some of its cells."""
    has_keywords = "-k" in sys.argv or "--keywords" in sys.argv
    return "matrix" in sys.argv and not has_keywords
