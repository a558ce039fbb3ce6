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

EMBEDDED_EACH = 20 << 10
EMBEDDED_IN_ALL = 2 << 20
COPIED_EACH = 2 << 20
_COPY_NAME = re.compile(r"log-[0-9a-f]{16}\.txt")


@dataclass(frozen=True)
class Log:
    anchor: str
    title: str
    text: str


class EmbeddedLogs:
    """First come, first served: a page asks for its most important logs first."""

    def __init__(self) -> None:
        self.embedded: dict[str, Log] = {}
        self.left_out: set[str] = set()
        self._room = EMBEDDED_IN_ALL

    def link(self, path: str | None, title: str, matters: bool = True) -> str | None:
        if not path or not matters or not os.path.isfile(path):
            return None
        if path not in self.embedded:
            if self._room < EMBEDDED_EACH:
                self.left_out.add(path)
                return None
            self.embedded[path] = Log(f"log-{len(self.embedded) + 1}", title, _tail(path, EMBEDDED_EACH))
            self._room -= len(self.embedded[path].text.encode())
        return f"#{self.embedded[path].anchor}"


class CopiedLogs:
    """A copy costs the page nothing, so every log is linked, whether it matters or not."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.embedded: dict[str, Log] = {}
        self.left_out: set[str] = set()
        self._names: set[str] = set()

    def link(self, path: str | None, title: str, matters: bool = True) -> str | None:
        if not path or not os.path.isfile(path):
            return None
        name = f"log-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}.txt"
        if name not in self._names:
            text = _tail(path, COPIED_EACH)
            # A text file has no other way to tell a browser its encoding.
            write_atomically(self.folder / name, text if text.isascii() else "\ufeff" + text)
            self._names.add(name)
        return f"{self.folder.name}/{name}"

    def prune(self) -> None:
        """Remove the copies that earlier pages made, and nothing else."""
        for path in self.folder.glob("log-*.txt"):
            if _COPY_NAME.fullmatch(path.name) and path.name not in self._names:
                path.unlink(missing_ok=True)


def _tail(path: str, size: int) -> str:
    text = read_tail(Path(path), size)
    try:
        whole = os.path.getsize(path)
    except OSError:
        whole = 0
    if whole > size:
        # The cut may fall inside a credential, whose remainder would not be recognised.
        rest = text.partition("\n")[2] or text
        text = f"[the last {format_size(size)} of {format_size(whole)}]\n{rest}"
    return printable(redact(text).replace("\r", "\n"))
