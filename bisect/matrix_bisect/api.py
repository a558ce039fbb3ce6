"""The four workflows, for Python programs. `matrix_bisect` exports them."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from .config.options import Options
from .config.project import Request, make_request
from .model.events import Listener
from .model.results import MatrixResult, Result, RunResult, SweepResult, TriageResult
from .report.outputs import append_step_summary, check_outputs, write_outputs, write_report
from .runtime.session import Session
from .store.history import StoredRun

_DEFAULTS = Options()


# Each command is imported when it is needed, as a search brings numpy with it.
_COMMANDS = {
    "run": "matrix_bisect.commands.run:run",
    "matrix": "matrix_bisect.commands.matrix.command:matrix",
    "lock": "matrix_bisect.commands.matrix.lock:lock",
    "triage": "matrix_bisect.commands.triage.command:triage",
    "sweep": "matrix_bisect.commands.sweep.command:sweep",
}


def perform(request: Request, listener: Listener | None = None, resumed: StoredRun | None = None) -> Result:
    check_outputs(request.options)
    with Session(request, listener, resumed) as session:
        return deliver(session, session.perform(pkgutil.resolve_name(_COMMANDS[request.kind])))


def deliver(session: Session, result: Result) -> Result:
    """Write the files that the options ask for, and only then count the run as finished."""
    if isinstance(result, SweepResult):
        out = Path(session.options.out or session.history.home / "reports" / session.id)
        result = write_report(out, result, session.history)
        append_step_summary(result)
    write_outputs(result, session.options)
    return session.finish(result)


def _call(kind: str, options: Options, on_event: Listener | None, **parts: Any) -> Any:
    result = perform(make_request(kind, options, **parts), on_event)
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def matrix(options: Options = _DEFAULTS, *, on_event: Listener | None = None) -> MatrixResult:
    """Run every cell of `options.matrix`, or of the default matrix file."""
    return cast(MatrixResult, _call("matrix", options, on_event))


def run(
    good: str | None,
    bad: str,
    command: Sequence[str] = (),
    options: Options = _DEFAULTS,
    *,
    on_event: Listener | None = None,
) -> RunResult:
    """Find what makes `command` fail at `bad` and not at `good`. With no `good`, step back to find one."""
    words = (command,) if isinstance(command, str) else tuple(map(str, command))
    return cast(RunResult, _call("run", options, on_event, good=good, bad=bad, command=words))


def triage(
    inputs: Sequence[str | os.PathLike[str]],
    pytest_options: Sequence[str] = (),
    options: Options = _DEFAULTS,
    *,
    on_event: Listener | None = None,
) -> TriageResult:
    """Verify each test that the logs, lists, ids or stored runs in `inputs` name."""
    named = (inputs,) if isinstance(inputs, str) else tuple(map(str, inputs))
    return cast(TriageResult, _call("triage", options, on_event, inputs=named, command=tuple(pytest_options)))


def sweep(options: Options = _DEFAULTS, *, on_event: Listener | None = None) -> SweepResult:
    """Run the matrix, compare it with history, and bisect what is new."""
    return cast(SweepResult, _call("sweep", options, on_event))
