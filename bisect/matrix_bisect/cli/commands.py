"""What each command does once it is parsed. Imports wait until a command needs them, so that the others start fast."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from matrix_bisect import api
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import Request, make_request
from matrix_bisect.model.events import Event, Listener
from matrix_bisect.model.results import Result
from matrix_bisect.report.document import Paragraph
from matrix_bisect.report.folder import write_report
from matrix_bisect.report.live import LiveDisplay
from matrix_bisect.report.outputs import FORMATS, check_outputs, uses_stdout, write_outputs
from matrix_bisect.report.terminal import make_console, show
from matrix_bisect.runtime.session import new_id
from matrix_bisect.store.history import History, StoredRun
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.text import printable
from matrix_bisect.support.units import count, now, parse_size

from .answers import present
from .parser import Parsed

_SEARCHING_COMMANDS = ("run", "triage", "sweep")
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_RECENT_SWEEPS = 50  # how far back `bisect report` looks for one that finished


def dispatch(parsed: Parsed) -> int:
    """Run a command, and return its exit status."""
    command = _COMMANDS[parsed.name]
    return command(request_from(parsed))


def request_from(parsed: Parsed) -> Request:
    """Return the request that a command line makes, with what it leaves out filled in from `[tool.bisect]`."""
    return make_request(
        parsed.name,
        Options(**parsed.values),
        given=parsed.values,
        command=parsed.command,
        good=parsed.good,
        bad=parsed.bad,
        inputs=parsed.inputs,
    )


def _perform(request: Request, resumed: StoredRun | None = None) -> int:
    """Run a command that has a session, and show its progress meanwhile."""
    if request.kind in _SEARCHING_COMMANDS:
        _load_numpy()
    with LiveDisplay() as progress:
        listener = _only_new_work(progress) if request.options.by_hand else progress
        result = api.perform(request, listener, resumed)
    status = present(result, request.options)
    was_cut_short = result.interrupted or result.error
    if was_cut_short and request.kind != "lock":
        show(make_console(stderr=True), [Paragraph(f"`bisect resume {result.id}` goes on from here.")])
    return status


def _only_new_work(listener: Listener) -> Listener:
    """Return a listener for a search by hand, which would repeat all its earlier steps at every mark."""

    def listen(event: Event) -> None:
        if event.kind in ("activity", "done"):
            listener(event)

    return listen


def _load_numpy() -> None:
    """Import numpy without its BLAS threads, which are slow to start and of no use to a search."""
    if _BLAS_THREADS in os.environ:
        return
    os.environ[_BLAS_THREADS] = "1"
    import numpy  # noqa: F401

    del os.environ[_BLAS_THREADS]  # tested commands must not inherit it


def _answer(result: Result, options: Options) -> int:
    """Write and show a result that no session delivers, and return its exit status."""
    result = replace(result, id=result.id or new_id(), started=result.started or now())
    check_outputs(options)
    write_outputs(result, options)
    return present(result, options)


def _named_run(request: Request) -> str | None:
    """Return the ID that was given, if one was."""
    return request.inputs[0] if request.inputs else None


def _show(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import stored_result

    if request.options.cell or request.options.test:
        return _history(request)
    with History() as history:
        run = history.run(_named_run(request))
        _answer(stored_result(history, run), request.options)
    return 0  # showing it worked, whatever the stored result says


def _history(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import history_of

    with History() as history:
        return _answer(history_of(request, history), request.options)


def _resume(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import stored_result, to_resume

    with History() as history:
        run = to_resume(history, _named_run(request), request.cwd)
        if run.finished:
            return _answer(stored_result(history, run), request.options)
    return _go_on(run, request)


def _mark(request: Request) -> int:
    from matrix_bisect.commands.by_hand import marking

    check_outputs(request.options)  # before the mark is stored
    with History() as history, marking(request, history) as (run, done):
        show(make_console(stderr=True), [Paragraph(done)])
        return _go_on(run, request)


def _go_on(run: StoredRun, request: Request) -> int:
    """Replay a stored run, and go on from where it stopped."""
    from matrix_bisect.commands.maintenance.recall import request_of

    earlier = request_of(run)
    if not earlier.cwd.is_dir():
        raise UsageError(f"the folder that this run began in, {earlier.cwd}, is gone")
    os.chdir(earlier.cwd)

    # If any output is asked for now, these outputs replace all the earlier ones.
    outputs = {name: getattr(request.options, name) for name in FORMATS}
    if any(outputs.values()):
        earlier = replace(earlier, options=replace(earlier.options, **outputs))
    return _perform(earlier, run)


def _shell(request: Request) -> int:
    from matrix_bisect.commands.maintenance.shell import shell

    with History() as history:
        return shell(request, history, LiveDisplay())


def _report(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import stored_result

    out = Path(request.options.out or "bisect-report").absolute()
    with History() as history:
        run = _run_to_report(request, history)
        result = write_report(out, stored_result(history, run), history)
        write_outputs(result, request.options)
    stream = sys.stderr if uses_stdout(request.options) else sys.stdout
    print(out / "index.html", file=stream)
    return 0


def _run_to_report(request: Request, history: History) -> StoredRun:
    """Return the run that was named, or else the latest finished sweep, or else the latest run."""
    if not request.inputs:
        for sweep in history.runs("sweep", limit=_RECENT_SWEEPS):
            if sweep.finished:
                return sweep
    return history.run(_named_run(request))


def _export(request: Request) -> int:
    from matrix_bisect.commands.ci.export import export
    from matrix_bisect.report import jobs as job_formats

    with History() as history:
        jobs, left_out = export(request, history)
    render = job_formats.FORMATS[request.options.format]
    sys.stdout.write(render(jobs))
    if left_out:
        remark = f"--pairwise left out {count(len(left_out), 'cell')}: {'; '.join(left_out)}"
        print(printable(remark), file=sys.stderr)
    return 0


def _merge(request: Request) -> int:
    from matrix_bisect.commands.matrix.bundles import merge

    with History() as history:
        result = merge(history, [request.cwd / name for name in request.inputs])
    _answer(result, request.options)
    # Failing cells are for the sweep to judge. A merge fails only when something is missing.
    if result.error or not all(cell.complete for cell in result.cells):
        return InfraError.exit_status
    return 0


def _init(request: Request) -> int:
    from matrix_bisect.commands.ci.init import init

    return _answer(init(request.cwd, request.options.ci), request.options)


def _doctor(request: Request) -> int:
    from matrix_bisect.commands.maintenance.doctor import doctor

    return _answer(doctor(request), request.options)


def _gc(request: Request) -> int:
    from matrix_bisect.commands.maintenance.gc import gc

    return _answer(gc(parse_size(request.options.max_size)), request.options)


def _completion(request: Request) -> int:
    from argcomplete.shell_integration import shellcode

    shell = request.inputs[0]
    if shell not in ("bash", "zsh", "fish"):
        raise UsageError("the shell is bash, zsh or fish")
    print(shellcode(["bisect"], shell=shell))
    return 0


_COMMANDS: dict[str, Callable[[Request], int]] = {
    "matrix": _perform,
    "run": _perform,
    "triage": _perform,
    "sweep": _perform,
    "lock": _perform,
    "show": _show,
    "history": _history,
    "resume": _resume,
    "mark": _mark,
    "shell": _shell,
    "report": _report,
    "export": _export,
    "merge": _merge,
    "init": _init,
    "doctor": _doctor,
    "gc": _gc,
    "completion": _completion,
}
