"""`bisect shell`: the very environment and checkout of a stored probe."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence

import psutil

from matrix_bisect.config.project import Request
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.executors.probe.preparer import EnvironmentPreparer
from matrix_bisect.executors.probe.server import RunningServer, with_a_port
from matrix_bisect.executors.probe.stacks import kill_tree
from matrix_bisect.executors.probe.stage import Stage
from matrix_bisect.model.events import Event, Listener
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Command
from matrix_bisect.runners.selection import commands_to_rerun
from matrix_bisect.store.history import History, StoredProbe
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.process import Control, Tree
from matrix_bisect.support.secrets import check_unsealed
from matrix_bisect.support.text import read_tail

from .stored_probes import find_probe, restore_probe

_SHELL_OF_AN_IMAGE = ("sh", "-c", 'exec "$(command -v bash || echo sh)"')  # it may lack the user's
# Exit statuses, as `timeout` and the shells give them.
_TIMED_OUT = 124
_KILLED_BY_SIGNAL = 128  # plus the signal's number


def shell(request: Request, history: History, listener: Listener) -> int:
    """Run a shell, a command, or the probe's own commands where a stored probe ran. Return the exit status."""
    rerun = request.options.rerun and not request.command
    record = find_probe(history, *request.inputs[:2])
    probe = restore_probe(record, listener)
    if rerun and not probe.commands:
        raise UsageError("this search was given no command; leave --rerun out for a shell, or give one after --")
    check_unsealed([probe.recipe.setup, probe.programs if rerun else ()])
    try:
        # A shell gets a copy of its own, since people install and edit things in it.
        with _set_up(probe, private=not rerun) as stage:
            if rerun:
                return _rerun_with_server(probe, request.options.test, stage, listener)
            listener(Event("note", _whereabouts(record, stage)))
            users_shell = _SHELL_OF_AN_IMAGE if stage.container else (os.environ.get("SHELL") or "sh",)
            return _run(request.command or users_shell, stage, cap=None)
    except SetupFailed as failure:
        again = " again" if record.outcome.ran else ""
        raise InfraError(f"{record.label} cannot be set up{again}: {failure.reason}") from None


def _whereabouts(record: StoredProbe, stage: Stage) -> str:
    text = f"this is {record.label}, in {stage.cwd}"
    if record.outcome.ran:
        return f"{text}; it ran: {shlex.join(record.probe.commands[0])}"
    return text


def shell_command(run: str, *arguments: str) -> str:
    """Return a `bisect shell` line that works from any folder, and finds this same history."""
    assignments = []
    for name in ("BISECT_HOME", "BISECT_CACHE"):
        if folder := os.environ.get(name):
            assignments.append(f"{name}={shlex.quote(os.path.abspath(folder))}")
    program = ["bisect"] if shutil.which("bisect") else [sys.executable, "-m", "matrix_bisect"]
    return " ".join([*assignments, shlex.join([*program, "shell", run, *arguments])])


@contextlib.contextmanager
def _set_up(probe: Probe, *, private: bool) -> Iterator[Stage]:
    with contextlib.closing(EnvironmentPreparer()) as preparer, scratch() as folder:
        job = Job(folder / "log")
        with preparer.plan(probe, (), job) as plan, preparer.stage(probe, plan, job, private=private) as stage:
            yield stage


def _rerun_with_server(probe: Probe, test: str | None, stage: Stage, listener: Listener) -> int:
    """Run the probe's commands, beside its server if it has one. If that fails, show its log."""
    if probe.server is None:
        return _rerun(probe, test, stage)
    with scratch() as folder, with_a_port(probe, stage, Control()) as (probe, stage):
        job = Job(folder / "log")
        status = 0
        with RunningServer(probe, stage, job, Tree()) as server:
            outcome = server.wait_until_ready()
            if outcome is None:
                status = _rerun(probe, test, stage)
                outcome = server.held_against(Outcome("fail" if status else "pass"))
        sys.stderr.write(read_tail(job.log))
    if outcome.signature:
        listener(Event("note", outcome.reason))
        return status or 1
    return status


def _rerun(probe: Probe, test: str | None, stage: Stage) -> int:
    """Run all of the probe's commands, and return the first status that is not 0."""
    cap = probe.test_timeout if probe.select else probe.timeout
    first_failure = 0
    for command in commands_to_rerun(probe, test):
        status = _run(command, stage, cap)
        first_failure = first_failure or status
    return first_failure


def _run(command: Command, stage: Stage, cap: float | None) -> int:
    """Run a command on the user's terminal, and return its status as a shell would."""
    with stage.entered(command) as (words, variables):
        return _run_here(words, stage, variables, cap)


def _run_here(command: Sequence[str], stage: Stage, variables: dict[str, str], cap: float | None) -> int:
    try:
        child = subprocess.Popen(command, cwd=stage.cwd, env=variables)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the child's to act on
    try:
        status = child.wait(cap)
    except subprocess.TimeoutExpired:
        return _TIMED_OUT
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if child.poll() is None:
            kill_tree(psutil.Process(child.pid))
            child.wait()
    if status < 0:
        return _KILLED_BY_SIGNAL + abs(status)
    return status
