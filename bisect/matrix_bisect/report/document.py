"""A report as blocks of text. It is laid out once, and written to a terminal or as Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


class Code(str):
    """A name, an id or a message, shown as it is."""


class Status(str):
    """A word such as pass or hang, shown with its mark."""


class Strong(str):
    pass


class Link(str):
    pass


Line = str | Sequence[str]

MARKS = {
    "✓": ("green", "pass good ok fixed fresh locked unchanged written found"),
    "✗": ("red", "fail bad crash hang new new-lane lost problem stale missing conflict unbuildable empty"),
    "~": ("yellow", "known ongoing flaky collateral untestable warning range inconclusive"),
    "!": ("magenta", "infra"),
}
_BY_WORD = {word: (mark, colour) for mark, (colour, words) in MARKS.items() for word in words.split()}


def mark_of(status: str) -> tuple[str, str]:
    """A mark and a colour. The mark alone must do where there is no colour."""
    return _BY_WORD.get(status.partition(" ")[0], ("-", "dim"))


def spans(line: Line) -> Sequence[str]:
    return [line] if isinstance(line, str) else line


def joined(items: Sequence[str], separator: str = ", ", most: int = 12) -> list[str]:
    parts = [part for item in items[:most] for part in (separator, item)][1:]
    return [*parts, *([f" and {len(items) - most:,} more"] if len(items) > most else [])]


@dataclass(frozen=True)
class Heading:
    line: Line
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Facts:
    """Labelled lines. Those that are empty are left out."""

    rows: Sequence[tuple[str, Line]]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Line]]


@dataclass(frozen=True)
class Verbatim:
    text: str


@dataclass(frozen=True)
class InFull:
    """What belongs in a report that is filed, and would crowd a terminal."""

    blocks: Sequence[Block]


Block = Heading | Paragraph | Bullets | Facts | Table | Verbatim | InFull
