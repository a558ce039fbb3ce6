"""The two ways in which a page keeps logs a click away: inside itself, or in a folder beside it."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.support.files import write_atomically
from matrix_bisect.support.secrets import redact
from matrix_bisect.support.text import printable, read_tail
from matrix_bisect.support.units import format_size

# In bytes. Of a longer log, the end is kept.
EMBEDDED_EACH = 20 << 10
EMBEDDED_IN_ALL = 2 << 20
COPIED_EACH = 2 << 20

_COPY_NAME = re.compile(r"log-[0-9a-f]{16}\.txt")  # as `_copy_name` makes them
_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Log:
    """A log that is inside the page."""

    anchor: str
    title: str
    text: str


class EmbeddedLogs:
    """Logs inside the page. Room goes to those that are asked for first, so a page begins with the most important."""

    def __init__(self) -> None:
        self.embedded: dict[str, Log] = {}  # by path
        self.left_out: set[str] = set()  # for lack of room
        self._room = EMBEDDED_IN_ALL

    def link(self, path: str | None, title: str, matters: bool = True) -> str | None:
        """Embed a log and return its address. Return None if it is gone, does not matter, or does not fit."""
        if not path or not matters or not os.path.isfile(path):
            return None
        if path not in self.embedded:
            if self._room < EMBEDDED_EACH:
                self.left_out.add(path)
                return None
            text = _tail(path, EMBEDDED_EACH)
            self.embedded[path] = Log(f"log-{len(self.embedded) + 1}", title, text)
            self._room -= len(text.encode())
        return f"#{self.embedded[path].anchor}"


class CopiedLogs:
    """Logs in a folder beside the page. A copy costs the page nothing, so every log is linked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The templates ask either class for these two. Here they stay empty.
        self.embedded: dict[str, Log] = {}
        self.left_out: set[str] = set()
        self._copied: set[str] = set()

    def link(self, path: str | None, title: str, matters: bool = True) -> str | None:
        """Copy a log and return its address, whether it matters or not. Return None if it is gone."""
        if not path or not os.path.isfile(path):
            return None
        name = _copy_name(path)
        if name not in self._copied:
            text = _tail(path, COPIED_EACH)
            if not text.isascii():  # a text file has no other way to tell a browser its encoding
                text = _BYTE_ORDER_MARK + text
            write_atomically(self.folder / name, text)
            self._copied.add(name)
        return f"{self.folder.name}/{name}"

    def prune(self) -> None:
        """Remove the copies that earlier pages made, and nothing else."""
        for path in self.folder.glob("log-*.txt"):
            if _COPY_NAME.fullmatch(path.name) and path.name not in self._copied:
                path.unlink(missing_ok=True)


def _copy_name(path: str) -> str:
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()
    return f"log-{digest[:16]}.txt"


def _tail(path: str, size: int) -> str:
    """Return the end of a log, without secrets."""
    text = read_tail(Path(path), size)
    try:
        whole_size = os.path.getsize(path)
    except OSError:
        whole_size = 0
    if whole_size > size:
        # Drop the first line. The cut may fall inside a credential, whose remainder would not be recognised.
        _, _, whole_lines = text.partition("\n")
        text = f"[the last {format_size(size)} of {format_size(whole_size)}]\n{whole_lines or text}"
    return printable(redact(text).replace("\r", "\n"))
