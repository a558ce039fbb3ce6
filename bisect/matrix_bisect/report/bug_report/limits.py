"""Makes a report fit in an issue on GitHub, whose limits are the tightest of the common trackers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.report.document import Block, Bullets, InFull, Paragraph, Table, Verbatim, with_each_text
from matrix_bisect.report.markdown import markdown
from matrix_bisect.support.text import shorten_between_words
from matrix_bisect.support.units import count

LONGEST_BODY = 65_536
LONGEST_TITLE = 256
_LONGEST_TEXT = 2000  # of a name or a sentence


def fitted(blocks: Sequence[Block]) -> str:
    """Return the blocks as Markdown. For as long as that is too long, the longest list is halved, and says so."""
    blocks = [block if isinstance(block, Verbatim) else with_each_text(block, _not_endless) for block in _flat(blocks)]
    shown = [len(_items(block)) for block in blocks]
    texts = [markdown([block]) for block in blocks]
    while _size(texts) > LONGEST_BODY and any(shown):
        at = max(range(len(blocks)), key=lambda at: len(texts[at]) if shown[at] else 0)
        shown[at] //= 2
        texts[at] = markdown(_first_items(blocks[at], shown[at]))
    return "\n".join(text for text in texts if text.strip())


def _flat(blocks: Sequence[Block]) -> list[Block]:
    return [inner for block in blocks for inner in (_flat(block.blocks) if isinstance(block, InFull) else [block])]


def _size(texts: Sequence[str]) -> int:
    """GitHub counts characters. Counting bytes is safe with any tracker."""
    return sum(len(text.encode()) + 1 for text in texts)


def _not_endless(text: str) -> str:
    return shorten_between_words(text, _LONGEST_TEXT) if len(text) > _LONGEST_TEXT else text


def _items(block: Block) -> Sequence[object]:
    match block:
        case Bullets():
            return block.lines
        case Table():
            return block.rows
        case Verbatim():
            return block.text.split("\n")
    return ()


def _first_items(block: Block, number: int) -> list[Block]:
    remark = Paragraph(f"{count(len(_items(block)) - number, 'more line')} did not fit here. The JSON result has all.")
    match block:
        case Bullets():
            block = replace(block, lines=block.lines[:number])
        case Table():
            block = replace(block, rows=block.rows[:number])
        case Verbatim():
            block = replace(block, text="\n".join(block.text.split("\n")[:number]))
    return [block, remark]
