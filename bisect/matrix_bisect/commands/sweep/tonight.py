"""The first steps of a sweep: get tonight's cells, and lay each beside its past."""

from __future__ import annotations

from dataclasses import replace

from matrix_bisect.commands.matrix import bundles
from matrix_bisect.commands.matrix.cells import select_cells
from matrix_bisect.commands.matrix.matrix_run import MatrixRun
from matrix_bisect.config.matrix import Cell
from matrix_bisect.envs.checkouts.git import why_unreadable
from matrix_bisect.envs.uv_errors import missing_package
from matrix_bisect.model.probe import Point
from matrix_bisect.model.results import CELL_FAILURES, CellResult, Sighting
from matrix_bisect.runners.table import is_pytest
from matrix_bisect.store.history import NO_LIMIT

from .changes import hardware_change
from .comparison import Comparison, compare
from .findings import open_findings
from .investigate import merged_investigation
from .lanes import Lane
from .now_passing import now_passing
from .old_ids import with_tonights_ids
from .state import Sweep
from .steps import compare_numbers
from .tracker import Tracker


def run_cells(state: Sweep) -> None:
    """Run the matrix."""
    run = MatrixRun(state.session, state.matrix)
    try:
        run.run(run.cells)
    finally:
        state.cells = run.result().cells
    if any(cell.commit for cell in state.cells):
        return
    if cause := why_unreadable(state.matrix.file.parent):
        state.session.note(f"no commit is recorded for tonight, so none can be searched: {cause}")


def take_merged_cells(state: Sweep) -> None:
    """Take the cells that other jobs ran. One that no bundle brought is reported, and never counts as a pass."""
    history = state.session.history
    night = bundles.last_night(history, state.matrix, state.name)
    brought = {}
    if not _is_old_news(state, night):
        brought = {cell.id: cell for cell in night.joined()}
        state.night = night.id
        state.time = night.started

    expected, _ = select_cells(state.matrix, state.session.options)
    state.cells = [brought.get(cell.id) or _missing_cell(cell) for cell in expected]
    with history.transaction():
        for cell in state.cells:
            # The merge stored it under the name that its runner gave the matrix, which may not be ours.
            is_stored = cell.id in brought and night.matrix == state.name
            if not is_stored:
                history.add_cell(state.name, state.night, state.time, cell)
        bundles.close_night(history, night)


def compare_with_history(state: Sweep) -> Comparison:
    """Sort tonight's failures into findings, and give each its state."""
    lanes = {cell.id: _make_lane(state, cell) for cell in state.cells}
    state.cells = [replace(lane.cell, since=failing_since(state, lane.cell)) for lane in lanes.values()]
    tests: list[str] = []
    for cell in state.cells:
        tests += [test.id for test in cell.tests]
    tracker = Tracker(state.issues, tests)
    state.now_passing = now_passing(state.matrix, state.cells, tracker)

    tonight = Sighting(cell="", run=state.night, time=state.time)
    stored = open_findings(state.session.history, state.name, state.night)
    open_before = [with_tonights_ids(tracked, lanes) for tracked in stored]
    comparison = compare(state.matrix, lanes, tonight, tracker, open_before)
    compare_numbers(state, comparison, tracker)
    return comparison


def _is_old_news(state: Sweep, night: bundles.MergedNight) -> bool:
    """Return whether that night is an earlier pipeline's and has been reported, so that nothing came of this one."""
    this_pipeline = bundles.pipeline_id()
    is_another_pipelines = night.pipeline and this_pipeline and night.pipeline != this_pipeline
    if not night.closed or not is_another_pipelines:
        return False
    # This pipeline may have been started only to investigate that night's findings.
    history = state.session.history
    for tracked in open_findings(history, state.name):
        if tracked.case and tracked.finding.pending and merged_investigation(history, tracked.case):
            return False
    return True


def _missing_cell(cell: Cell) -> CellResult:
    return CellResult(id=cell.id, status="infra", reason="no bundle was merged for this cell", values=cell.names)


def _make_lane(state: Sweep, cell: CellResult) -> Lane:
    history = state.session.history
    earlier = [night for night in state.nights_of(cell.id) if night.run != state.night and night.time <= state.time]
    last_point = history.cell(earlier[0], tests=False).point if earlier else Point()
    cell = _excuse_vanished_package(state, cell, last_point)
    if change := hardware_change(last_point, cell.point):
        state.session.note(f"the hardware of {cell.id} has changed since its last night: {change}")
    commands = state.matrix.commands_of(state.matrix.cell(cell.id))
    return Lane(history, cell, earlier, state.matrix.root, wrapped=not all(map(is_pytest, commands)))


def failing_since(state: Sweep, cell: CellResult) -> str:
    """Return since when a cell has failed on every night that it ran, however long ago that is."""
    alike = ("known",) if cell.status == "known" else CELL_FAILURES
    if cell.status not in alike:
        return ""
    since = state.time
    for night in state.nights_of(cell.id, limit=NO_LIMIT):
        if night.time > state.time:  # of a sweep that overtook this one
            continue
        if night.status not in alike:
            break
        since = night.time
    return since


def _excuse_vanished_package(state: Sweep, cell: CellResult, last_point: Point) -> CellResult:
    """A package that has vanished whole since last night is a fault of the index, and no conflict."""
    if cell.status != "conflict":
        return cell
    package = missing_package(cell.reason)
    if package not in last_point.installed:
        return cell
    cell = replace(cell, status="infra", reason=f"the index answers 404 for {package}, which it had before")
    state.session.history.add_cell(state.name, state.night, state.time, cell)
    return cell
