"""Finds the error in a program's output: Python and Rich tracebacks, pytest's, and faulthandler dumps."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'\s*File "(.+)", line (\d+)(?:,? in (.+))?')
_RAISED = re.compile(r"(?:[\w.<>]+\.)?([A-Za-z_]\w*)(?::\s?(.*)|$)")
_BOX = "│┃║|"
_MESSAGE_LINES = 40


@dataclass(frozen=True)
class Frame:
    file: str
    function: str
    line: str = ""
    number: int = 0  # of the line; 0 where it is not known


@dataclass(frozen=True)
class Error:
    exception: str
    message: str
    frames: Sequence[Frame] = field(default_factory=list)  # outermost first


def read_error(text: str) -> Error | None:
    """The last error that ended something, in whichever style it was printed."""
    lines = [re.sub(r"^ {2,}[|+] ", "", line) for line in text.split("\n")]  # exception groups
    for at in range(len(lines) - 1, -1, -1):
        line = lines[at]
        if _HEADER in line and not any("Exception ignored" in above for above in lines[max(0, at - 1) : at]):
            error = _python(lines[at + 1 :]) if line.rstrip().endswith(":") else _rich(lines[at + 1 :])
            if error:
                return error
    start = next((at for at, line in enumerate(lines) if _FRAME.fullmatch(line)), None)
    return _pytest(lines) or (_syntax_error(lines[start:]) if start is not None else None)


def _syntax_error(lines: Sequence[str]) -> Error | None:
    """In the script itself, one comes with no header."""
    error = _python(lines)
    return error if error and error.exception in ("SyntaxError", "IndentationError", "TabError") else None


def _raised(lines: Sequence[str], frames: Sequence[Frame]) -> Error | None:
    found = _RAISED.match(lines[0].rstrip()) if lines else None
    if not found:
        return None
    rest = []
    for line in lines[1:_MESSAGE_LINES]:
        if re.match(r"-{30,}$|={30,}$|Exception ignored|Traceback \(|\s*\+-+", line):
            break
        rest.append(line)
    return Error(found[1], "\n".join([found[2] or "", *rest]).strip(), frames)


def _python(lines: Sequence[str]) -> Error | None:
    frames: list[Frame] = []
    for at, line in enumerate(lines):
        if found := _FRAME.fullmatch(line):
            frames.append(Frame(found[1], found[3] or "<module>", number=int(found[2])))
        elif line.startswith(" "):
            if frames and not frames[-1].line:
                frames[-1] = replace(frames[-1], line=line.strip())
        elif line:
            if len(frames) == 1 and frames[0].file == "<string>" and not frames[0].line:
                # `python -c`, whose source is not shown
                frames = [replace(frames[0], line=f"<line {frames[0].number}>")]
            return _raised(lines[at:], frames)
    return None


def _rich(lines: Sequence[str]) -> Error | None:
    frames: list[Frame] = []
    heading = ""
    for at, line in enumerate(lines):
        if not line.startswith(tuple(_BOX)):
            after = list(lines[at + 1 :])
            # Rich wraps the message at the width of the box.
            while len(after) > 1 and after[1].strip() and len(after[0]) + len(after[1].split()[0]) >= len(line):
                after[:2] = [f"{after[0].rstrip()} {after[1]}"]
                line += " " * len(line)
            return _raised(after, frames)
        inner = line.strip().strip(_BOX).strip()
        if code := re.match(r"(❱|>)?\s*\d+ (.*)", inner):
            if code[1] and frames:
                frames[-1] = replace(frames[-1], line=code[2].strip(_BOX + " "))
        elif not inner or inner[0] in "╭│╰┌└":
            heading = ""
        else:
            heading += inner if not inner.startswith("in ") and not heading.endswith(" in") else f" {inner}"
            if found := re.fullmatch(r"(.+):(\d+) in (\S+)", heading):
                frames.append(Frame(found[1], found[3], number=int(found[2])))
    return None


def _pytest(lines: Sequence[str]) -> Error | None:
    """The first failure that pytest printed, by its `E` lines."""
    start = next((at for at, line in enumerate(lines) if line.startswith("E   ")), None)
    if start is None:
        return None
    end = next((at for at in range(start, len(lines)) if not re.match(r"E( |$)", lines[at])), len(lines))
    block = [line[1:].strip() for line in lines[start:end]]
    if block[0].startswith("assert "):
        block[0] = f"AssertionError: {block[0]}"
    marked = next((line[1:].strip() for line in reversed(lines[:start]) if line.startswith(">")), "")
    above = (re.match(r"\s*(?:async )?def (\w+)|\S+:\d+: in (\S+)", line) for line in reversed(lines[:start]))
    function = next((found[1] or found[2] for found in above if found), "")
    files = (re.match(r"(\S+\.py):\d+:", line) for line in [*lines[end : end + 3], *reversed(lines[:start])])
    file = next((found[1] for found in files if found), "")
    return _raised(block, [Frame(file, function, marked)] if file else [])


def read_dump(text: str) -> tuple[str, list[Frame]]:
    """What faulthandler called the fatal error, and the stack of the thread that it happened in."""
    _, fatal, dump = text.rpartition("Fatal Python error: ")
    threads = re.split(r"(?m)^(Current thread|Thread|Stack) .*\(most recent call first\):$", dump)
    stacks = list(zip(threads[1::2], threads[2::2], strict=True))
    current = next((body for kind, body in stacks if kind != "Thread"), stacks[-1][1] if stacks else "")
    return dump.partition("\n")[0].strip() if fatal else "", list(_dump_frames(current))[::-1]


def _dump_frames(body: str) -> Iterator[Frame]:
    for line in body.strip("\n").split("\n"):
        if not (found := _FRAME.fullmatch(line)):
            return
        linecache.checkcache(found[1])
        yield Frame(found[1], found[3] or "", linecache.getline(found[1], int(found[2])).strip())


def unittest_failures(text: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each failure that `python -m unittest` printed."""
    for found in re.finditer(r"(?ms)^={70}\n(?:FAIL|ERROR): (\w+) \(([\w.]+)\)(.*?)(?=^={70}$|^Ran \d|\Z)", text):
        yield f"{found[2].removesuffix('.' + found[1])}.{found[1]}", found[3]
