"""The time stamps that CI services put before each line of a log."""

from __future__ import annotations

import re

STAMP = re.compile(
    r"(?:[^\t]*\t[^\t]*\t)?"  # the job and the step, from `gh run view --log`
    r"\ufeff?"  # each step's log has its own byte-order mark
    r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?"
    r"(?: [0-9a-f]{2}[OE][ +]| |$)"  # GitLab adds the number and the kind of the stream
    r"(?:##\[\w+\])?"  # GitHub marks groups and errors
    r"|\[ *\d+(?:s|\.\d+s?)\](?: |$)"  # the seconds since the start, as the Open Build Service gives them
)


def without_stamp(line: str) -> str:
    """Return a line as the program printed it."""
    if stamp := STAMP.match(line):
        return line[stamp.end() :]
    return line
