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


class Cancelled(Exception):
    pass


@dataclass
class Control:
    """The handle by which another thread follows a piece of work, hurries it or stops it."""

    mark: str = ""
    report: Callable[[str], None] = lambda activity: None
    cap: float | None = None  # lowers the cap of the tested command
    cancelled: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled


@dataclass(frozen=True)
class Ended:
    returncode: int | None  # None if it was killed at the cap, or never started
    seconds: float = 0.0
    stderr: str = ""  # its end
    unstarted: str = ""  # why it could not be started

    @property
    def timed_out(self) -> bool:
        return self.returncode is None and not self.unstarted


class _Supervisor:
    def __init__(self) -> None:
        script = str(Path(__file__).with_name("supervisor.py"))
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", script],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
            start_new_session=True, cwd="/",
        )  # fmt: skip
        self.pending = b""

    def send(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def receive(self, wait: float | None) -> dict[str, Any] | None:
        assert self.process.stdout
        while b"\n" not in self.pending:
            if not select.select([self.process.stdout], [], [], wait)[0]:
                return None
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            if not data:
                raise BrokenPipeError
            self.pending += data
        line, _, self.pending = self.pending.partition(b"\n")
        return dict(json.loads(line))

    def dismiss(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired), self.process:
            pass


_idle: list[_Supervisor] = []


@atexit.register
def _dismiss_idle() -> None:
    while _idle:
        _idle.pop().dismiss()


def _hire() -> _Supervisor:
    while True:
        try:
            supervisor = _idle.pop()
        except IndexError:
            return _Supervisor()
        if supervisor.process.poll() is None:
            return supervisor
        supervisor.dismiss()


Watcher = Callable[[psutil.Process, bool], None]


def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    log: Path,
    cap: float | Callable[[], float],
    control: Control,
    watch: Watcher | None = None,
) -> Ended:
    """`watch` is called now and then with the root of the process tree; with True, just before the kill."""
    control.check()
    mark = f"{control.mark}/{uuid.uuid4().hex}"
    request = {"argv": list(argv), "cwd": str(cwd), "env": {**env, MARK: mark}, "log": str(log)}
    supervisor, reusable = _hire(), False
    try:
        supervisor.send(json.dumps({**request, **_about_secrets(env)}))
        reply = supervisor.receive(None)
        if reply and "pid" in reply:
            reply = _wait(supervisor, cap if callable(cap) else lambda: cap, control, watch)
        assert reply is not None
        reusable = reply.get("clean", True)
    except BrokenPipeError:
        kill_marked(mark)
        raise InfraError(f"the process that supervised {argv[0]} was killed") from None
    finally:
        _idle.append(supervisor) if reusable else supervisor.dismiss()
    if reply.get("error") or reply.get("errno") in (errno.ENOMEM, errno.EAGAIN, errno.EMFILE):
        raise InfraError(reply.get("error") or f"cannot start {argv[0]}: {reply['unstarted']}")
    if reply.get("code") is None:
        control.check()
    stderr = strip_escapes(reply.get("stderr", "")).replace("\r\n", "\n")
    return Ended(reply.get("code"), reply.get("seconds", 0.0), stderr, reply.get("unstarted", ""))


def _about_secrets(env: Mapping[str, str]) -> dict[str, object]:
    """Return what a supervisor must mask in the log, and the folder that it must remove if we are killed."""
    known = tuple(secrets.known())
    # The pytest plugin writes its events as they are. They are masked only when we read them.
    events = env.get("BISECT_STREAM")
    is_ours = events != os.environ.get("BISECT_STREAM")
    return {"secrets": known, "pattern": secrets.pattern_for(known), "unmasked": events if is_ours else None}


def _wait(supervisor: _Supervisor, cap: Callable[[], float], control: Control, watch: Watcher | None) -> Any:
    started, root = time.monotonic(), psutil.Process(supervisor.process.pid)
    while not control.cancelled.is_set() and (left := started + cap() - time.monotonic()) > 0:
        if reply := supervisor.receive(min(left, 0.05)):
            return reply
        if watch:
            watch(root, False)
    if watch and not control.cancelled.is_set():
        watch(root, True)
    supervisor.send("")
    return {**(supervisor.receive(None) or {}), "code": None}


def kill_marked(prefix: str) -> int:
    """End the processes that inherited a mark of ours. Returns how many there were."""
    killed = set()
    for _ in range(20):
        found = False
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.pid != os.getpid() and process.environ().get(MARK, "").startswith(prefix):
                    process.kill()
                    killed.add(process.pid)
                    found = True
        if not found:
            break
        time.sleep(0.02)
    return len(killed)
