"""A matrix as a grid, with the reasons why cells failed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from matrix_bisect.failures.messages import mask
from matrix_bisect.model.results import CellResult, MatrixResult, Rule
from matrix_bisect.support.readings import format_reading
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count

from .document import Block, Bullets, Code, Heading, Line, Paragraph, Status, Table, Verbatim, joined

_MOST_COLUMNS = 6
_MOST_REASONS = 40


def matrix_blocks(result: MatrixResult) -> Iterator[Block]:
    """Lay out the result of `bisect matrix`."""
    if result.cells or not result.listed:
        yield Heading(_title(result), 1)
    yield grid(result.cells)
    yield Paragraph("")
    yield from metric_blocks(result.cells)
    yield reasons(result.cells)
    if not result.listed and all(cell.status == "unavailable" for cell in result.cells):
        yield Paragraph("No cell ran, and that is not a success.")
    if result.left_out:
        ids = joined([Code(id) for id in result.left_out], "; ")
        yield Paragraph([f"--pairwise left out {count(len(result.left_out), 'cell')}: ", *ids])
    yield from rule_blocks(result.rules)


def _title(result: MatrixResult) -> str:
    title = count(len(result.cells), "cell")
    if result.shard:
        title += f", shard {result.shard}"
    if result.summary:
        title += f": {result.summary}"
    return title


def grid(cells: Sequence[CellResult]) -> Table:
    """Return the status of every cell. One axis goes across, if one fits, and the others go down."""
    axes = list(cells[0].values) if cells else []
    across = _axis_across(cells, axes)
    if across is None:
        return Table([*axes, "status"], _rows(cells, axes, "", [""]))
    down = [axis for axis in axes if axis != across]
    columns = _values_of(cells, across)
    header = down + [f"{across}={value_label(cells, across, value)}" for value in columns]
    return Table(header, _rows(cells, down, across, columns))


def value_label(cells: Sequence[CellResult], axis: str, value: str) -> str:
    """Return a value with the versions that it came to, such as `latest (2.3.1)`. Cells may differ in those."""
    versions = [cell.versions[axis] for cell in cells if cell.values.get(axis) == value and axis in cell.versions]
    if not versions:
        return value
    return f"{value} ({', '.join(dict.fromkeys(versions))})"


def metric_blocks(cells: Sequence[CellResult]) -> Iterator[Block]:
    """Lay out the numbers of the cells, if they have any: a row for each cell, and a column for each metric."""
    measured = [cell for cell in cells if cell.metrics]
    names = list(dict.fromkeys(name for cell in measured for name in cell.metrics))
    if not names:
        return
    shown = names[:_MOST_COLUMNS]
    rows: list[list[Line]] = []
    for cell in measured:
        readings = [format_reading(cell.metrics.get(name, ""), cell.units.get(name, "")) for name in shown]
        rows.append([Code(cell.id), *readings])
    yield Table(["cell", *shown], rows)
    if len(names) > len(shown):
        yield Paragraph(f"The JSON and the page have {count(len(names) - len(shown), 'more metric')}.")
    yield Paragraph("")


def _values_of(cells: Sequence[CellResult], axis: str) -> list[str]:
    return list(dict.fromkeys(cell.values.get(axis, "") for cell in cells))


def _axis_across(cells: Sequence[CellResult], axes: Sequence[str]) -> str | None:
    """Return the axis with the most values that still fit. A matrix of one axis is shown as a list."""
    if len(axes) < 2:
        return None
    sizes = {axis: len(_values_of(cells, axis)) for axis in axes}
    fitting = [axis for axis in axes if 1 < sizes[axis] <= _MOST_COLUMNS]
    return max(fitting, key=lambda axis: sizes[axis], default=None)


def _rows(cells: Sequence[CellResult], down: Sequence[str], across: str, columns: Sequence[str]) -> list[list[Line]]:
    """Return a row for each combination of the axes that go down. Where there is no cell, the row has a gap."""
    statuses: dict[tuple[str, ...], dict[str, Status]] = defaultdict(dict)  # by row, and then by column
    for cell in cells:
        heads = tuple(cell.values.get(axis, "") for axis in down)
        column = cell.values.get(across, "")
        statuses[heads][column] = Status(cell.status)
    rows: list[list[Line]] = []
    for heads, by_column in statuses.items():
        shown = [by_column.get(column, "") for column in columns]
        labels = [value_label(cells, axis, value) for axis, value in zip(down, heads, strict=True)]
        rows.append([*labels, *shown])
    return rows


def reasons(cells: Sequence[CellResult]) -> Bullets:
    """List why cells did not pass. Cells that differ only in noise share a line, in the words of the first."""
    groups: dict[object, list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.status != "pass":
            groups[_reason_key(cell)].append(cell)
    shown = list(groups.values())[:_MOST_REASONS]
    return Bullets([_reason(group) for group in shown])


def _reason_key(cell: CellResult) -> object:
    """Return a value that is equal for cells that failed in the same way."""
    if not cell.signature:
        return cell.status, cell.reason
    # Only the message is masked. The rest of the reason names the test, whose numbers matter.
    message = cell.signature.text
    return cell.status, cell.reason.replace(message, mask(message)), cell.signature.codes


def _reason(cells: Sequence[CellResult]) -> Line:
    first = cells[0]
    line = [Status(first.status), " ", *_which(cells), ": ", shorten(first.reason, 700)]
    if first.log and first.status not in ("known", "unavailable"):
        line.append(f" (log: {first.log})")
    return line


def _which(cells: Sequence[CellResult]) -> list[str]:
    """Name one cell by its id, and several by the values that they share."""
    if len(cells) == 1:
        return [Code(cells[0].id)]
    shared = []
    for axis, value in cells[0].values.items():
        if all(cell.values.get(axis) == value for cell in cells):
            shared.append(f"{axis}={value}")
    line = [count(len(cells), "cell")]
    if shared:
        line += [" with ", Code(",".join(shared))]
    return line


def rule_blocks(rules: Sequence[Rule]) -> Iterator[Block]:
    """Lay out the rules, with the commands that go deeper."""
    for rule in rules:
        if rule.signature:
            yield Heading([Code(shorten(rule.signature, 120)), f": {rule.text}"], 3)
        else:
            yield Heading(f"The matrix {rule.text}", 3)
        # Where each failure has a rule of its own, the rule about all of them needs no command.
        if rule.signature or len(rules) == 1:
            yield Verbatim(rule.deeper)
