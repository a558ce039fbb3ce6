"""`bisect sweep`: run the matrix, hold it against history, and follow what is new to its culprit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix_bisect.commands.maintenance.shell import shell_command
from matrix_bisect.commands.matrix import bundles
from matrix_bisect.commands.matrix.cells import command_line, matrix_name
from matrix_bisect.commands.matrix.command import MatrixRun, select_cells
from matrix_bisect.commands.matrix.rules import find_rules
from matrix_bisect.config.matrix import Matrix
from matrix_bisect.config.project import seconds
from matrix_bisect.envs.checkouts.git import why_unreadable
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.uv import missing_package
from matrix_bisect.inputs.failures.trackers import Issue, read_issues
from matrix_bisect.model.probe import FAILURES, SAYS_NOTHING, Point
from matrix_bisect.model.results import ALARMS, CellResult, Finding, Sighting, SweepResult
from matrix_bisect.runtime.probes import cell_recipe, is_pytest, open_matrix
from matrix_bisect.runtime.session import Session
from matrix_bisect.store.history import History
from matrix_bisect.support.files import lock
from matrix_bisect.support.serial import digest, from_data

from . import causes
from . import kept_wheels as kept
from .findings import Case, Comparison, Tracked, read_ticket, ticket_id, title
from .investigate import Investigation, Investigator, merged_investigation
from .lanes import Lane, hardware_change
from .tracker import Tracker

_NIGHTS = 60
_ORDER = (*ALARMS, "infra", "ongoing", "flaky", "fixed", "known")


@dataclass
class Sweep:
    session: Session
    matrix: Matrix
    name: str
    issues: list[Issue]
    cells: Sequence[CellResult] = ()
    night: str = ""  # the run under which its cells are stored
    time: str = ""
    open: list[Tracked] = field(default_factory=list)
    shown: list[Finding] = field(default_factory=list)
    now_passing: Sequence[str] = ()


def sweep(session: Session) -> SweepResult:
    options, matrix = session.options, open_matrix(session.request)
    issues = [issue for file in options.issues for issue in read_issues(Path(file))]
    state = Sweep(session, matrix, matrix_name(matrix), issues, night=session.id, time=session.started)
    session.so_far = lambda: _result(state)
    if options.finding:
        return _one_finding(state, read_ticket(options.finding))
    if options.no_run:
        _take_merged(state)
    else:
        _run_matrix(state)
    # Sweeps that overlap take turns here, so that a finding is new to only one of them.
    with lock(session.history.home / "locks" / f"{digest(state.name)}.lock"):
        _start_the_clock(session)
        comparison = _compare(state)
        _investigate(state, comparison)
        _keep_wheels(state)
        result = _result(state)
        session.history.remember(f"open {state.name}", "findings", _Open(state.night, comparison.open, state.open))
    return result


@dataclass(frozen=True)
class _Open:
    """With what was open before that night, so that comparing a night again gives the same states."""

    night: str = ""
    before: Sequence[Tracked] = ()
    after: Sequence[Tracked] = ()


def open_findings(history: History, name: str, night: str = "") -> Sequence[Tracked]:
    stored = from_data(history.recall(f"open {name}", "findings") or {}, _Open)
    return stored.before if night and stored.night == night else stored.after


def _start_the_clock(session: Session) -> None:
    """The matrix always runs to its end, since without it there is nothing to report."""
    if budget := seconds(session.options.budget):
        session.scheduler.deadline = session.clock + budget


def _run_matrix(state: Sweep) -> None:
    run = MatrixRun(state.session, state.matrix)
    try:
        run.run(run.cells)
    finally:
        state.cells = run.result().cells
    if not any(cell.commit for cell in state.cells) and (cause := why_unreadable(state.matrix.file.parent)):
        state.session.note(f"no commit is recorded for tonight, so none can be searched: {cause}")


def _take_merged(state: Sweep) -> None:
    """A cell that no bundle brought is reported, and never counts as a pass."""
    history, merged = (state.session.history, bundles.merged_night(state.session.history, state.matrix, state.name))
    brought = {cell.id: cell for cell in merged.joined()}
    answered = any(
        t.case and t.finding.pending and merged_investigation(history, t.case)
        for t in open_findings(history, state.name)
    )
    if merged.closed and merged.pipeline and bundles.pipeline_id() not in ("", merged.pipeline) and not answered:
        brought = {}  # that night has been reported, and nothing came of this one
    else:
        state.night, state.time = merged.id, merged.started
    state.cells = [
        brought.get(cell.id)
        or CellResult(id=cell.id, status="infra", reason="no bundle was merged for this cell", values=cell.names)
        for cell in select_cells(state.matrix, state.session.options)[0]
    ]
    with history.transaction():
        for cell in state.cells:
            if cell.id not in brought or merged.matrix != state.name:
                history.add_cell(state.name, state.night, state.time, cell)
        bundles.close_night(history, merged)


def _compare(state: Sweep) -> Comparison:
    session, history, lanes = state.session, state.session.history, {}
    for cell in state.cells:
        nights = history.nights(state.name, cell.id, limit=_NIGHTS)
        nights = [n for n in nights if n.run != state.night and n.time <= state.time and n.status not in SAYS_NOTHING]
        last = history.cell(nights[0], tests=False).point if nights else Point()
        if cell.status == "conflict" and (gone := missing_package(cell.reason)) in last.installed:
            cell = replace(cell, status="infra", reason=f"the index answers 404 for {gone}, which it had before")
            history.add_cell(state.name, state.night, state.time, cell)
        wrapped = not all(map(is_pytest, state.matrix.commands_of(state.matrix.cell(cell.id))))
        lanes[cell.id] = Lane(history, cell, nights, state.matrix.root, wrapped)
        if changed := hardware_change(last, cell.point):
            session.note(f"the hardware of {cell.id} has changed since its last night: {changed}")
    state.cells = [lane.cell for lane in lanes.values()]
    tracker = Tracker(state.issues, (test.id for cell in state.cells for test in cell.tests))
    tonight = Sighting(cell="", run=state.night, time=state.time)
    comparison = Comparison(
        state.matrix, lanes, tonight, tracker, open_findings(history, state.name, state.night)
    ).compare()
    state.now_passing = comparison.now_passing()
    return comparison


def _investigate(state: Sweep, comparison: Comparison) -> None:
    """New findings go first. A search that the budget cuts short goes on in the next sweep."""
    state.open, todo = [], [*comparison.fresh, *comparison.still_open]
    while todo:
        state.shown = [*(other.finding for other in (*state.open, *todo)), *comparison.reported]
        tracked = todo.pop(0)
        if learnt := _learn(state, tracked, comparison):
            if learnt.unexplained:
                tracked, rest = causes.split(tracked, learnt.unexplained)
                todo.insert(0, rest)
            tracked = replace(tracked, finding=learnt.applied_to(tracked.finding))
        state.open.append(_with_reproducer(state, tracked) if tracked.finding.state != "ongoing" else tracked)
    state.open, state.shown = causes.join(state.open), [*comparison.reported]
    for tracked in state.open:
        finding = tracked.finding
        if finding.state == "ongoing" and not comparison.was_seen(tracked):
            finding = replace(finding, notes=(*finding.notes, "Not seen tonight, but its tests did not pass either."))
        state.shown += [] if comparison.is_quiet(tracked) else [finding]
    state.open = [tracked for tracked in state.open if tracked.finding.state != "flaky"]


def _learn(state: Sweep, tracked: Tracked, comparison: Comparison) -> Investigation | None:
    session, case = state.session, tracked.case
    if not case or not tracked.finding.pending:
        return None
    if (merged := merged_investigation(session.history, case)) or session.options.no_run:
        return merged
    seen = tracked.finding.state in ALARMS or comparison.was_seen(tracked)
    return Investigator(session, state.matrix, state.name, case).investigate() if seen else None


def _with_reproducer(state: Sweep, tracked: Tracked) -> Tracked:
    case = tracked.case
    assert case
    cell = state.matrix.cell(case.cell)
    pytest = next(filter(is_pytest, state.matrix.commands_of(cell)), None)
    elsewhere = command_line("matrix", state.matrix, "--only", case.cell)
    fails_alone = all(verdict.verdict in FAILURES for verdict in tracked.finding.verdicts[:1])
    if state.session.options.no_run or not case.bad.key:
        command = elsewhere
    elif pytest and case.tests and case.signature.kind != "lost" and fails_alone:
        command = shell_command(state.session.id, case.cell, "--rerun", "--test", case.tests[0])
    else:
        command = shell_command(state.session.id, case.cell, "--rerun")
    return replace(tracked, finding=replace(tracked.finding, reproduce=command, elsewhere=elsewhere))


def _keep_wheels(state: Sweep) -> None:
    session, folder, resolver = state.session, kept.kept_wheels(state.session.history, state.name), Resolver()
    if session.options.no_run or session.options.executor != "local":
        return
    for cell in state.cells:
        wanted = cell_recipe(session, state.matrix, state.matrix.cell(cell.id)).wanted
        for problem in kept.keep(replace(wanted, kept_wheels=str(folder)), cell.point, resolver):
            session.note(problem)
    needed = [
        point for tracked in state.open if tracked.case for point in (tracked.case.good, tracked.case.bad) if point
    ]
    for id in [cell.id for cell in state.matrix.cells()] if folder.exists() else ():
        nights = [
            night for night in session.history.nights(state.name, id, limit=_NIGHTS) if night.status not in SAYS_NOTHING
        ]
        passed = [night for night in nights if night.status in ("pass", "known")]
        needed += [session.history.cell(night, tests=False).point for night in (*nights[:1], *passed[:1])]
    kept.prune(folder, needed)


def _one_finding(state: Sweep, case: Case) -> SweepResult:
    """One job of a CI fleet. Its answer goes back in a bundle."""
    _start_the_clock(state.session)
    learnt: Investigation = Investigator(state.session, state.matrix, state.name, case).investigate()
    heading = title(case.signature, case.tests, [case.cell])
    finding = Finding(
        state="ongoing",
        fingerprint=case.fingerprint,
        title=heading,
        cells=(case.cell,),
        tests=case.tests,
        signature=case.signature,
    )
    state.shown = [learnt.applied_to(finding)]
    if state.session.options.bundle:
        bundles.write_finding_bundle(state.session, state.matrix, ticket_id(case), learnt)
    return _result(state)


def _result(state: Sweep) -> SweepResult:
    return SweepResult(
        file=str(state.matrix.file),
        matrix=state.name,
        findings=tuple(sorted(state.shown, key=lambda finding: _ORDER.index(finding.state))),
        cells=tuple(state.cells),
        rules=find_rules(state.matrix, state.cells),
        now_passing=tuple(state.now_passing),
        trackers=tuple(Path(file).name for file in state.session.options.issues),
    )
