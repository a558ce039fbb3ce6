"""Looks into a hung process before it is killed."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import psutil

from matrix_bisect.failures.excerpts import without_runners_frames
from matrix_bisect.runners.protocol import STACK_SIGNAL

_SAMPLE_SECONDS = 0.25
_SECONDS_TO_PRINT_A_STACK = 0.03
_BUSY_SHARE = 0.1  # of a core
_MOST_CORES = 99
_OPENING = "The process was"
_MOST_NATIVE_FRAMES = 60


def descendant(root: psutil.Process, pid: int) -> psutil.Process | None:
    """Return the process under `root` that knows itself by a pid. No other is signalled, whatever a file names."""
    with contextlib.suppress(psutil.Error):
        return next((process for process in root.children(recursive=True) if _own_pid(process) == pid), None)
    return None


def _own_pid(process: psutil.Process) -> int:
    """Return what `os.getpid` gives in a process. In a container that is another number than we see."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"(?m)^NSpid:.*\s(\d+)$", Path(f"/proc/{process.pid}/status").read_bytes()):
            return int(found[1])
    return int(process.pid)


def examine(process: psutil.Process, read_stack: Callable[[], str], path: str | None) -> str:
    """Describe a process: whether it spins or is blocked, its stack, and native frames if py-spy is on `path`."""
    before = _cpu_seconds(process)
    with contextlib.suppress(psutil.Error):
        process.send_signal(STACK_SIGNAL)
    time.sleep(_SAMPLE_SECONDS)
    share = (_cpu_seconds(process) - before) / _SAMPLE_SECONDS
    if share > _BUSY_SHARE:
        paragraphs = [f"{_OPENING} spinning ({min(share, _MOST_CORES):.0%} of a core)."]
    else:
        paragraphs = [f"{_OPENING} blocked (it used no CPU)."]
    if stack := without_runners_frames(read_stack()).strip():
        paragraphs.append(stack)
    if native := _native_stack(process, path):
        paragraphs.append(native)
    return "\n\n".join(paragraphs)


def activity_in(description: str) -> Literal["spinning", "blocked", "running"]:
    """Return what `examine` saw, from the description that a hung test keeps. It is "running" if nobody looked."""
    if description.startswith(f"{_OPENING} spinning"):
        return "spinning"
    if description.startswith(f"{_OPENING} blocked"):
        return "blocked"
    return "running"


def _cpu_seconds(process: psutil.Process) -> float:
    total = 0.0
    with contextlib.suppress(psutil.Error):
        for member in _tree(process):
            times = member.cpu_times()
            total += times.user + times.system
    return total


def _native_stack(process: psutil.Process, path: str | None) -> str | None:
    spy = shutil.which("py-spy", path=path)
    if not spy:
        return None
    command = [spy, "dump", "--native", "--pid", str(process.pid)]
    try:
        dump = subprocess.run(command, capture_output=True, timeout=10, check=True).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return None
    frames = without_runners_frames(dump).split("\n")
    return "\n".join(["With native frames, from py-spy:", *frames[:_MOST_NATIVE_FRAMES]])


def kill_tree(process: psutil.Process) -> None:
    """Kill a process and all that it started."""
    with contextlib.suppress(psutil.Error):
        for member in _tree(process):
            with contextlib.suppress(psutil.Error):
                member.kill()


def ask_for_stacks(root: psutil.Process) -> None:
    """Make the innermost Python print its stack to its standard error."""
    with contextlib.suppress(psutil.Error):
        pythons = [child for child in root.children(recursive=True) if "python" in Path(child.exe()).name]
        if pythons:
            pythons[-1].send_signal(STACK_SIGNAL)
            time.sleep(_SECONDS_TO_PRINT_A_STACK)


def _tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]
