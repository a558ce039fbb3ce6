"""Writes to stdout and stderr, whose reader may leave early, as `head` does. The work must go on without it."""

from __future__ import annotations

import os
from typing import IO


def silence(stream: IO[str]) -> None:
    """Send all further output of a stream nowhere, including what Python flushes as it exits."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def write_or_drop(stream: IO[str], text: str) -> None:
    """Write the text, unless nobody reads the stream any more."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        silence(stream)
