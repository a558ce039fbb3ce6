"""How the outputs and the kept files differ across a search's boundary."""

from __future__ import annotations

from collections.abc import Iterator

from matrix_bisect.model.results import KeptFile, RunResult
from matrix_bisect.support.units import count

from .document import Block, Bullets, Code, Heading, InFull, Line, Paragraph, Table, Verbatim, joined

_MOST_DIFFS_SHOWN = 3
_MOST_LINES_SHOWN = 40


def difference_blocks(result: RunResult, *, with_paths: bool = True) -> Iterator[Block]:
    """Lay out what --compare and --keep found. `with_paths` says where the kept copies are."""
    if result.differences:
        yield Heading("What changed in the output")
        rows = [[one.where, Code(one.good), Code(one.bad), one.amount] for one in result.differences]
        yield Table(["Where", "Good", "Bad", "Difference"], rows)
    if not result.kept:
        return
    yield Heading("Kept files")
    changed = [file for file in result.kept if file.status == "changed"]
    for file in changed[:_MOST_DIFFS_SHOWN]:
        yield from _diff(file, with_paths)
    yield InFull([block for file in changed[_MOST_DIFFS_SHOWN:] for block in _diff(file, with_paths)])
    groups = {
        "Also changed": changed[_MOST_DIFFS_SHOWN:],
        "Only on the bad side": [file for file in result.kept if file.status == "added"],
        "Only on the good side": [file for file in result.kept if file.status == "removed"],
        "The same on both sides": [file for file in result.kept if file.status == "unchanged"],
    }
    lines: list[Line] = []
    for words, files in groups.items():
        if files:
            lines.append([f"{words}: ", *joined([Code(file.name) for file in files], most=6)])
    yield Bullets(lines)


def _diff(file: KeptFile, with_paths: bool) -> Iterator[Block]:
    lines = file.diff.split("\n")
    rest = lines[_MOST_LINES_SHOWN:]
    yield Paragraph([Code(file.name), f" (good: {file.good}, bad: {file.bad})" if with_paths else ""])
    yield Verbatim("\n".join(lines[:_MOST_LINES_SHOWN]))
    if rest:
        yield Paragraph(f"The diff has {count(len(rest), 'more line')}.")
        yield InFull([Verbatim("\n".join(rest))])
