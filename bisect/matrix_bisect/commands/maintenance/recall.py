"""`bisect show`, `history` and `resume`: reading the stored runs."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.folders import folders_up
from matrix_bisect.config.project import Request, learn_secrets, parse_variables
from matrix_bisect.model.results import MatrixResult, Result, RunResult, SweepResult, TableResult, TriageResult
from matrix_bisect.runtime.marks import Marks
from matrix_bisect.runtime.session import run_lock
from matrix_bisect.store.history import History, StoredRun
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import is_locked
from matrix_bisect.support.secrets import MASK, check_unsealed, current_value, unseal
from matrix_bisect.support.serial import from_data

from .nights import list_nights

# The commands that can be resumed. The result of any other is a table.
_RESULT_TYPES: dict[str, type[Result]] = {
    "run": RunResult,
    "matrix": MatrixResult,
    "triage": TriageResult,
    "sweep": SweepResult,
}
_RUNS_LISTED = 30


def stored_result(history: History, run: StoredRun) -> Result:
    """Return the result of a run. For one that has none, return a table of its probes."""
    data = history.result(run.id)
    if data is None:
        return _list_probes(history, run)
    return from_data(data, _RESULT_TYPES.get(data["kind"], TableResult))


def history_of(request: Request, history: History) -> TableResult:
    """Return the recent runs; or, for --cell or --test, the recent nights."""
    if request.options.cell or request.options.test:
        return list_nights(request, history)
    rows = []
    for run in history.runs(limit=_RUNS_LISTED):
        rows.append({"id": run.id, "command": run.kind, "started": run.started, "result": _state(history, run)})
    return TableResult(kind="history", title="Runs", rows=tuple(rows))


def to_resume(history: History, id: str | None, cwd: Path) -> StoredRun:
    """Return the run that is named, or else this project's latest unfinished one."""
    if id:
        return history.run(id)
    unfinished = [run for run in history.runs() if _can_be_resumed(history, run)]
    if not unfinished:
        raise UsageError("there is no unfinished run to resume; `bisect history` lists the runs")
    for run in unfinished:
        if is_in_project(run, cwd):
            return run
    other = unfinished[0]
    raise UsageError(
        f"this project has no unfinished run; `bisect resume {other.id}` "
        f"goes on with the one that began in {other.request['folder']}"
    )


def is_in_project(run: StoredRun, cwd: Path) -> bool:
    """Return whether a run began in the project that a folder belongs to."""
    return _project_of(Path(run.request["folder"])) == _project_of(cwd)


def request_of(run: StoredRun) -> Request:
    """Return a stored run's request. Secrets are never stored, so they are looked for where they came from."""
    learn_secrets(from_data(run.request, Request))
    request = from_data(unseal(run.request), Request)
    options = replace(request.options, env=_restore_variables(request))
    request = replace(request, options=options)
    check_unsealed([request.command, *options.setup, options.build])
    learn_secrets(request)
    return request


def _restore_variables(request: Request) -> tuple[str, ...]:
    """Return the pairs of --env, with today's value in place of each that is still masked."""
    pairs = []
    for name, stored in parse_variables(request.options.env).items():
        value = current_value(name) if MASK in stored else stored
        if value is None:
            raise UsageError(f"--env {name} held a secret, which was not stored; set {name} and resume again")
        pairs.append(f"{name}={value}")
    return tuple(pairs)


def _list_probes(history: History, run: StoredRun) -> TableResult:
    rows = []
    for record in history.probes(run.id).values():
        outcome = record.outcome
        was_only_prepared = outcome.kind == "pass" and not outcome.ran
        if not was_only_prepared:
            rows.append({"probe": record.label, "outcome": outcome.kind, "reason": outcome.reason})
    state = run.summary or f"it has not finished; `bisect resume {run.id}` goes on with it"
    title = f"{run.kind} {run.id}: {state}"
    return TableResult(id=run.id, started=run.started, kind="probes", title=title, rows=tuple(rows))


def _state(history: History, run: StoredRun) -> str:
    if run.finished:
        return run.summary
    if _is_running(history, run):
        return "running"
    if Marks(history, run.id).open:
        return "waiting"
    return "unfinished"


def _is_running(history: History, run: StoredRun) -> bool:
    return is_locked(run_lock(history, run.id))


def _can_be_resumed(history: History, run: StoredRun) -> bool:
    return run.kind in _RESULT_TYPES and not run.finished and not _is_running(history, run)


def _project_of(folder: Path) -> Path:
    """Return the top of the repository around a folder, or the folder itself if there is none."""
    *_, top = folders_up(folder)
    if os.path.exists(top / ".git"):
        return top
    return folder
