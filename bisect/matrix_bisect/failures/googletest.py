"""Finds the first failed check in what GoogleTest printed, or in the message that it wrote to a JUnit file."""

from __future__ import annotations

import re

from .tracebacks import Error

# It prints "gemm_test.cc:12: Failure". Its JUnit file has only "gemm_test.cc:12", as the first line of a message.
_HEADING = re.compile(r"(?m)^(\S+:\d+|unknown file): Failure\n|\A(\S+\.(c|cc|cpp|cxx|cu|h|hpp|cuh):\d+|unknown file)\n")
_END = re.compile(r"(?m)^(\[ +[A-Z]+ +\] |(\S+:\d+|unknown file): Failure$)")
_EQUALITY = "Expected equality of these values:"
_VALUE = "Which is: "


def read_failed_check(text: str) -> Error | None:
    """Return the check as an error. Its message is one line, which tells it from the other checks of the test."""
    heading = _HEADING.search(text)
    if not heading:
        return None
    body = _END.split(text[heading.end() :], maxsplit=1)[0]
    lines = [line.strip() for line in body.split("\n") if line.strip()]
    if lines[:1] != [_EQUALITY]:
        return Error("Failure", " ".join(lines))
    # Every EXPECT_EQ has that first line, so two of them would read as one failure.
    sides: list[str] = []
    for line in lines[1:]:
        if line.startswith(_VALUE) and sides:
            sides[-1] += f" [{line.removeprefix(_VALUE)}]"
        elif len(sides) < 2:
            sides.append(line)
        else:
            break
    return Error("Failure", " != ".join(sides))
