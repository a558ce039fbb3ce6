"""Looks into a hung process before it is killed."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import time
from collections.abc import Callable

import psutil

from matrix_bisect.runners.pytest.stream import STACK_SIGNAL

_SAMPLE = 0.25
_PYTESTS_OWN = re.compile(r"(?m)^ .*([(/](_?pytest|pluggy|xdist|execnet)/\S+\.py|<frozen runpy>).*\n")


def descendant(root: psutil.Process, pid: int) -> psutil.Process | None:
    """Only a process of our own is ever signalled, whatever pid a file names."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if root in process.parents():
            return process
    return None


def _cpu_seconds(process: psutil.Process) -> float:
    total = 0.0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += sum(member.cpu_times()[:2])
    return total


def examine(process: psutil.Process, read_stack: Callable[[], str], path: str | None) -> str:
    """Whether it spins or is blocked, its Python stack, and native frames if py-spy is there."""
    before = _cpu_seconds(process)
    with contextlib.suppress(psutil.Error):
        process.send_signal(STACK_SIGNAL)
    time.sleep(_SAMPLE)
    share = (_cpu_seconds(process) - before) / _SAMPLE
    state = f"spinning ({min(share, 99):.0%} of a core)" if share > 0.1 else "blocked (it used no CPU)"
    parts = [f"The process was {state}.", _PYTESTS_OWN.sub("", read_stack()).strip()]
    if spy := shutil.which("py-spy", path=path):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = [spy, "dump", "--native", "--pid", str(process.pid)]
            native = subprocess.run(command, capture_output=True, timeout=10, check=True).stdout
            parts.append(
                "With native frames, from py-spy:\n" + _PYTESTS_OWN.sub("", native.decode(errors="replace"))[:6000]
            )
    return "\n\n".join(filter(None, parts))


def kill_tree(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                member.kill()


def ask_for_stacks(root: psutil.Process) -> None:
    """The innermost Python prints its stack to its standard error."""
    with contextlib.suppress(psutil.Error):
        pythons = [child for child in root.children(recursive=True) if "python" in child.exe().rpartition("/")[2]]
        if pythons:
            pythons[-1].send_signal(STACK_SIGNAL)
            time.sleep(0.03)
