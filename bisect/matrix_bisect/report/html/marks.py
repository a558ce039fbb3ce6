"""Finds the line that shows a failure in a log or a traceback, so that the page can mark it and link to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matrix_bisect.failures.excerpts import excerpt, failing_frame
from matrix_bisect.failures.tracebacks import calls_in
from matrix_bisect.model.signature import Signature

_IN_A_DUMP = "(most recent call first):"


@dataclass(frozen=True)
class Piece:
    """A part of a text. The pieces of a text, one after the other, are the whole of it."""

    text: str
    marked: bool = False
    anchors: Sequence[str] = ()  # the links that land here


def failing_line(lines: Sequence[str], failure: Signature) -> int | None:
    """Return the line with the frame of a crash or a hang, or with the message of any other failure."""
    if failure.kind not in ("crash", "hang"):
        return _first_with(failure.text, lines, otherwise=failure.message)
    if failure.place:
        return _last_frame(failure.place, lines)
    if any(line.endswith(_IN_A_DUMP) for line in lines):
        return failing_frame(lines)
    return None


def log_pieces(text: str, anchors: Mapping[Signature | None, str]) -> list[Piece]:
    """Return a log with an anchor on each failure. Where the log does not show one, its anchor is at the end."""
    lines = text.splitlines(keepends=True)
    bare_lines = text.splitlines()
    by_line: dict[int | None, list[str]] = {}
    for failure, anchor in anchors.items():
        at = failing_line(bare_lines, failure) if failure else None
        by_line.setdefault(at, []).append(anchor)
    marks = {at: found for at, found in by_line.items() if at is not None}
    return [*_split(lines, marks), Piece("", anchors=by_line.get(None, ()))]


def traceback_pieces(text: str, failure: Signature | None, size: int) -> list[Piece]:
    """Return about `size` characters of a traceback or a stack, with the failure marked."""
    shown = excerpt(text, size)
    at = failing_line(shown.splitlines(), failure) if failure else None
    return _split(shown.splitlines(keepends=True), {} if at is None else {at: ()})


def _split(lines: Sequence[str], marks: Mapping[int, Sequence[str]]) -> list[Piece]:
    pieces = []
    start = 0
    for at in sorted(marks):
        pieces.append(Piece("".join(lines[start:at])))
        pieces.append(Piece(lines[at], marked=True, anchors=marks[at]))
        start = at + 1
    pieces.append(Piece("".join(lines[start:])))
    return pieces


def _first_with(text: str, lines: Sequence[str], otherwise: str) -> int | None:
    """Return the first line that holds a text, or else the other text. Later ones only sum the failure up."""
    for wanted in filter(None, (text, otherwise)):
        for at, line in enumerate(lines):
            if wanted in line:
                return at
    return None


def _last_frame(place: str, lines: Sequence[str]) -> int | None:
    """Return the last frame at a `file:function`. A runner may repeat a stack, and then it names the test."""
    file, _, function = place.rpartition(":")
    for at in reversed(range(len(lines))):
        if function not in lines[at]:  # much faster than the parser, and a log may have a million lines
            continue
        for path, called in calls_in(lines[at]):
            if called == function and f"/{path}".endswith(f"/{file}"):
                return at
    return None
