"""Blocks on a terminal. Nothing passes through Rich's markup, so users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable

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


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on without a reader. Rich would exit with 1, which means that tests failed."""
        self.quiet = True
        silence(self.file)


def make_console(*, stderr: bool) -> Console:
    console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # a log has no width, and a wrapped id cannot be searched for
        console.width = 10_000
    return console


def text(line: Line, style: str = "") -> Text:
    whole = Text(style=style, overflow="fold")
    for span in spans(line):
        if isinstance(span, Status):
            mark, colour = mark_of(span)
            whole.append(f"{mark} {printable(span)}", colour)
        else:
            whole.append(
                printable(span), "bold" if isinstance(span, Strong) else "cyan" if isinstance(span, Code) else ""
            )
    return whole


def show(console: Console, blocks: Iterable[Block]) -> None:
    for block in blocks:
        match block:
            case Heading():
                console.print()
                console.print(text(block.line, "bold"))
            case Paragraph():
                console.print(text(block.line))
            case Bullets():
                _rows(console, [("  •", line) for line in block.lines])
            case Facts():
                _rows(console, [(f"  {label}", line) for label, line in block.rows if line])
            case Table() if block.rows:
                table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
                for title in block.header:
                    table.add_column(text(title), overflow="fold")
                for row in block.rows:
                    table.add_row(*map(text, row))
                _print_trimmed(console, table)
            case Verbatim() if block.text:  # unwrapped, so that it can be copied
                console.print(text("  " + block.text.replace("\n", "\n  ")), soft_wrap=True)


def _rows(console: Console, rows: list[tuple[str, Line]]) -> None:
    grid = RichTable.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, line in rows:
        grid.add_row(Text(label), text(line))
    if rows:
        _print_trimmed(console, grid)


def _print_trimmed(console: Console, table: RichTable) -> None:
    """Rich pads every row to the longest, which in a log is a page of spaces."""
    for segments in console.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(
            line if not line.plain.startswith("──") else line[: min(len(line), 100, console.width)], soft_wrap=True
        )
