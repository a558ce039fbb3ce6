"""Blocks as Markdown. Users' text can open no tag, link, mention or table cell."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from matrix_bisect.support.text import printable

from .document import (
    Block,
    Bullets,
    Code,
    Facts,
    Folded,
    Heading,
    InFull,
    Line,
    Link,
    Paragraph,
    Status,
    Strong,
    Table,
    Verbatim,
    mark_of,
    spans,
)

_SYNTAX = re.compile(
    r"""
      [\\`*\[\]|~$]                   # these have a meaning anywhere
    | (?<![^\W_])_ | _(?![^\W_])      # an underscore has one, unless it stands between letters or digits
    | ^[#>+=-]                        # these have one at the start of a line
    """,
    re.VERBOSE,
)
_MAY_OPEN_A_TAG = re.compile(r"<(?! )")
_MENTION = re.compile(r"(?<!\w)@(?=\w)")
_ZERO_WIDTH_SPACE = "&#8203;"
_SAFE_ADDRESS = re.compile(r"https?://[^\s<>|`]+")


def markdown(blocks: Iterable[Block]) -> str:
    """Return a whole Markdown document."""
    return _blocks(blocks) + "\n"


def _blocks(blocks: Iterable[Block]) -> str:
    texts = [_block(block) for block in blocks]
    return "\n\n".join(text for text in texts if text)


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {_line(block.line)}"
        case Paragraph():
            return _line(block.line)
        case Bullets():
            return "\n".join(f"- {_line(line)}" for line in block.lines)
        case Facts():
            return "\n".join(f"- **{fact.label}:** {_line(fact.line)}" for fact in block.shown)
        case Table():
            return _table(block)
        case Verbatim():
            return _code_block(block.text, block.language)
        case Folded():
            return f"<details><summary>{_escape(block.summary)}</summary>" if block.summary else "</details>"
        case InFull():
            return _blocks(block.blocks)


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    rule = f"| {' | '.join('---' for _ in table.header)} |"
    return "\n".join([_row(table.header), rule, *map(_row, table.rows)])


def _row(cells: Sequence[Line]) -> str:
    texts = [_line(cell, in_table=True) for cell in cells]
    return f"| {' | '.join(texts)} |"


def _code_block(text: str, language: str) -> str:
    if not text:
        return ""
    fence = _fence(text, shortest=3)
    return "\n".join([fence + language, printable(text).strip("\n"), fence])


def _line(line: Line, *, in_table: bool = False) -> str:
    return "".join(_span(span, in_table) for span in spans(line))


def _span(span: str, in_table: bool) -> str:
    text = printable(span).replace("\n", " ")
    if isinstance(span, Link) and _SAFE_ADDRESS.fullmatch(text):
        return f"<{text}>"
    if isinstance(span, Code | Link):
        return _code_span(text, in_table)
    if isinstance(span, Status):
        symbol = mark_of(span).symbol.replace("~", "≈")  # tildes would strike text through
        return f"{symbol} {_escape(text)}"
    if isinstance(span, Strong):
        return f"**{_escape(text)}**"
    return _escape(text)


def _code_span(text: str, in_table: bool) -> str:
    if not text:
        return ""
    fence = _fence(text, shortest=1)
    if in_table:  # a bar ends a cell even inside code
        text = text.replace("|", "\\|")
    if "`" in text:  # so that it cannot touch the fence
        text = f" {text} "
    return f"{fence}{text}{fence}"


def _fence(text: str, shortest: int) -> str:
    """Return a row of backticks that is longer than any in the text."""
    longest = max((len(row) for row in re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)


def _escape(text: str) -> str:
    text = _MAY_OPEN_A_TAG.sub("&lt;", text.replace("&", "&amp;"))
    text = _SYNTAX.sub(r"\\\g<0>", text)
    return _MENTION.sub(f"@{_ZERO_WIDTH_SPACE}", text)
