"""
A small process that stands between us and a command, so that nothing the command starts can outlive it.

It adopts orphans, so a grandchild that called setsid is still found, and it cleans up when its standard
input closes, which happens even if we are killed. It is run by path, with the standard library alone.

Each message is one line of JSON. A request starts a command, and an empty line kills it. The replies are:

    pid                              The command has started, and its result will follow.
    code, seconds, stderr, clean     It has ended. It is not `clean` if one of its processes would not die.
    peak                             With a result: the most memory that any one of its processes had, in bytes.
    unstarted, errno                 It could not be started.
    error                            The machine is at fault. This may also come with a result.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import select
import signal
import subprocess
import sys
import time

TYPE_CHECKING = False  # every run waits for this file to start, and `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_LOG_HEAD = 32 << 20
_LOG_TAIL = 1 << 20
_STDERR_TAIL = 64 << 10
_LONGEST_STDOUT = 1 << 30
_LONGEST_LINE = 4096
_CHUNK = 64 << 10
_SECONDS_TO_DIE = 20

_REQUESTS = 0  # our standard input
_STDOUT, _STDERR = 0, 1  # the command's two streams

peak = 0  # the most memory that one process of the current command has had, in bytes


class Log:
    """Masks credentials, and keeps only the start and the end of endless output."""

    def __init__(self, path: str, secrets: list[str], pattern: str, stdout: str | None = None) -> None:
        """`stdout` is a second file, for the standard output alone."""
        self.file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self.stdout = os.open(stdout, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644) if stdout else None
        self.secrets = [os.fsencode(secret) for secret in secrets]
        self.pattern = os.fsencode(pattern)
        self.size = 0
        self.tail = bytearray()
        self.stderr = bytearray()
        self.unfinished = {_STDOUT: b"", _STDERR: b""}
        self.error = ""

    def add(self, stream: int, data: bytes) -> None:
        """Take more of a stream. A credential may be split over two reads, so an unfinished line waits for its end."""
        lines, newline, rest = (self.unfinished[stream] + data).rpartition(b"\n")
        ready = self.mask(lines + newline)
        if len(rest) > _LONGEST_LINE:
            rest = self.mask(rest)
            ready += rest[:-_LONGEST_LINE]
            rest = rest[-_LONGEST_LINE:]
        self.unfinished[stream] = rest
        self.keep(stream, ready)

    def keep(self, stream: int, masked: bytes) -> None:
        """Write output to the file while that is short. After that, hold on to the latest part."""
        if stream == _STDERR:
            self.stderr += masked
            del self.stderr[:-_STDERR_TAIL]
        elif self.stdout is not None and self.size < _LONGEST_STDOUT:
            self.write(self.stdout, masked)
        if self.size < _LOG_HEAD:
            self.write(self.file, masked)
        else:
            self.tail += masked
            del self.tail[:-_LOG_TAIL]
        self.size += len(masked)

    def mask(self, data: bytes) -> bytes:
        """Return output without its secrets. `secrets.pattern_for` explains the pattern's groups."""
        if b"://" not in data and not any(secret in data for secret in self.secrets):
            return data
        return re.sub(self.pattern, lambda found: found["keep"] or (found["name"] or b"") + b"****", data)

    def write(self, file: int, data: bytes) -> None:
        """Append to a file. A full disk is reported at the end, as the command must still be cleaned up."""
        try:
            while data:
                data = data[os.write(file, data) :]
        except OSError as error:
            self.error = f"cannot write the log: {error.strerror}"

    def close(self) -> None:
        """Write what was held back, and close the file."""
        for stream, rest in self.unfinished.items():
            self.keep(stream, self.mask(rest))
        if len(self.tail) == _LOG_TAIL:
            self.write(self.file, b"\n[%d MiB were printed; the middle is left out]\n" % (self.size >> 20))
        self.write(self.file, bytes(self.tail))
        os.close(self.file)
        if self.stdout is not None:
            os.close(self.stdout)


def reap(main: int) -> tuple[int | None, bool]:
    """Collect the children that have ended. Return the code of `main` if it is one, and whether any is left."""
    global peak
    code = None
    while True:
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return code, False
        if pid == 0:
            return code, True
        peak = max(peak, usage.ru_maxrss << 10)  # which covers the children that it has waited for
        if pid == main:
            code = os.waitstatus_to_exitcode(status)


