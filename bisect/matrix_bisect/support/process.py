"""Runs a command under a hard cap, with its output in a file, leaving no process behind."""

from __future__ import annotations

import atexit
import contextlib
import errno
import json
import os
import select
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from . import secrets
from .errors import InfraError
from .text import strip_escapes

MARK = "BISECT_MARK"  # inherited by every descendant, for the case that its supervisor is killed too

EVENTS_FOLDER = "BISECT_STREAM"
_WATCH_SECONDS = 0.05  # how often a running command is looked at
_OUT_OF_RESOURCES = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE)
_MOST_KILL_ROUNDS = 20

_Reply = dict[str, Any]  # supervisor.py lists the keys
Watcher = Callable[[psutil.Process, bool], None]


class Cancelled(Exception):
    """The work was stopped through its `Control`."""


@dataclass
class Control:
    """The handle by which another thread follows a piece of work, hurries it or stops it."""

    mark: str = ""  # begins the mark of each process that the work starts
    report: Callable[[Any], None] = lambda activity: None  # is given each `model.events.Activity` as it begins
    cap: float | None = None  # lowers the cap of the tested command
    cancelled: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        """Raise Cancelled if the work should stop."""
        if self.cancelled.is_set():
            raise Cancelled


@dataclass
class Tree:
    """The processes of some commands, for another thread to watch."""

    supervisors: list[int] = field(default_factory=list)  # the pid of each, while its command runs
    largest_process: int = 0  # the highest peak of memory, in bytes, among the processes that have ended

    def processes(self) -> list[psutil.Process]:
        """Return those that are running now, each parent before its children."""
        found = []
        for pid in self.supervisors.copy():
            with contextlib.suppress(psutil.Error):
                found += psutil.Process(pid).children(recursive=True)
        return found


@dataclass(frozen=True)
class Ended:
    """How a command ended."""

    returncode: int | None  # None if it was killed at the cap, or never started
    seconds: float = 0.0
    stderr: str = ""  # the last part of it
    unstarted: str = ""  # why it could not be started

    @property
    def timed_out(self) -> bool:
        """Whether it was killed at the cap."""
        return self.returncode is None and not self.unstarted


