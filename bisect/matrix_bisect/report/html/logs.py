"""The two ways in which a page keeps logs a click away: inside itself, or in a folder beside it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from matrix_bisect.failures.excerpts import around
from matrix_bisect.model.signature import Signature
from matrix_bisect.support.files import write_atomically
from matrix_bisect.support.secrets import redact
from matrix_bisect.support.text import printable, read_tail
from matrix_bisect.support.units import format_size

from .marks import Piece, failing_line, log_pieces

# In bytes. Of a longer log, the end is kept, and the lines around each failure that a link leads to.
EMBEDDED_EACH = 20 << 10
EMBEDDED_IN_ALL = 2 << 20
COPIED_EACH = 2 << 20
_AROUND_A_FAILURE = 5 << 10  # at most. Half as many characters are asked for, as some take several bytes
_SEARCHED_FOR_FAILURES = 64 << 20

_COPY_NAME = re.compile(r"log-[0-9a-f]{16}\.(html|txt)")  # as `_copy_name` makes them, or an older release did


@dataclass
class Log:
    """A log that the page links to. It is read last, when all the failures that links lead to are known."""

    path: str
    name: str
    title: str
    size: int  # how much of it may be shown
    anchors: dict[Signature | None, str] = field(default_factory=dict)

    def anchor(self, failure: Signature | None) -> str:
        """Return the anchor of a failure in this log. With no failure, it is that of the log's end."""
        return self.anchors.setdefault(failure, f"{self.name}-{len(self.anchors) + 1}")

    def pieces(self) -> list[Piece]:
        """Return what is shown of the log."""
        text = _tail(self.path, self.size)
        if _size_of(self.path) > self.size:
            earlier = "".join(self._failures_before(text))
            if earlier:
                text = earlier + _tail(self.path, self.size - len(earlier.encode()))
        return log_pieces(text or "(empty)", self.anchors)

    def _failures_before(self, tail: str) -> Iterator[str]:
        """Yield the lines around each failure that the tail lacks. They take half of the room at most."""
        in_second_half = tail[len(tail) // 2 :].split("\n")[1:]  # the first half may have to make room
        missing = [one for one in self.anchors if one and failing_line(in_second_half, one) is None]
        if not missing:
            return
        lines = read_tail(Path(self.path), _SEARCHED_FOR_FAILURES).split("\n")
        found = {failing_line(lines, failure) for failure in missing}
        most = self.size // 2 // _AROUND_A_FAILURE
        for at in sorted(at for at in found if at is not None)[:most]:
            passage = _cleaned("\n".join(around(lines, at, _AROUND_A_FAILURE // 2)))
            yield passage.encode()[:_AROUND_A_FAILURE].decode(errors="ignore") + "\n"


class EmbeddedLogs:
    """Logs inside the page. Room goes to those that are asked for first, so a page begins with the most important."""

    def __init__(self) -> None:
        self.embedded: dict[str, Log] = {}  # by path
        self.left_out: set[str] = set()  # for lack of room
        self._room = EMBEDDED_IN_ALL

    def link(self, path: str | None, title: str, failure: Signature | None, matters: bool) -> str | None:
        """Embed a log, and return the address of a failure in it. It has none if it is gone or left out."""
        if not path or not matters or not os.path.isfile(path):
            return None
        if path not in self.embedded:
            if self._room < EMBEDDED_EACH:
                self.left_out.add(path)
                return None
            self.embedded[path] = Log(path, f"log-{len(self.embedded) + 1}", title, EMBEDDED_EACH)
            self._room -= min(_size_of(path), EMBEDDED_EACH)
        return f"#{self.embedded[path].anchor(failure)}"


class CopiedLogs:
    """Logs as small pages in a folder beside the page. A copy costs the page nothing, so every log is linked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The templates ask either class for these two. Here they stay empty.
        self.embedded: dict[str, Log] = {}
        self.left_out: set[str] = set()
        self._linked: dict[str, Log] = {}  # by the name of the copy

    def link(self, path: str | None, title: str, failure: Signature | None, matters: bool) -> str | None:
        """Return the address of a failure in a log's copy, whether it matters or not. It has none if it is gone."""
        if not path or not os.path.isfile(path):
            return None
        name = _copy_name(path)
        log = self._linked.setdefault(name, Log(path, "at", title, COPIED_EACH))
        return f"{self.folder.name}/{name}#{log.anchor(failure)}"

    def write(self, render: Callable[[Log], str]) -> None:
        """Write the copies that were linked to."""
        for name, log in self._linked.items():
            write_atomically(self.folder / name, render(log))

    def prune(self) -> None:
        """Remove the copies that earlier pages made, and nothing else."""
        for path in self.folder.glob("log-*"):
            if _COPY_NAME.fullmatch(path.name) and path.name not in self._linked:
                path.unlink(missing_ok=True)


def _copy_name(path: str) -> str:
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()
    return f"log-{digest[:16]}.html"


def _size_of(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def _tail(path: str, size: int) -> str:
    """Return the end of a log, without secrets."""
    text = read_tail(Path(path), size)
    whole_size = _size_of(path)
    if whole_size > size:
        # Drop the first line. The cut may fall inside a credential, whose remainder would not be recognised.
        _, _, whole_lines = text.partition("\n")
        text = f"[the last {format_size(size)} of {format_size(whole_size)}]\n{whole_lines or text}"
    return _cleaned(text)


def _cleaned(text: str) -> str:
    return printable(redact(text).replace("\r", "\n"))
