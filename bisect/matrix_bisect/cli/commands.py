"""What each command does once it is parsed. Imports wait until a command needs them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from matrix_bisect import api
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import Request, make_request
from matrix_bisect.model.results import MatrixResult, Result, TriageResult
from matrix_bisect.report import outputs
from matrix_bisect.report.document import Bullets, Paragraph
from matrix_bisect.report.live import LiveDisplay
from matrix_bisect.report.terminal import make_console, show
from matrix_bisect.report.triage import gaps
from matrix_bisect.runtime.session import new_id
from matrix_bisect.store.history import History, StoredRun
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.streams import write_or_drop
from matrix_bisect.support.text import printable
from matrix_bisect.support.units import count, now, parse_size

from .parser import Parsed


def request_from(parsed: Parsed) -> Request:
    return make_request(
        parsed.name, Options(**parsed.values), given=parsed.values,
        command=parsed.command, good=parsed.good, bad=parsed.bad, inputs=parsed.inputs,
    )  # fmt: skip


def dispatch(parsed: Parsed) -> int:
    return _COMMANDS.get(parsed.name, _workflow)(request_from(parsed))


def present(result: Result, options: Options) -> int:
    """The answer goes to stdout, unless a document does."""
    console = make_console(stderr=outputs.uses_stdout(options))
    if isinstance(result, MatrixResult | TriageResult) and result.listed and options.list:
        for entry in result.cells if isinstance(result, MatrixResult) else result.tests:
            console.print(printable(entry.id), soft_wrap=True)
        if isinstance(result, TriageResult):
            remarks = [*(f"unmatched: {name}: {why}" for name, why in result.unmatched_reasons.items()), *gaps(result)]
        else:
            remarks = [f"--pairwise leaves out {id}" for id in result.left_out]
        show(make_console(stderr=True), [Bullets(remarks)])
    else:
        show(console, outputs.blocks(result))
    if result.error:
        write_or_drop(sys.stderr, f"bisect: error: {printable(result.error)}\n")
    return result.exit_status


def _load_numpy() -> None:
    """A search has no use for BLAS threads, which are slow to start. Tested commands must not inherit that."""
    if (name := "OPENBLAS_NUM_THREADS") not in os.environ:
        os.environ[name] = "1"
        import numpy  # noqa: F401

        del os.environ[name]


def _workflow(request: Request, resumed: StoredRun | None = None) -> int:
    if request.kind in ("run", "triage", "sweep"):
        _load_numpy()
    with LiveDisplay() as progress:
        result = api.perform(request, progress, resumed)
    status = present(result, request.options)
    if (result.interrupted or result.error) and request.kind != "lock":
        show(make_console(stderr=True), [Paragraph(f"`bisect resume {result.id}` goes on from here.")])
    return status


def _answer(result: Result, options: Options) -> int:
    result = replace(result, id=result.id or new_id(), started=result.started or now())
    outputs.check_outputs(options)
    outputs.write_outputs(result, options)
    return present(result, options)


def _show(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import stored_result

    if request.options.cell or request.options.test:
        return _history(request)
    with History() as history:
        _answer(stored_result(history, history.run(*request.inputs or [None])), request.options)
    return 0


def _history(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import history_of

    with History() as history:
        return _answer(history_of(request, history), request.options)


def _resume(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import request_of, stored_result, to_resume

    with History() as history:
        run = to_resume(history, next(iter(request.inputs), None), request.cwd)
        if run.finished:
            return _answer(stored_result(history, run), request.options)
    earlier = request_of(run)
    if not earlier.cwd.is_dir():
        raise UsageError(f"the folder that this run began in, {earlier.cwd}, is gone")
    os.chdir(earlier.cwd)
    asked = {name: getattr(request.options, name) for name in ("json", "markdown", "html", "junit")}
    return _workflow(
        replace(earlier, options=replace(earlier.options, **asked)) if any(asked.values()) else earlier, run
    )


def _shell(request: Request) -> int:
    from matrix_bisect.commands.maintenance.shell import shell

    with History() as history:
        return shell(request, history, LiveDisplay())


def _report(request: Request) -> int:
    from matrix_bisect.commands.maintenance.recall import stored_result

    out = Path(request.options.out or "bisect-report").absolute()
    with History() as history:
        sweeps = [] if request.inputs else [run for run in history.runs("sweep", limit=50) if run.finished]
        run = sweeps[0] if sweeps else history.run(*request.inputs or [None])
        outputs.write_outputs(outputs.write_report(out, stored_result(history, run), history), request.options)
    print(out / "index.html", file=sys.stderr if outputs.uses_stdout(request.options) else sys.stdout)
    return 0


def _export(request: Request) -> int:
    from matrix_bisect.commands.ci.export import export
    from matrix_bisect.report.jobs import FORMATS

    with History() as history:
        jobs, left_out = export(request, history)
    sys.stdout.write(FORMATS[request.options.format](jobs))
    if left_out:
        print(printable(f"--pairwise left out {count(len(left_out), 'cell')}: {'; '.join(left_out)}"), file=sys.stderr)
    return 0


def _merge(request: Request) -> int:
    from matrix_bisect.commands.matrix.bundles import merge

    with History() as history:
        result = merge(history, [request.cwd / name for name in request.inputs])
    _answer(result, request.options)
    # Failing cells are the sweep's business. What is missing is ours.
    return 3 if result.error or not all(cell.complete for cell in result.cells) else 0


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

    if request.inputs[0] not in ("bash", "zsh", "fish"):
        raise UsageError("the shell is bash, zsh or fish")
    print(shellcode(["bisect"], shell=request.inputs[0]))
    return 0


_COMMANDS: dict[str, Callable[[Request], int]] = {
    "show": _show,
    "history": _history,
    "resume": _resume,
    "shell": _shell,
    "report": _report,
    "export": _export,
    "merge": _merge,
    "init": _init,
    "doctor": _doctor,
    "gc": _gc,
    "completion": _completion,
}
