"""Finds the error in a program's output: Python and Rich tracebacks, pytest's, and faulthandler dumps."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

TRACEBACK = "Traceback (most recent call last)"
FATAL_ERROR = "Fatal Python error: "

_FRAME = re.compile(r'\s*File "(?P<file>.+)", line (?P<number>\d+)(?:,? in (?P<function>.+))?')
_RAISED = re.compile(r"(?:[\w.<>]+\.)?(?P<exception>[A-Za-z_]\w*)(?::\s?(?P<message>.*)|$)")
# A rule of unittest's, the next error, or the border of an exception group.
_AFTER_A_MESSAGE = re.compile(r"-{30,}$|={30,}$|Exception ignored|Traceback \(|\s*\+-+")
_MARGIN_OF_A_GROUP = re.compile(r"^ {2,}[|+] ")
_MESSAGE_LINES = 40
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")

_RICH_SIDES = "│┃║|"
_RICH_INNER_BOX = "╭│╰┌└"  # around a frame's local variables
_RICH_SOURCE = re.compile(r"(?P<arrow>❱|>)?\s*\d+ (?P<code>.*)")
_RICH_HEADING = re.compile(r"(?P<file>.+):(?P<number>\d+) in (?P<function>\S+)")

_PYTEST_ERROR = re.compile(r"E( |$)")
_PYTEST_FUNCTION = re.compile(r"\s*(?:async )?def (?P<long>\w+)|\S+:\d+: in (?P<short>\S+)")  # by --tb style
_PYTEST_FILE = re.compile(r"(?P<file>\S+\.py):\d+:")
_PYTEST_CALL = re.compile(r"(?P<file>\S+\.py):\d+: in (?P<function>\S+)")

_THREAD = re.compile(r"(?m)^(Current thread|Thread|Stack) .*\(most recent call first\):$")


@dataclass(frozen=True)
class Frame:
    """One call in a stack."""

    file: str
    function: str
    line: str = ""
    number: int = 0  # of the line; 0 where it is not known


@dataclass(frozen=True)
class Error:
    """An exception, or what another language has in its place."""

    exception: str
    message: str
    frames: Sequence[Frame] = field(default_factory=list)  # outermost first


@dataclass(frozen=True)
class Dump:
    """What faulthandler printed."""

    fatal_error: str  # such as "Segmentation fault"; it is empty if the process went on
    frames: Sequence[Frame]  # of the thread that it happened in, outermost first


def read_error(text: str) -> Error | None:
    """Return the last error that ended something, in whichever style it was printed."""
    lines = [_MARGIN_OF_A_GROUP.sub("", line) for line in text.split("\n")]
    return _last_traceback(lines) or _pytest_error(lines) or _syntax_error(lines)


def calls_in(text: str) -> list[tuple[str, str]]:
    """Return the file and the function of each frame that a text shows on one line, in any traceback or dump."""
    matches = (_FRAME.fullmatch(line) or _PYTEST_CALL.fullmatch(line) for line in text.split("\n"))
    return [(found["file"], found["function"]) for found in matches if found and found["function"]]


def _last_traceback(lines: Sequence[str]) -> Error | None:
    for at in reversed(range(len(lines))):
        if TRACEBACK not in lines[at]:
            continue
        if at > 0 and "Exception ignored" in lines[at - 1]:
            continue  # it came from a destructor, and ended nothing
        is_pythons = lines[at].rstrip().endswith(":")  # Rich has the same words in the border of a box
        read = _python_error if is_pythons else _rich_error
        if error := read(lines[at + 1 :]):
            return error
    return None


def _syntax_error(lines: Sequence[str]) -> Error | None:
    """Return a syntax error in the script itself, which comes with no heading."""
    for at, line in enumerate(lines):
        if _FRAME.fullmatch(line):
            error = _python_error(lines[at:])
            return error if error and error.exception in _SYNTAX_ERRORS else None
    return None


def _raised(lines: Sequence[str], frames: Sequence[Frame]) -> Error | None:
    """Return the error in lines that begin with `Exception: message`."""
    found = _RAISED.match(lines[0].rstrip()) if lines else None
    if not found:
        return None
    message = [found["message"] or ""]
    for line in lines[1:_MESSAGE_LINES]:
        if _AFTER_A_MESSAGE.match(line):
            break
        message.append(line)
    return Error(found["exception"], "\n".join(message).strip(), frames)


def _python_error(lines: Sequence[str]) -> Error | None:
    frames: list[Frame] = []
    for at, line in enumerate(lines):
        if found := _FRAME.fullmatch(line):
            frames.append(Frame(found["file"], found["function"] or "<module>", number=int(found["number"])))
        elif line.startswith(" "):
            if frames and not frames[-1].line:
                frames[-1] = replace(frames[-1], line=line.strip())
        elif line:
            if len(frames) == 1 and frames[0].file == "<string>" and not frames[0].line:
                # `python -c`, whose source is not shown
                frames = [replace(frames[0], line=f"<line {frames[0].number}>")]
            return _raised(lines[at:], frames)
    return None


def _rich_error(lines: Sequence[str]) -> Error | None:
    frames: list[Frame] = []
    heading = ""  # of a frame; a long one is wrapped
    for at, line in enumerate(lines):
        if not line.startswith(tuple(_RICH_SIDES)):  # the bottom of the box
            return _raised(_unwrapped(lines[at + 1 :], width=len(line)), frames)
        inner = line.strip().strip(_RICH_SIDES).strip()
        if source := _RICH_SOURCE.match(inner):
            if source["arrow"] and frames:
                frames[-1] = replace(frames[-1], line=source["code"].strip(_RICH_SIDES + " "))
        elif not inner or inner[0] in _RICH_INNER_BOX:
            heading = ""
        else:
            was_wrapped_at_a_space = inner.startswith("in ") or heading.endswith(" in")
            heading += f" {inner}" if was_wrapped_at_a_space else inner
            if found := _RICH_HEADING.fullmatch(heading):
                frames.append(Frame(found["file"], found["function"], number=int(found["number"])))
    return None


def _unwrapped(wrapped: Sequence[str], width: int) -> list[str]:
    """Return the lines with the first one whole again. Rich wraps a message at the width of its box."""
    lines = list(wrapped)
    while len(lines) > 1 and lines[1].strip():
        next_word = lines[1].split()[0]
        if len(lines[0]) + len(next_word) < width:
            break  # the word would have fitted, so the message itself has a line break here
        lines[:2] = [f"{lines[0].rstrip()} {lines[1]}"]
        width *= 2
    return lines


def _pytest_error(lines: Sequence[str]) -> Error | None:
    """Return the first failure that pytest printed, by its `E` lines."""
    starts = [at for at, line in enumerate(lines) if line.startswith("E   ")]
    if not starts:
        return None
    start = end = starts[0]
    while end < len(lines) and _PYTEST_ERROR.match(lines[end]):
        end += 1
    block = [line[1:].strip() for line in lines[start:end]]
    if block[0].startswith("assert "):
        block[0] = f"AssertionError: {block[0]}"
    return _raised(block, _pytest_frames(above=lines[:start][::-1], below=lines[end : end + 3]))


def _pytest_frames(above: Sequence[str], below: Sequence[str]) -> list[Frame]:
    """Return the innermost frame, from the lines around the `E` lines. Both lists have the nearest line first."""
    file = _first_match(_PYTEST_FILE, [*below, *above])
    if not file:
        return []
    function = _first_match(_PYTEST_FUNCTION, above)
    name = (function["long"] or function["short"]) if function else ""
    marked = [line[1:].strip() for line in above if line.startswith(">")]
    return [Frame(file["file"], name, marked[0] if marked else "")]


def _first_match(pattern: re.Pattern[str], lines: Iterable[str]) -> re.Match[str] | None:
    for line in lines:
        if found := pattern.match(line):
            return found
    return None


def read_dump(text: str) -> Dump:
    """Return the last dump that faulthandler printed. It has no frames if there is none."""
    _, is_fatal, dump = text.rpartition(FATAL_ERROR)
    fatal_error = dump.partition("\n")[0].strip() if is_fatal else ""
    frames = []
    for line in _stack_that_matters(dump).strip("\n").split("\n"):
        found = _FRAME.fullmatch(line)
        if not found:
            break
        linecache.checkcache(found["file"])
        source = linecache.getline(found["file"], int(found["number"])).strip()
        frames.append(Frame(found["file"], found["function"] or "", source))
    return Dump(fatal_error, frames[::-1])


def _stack_that_matters(dump: str) -> str:
    """Return the stack of the thread that was running, or else the last, which is the main thread's."""
    parts = _THREAD.split(dump)
    stack = ""
    for kind, stack in zip(parts[1::2], parts[2::2], strict=True):
        if kind != "Thread":
            return stack
    return stack
