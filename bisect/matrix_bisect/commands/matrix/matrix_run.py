"""Runs the cells of a matrix: all at once for `bisect matrix`, or one by one for nox's sessions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.results import CellResult, MatrixResult
from matrix_bisect.runtime.probes import cell_probe
from matrix_bisect.runtime.scheduler import Pending
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.units import count

from .bundles import write_matrix_bundle
from .cells import matrix_name, select_cells
from .outcomes import cell_result, metrics_of
from .rules import find_rules
from .shards import parse_shard, read_durations, stored_durations


@dataclass(frozen=True)
class _PlannedCell:
    cell: Cell
    probe: Probe
    note: str | None  # about its lock
    lack: str | None  # what it needs and the executor does not have


@dataclass(frozen=True)
class _WorkingTree:
    """The state of the repository that holds the tests."""

    commit: str | None = None
    dirty: bool = False  # its files differ from the commit


class MatrixRun:
    """The cells that one session has chosen, and the results of those that have run."""

    def __init__(self, session: Session, matrix: Matrix) -> None:
        self.session = session
        self.matrix = matrix
        self.cells, self.left_out = select_cells(matrix, session.options)
        self.name = matrix_name(matrix)
        self.results: dict[str, CellResult] = {}
        self._step = session.scheduler.step("cells")
        self._shard = parse_shard(session.options.shard)

    def run(self, cells: Sequence[Cell], then: Sequence[Cell] = ()) -> None:
        """
        Run these cells, and record their results. One bad cell never stops the rest.

        `then` are the cells that a later call will probably ask for.
        """
        tree = self._working_tree  # it is read before any test can change it
        asked = [self._plan(cell) for cell in cells]
        later = [self._plan(cell) for cell in then]
        for planned in asked:
            if planned.lack:
                self._record(planned, Outcome("unavailable", planned.lack), tree)

        pending = self._submit(asked, later)
        while pending:
            self._report_progress(len(pending))
            for done in self.session.scheduler.wait(pending):
                self._record(pending.pop(done), done.future.result().outcome, tree)

    def result(self) -> MatrixResult:
        """Return the result of the cells that have run so far."""
        options = self.session.options
        if options.list:
            cells = [CellResult(id=cell.id, status="listed", values=cell.names) for cell in self.cells]
        else:
            cells = [self.results[cell.id] for cell in self.cells if cell.id in self.results]
        return MatrixResult(
            file=str(self.matrix.file),
            cells=tuple(cells),
            # A cell that passes in this shard may fail in another.
            rules=() if self._shard else find_rules(self.matrix, cells),
            left_out=tuple(self.left_out),
            shard=options.shard,
            listed=options.list,
        )

    def conclude(self) -> MatrixResult:
        """Return the result, and write the bundle if one was asked for."""
        result = self.result()
        if self.session.options.bundle and not result.listed:
            write_matrix_bundle(self.session, self.matrix, self.name, self.session.stamp(result), self._shard)
        return result

    @cached_property
    def _working_tree(self) -> _WorkingTree:
        root = self.matrix.source_folder
        if not root.is_dir():
            return _WorkingTree()
        repository = Repository.around(root)
        # A folder that the repository does not track has nothing to do with its commits.
        if not repository or not repository.ask("ls-tree", "HEAD", "--", f"{root.resolve()}/"):
            return _WorkingTree()
        changes = repository.ask("status", "--porcelain", "--untracked-files=no")
        return _WorkingTree(repository.find("HEAD"), dirty=bool(changes))

    def _plan(self, cell: Cell) -> _PlannedCell:
        probe, note = cell_probe(self.session, self.matrix, cell)
        probe = metrics_of(self.matrix).recorded_by(probe)
        if self._shard:
            probe = replace(probe, shard=replace(self._shard, seconds=self._durations(cell)))
        return _PlannedCell(cell, probe, note, lack=self.session.scheduler.executor.lack(probe.recipe))

    def _durations(self, cell: Cell) -> dict[str, float]:
        if self.session.options.durations:
            return read_durations(self.session.options.durations, cell.id)
        return stored_durations(self.session.history, self.name, cell.id)

    def _submit(self, asked: Sequence[_PlannedCell], later: Sequence[_PlannedCell]) -> dict[Pending, _PlannedCell]:
        scheduler = self.session.scheduler
        runnable = [planned for planned in asked if not planned.lack]
        queue = [planned.probe for planned in (*asked, *later) if not planned.lack]
        # With one slot, the next cell is installed while this one runs, unless that would disturb its numbers.
        installs_ahead = scheduler.executor.slots == 1 and not (self.matrix.metrics or self.matrix.measures)
        pending = {}
        for at, planned in enumerate(runnable):
            ahead = queue[at + 1 : at + 2] if installs_ahead else []
            pending[scheduler.submit(planned.probe, planned.cell.id, self._step, ahead=ahead)] = planned
        return pending

    def _report_progress(self, cells_left: int) -> None:
        durations = [result.seconds for result in self.results.values() if result.seconds]
        seconds_left = None
        if durations:
            seconds_left = fmean(durations) * cells_left / self.session.scheduler.executor.slots
        self.session.emit(Event("progress", f"{count(cells_left, 'cell')} left", seconds=seconds_left))

    def _record(self, planned: _PlannedCell, outcome: Outcome, tree: _WorkingTree) -> None:
        session = self.session
        result = cell_result(self.matrix, planned.cell, outcome, sharded=bool(self._shard))
        result = replace(result, job_urls=_job_urls(), commit=tree.commit, dirty=tree.dirty)
        if planned.note and not planned.lack:
            result = replace(result, notes=(planned.note, *result.notes))
        self.results[result.id] = result
        for note in result.notes:
            session.note(note)
        # Every shard must see the same durations, so no shard's own results are ever stored as a night.
        if not self._shard:
            session.history.add_cell(self.name, session.id, session.started, result)


def _job_urls() -> tuple[str, ...]:
    """Return the address of this CI job, if GitLab, GitHub or Jenkins tells it."""
    url = os.environ.get("CI_JOB_URL") or _github_run_url() or os.environ.get("BUILD_URL")
    return (url,) if url else ()


def _github_run_url() -> str | None:
    server = os.environ.get("GITHUB_SERVER_URL")
    repository = os.environ.get("GITHUB_REPOSITORY")
    run = os.environ.get("GITHUB_RUN_ID")
    if server and repository and run:
        return f"{server}/{repository}/actions/runs/{run}"
    return None
