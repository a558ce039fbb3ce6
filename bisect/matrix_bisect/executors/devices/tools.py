"""Runs the tools that list GPUs."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Collection

_SECONDS_TO_ANSWER = 30


def ask(*command: str, without: Collection[str] = ()) -> str:
    """
    Return what a tool prints when the variables in `without` are unset, or nothing if it is absent or hangs.

    Its exit status does not count, as one lost card makes a tool fail that still lists the others.
    """
    variables = {name: value for name, value in os.environ.items() if name not in without}
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER, env=variables).stdout
    except (OSError, subprocess.SubprocessError, UnicodeError):
        return ""
