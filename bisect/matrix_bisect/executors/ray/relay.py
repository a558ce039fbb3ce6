"""
The Ray actor on each node. It starts the agent from the driver's code, and passes messages to and fro.

It is sent by value, so it must import nothing of this package. The agent is a process of its own because a Ray
worker that goes down kills its children outright: were those the supervisors, the tested commands would live on.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from concurrent.futures import Future
from multiprocessing import Pipe
from pathlib import Path

# Its arguments are the folder with the driver's code, and the descriptor of the agent's end of the pipe.
_AGENT_PROGRAM = """
import sys
sys.path[0] = sys.argv[1]
from matrix_bisect.executors.remote.server import serve
serve(int(sys.argv[2]))
"""


class Relay:
    """Carries questions to the agent, and its answers back. Many may be open at once."""

    async def start(self, name: str, code: bytes) -> None:
        """Unpack the driver's code, and start the agent from it."""
        self._connection, theirs = Pipe()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[bytes | str]] = {}
        self._last_words: str | None = None
        with theirs:
            subprocess.Popen(
                [sys.executable, "-c", _AGENT_PROGRAM, str(_unpack(name, code)), str(theirs.fileno())],
                env=_node_variables(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
            )
        threading.Thread(target=self._listen, daemon=True).start()

    async def ask(self, question: bytes) -> bytes | str:
        """Return the agent's answer as bytes. If it has died, return the last line that it printed, as text."""
        number = next(self._numbers)
        answer = Future[bytes | str]()
        self._waiting[number] = answer
        if self._last_words is not None:
            return self._last_words
        with contextlib.suppress(OSError):
            self._connection.send((number, question))
        return await asyncio.wrap_future(answer)

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, answer = self._connection.recv()
                self._waiting.pop(number).set_result(answer)
        self._errors.seek(0)
        printed = self._errors.read().decode(errors="replace")
        self._last_words = printed.strip().rpartition("\n")[2]
        while self._waiting:
            _, unanswered = self._waiting.popitem()
            unanswered.set_result(self._last_words)


def _unpack(name: str, code: bytes) -> Path:
    """Return the folder in this node's cache that holds the driver's code."""
    import platformdirs

    folder = Path(os.environ.get("BISECT_CACHE") or platformdirs.user_cache_dir("matrix-bisect"), "code", name)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        aside = tempfile.mkdtemp(dir=folder.parent)
        zipfile.ZipFile(io.BytesIO(code)).extractall(aside)
        try:
            os.rename(aside, folder)
        except OSError:  # another driver was quicker
            shutil.rmtree(aside)
    return folder.absolute()


def _node_variables() -> dict[str, str]:
    """Return the variables that `ray start` had. In its workers, Ray hides the GPUs and limits OpenMP."""
    import psutil

    variables = psutil.Process(int(os.environ.get("RAY_RAYLET_PID") or os.getppid())).environ()
    if "/ray/core/libjemalloc" in variables.get("LD_PRELOAD", ""):
        del variables["LD_PRELOAD"]
    return {name: value for name, value in variables.items() if not name.startswith("RAY_")}


def given_gpus() -> list[str]:
    """Return the ids of the cards in a reservation. This runs as a task inside it, since only a task is told."""
    import ray

    return [str(id) for id in ray.get_gpu_ids()]
