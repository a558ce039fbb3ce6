"""Blocks on a terminal. Nothing passes through Rich's markup, so users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from matrix_bisect.support.streams import silence
from matrix_bisect.support.text import printable

from .document import (
    Block,
    Bullets,
    Code,
    Fact,
    Facts,
    Heading,
    Line,
    Paragraph,
    Status,
    Strong,
    Table,
    Verbatim,
    mark_of,
    spans,
)

_WIDTH_OF_A_LOG = 10_000  # a log has no width, and a wrapped id cannot be searched for
_RULE = "──"  # how Rich begins the line under a table's header
_LONGEST_RULE = 100


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on without a reader. Rich would exit with 1, which means that tests failed."""
        self.quiet = True
        silence(self.file)


def make_console(*, stderr: bool) -> Console:
    """Return a console on stdout or stderr that reads no markup in what it prints."""
    console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_LOG
    return console


def styled(line: Line, style: str = "") -> Text:
    """Return a line as Rich's text, with each span in its own style on top of `style`."""
    text = Text(style=style, overflow="fold")
    for span in spans(line):
        words = printable(span)
        if isinstance(span, Status):
            mark = mark_of(span)
            text.append(f"{mark.symbol} {words}", mark.colour)
        elif isinstance(span, Strong):
            text.append(words, "bold")
        elif isinstance(span, Code):
            text.append(words, "cyan")
        else:
            text.append(words)
    return text


def show(console: Console, blocks: Iterable[Block]) -> None:
    """Print blocks. Those inside `InFull` are left out."""
    for block in blocks:
        match block:
            case Heading():
                console.print()
                console.print(styled(block.line, "bold"))
            case Paragraph():
                console.print(styled(block.line))
            case Bullets():
                _print_labelled(console, [Fact("•", line) for line in block.lines])
            case Facts():
                _print_labelled(console, block.shown)
            case Table() if block.rows:
                _print_table(console, block)
            case Verbatim() if block.text:
                indented = "  " + block.text.replace("\n", "\n  ")
                console.print(styled(indented), soft_wrap=True)  # unwrapped, so that it can be copied


def _print_labelled(console: Console, facts: Sequence[Fact]) -> None:
    if not facts:
        return
    grid = RichTable.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for fact in facts:
        grid.add_row(Text(f"  {fact.label}"), styled(fact.line))
    _print_trimmed(console, grid)


def _print_table(console: Console, table: Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in table.header:
        drawn.add_column(styled(title), overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(styled, row))
    _print_trimmed(console, drawn)


def _print_trimmed(console: Console, table: RichTable) -> None:
    """Print a table without its padding. Rich pads every row to the longest, which in a log is a page of spaces."""
    for segments in console.render_lines(table, pad=False):
        line = Text()
        for segment in segments:
            line.append(segment.text, segment.style)
        line.rstrip()
        if line.plain.startswith(_RULE):
            line = line[: min(len(line), _LONGEST_RULE, console.width)]
        console.print(line, soft_wrap=True)
