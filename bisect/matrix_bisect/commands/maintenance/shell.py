"""`bisect shell`: the very environment and checkout of a stored probe."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace

import psutil

from matrix_bisect.config.project import Request, learn_secrets
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.uv import Job, scratch
from matrix_bisect.executors.probe.stacks import kill_tree
from matrix_bisect.executors.probe.stage import EnvironmentPreparer, Stage
from matrix_bisect.model.events import Event, Listener
from matrix_bisect.model.pins import pins_at
from matrix_bisect.model.probe import FAILURES, Probe
from matrix_bisect.model.recipe import Command, Recipe, Source
from matrix_bisect.runtime.probes import is_pytest
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.store.history import History, StoredProbe
from matrix_bisect.support.errors import InfraError, UsageError, did_you_mean
from matrix_bisect.support.secrets import MASK, check_unsealed, current_value
from matrix_bisect.support.serial import from_data

TIMED_OUT = 124


def shell_command(run: str, *arguments: str) -> str:
    """A line that works from any folder, and finds this same history."""
    moved = [
        f"{name}={shlex.quote(os.path.abspath(os.environ[name]))}"
        for name in ("BISECT_HOME", "BISECT_CACHE")
        if os.environ.get(name)
    ]
    program = ["bisect"] if shutil.which("bisect") else [sys.executable, "-m", "matrix_bisect"]
    return " ".join([*moved, shlex.join([*program, "shell", run, *arguments])])


def _find(records: Sequence[StoredProbe], point: str | None) -> StoredProbe:
    """By its label or the start of it. Of several probes there, the last one that failed."""
    records = [record for record in records if record.outcome.ran]
    labels = list(dict.fromkeys(record.label.partition(" (as of ")[0] for record in records))
    if not records:
        raise UsageError("this run has no probe that ran here")
    if point:
        fitting = [point] if point in labels else [label for label in labels if label.startswith(point)]
        if len(fitting) != 1:
            problem = "several points" if fitting else "no point"
            raise UsageError(f"{point!r} names {problem} of this run{did_you_mean(point, labels)}")
        records = [record for record in records if record.label.partition(" (as of ")[0] == fitting[0]]
    return ([record for record in records if record.outcome.kind in FAILURES] or records)[-1]


def _own_commands(probe: Probe, test: str | None) -> Sequence[Command]:
    """With the paths that pytest was given replaced by the tests that are wanted."""
    tests = [test] if test else probe.select
    pytest = next(filter(is_pytest, probe.commands), None)
    if not tests or not pytest:
        return probe.commands
    paths = [word for word in pytest if any(id.startswith(word.removeprefix("./").rstrip("/.")) for id in tests)]
    return [(*(word for at, word in enumerate(pytest) if word not in paths or pytest[at - 1] in ("-k", "-m")), *tests)]


def _with_current_secrets(recipe: Recipe, listener: Listener) -> Recipe:
    """Replace the values that were not stored, and could not be found again, by today's."""

    def restore(variables: dict[str, str]) -> dict[str, str]:
        restored = {}
        for name, value in variables.items():
            if MASK not in value:
                restored[name] = value
            elif (today := current_value(name)) is not None:
                restored[name] = today
                listener(Event("note", f"the value of {name} was not stored, so today's is used"))
            else:
                listener(Event("note", f"the value of {name} was not stored; set it if the command needs it"))
        return restored

    def restore_build(source: Source | None) -> Source | None:
        if source and source.build:
            return replace(source, build=replace(source.build, env=restore(source.build.env)))
        return source

    project, dependency = restore_build(recipe.project), restore_build(recipe.dependency)
    return replace(recipe, env=restore(recipe.env), project=project, dependency=dependency)


def shell(request: Request, history: History, listener: Listener) -> int:
    run, *point = request.inputs
    stored = history.run(run)
    if stored.request:  # a merge has none
        learn_secrets(from_data(stored.request, Request))
    record = _find(list(history.probes(stored.id).values()), point[0] if point else None)
    probe = replace(record.probe, known_points=())
    if probe.recipe.packages:
        probe = pinned(probe, pins_at(record.outcome.point))
    probe = replace(probe, recipe=_with_current_secrets(probe.recipe, listener))
    check_unsealed([probe.recipe.setup, probe.commands if request.options.rerun else ()])
    try:
        with contextlib.ExitStack() as stack:
            preparer = stack.enter_context(contextlib.closing(EnvironmentPreparer()))
            job = Job(stack.enter_context(scratch()) / "log")
            plan = stack.enter_context(preparer.plan(probe, (), job))
            # A copy of its own, since people install and edit things in a shell.
            stage = stack.enter_context(preparer.stage(probe, plan, job, private=not request.options.rerun))
            if request.options.rerun:
                statuses = [
                    _run(command, stage, probe.test_timeout if probe.select else probe.timeout)
                    for command in _own_commands(probe, request.options.test)
                ]
                return next(filter(None, statuses), 0)
            listener(Event("note", f"this is {record.label}, in {stage.cwd}; it ran: {shlex.join(probe.commands[0])}"))
            return _run(request.command or (os.environ.get("SHELL") or "sh",), stage, None)
    except SetupFailed as failure:
        raise InfraError(f"{record.label} cannot be set up again: {failure.reason}") from None


def _run(command: Command, stage: Stage, cap: float | None) -> int:
    try:
        child = subprocess.Popen(command, cwd=stage.cwd, env={**stage.variables, "PWD": str(stage.cwd)})
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the child's to act on
    try:
        status = child.wait(cap)
        return 128 - status if status < 0 else status
    except subprocess.TimeoutExpired:
        return TIMED_OUT
    finally:
        signal.signal(signal.SIGINT, previous)
        if child.poll() is None:
            kill_tree(psutil.Process(child.pid))
            child.wait()
