"""A report as blocks of text. It is laid out once, and written to a terminal or as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace


class Code(str):
    """A name, an id or a message, shown as it is."""


class Status(str):
    """A word such as pass or hang, shown with its mark."""


class Strong(str):
    """Words that are shown in bold."""


class Link(str):
    """A web address."""


# A line is one span of text, or several that follow each other. The class of a span says how it is shown.
Line = str | Sequence[str]


def spans(line: Line) -> Sequence[str]:
    """Return the spans of a line."""
    if isinstance(line, str):
        return [line]
    return line


def joined(items: Sequence[str], separator: str = ", ", most: int = 12) -> list[str]:
    """Return a line that lists the first few items, and counts the rest."""
    line: list[str] = []
    for item in items[:most]:
        if line:
            line.append(separator)
        line.append(item)
    if len(items) > most:
        line.append(f" and {len(items) - most:,} more")
    return line


@dataclass(frozen=True)
class Mark:
    """What is shown beside a status. The symbol alone must do where there is no colour."""

    symbol: str
    colour: str


_STATUSES_BY_MARK = {
    Mark("✓", "green"): "pass good ok fixed fresh locked unchanged written found",
    Mark("✗", "red"): "fail bad crash hang new new-lane lost problem stale missing conflict unbuildable empty",
    Mark("~", "yellow"): "known ongoing flaky collateral untestable warning range inconclusive",
    Mark("!", "magenta"): "infra",
}
_PLAIN_MARK = Mark("-", "dim")


def mark_of(status: str) -> Mark:
    """Return the mark of a status. Only its first word counts, since a status may be padded or explained."""
    word = status.partition(" ")[0]
    for mark, statuses in _STATUSES_BY_MARK.items():
        if word in statuses.split():
            return mark
    return _PLAIN_MARK


@dataclass(frozen=True)
class Heading:
    """A heading. Level 1 is the title of the report."""

    line: Line
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    """Text that may be wrapped. An empty one leaves a blank line on a terminal."""

    line: Line


@dataclass(frozen=True)
class Bullets:
    """A list. An empty one shows nothing."""

    lines: Sequence[Line]


@dataclass(frozen=True)
class Fact:
    """A line with a label."""

    label: str
    line: Line


@dataclass(frozen=True)
class Facts:
    """A list of labelled lines."""

    rows: Sequence[Fact]

    @property
    def shown(self) -> list[Fact]:
        """The facts whose line is not empty. The others are left out."""
        return [fact for fact in self.rows if fact.line]


@dataclass(frozen=True)
class Table:
    """A table. One without rows shows nothing."""

    header: Sequence[str]
    rows: Sequence[Sequence[Line]]


@dataclass(frozen=True)
class Verbatim:
    """Text to copy, such as a command. It is never wrapped, and an empty one shows nothing."""

    text: str
    language: str = ""  # by which Markdown colours it


@dataclass(frozen=True)
class Folded:
    """The start of a part that Markdown shows only on a click, or with no `summary` its end."""

    summary: str = ""

    def around(self, blocks: Sequence[Block]) -> list[Block]:
        """Return some blocks between this start and an end."""
        return [self, *blocks, Folded()]


@dataclass(frozen=True)
class InFull:
    """What belongs in a report that is filed, and would crowd a terminal."""

    blocks: Sequence[Block]


Block = Heading | Paragraph | Bullets | Facts | Table | Verbatim | Folded | InFull


def with_each_text(block: Block, change: Callable[[str], str]) -> Block:
    """Return a block with each of its texts changed. A span keeps its class, and a link stays as it is."""

    def changed(line: Line) -> Line:
        if not line:
            return line
        return [span if isinstance(span, Link) else _like(span, change(span)) for span in spans(line)]

    match block:
        case Heading() | Paragraph():
            return replace(block, line=changed(block.line))
        case Bullets():
            return Bullets([changed(line) for line in block.lines])
        case Facts():
            return Facts([Fact(fact.label, changed(fact.line)) for fact in block.rows])
        case Table():
            return Table(block.header, [[changed(cell) for cell in row] for row in block.rows])
        case Verbatim():
            return replace(block, text=change(block.text))
        case InFull():
            return InFull([with_each_text(inner, change) for inner in block.blocks])
    return block


def _like(span: str, text: str) -> str:
    return type(span)(text) if isinstance(span, Code | Status | Strong) else text