class _Supervisor:
    """Our end of a process that runs supervisor.py. It serves one command at a time."""

    def __init__(self) -> None:
        script = Path(__file__).with_name("supervisor.py")
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that Ctrl-C does not end it before it has cleaned up
            cwd="/",
        )
        self._unread = b""

    def start_command(self, request: Mapping[str, object]) -> _Reply:
        """Return the command's pid, or else why it did not start."""
        self._send(json.dumps(request))
        return self._receive()

    def kill_command(self) -> _Reply:
        """End the command, and return its result. That has no return code, even if it has just ended by itself."""
        self._send("")
        return {**self._receive(), "code": None}

    def result(self, seconds: float) -> _Reply | None:
        """Return the command's result, or None if it does not end within this time."""
        assert self.process.stdout
        if self._unread or select.select([self.process.stdout], [], [], seconds)[0]:
            return self._receive()
        return None

    def _send(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def _receive(self) -> _Reply:
        # The pipe's own `readline` would keep a second line in a buffer, where `select` cannot see it.
        assert self.process.stdout
        while b"\n" not in self._unread:
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            if not data:
                raise BrokenPipeError
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))

    def close(self) -> None:
        """Close its pipes, at which it kills what is left and exits, and wait for that."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired), self.process:
            pass


_idle: list[_Supervisor] = []  # kept for the next command, as each costs the start of an interpreter


@atexit.register
def _close_idle_supervisors() -> None:
    while _idle:
        _idle.pop().close()


def _take_supervisor() -> _Supervisor:
    """Return an idle supervisor that is still alive, or else a new one."""
    while True:
        try:
            supervisor = _idle.pop()  # another thread may take the last one, so there is no use in looking first
        except IndexError:
            return _Supervisor()
        if supervisor.process.poll() is None:
            return supervisor
        supervisor.close()


def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    log: Path,
    cap: float | Callable[[], float],
    control: Control,
    watch: Watcher | None = None,
    tree: Tree | None = None,
    stdout: Path | None = None,
) -> Ended:
    """
    Run a command for at most `cap` seconds, and add its output to `log`. A cap that may change is a function.

    `watch` is called now and then with the root of the process tree and False, and with True just before the kill.
    The command's processes are part of `tree`. Its standard output alone is also added to the file `stdout`.
    """
    control.check()
    mark = f"{control.mark}/{uuid.uuid4().hex}"
    request = {"argv": list(argv), "cwd": str(cwd), "env": {**env, MARK: mark}, "log": str(log), **_about_secrets(env)}
    request["stdout"] = stdout and str(stdout)
    tree = tree or Tree()
    current_cap = cap if callable(cap) else lambda: cap

    supervisor = _take_supervisor()
    tree.supervisors.append(supervisor.process.pid)
    is_reusable = False
    try:
        reply = supervisor.start_command(request)
        if "pid" in reply:
            reply = _wait(supervisor, current_cap, control, watch)
        is_reusable = reply.get("clean", True)
    except BrokenPipeError:
        kill_marked(mark)
        raise InfraError(f"the process that supervised {argv[0]} was killed") from None
    finally:
        tree.supervisors.remove(supervisor.process.pid)
        if is_reusable:
            _idle.append(supervisor)
        else:
            supervisor.close()

    tree.largest_process = max(tree.largest_process, reply.get("peak", 0))
    if reply.get("error"):
        raise InfraError(reply["error"])
    if reply.get("errno") in _OUT_OF_RESOURCES:
        raise InfraError(f"cannot start {argv[0]}: {reply['unstarted']}")
    if reply.get("code") is None:
        control.check()  # a command that was cancelled has not timed out
    stderr = strip_escapes(reply.get("stderr", "")).replace("\r\n", "\n")
    return Ended(reply.get("code"), reply.get("seconds", 0.0), stderr, reply.get("unstarted", ""))


def _about_secrets(env: Mapping[str, str]) -> dict[str, object]:
    """Return what a supervisor must mask in the log, and the folder that it must remove if we are killed."""
    known = tuple(secrets.known())
    # The pytest plugin writes its events as they are. They are masked only when we read them.
    events = env.get(EVENTS_FOLDER)
    is_ours = events != os.environ.get(EVENTS_FOLDER)  # and not that of a run which is testing us
    return {"secrets": known, "pattern": secrets.pattern_for(known), "unmasked": events if is_ours else None}


def _wait(supervisor: _Supervisor, cap: Callable[[], float], control: Control, watch: Watcher | None) -> _Reply:
    """Return the result of the command that has started. Kill it at the cap, or when it is cancelled."""
    started = time.monotonic()
    root = psutil.Process(supervisor.process.pid)
    while not control.cancelled.is_set():
        seconds_left = started + cap() - time.monotonic()
        if seconds_left <= 0:
            if watch:
                watch(root, True)
            break
        if result := supervisor.result(min(seconds_left, _WATCH_SECONDS)):
            return result
        if watch:
            watch(root, False)
    return supervisor.kill_command()


def kill_marked(prefix: str) -> int:
    """End the processes that inherited a mark which begins like this, and return how many there were."""
    killed: set[int] = set()
    for _ in range(_MOST_KILL_ROUNDS):  # one may start another before it dies
        pids = _kill_marked_once(prefix)
        if not pids:
            break
        killed.update(pids)
        time.sleep(0.02)
    return len(killed)


def _kill_marked_once(prefix: str) -> list[int]:
    killed = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_marked = process.environ().get(MARK, "").startswith(prefix)
            if is_marked and process.pid != os.getpid():
                process.kill()
                killed.append(process.pid)
    return killed
