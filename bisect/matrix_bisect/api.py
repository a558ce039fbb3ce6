"""The four main commands, for Python programs. `matrix_bisect` exports them, and the command line shares `perform`."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from .config.options import Options
from .config.project import Request, make_request
from .model.events import Listener
from .model.results import MatrixResult, Result, RunResult, SweepResult, TriageResult
from .report.folder import write_report
from .report.outputs import append_step_summary, check_outputs, write_outputs
from .reproducers.place import check_place
from .runtime.session import Session
from .store.history import StoredRun

_DEFAULTS = Options()

# The commands that run in a session. Each is imported when it is needed, as a search brings numpy with it.
_COMMANDS = {
    "run": "matrix_bisect.commands.run:run",
    "matrix": "matrix_bisect.commands.matrix.command:matrix",
    "lock": "matrix_bisect.commands.matrix.lock:lock",
    "triage": "matrix_bisect.commands.triage.command:triage",
    "sweep": "matrix_bisect.commands.sweep.command:sweep",
}


def matrix(options: Options = _DEFAULTS, *, on_event: Listener | None = None) -> MatrixResult:
    """Run every cell of `options.matrix`, or of the default matrix file."""
    request = make_request("matrix", options)
    return cast(MatrixResult, _perform_for_program(request, on_event))


def run(
    good: str | None,
    bad: str,
    command: Sequence[str] = (),
    options: Options = _DEFAULTS,
    *,
    on_event: Listener | None = None,
) -> RunResult:
    """Find what makes `command` fail at `bad` and not at `good`. With no `good`, step back to find one."""
    request = make_request("run", options, good=good, bad=bad, command=_as_strings(command))
    return cast(RunResult, _perform_for_program(request, on_event))


def triage(
    inputs: Sequence[str | os.PathLike[str]],
    pytest_options: Sequence[str] = (),
    options: Options = _DEFAULTS,
    *,
    on_event: Listener | None = None,
) -> TriageResult:
    """Verify each test that the logs, lists, ids or stored runs in `inputs` name."""
    request = make_request("triage", options, inputs=_as_strings(inputs), command=tuple(pytest_options))
    return cast(TriageResult, _perform_for_program(request, on_event))


def sweep(options: Options = _DEFAULTS, *, on_event: Listener | None = None) -> SweepResult:
    """Run the matrix, compare it with history, and bisect what is new."""
    request = make_request("sweep", options)
    return cast(SweepResult, _perform_for_program(request, on_event))


def perform(request: Request, listener: Listener | None = None, resumed: StoredRun | None = None) -> Result:
    """Carry out a request in a session of its own, and write its outputs. `resumed` is a run to go on with."""
    check_outputs(request.options)
    if request.options.repro:
        check_place(Path(request.options.repro))
    with Session(request, listener, resumed) as session:
        command = pkgutil.resolve_name(_COMMANDS[request.kind])
        result = session.perform(command)
        return deliver(session, result)


def deliver(session: Session, result: Result) -> Result:
    """Write the files that the options ask for, and only then count the run as finished."""
    if isinstance(result, SweepResult):
        default_out = session.history.home / "reports" / session.id
        result = write_report(Path(session.options.out or default_out), result, session.history)
        append_step_summary(result)
    write_outputs(result, session.options)
    return session.finish(result)


def _perform_for_program(request: Request, on_event: Listener | None) -> Result:
    """A session turns Ctrl-C into a partial result. A program must still be interrupted."""
    result = perform(request, on_event)
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def _as_strings(items: Sequence[object]) -> tuple[str, ...]:
    """Return paths and the like as strings. A single string is one item, and not a sequence of letters."""
    if isinstance(items, str):
        return (items,)
    return tuple(str(item) for item in items)
