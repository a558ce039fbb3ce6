"""`bisect matrix`, and each session of `nox -s matrix`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.options import Options
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import Outcome, Probe, Shard
from matrix_bisect.model.results import CellResult, MatrixResult
from matrix_bisect.runtime.probes import cell_probe, open_matrix
from matrix_bisect.runtime.scheduler import Pending
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.pairwise import covering
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text
from matrix_bisect.support.units import count

from .bundles import write_matrix_bundle
from .cells import cell_result, matrix_name
from .rules import find_rules


def matrix(session: Session) -> MatrixResult:
    run = MatrixRun(session, open_matrix(session.request))
    session.so_far = run.result
    if not session.options.list:
        run.run(run.cells)
    return run.conclude()


def select_cells(matrix: Matrix, options: Options) -> tuple[list[Cell], list[str]]:
    """The cells to run, and the ids of those that --pairwise leaves out."""
    cells = matrix.cells(options.only)
    if not cells:
        raise UsageError(f"{matrix.file} excludes every cell that was asked for")
    chosen = set(covering([cell.names for cell in cells])) if options.pairwise else set(range(len(cells)))
    return [c for at, c in enumerate(cells) if at in chosen], [c.id for at, c in enumerate(cells) if at not in chosen]


def stored_durations(history: History, name: str, cell: str) -> dict[str, float]:
    for night in history.nights(name, cell, limit=10):
        if tests := history.cell(night).tests:
            return {test.id: test.seconds for test in tests if test.outcome != "not-run"}
    return {}


def _job_url() -> tuple[str, ...]:
    names = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")
    github = all(map(os.environ.get, names)) and "{}/{}/actions/runs/{}".format(*map(os.environ.get, names))
    url = os.environ.get("CI_JOB_URL") or github or os.environ.get("BUILD_URL")
    return (url,) if url else ()


class MatrixRun:
    def __init__(self, session: Session, matrix: Matrix) -> None:
        self.session, self.matrix = session, matrix
        self.cells, self.left_out = select_cells(matrix, session.options)
        self.name = matrix_name(matrix)
        self.results: dict[str, CellResult] = {}
        self.step = session.scheduler.step("cells")
        shard = session.options.shard
        found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", shard or "")
        if shard and not (found and 1 <= int(found[1]) <= int(found[2])):
            raise UsageError(f"--shard {shard}: write K/N, with K from 1 to N")
        self.shard = Shard(int(found[1]), int(found[2])) if found else None

    @cached_property
    def _commit(self) -> tuple[str | None, bool]:
        """Of the repository that holds the tests, and whether its files differ from it."""
        root = self.matrix.source_folder
        repository = Repository.around(root) if root.is_dir() else None
        if not repository or not repository.ask("ls-tree", "HEAD", "--", f"{root.resolve()}/"):
            return None, False
        return repository.find("HEAD"), bool(repository.ask("status", "--porcelain", "--untracked-files=no"))

    def _durations(self, cell: Cell) -> dict[str, float]:
        """Every shard must see the same ones, so no shard's own results are ever stored as a night."""
        if not (file := self.session.options.durations):
            return stored_durations(self.session.history, self.name, cell.id)
        try:
            return {str(test): float(time) for test, time in json.loads(read_text(Path(file))).get(cell.id, {}).items()}
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise UsageError(f"{file} is not a file of durations, as `bisect export --durations` writes") from None

    def _probe(self, cell: Cell) -> tuple[Probe, str | None]:
        probe, note = cell_probe(self.session, self.matrix, cell)
        return replace(probe, shard=self.shard and replace(self.shard, seconds=self._durations(cell))), note

    def run(self, cells: Sequence[Cell], then: Sequence[Cell] = ()) -> None:
        """One bad cell never stops the rest. `then` are those that a later call will probably ask for."""
        session = self.session
        commit, dirty = self._commit
        planned = [(cell, *self._probe(cell)) for cell in (*cells, *then)]
        lacking = {
            cell.id: lack for cell, probe, _ in planned if (lack := session.scheduler.executor.lack(probe.recipe))
        }
        runnable = [(cell, probe) for cell, probe, _ in planned if cell.id not in lacking]
        notes = {cell.id: (note,) for cell, _, note in planned if note and cell.id not in lacking}

        def record(cell: Cell, outcome: Outcome) -> None:
            result = cell_result(self.matrix, cell, outcome, sharded=bool(self.shard))
            result = replace(
                result, notes=(*notes.get(cell.id, ()), *result.notes), job_urls=_job_url(), commit=commit, dirty=dirty
            )
            self.results[cell.id] = result
            for note in result.notes:
                session.note(note)
            if not self.shard:
                session.history.add_cell(self.name, session.id, session.started, result)

        for cell in cells:
            if cell.id in lacking:
                record(cell, Outcome("unavailable", lacking[cell.id]))
        pending: dict[Pending, Cell] = {}
        asked = {cell.id for cell in cells}
        for at, (cell, probe) in enumerate(runnable):
            if cell.id in asked:
                ahead = (
                    [probe for _, probe in runnable[at + 1 : at + 2]] if session.scheduler.executor.slots == 1 else []
                )
                pending[session.scheduler.submit(probe, cell.id, self.step, ahead=ahead)] = cell
        while pending:
            taken = [result.seconds for result in self.results.values() if result.seconds]
            left = sum(taken) / len(taken) * len(pending) / session.scheduler.executor.slots if taken else None
            session.emit(Event("progress", f"{count(len(pending), 'cell')} left", seconds=left))
            for done in session.scheduler.wait(pending):
                record(pending.pop(done), done.future.result().outcome)

    def result(self) -> MatrixResult:
        listed = self.session.options.list
        if listed:
            cells = tuple(CellResult(id=cell.id, status="listed", values=cell.names) for cell in self.cells)
        else:
            cells = tuple(self.results[cell.id] for cell in self.cells if cell.id in self.results)
        return MatrixResult(
            file=str(self.matrix.file), cells=cells, rules=() if self.shard else find_rules(self.matrix, cells),
            left_out=tuple(self.left_out), shard=self.session.options.shard, listed=listed,
        )  # fmt: skip

    def conclude(self) -> MatrixResult:
        result = self.result()
        if self.session.options.bundle and not result.listed:
            write_matrix_bundle(self.session, self.matrix, self.name, self.session.stamp(result), self.shard)
        return result
