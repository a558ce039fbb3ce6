"""
A small process that stands between us and a command, so that nothing the command starts can outlive it.

It adopts orphans, so a grandchild that called setsid is still found, and it cleans up when its standard
input closes, which happens even if we are killed. It is run by path, with the standard library alone.
One JSON line in starts a command and any further line kills it; the pid, and then the result, come back.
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
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_LOG_HEAD = 32 << 20
_LOG_TAIL = 1 << 20
_STDERR_TAIL = 64 << 10
_LONGEST_LINE = 4096


class Log:
    """Masks credentials, and keeps only the start and the end of endless output."""

    def __init__(self, path: str, secrets: list[str], pattern: str) -> None:
        self.file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self.secrets = [os.fsencode(secret) for secret in secrets]
        self.pattern = os.fsencode(pattern)
        self.size = 0
        self.tail = bytearray()
        self.stderr = bytearray()
        self.partial = [b"", b""]
        self.error = ""

    def add(self, stream: int, data: bytes, final: bool = False) -> None:
        data = self.partial[stream] + data
        # A credential may be split over two reads, so an unfinished line waits for its end.
        cut = len(data) if final else data.rfind(b"\n") + 1
        data, rest = self.mask(data[:cut]), data[cut:]
        if len(rest) > _LONGEST_LINE:
            rest = self.mask(rest)
            data, rest = data + rest[:-_LONGEST_LINE], rest[-_LONGEST_LINE:]
        self.partial[stream] = rest
        if stream:
            self.stderr += data
            del self.stderr[:-_STDERR_TAIL]
        if self.size < _LOG_HEAD:
            self.write(data)
        else:
            self.tail += data
            del self.tail[:-_LOG_TAIL]
        self.size += len(data)

    def mask(self, data: bytes) -> bytes:
        if b"://" not in data and not any(secret in data for secret in self.secrets):
            return data
        return re.sub(self.pattern, lambda found: found["keep"] or (found["name"] or b"") + b"****", data)

    def write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self.file, data) :]
        except OSError as error:
            self.error = f"cannot write the log: {error.strerror}"

    def close(self) -> None:
        for stream in (0, 1):
            self.add(stream, b"", final=True)
        if len(self.tail) == _LOG_TAIL:
            self.write(b"\n[%d MiB were printed; the middle is left out]\n" % (self.size >> 20))
        self.write(bytes(self.tail))
        os.close(self.file)


def reap(main: int) -> tuple[int | None, bool]:
    """The main child's return code if it has just ended, and whether any child is left."""
    code = None
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return code, False
        if pid == 0:
            return code, True
        if pid == main:
            code = os.waitstatus_to_exitcode(status)


def children() -> list[int]:
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else []:
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
    return found


def kill_everything(main: int, running: bool) -> bool:
    """
    Only our own unreaped children are signalled, so no pid can have passed to a stranger. Their children
    become ours in turn. False if something is stuck in the kernel, as in a dead driver.
    """
    if running or sys.platform != "linux":
        with contextlib.suppress(OSError):
            os.killpg(main, signal.SIGKILL)
    deadline = time.monotonic() + 20
    while reap(main)[1]:
        if time.monotonic() > deadline:
            return False
        for pid in children():
            with contextlib.suppress(OSError):
                if os.getpgid(pid) == pid:
                    os.killpg(pid, signal.SIGKILL)
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)
    return True


def supervise(request: dict[str, Any], wakeup: int) -> dict[str, Any]:
    log = Log(request["log"], request["secrets"], request["pattern"])
    started = time.monotonic()
    try:
        child = subprocess.Popen(
            request["argv"], cwd=request["cwd"], env=request["env"], start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        log.close()
        return {"unstarted": str(error), "errno": getattr(error, "errno", 0)}
    assert child.stdout and child.stderr
    pipes = {child.stdout.fileno(): 0, child.stderr.fileno(): 1}
    code = None
    try:
        reply({"pid": child.pid})
        while code is None:
            ready = select.select([0, wakeup, *pipes], [], [])[0]
            for pipe in pipes.keys() & ready:
                if data := os.read(pipe, 1 << 16):
                    log.add(pipes[pipe], data)
                else:
                    del pipes[pipe]
            if wakeup in ready:
                os.read(wakeup, 1024)
                code = reap(child.pid)[0]
            if 0 in ready:
                break
    finally:
        seconds = time.monotonic() - started
        clean = kill_everything(child.pid, running=code is None)
        child.returncode = 0
    for pipe, stream in pipes.items():
        os.set_blocking(pipe, False)
        with contextlib.suppress(BlockingIOError):
            while data := os.read(pipe, 1 << 16):
                log.add(stream, data)
    child.stdout.close()
    child.stderr.close()
    log.close()
    stderr = log.stderr.decode(errors="replace")
    return {"code": code, "seconds": seconds, "stderr": stderr, "error": log.error, "clean": clean}


def reply(message: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


def serve(request: dict[str, Any], wakeup: int) -> None:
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
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeup, notifier = os.pipe()
    os.set_blocking(notifier, False)
    signal.set_wakeup_fd(notifier, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for name in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(name, lambda *_: sys.exit(1))
    pending = b""
    while data := os.read(0, 1 << 20):
        *lines, pending = (pending + data).split(b"\n")
        for line in filter(None, lines):
            serve(json.loads(line), wakeup)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        main()
    os._exit(0)
