"""Calls the programs that handle images. If one fails, the machine or a registry is at fault, and not the code."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.reason import Reason
from matrix_bisect.support import process
from matrix_bisect.support.text import shorten

_SECONDS_TO_ANSWER = 120
_SECONDS_TO_PULL = 4 * 3600.0
_LONGEST_MESSAGE = 600
_UNKNOWN_TO_THE_REGISTRY = ("manifest unknown", "blob unknown")  # the errors of the OCI distribution specification
_LOG_LINE = re.compile(r'^time="[^"]*" level=\w+ msg="(?P<message>.*)" *$', re.MULTILINE)  # as skopeo writes an error


def ask(what: str, *command: str | Path, seconds: float | None = _SECONDS_TO_ANSWER, cwd: Path | None = None) -> bytes:
    """Return the output of a quick command. `what` completes "cannot ..." in the error."""
    try:
        ended = subprocess.run(
            command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise fault(what, str(error)) from None
    if ended.returncode:
        raise fault(what, ended.stderr.decode(errors="replace") or f"{command[0]} exited with {ended.returncode}")
    return ended.stdout


def work(what: str, command: Sequence[str | Path], job: Job) -> None:
    """Run a slow command, which writes to the job's log and can be cancelled."""
    words = [str(word) for word in command]
    ended = process.run(words, cwd=Path("/"), env=os.environ, log=job.log, cap=_SECONDS_TO_PULL, control=job.control)
    if ended.timed_out:
        raise fault(what, f"{words[0]} did not finish")
    if ended.returncode != 0:
        raise fault(what, ended.unstarted or ended.stderr or f"{words[0]} exited with {ended.returncode}")


def fault(what: str, said: str) -> SetupFailed:
    """Return the failure for what a program said. Its last lines hold the cause."""
    said = _LOG_LINE.sub(lambda line: line["message"].replace('\\"', '"'), said)
    message = " ".join(said.strip().splitlines()[-3:])
    is_gone = any(words in message.lower() for words in _UNKNOWN_TO_THE_REGISTRY)
    code = Reason.BAD_FILE if is_gone else Reason.OTHER
    return SetupFailed("infra", f"cannot {what}: {shorten(message, _LONGEST_MESSAGE)}", code=code)
