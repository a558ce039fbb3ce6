"""`bisect show`, `history` and `resume`: reading the history."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from matrix_bisect.commands.matrix.cells import matrix_name
from matrix_bisect.commands.sweep.lanes import changes_between, hardware_change
from matrix_bisect.config.matrix import matches_test
from matrix_bisect.config.project import Request, default_matrix, folders_up, learn_secrets, parse_variables
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import (
    CellResult,
    MatrixResult,
    Result,
    RunResult,
    SweepResult,
    TableResult,
    TriageResult,
)
from matrix_bisect.runtime.probes import open_matrix
from matrix_bisect.runtime.session import run_lock
from matrix_bisect.store.history import History, Night, StoredRun
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.files import is_locked
from matrix_bisect.support.secrets import MASK, check_unsealed, current_value, unseal
from matrix_bisect.support.serial import from_data
from matrix_bisect.support.units import count

_KINDS: dict[str, Any] = {"run": RunResult, "matrix": MatrixResult, "triage": TriageResult, "sweep": SweepResult}
_RESUMABLE = ("run", "matrix", "triage", "sweep")
_LISTED = 30


def stored_result(history: History, run: StoredRun) -> Result:
    data = history.result(run.id)
    if data is None:
        rows = [
            {"probe": r.label, "outcome": r.outcome.kind, "reason": r.outcome.reason}
            for r in history.probes(run.id).values()
            if r.outcome.ran or r.outcome.kind != "pass"
        ]
        state = run.summary or f"it has not finished; `bisect resume {run.id}` goes on with it"
        return TableResult(
            id=run.id, started=run.started, kind="probes", title=f"{run.kind} {run.id}: {state}", rows=tuple(rows)
        )
    result: Result = from_data(data, _KINDS.get(data["kind"], TableResult))
    return result


def _state(history: History, run: StoredRun) -> str:
    if run.finished:
        return run.summary
    return "running" if is_locked(run_lock(history, run.id)) else "unfinished"


def _project_of(folder: Path) -> Path:
    """Return the top of the repository around a folder, or the folder itself if there is none."""
    *_, top = folders_up(folder)
    return top if os.path.exists(top / ".git") else folder


def to_resume(history: History, id: str | None, cwd: Path) -> StoredRun:
    """Return the run that is named, or else this project's latest unfinished one."""
    if id:
        return history.run(id)
    unfinished = [run for run in history.runs() if run.kind in _RESUMABLE and not run.finished]
    unfinished = [run for run in unfinished if not is_locked(run_lock(history, run.id))]
    for run in unfinished:
        if _project_of(Path(run.request["folder"])) == _project_of(cwd):
            return run
    if unfinished:
        other = unfinished[0]
        raise UsageError(
            f"this project has no unfinished run; `bisect resume {other.id}` "
            f"goes on with the one that began in {other.request['folder']}"
        )
    raise UsageError("there is no unfinished run to resume; `bisect history` lists the runs")


def request_of(run: StoredRun) -> Request:
    """Return a stored run's request. Secrets are never stored, so they are looked for where they came from."""
    learn_secrets(from_data(run.request, Request))
    request = from_data(unseal(run.request), Request)
    env = []
    for name, value in parse_variables(request.options.env).items():
        restored = current_value(name) if MASK in value else value
        if restored is None:
            raise UsageError(f"--env {name} held a secret, which was not stored; set {name} and resume again")
        env.append(f"{name}={restored}")
    request = replace(request, options=replace(request.options, env=tuple(env)))
    check_unsealed([request.command, *request.options.setup, request.options.build])
    learn_secrets(request)
    return request


def history_of(request: Request, history: History) -> TableResult:
    options = request.options
    if not options.cell and not options.test:
        rows = [
            {"id": r.id, "command": r.kind, "started": r.started, "result": _state(history, r)}
            for r in history.runs(limit=_LISTED)
        ]
        return TableResult(kind="history", title="Runs", rows=tuple(rows))
    matrix = open_matrix(request) if options.matrix or default_matrix(request.cwd) else None
    name = matrix_name(matrix) if matrix else next(iter(history.matrices()), "")
    cells = list(dict.fromkeys(night.cell for night in history.nights(name)))
    asked = set((options.cell or "").split(",")) - {""}
    if not (chosen := [cell for cell in cells if asked <= set(cell.split(","))]):
        raise UsageError(f"no night of {options.cell or 'any cell'} is stored{did_you_mean(options.cell or '', cells)}")
    rows, notes = [], []
    for cell in chosen:
        some, note = _nights(history, history.nights(name, cell), options.test)
        rows += some
        notes.append(note)
    return TableResult(kind="history", title=options.test or "Nights", rows=tuple(rows), notes=tuple(notes))


def _outcome(cell: CellResult, test: str | None) -> str:
    outcomes = [result.outcome for result in cell.tests if test and matches_test(test, result.id)]
    return (
        next((o for o in outcomes if o != "pass"), "pass" if outcomes else "absent")
        if test and cell.tests
        else cell.status
    )


def _changes(before: CellResult, after: CellResult) -> str:
    parts = [
        f"{name} {(old or 'absent')[:24]} → {(new or 'absent')[:24]}"
        for name, (old, new) in changes_between(before, after).items()
    ]
    return "; ".join(filter(None, [hardware_change(before.point, after.point), *parts])) if before.point.key else ""


def _nights(history: History, nights: list[Night], test: str | None) -> tuple[list[dict[str, str]], str]:
    """The recent nights, and when it last passed, however long ago that was."""
    seen: list[tuple[Night, CellResult, str]] = []
    for night in nights:
        outcome = _outcome(history.cell(night), test) if test else night.status
        seen.append((night, history.cell(night, tests=False), outcome))
        if len(seen) > _LISTED and any(outcome == "pass" for _, _, outcome in seen):
            break
    rows = [
        {
            "cell": night.cell, "time": night.time, "run": night.run, "outcome": outcome,
            "changed": _changes(seen[at + 1][1], cell) if at + 1 < len(seen) else "",
        }
        for at, (night, cell, outcome) in enumerate(seen[:_LISTED])
    ]  # fmt: skip
    what = f"{test} in {nights[0].cell}" if test else nights[0].cell
    last = next((entry for entry in seen if entry[2] == "pass"), None)
    if test and not any(outcome in ("pass", "skipped", *FAILURES) for _, _, outcome in seen):
        return rows, f"no test {test} has run in {nights[0].cell}"
    if last is None:
        return rows, f"{what} has not passed on any of {count(len(seen), 'night')}"
    latest = next((cell for _, cell, _ in seen if cell.point.key), last[1])
    since = "" if last is seen[0] else f"; changed since: {_changes(last[1], latest) or 'nothing that is recorded'}"
    return rows, f"{what} last passed at {last[0].time}, in run {last[0].run}{since}"
