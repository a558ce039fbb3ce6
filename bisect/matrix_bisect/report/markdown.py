"""Blocks as Markdown. Users' text can open no tag, link, mention or table cell."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from matrix_bisect.support.text import printable

from .document import (
    Block,
    Bullets,
    Code,
    Facts,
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


def _fence(text: str, least: int) -> str:
    return "`" * max(least, *(len(run) + 1 for run in re.findall(r"`+", text)), 0)


def _span(span: str, in_table: bool) -> str:
    text = printable(span).replace("\n", " ")
    if isinstance(span, Link) and re.fullmatch(r"https?://[^\s<>|`]+", text):
        return f"<{text}>"
    if isinstance(span, Code | Link):
        fence, space = _fence(text, 1), " " if "`" in text else ""
        return f"{fence}{space}{text.replace('|', chr(92) + '|') if in_table else text}{space}{fence}" if text else ""
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#>+=-]", r"\\\g<0>", text)
    text = re.sub(r"(?<!\w)@(?=\w)", "@&#8203;", text)
    if isinstance(span, Status):
        return f"{mark_of(span)[0].replace('~', '≈')} {text}"
    return f"**{text}**" if isinstance(span, Strong) else text


def inline(line: Line, *, in_table: bool = False) -> str:
    return "".join(_span(span, in_table) for span in spans(line))


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Heading():
                yield f"{'#' * block.level} {inline(block.line)}"
            case Paragraph():
                yield inline(block.line)
            case Bullets():
                yield "\n".join(f"- {inline(line)}" for line in block.lines)
            case Facts():
                yield "\n".join(f"- **{label}:** {inline(line)}" for label, line in block.rows if line)
            case Table() if block.rows:
                rows = [[inline(cell, in_table=True) for cell in row] for row in (block.header, *block.rows)]
                yield "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))
            case Verbatim() if block.text:
                yield f"{_fence(block.text, 3)}\n{printable(block.text).strip(chr(10))}\n{_fence(block.text, 3)}"
            case InFull():
                yield from _blocks(block.blocks)


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, _blocks(blocks))) + "\n"
