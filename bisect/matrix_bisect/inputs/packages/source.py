"""What every reader is given, and what a reader is."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import tomli

from .listing import Requirements


@dataclass(frozen=True)
class Document:
    """What a parser made of a text. A text in another language gives no data, and the parser's complaint."""

    data: dict[str, Any]
    problem: str = ""

    def has_array(self, key: str) -> bool:
        """Return whether a key at the top holds an array."""
        return isinstance(self.data.get(key), list)

    def table(self, key: str) -> dict[str, Any]:
        """Return the table under a key at the top. It is empty if the key is missing or holds something else."""
        value = self.data.get(key)
        return value if isinstance(value, dict) else {}


@dataclass(frozen=True)
class SourceFile:
    """A file that lists packages, in a format that is not known yet."""

    path: Path
    text: str
    folder: Path  # where the relative paths of a lock start
    chosen: frozenset[str]  # the extras and groups that win a conflict
    read: Callable[[Path], str]  # for the files that it names, or that lie beside it

    @cached_property
    def toml(self) -> Document:
        """The text, parsed as TOML."""
        return self._parse(tomli.loads)

    @cached_property
    def json(self) -> Document:
        """The text, parsed as a JSON object."""
        return self._parse(json.loads)

    def _parse(self, loads: Callable[[str], object]) -> Document:
        try:
            data = loads(self.text)
        except (ValueError, RecursionError) as error:
            return Document({}, str(error))
        return Document(data if isinstance(data, dict) else {})


class Reader(Protocol):
    """Reads one format."""

    def __call__(self, source: SourceFile, /) -> Requirements | None:
        """
        Return what the file lists, or None if it has another format. Raise UsageError if it is damaged.

        Tell the format by the content and not by the name, since people rename a lock to keep two of them.
        """