def children() -> list[int]:
    """Return our children, the adopted ones included. Only Linux lets us adopt any."""
    if sys.platform != "linux":
        return []
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            after_name = file.read().rpartition(b")")[2]  # the name may hold anything, even brackets
            parent = int(after_name.split()[1])
            if parent == os.getpid():
                found.append(int(pid))
    return found


def kill_everything(main: int, running: bool) -> bool:
    """
    Kill all that the command started. Return False if something is stuck in the kernel, as in a dead driver.

    Only our own unreaped children are signalled, so no pid can have passed to a stranger. Their children
    become ours in turn.
    """
    if running or sys.platform != "linux":
        with contextlib.suppress(OSError):
            os.killpg(main, signal.SIGKILL)
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while True:
        _, any_left = reap(main)
        if not any_left:
            return True
        if time.monotonic() > deadline:
            return False
        for pid in children():
            with contextlib.suppress(OSError):
                leads_a_group = os.getpgid(pid) == pid
                if leads_a_group:
                    os.killpg(pid, signal.SIGKILL)
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def follow(pid: int, pipes: dict[int, int], wakeup: int, log: Log) -> int | None:
    """Log a command's output until it ends, and return its code. Return None as soon as we are told to kill it."""
    open_pipes = set(pipes)
    while True:
        ready, _, _ = select.select([_REQUESTS, wakeup, *open_pipes], [], [])
        for pipe in open_pipes.intersection(ready):
            if data := os.read(pipe, _CHUNK):
                log.add(pipes[pipe], data)
            else:
                open_pipes.remove(pipe)
        if wakeup in ready:
            os.read(wakeup, 1024)
            code, _ = reap(pid)
            if code is not None:
                return code
        if _REQUESTS in ready:
            return None


def drain(pipes: dict[int, int], log: Log) -> None:
    """Log what is left in the pipes. A process that would not die may hold them open, so this never waits."""
    for pipe, stream in pipes.items():
        os.set_blocking(pipe, False)
        with contextlib.suppress(BlockingIOError):
            while data := os.read(pipe, _CHUNK):
                log.add(stream, data)


def supervise(request: dict[str, Any], wakeup: int) -> dict[str, Any]:
    """Run one command, kill all that it leaves behind, and return its result."""
    global peak
    peak = 0
    log = Log(request["log"], request["secrets"], request["pattern"], request["stdout"])
    started = time.monotonic()
    try:
        child = subprocess.Popen(
            request["argv"],
            cwd=request["cwd"],
            env=request["env"],
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        log.close()
        return {"unstarted": str(error), "errno": getattr(error, "errno", 0)}

    assert child.stdout and child.stderr
    pipes = {child.stdout.fileno(): _STDOUT, child.stderr.fileno(): _STDERR}
    code = None
    try:
        reply({"pid": child.pid})
        code = follow(child.pid, pipes, wakeup, log)
    finally:
        seconds = time.monotonic() - started
        clean = kill_everything(child.pid, running=code is None)
        child.returncode = 0  # we have reaped it, so Popen must not wait for its pid

    drain(pipes, log)
    child.stdout.close()
    child.stderr.close()
    log.close()
    stderr = log.stderr.decode(errors="replace")
    return {"code": code, "seconds": seconds, "stderr": stderr, "error": log.error, "clean": clean, "peak": peak}


def reply(message: dict[str, Any]) -> None:
    """Send a message to the process that started us."""
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


def serve(request: dict[str, Any], wakeup: int) -> None:
    """Carry out one request, and reply with its result."""
    try:
        result = supervise(request, wakeup)
    except OSError as error:
        result = {"error": str(error)}
    try:
        reply(result)
    except BrokenPipeError:  # nobody is left to read the command's events, or to remove them
        if request["unmasked"]:
            import shutil  # slow to import, and seldom needed

            shutil.rmtree(request["unmasked"], ignore_errors=True)
        raise


def main() -> None:
    """Serve requests until our standard input closes."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A child's end becomes a byte in a pipe, so that one `select` waits for it and for output.
    wakeup, notifier = os.pipe()
    os.set_blocking(notifier, False)
    signal.set_wakeup_fd(notifier, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for name in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(name, lambda *_: sys.exit(1))  # as an exception, so that the clean-up runs

    pending = b""
    while data := os.read(_REQUESTS, 1 << 20):
        *lines, pending = (pending + data).split(b"\n")
        for line in filter(None, lines):  # an empty line has done its work by waking `follow`
            serve(json.loads(line), wakeup)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        main()
    os._exit(0)  # a usual exit would try again to flush a broken pipe
