"""Cuts a traceback or a stack down to what a person needs: whole lines, around the frame that failed."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from matrix_bisect.support.units import count

from .tracebacks import FATAL_ERROR, TRACEBACK

LONGEST_EXCERPT = 8000  # characters
_LONGEST_LINE = 600
_LINES_BEFORE_A_DUMP = 5  # a program may say why it aborts
_LINES_OF_PLAIN_OUTPUT = 30

# The frames of a test runner and of our hooks are the same in every stack, and only hide those of the test.
_RUNNERS_FRAME = re.compile(
    r" .*([(/](_?pytest|pluggy|xdist|execnet|unittest)/\S+\.py|_matrix_bisect_|<frozen runpy>|/bin/py\.?test\b)"
)
_STACK_HEADING = re.compile(r"(?P<kind>Current thread|Thread|Stack) .*\(most recent call first\):")
_NO_PART_OF_A_STACK = "Extension modules: "
_FRAME = re.compile(r'[ |]*File ".+", line \d+|>   |\S+:\d+: in \S+$')  # Python's, and two styles of pytest's
# A frame of a backtrace that a native library prints by itself. Those begin with the frame that failed.
_NATIVE_FRAME = re.compile(r'\s*(File ".+", line \d+, in |(frame )?#\d+[ :]|\[bt\] |\d+: +0x|\S+\(\S*\) ?\[0x)')
_JOINS_TWO_TRACEBACKS = ("During handling of the above exception", "The above exception was the direct cause")


def excerpt(text: str, limit: int = LONGEST_EXCERPT) -> str:
    """
    Return a traceback, a stack or a test's output in about `limit` characters.

    The frame that failed is always kept. It is the last in a traceback, and the first in faulthandler's dump.
    """
    lines = [_shortened(line) for line in text.strip("\n").split("\n")]
    if any(map(_STACK_HEADING.fullmatch, lines)):
        lines = _without_runners_frames(lines)
    return "\n".join(around(lines, failing_frame(lines), limit)).strip("\n")


def failure_in(output: str, limit: int = LONGEST_EXCERPT) -> str:
    """Return the part of a whole command's output that shows its failure: the last traceback or dump, or the end."""
    lines = output.rstrip().split("\n")
    return excerpt("\n".join(lines[_start_of_failure(lines) :]), limit)


def without_runners_frames(stack: str) -> str:
    """Return a stack that has one frame on each line, without those of the test runner."""
    return "\n".join(_without_runners_frames(stack.split("\n")))


def _without_runners_frames(lines: Sequence[str]) -> list[str]:
    """The first frame of a stack stays in any case, as the runner itself may be what crashed."""
    kept = []
    for before, line in zip(["", *lines], lines, strict=False):
        is_noise = _RUNNERS_FRAME.match(line) or line.startswith(_NO_PART_OF_A_STACK)
        if not is_noise or _STACK_HEADING.fullmatch(before):
            kept.append(line)
    return kept


def _start_of_failure(lines: Sequence[str]) -> int:
    if fatal := [at for at, line in enumerate(lines) if FATAL_ERROR in line]:
        return max(0, fatal[-1] - _LINES_BEFORE_A_DUMP)
    if stacks := [at for at, line in enumerate(lines) if _STACK_HEADING.fullmatch(line)]:
        return stacks[0]
    for at in reversed(range(len(lines))):
        goes_on_from_another = at >= 2 and lines[at - 2].startswith(_JOINS_TWO_TRACEBACKS)
        if TRACEBACK in lines[at] and not goes_on_from_another and "Exception ignored" not in lines[max(0, at - 1)]:
            return at
    start = max(0, len(lines) - _LINES_OF_PLAIN_OUTPUT)
    backtrace = _start_of_backtrace(lines)
    if backtrace is not None and any(map(_NATIVE_FRAME.match, lines[start:])):
        return max(0, backtrace - _LINES_BEFORE_A_DUMP)
    return start


def _start_of_backtrace(lines: Sequence[str]) -> int | None:
    """Return the first line of the last row of native frames, if there is one."""
    frames = {at for at, line in enumerate(lines) if _NATIVE_FRAME.match(line)}
    starts = [at for at in frames if at - 1 not in frames and at + 1 in frames]
    return max(starts, default=None)


def failing_frame(lines: Sequence[str]) -> int:
    """Return the line of the frame that failed. In a text that has no frames, that is the last line."""
    headings = [(at, found["kind"]) for at, line in enumerate(lines) if (found := _STACK_HEADING.fullmatch(line))]
    if headings:
        running = [at for at, kind in headings if kind != "Thread"]
        main_thread, _ = headings[-1]
        return min((running[-1] if running else main_thread) + 1, len(lines) - 1)
    backtrace = _start_of_backtrace(lines)
    if backtrace is not None and not any(TRACEBACK in line or line.startswith("E ") for line in lines):
        return backtrace
    frames = [at for at, line in enumerate(lines) if _FRAME.match(line)]
    return frames[-1] if frames else len(lines) - 1


def around(lines: Sequence[str], centre: int, limit: int) -> list[str]:
    """Return as many lines on both sides of one as fit, and say how many are left out."""
    start, end = centre, centre + 1
    room = limit - len(lines[centre])
    has_grown = True
    while has_grown:
        has_grown = False
        if end < len(lines) and len(lines[end]) < room:
            room -= len(lines[end]) + 1
            end += 1
            has_grown = True
        if start > 0 and len(lines[start - 1]) < room:
            start -= 1
            room -= len(lines[start]) + 1
            has_grown = True
    return [*_left_out(start), *lines[start:end], *_left_out(len(lines) - end)]


def _left_out(number: int) -> list[str]:
    return [f"[{count(number, 'line')} left out]"] if number else []


def _shortened(line: str) -> str:
    """Cut a very long line between two words. One that is a single word is cut inside it."""
    if len(line) <= _LONGEST_LINE:
        return line
    head = line[: 2 * _LONGEST_LINE]
    return textwrap.wrap(head, _LONGEST_LINE, drop_whitespace=False, break_on_hyphens=False)[0].rstrip() + " […]"
