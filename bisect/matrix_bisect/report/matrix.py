"""A matrix as a grid."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from matrix_bisect.failures.messages import mask
from matrix_bisect.model.results import CellResult, MatrixResult, Rule
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count

from .document import Block, Bullets, Code, Heading, Line, Paragraph, Status, Table, Verbatim, joined

_WIDEST = 6


def grid(cells: Sequence[CellResult]) -> Table:
    """The axis with the most values that still fit goes across."""
    axes = {
        axis: list(dict.fromkeys(cell.values.get(axis, "") for cell in cells))
        for axis in (cells[0].values if cells else ())
    }
    fitting = [axis for axis, values in axes.items() if 1 < len(values) <= _WIDEST and len(axes) > 1]
    across = max(fitting, key=lambda axis: len(axes[axis]), default=None)
    down = [axis for axis in axes if axis != across]
    rows: dict[tuple[str, ...], dict[str, Line]] = defaultdict(dict)
    for cell in cells:
        rows[tuple(cell.values.get(axis, "") for axis in down)][cell.values.get(across or "", "")] = Status(cell.status)
    columns = axes[across] if across else [""]
    header = [*down, *(f"{across}={value}" if across else "status" for value in columns)]
    return Table(header, [[*key, *(row.get(value, "") for value in columns)] for key, row in rows.items()])


def _reason_key(cell: CellResult) -> tuple[object, ...]:
    if not cell.signature:
        return cell.status, cell.reason
    # Only the message is masked. The rest of the reason names the test, whose numbers matter.
    text = cell.signature.text
    return cell.status, cell.reason.replace(text, mask(text)), cell.signature.codes


def reasons(cells: Sequence[CellResult]) -> Iterator[Block]:
    """List why cells did not pass. Cells that differ only in noise share a line, in the words of the first."""
    groups: dict[tuple[object, ...], list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.status != "pass":
            groups[_reason_key(cell)].append(cell)
    lines: list[Line] = []
    for some in list(groups.values())[:40]:
        status, reason = some[0].status, some[0].reason
        shared = [
            f"{axis}={value}"
            for axis, value in some[0].values.items()
            if all(c.values.get(axis) == value for c in some)
        ]
        which = (
            [Code(some[0].id)]
            if len(some) == 1
            else [count(len(some), "cell"), *([" with ", Code(",".join(shared))] if shared else [])]
        )
        log = [f" (log: {some[0].log})"] if some[0].log and status not in ("known", "unavailable") else []
        lines.append([Status(status), " ", *which, ": ", shorten(reason, 700), *log])
    yield Bullets(lines)


def rule_blocks(rules: Sequence[Rule]) -> Iterator[Block]:
    for rule in rules:
        yield Heading(
            [Code(shorten(rule.signature, 120)), f": {rule.text}"] if rule.signature else f"The matrix {rule.text}", 3
        )
        if rule.signature or len(rules) == 1:
            yield Verbatim(rule.deeper)


def matrix_blocks(result: MatrixResult) -> Iterator[Block]:
    shard = f", shard {result.shard}" if result.shard else ""
    if result.cells or not result.listed:
        yield Heading(f"{count(len(result.cells), 'cell')}{shard}: {result.summary}".removesuffix(": "), 1)
    yield grid(result.cells)
    yield Paragraph("")
    yield from reasons(result.cells)
    if all(cell.status == "unavailable" for cell in result.cells) and not result.listed:
        yield Paragraph("No cell ran, and that is not a success.")
    if result.left_out:
        yield Paragraph(
            [
                f"--pairwise left out {count(len(result.left_out), 'cell')}: ",
                *joined([Code(id) for id in result.left_out], "; "),
            ]
        )
    yield from rule_blocks(result.rules)
