"""Lays the cells of a matrix with any number of axes out as rows and columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from matrix_bisect.model.results import CellResult
from matrix_bisect.report.matrix import value_label

_MOST_COLUMNS = 12
_MOST_ROOMY_COLUMNS = 6
_MOST_ROOMY_ROWS = 40
_SMALL_MATRIX = 72  # cells

# A row or a column, as its value on each of the axes that go that way.
Key = tuple[str, ...]


@dataclass(frozen=True)
class Head:
    """A value of an axis, as the heading of some rows or columns."""

    value: str
    label: str  # the value, with the versions that it came to
    span: int  # how many of them


@dataclass(frozen=True)
class Row:
    """One row of the grid."""

    heads: list[Head]  # those that begin on this row
    cells: list[CellResult | None]  # None where the matrix excludes one


@dataclass(frozen=True)
class Grid:
    """A table with nested headings on the left and at the top."""

    row_axes: Sequence[str]
    column_axes: Sequence[str]
    heads: list[list[Head]]  # for each column axis
    rows: list[Row]
    unsettled: set[tuple[str, str]]  # each axis and value that came to different versions in different cells

    def own_versions(self, cell: CellResult) -> list[str]:
        """Return the versions of a cell that its headings may leave in doubt."""
        in_doubt = [axis for axis in cell.versions if (axis, cell.values.get(axis, "")) in self.unsettled]
        return [f"{axis} {cell.versions[axis]}" for axis in in_doubt]

    @property
    def roomy(self) -> bool:
        """Whether a tile has space for its recent nights."""
        return len(self.rows[0].cells) <= _MOST_ROOMY_COLUMNS and len(self.rows) <= _MOST_ROOMY_ROWS


def pivot(cells: Sequence[CellResult]) -> Grid | None:
    """Return a grid whose last axes go across and the others down, or None if the axes do not tell the cells apart."""
    axes = _axes(cells)
    by_key = {_key(cell, axes): cell for cell in cells}
    if not axes or len(by_key) < len(cells):
        return None

    going_down = _how_many_go_down(cells, axes)
    row_axes = axes[:going_down]
    column_axes = axes[going_down:]
    row_keys = _keys(cells, row_axes)
    column_keys = _keys(cells, column_axes)

    row_heads = [_heads(cells, row_axes[: depth + 1], row_keys) for depth in range(len(row_axes))]
    rows = []
    for at, row_key in enumerate(row_keys):
        beginning_here = [heads[at] for heads in row_heads if at in heads]
        row_cells = [by_key.get(row_key + column_key) for column_key in column_keys]
        rows.append(Row(beginning_here, row_cells))
    column_heads = [_heads(cells, column_axes[: depth + 1], column_keys) for depth in range(len(column_axes))]
    return Grid(row_axes, column_axes, [list(heads.values()) for heads in column_heads], rows, _unsettled(cells))


def _unsettled(cells: Sequence[CellResult]) -> set[tuple[str, str]]:
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cell in cells:
        for axis, version in cell.versions.items():
            versions[axis, cell.values.get(axis, "")].add(version)
    return {value for value, found in versions.items() if len(found) > 1}


def _axes(cells: Sequence[CellResult]) -> list[str]:
    names: list[str] = []
    for cell in cells:
        names += cell.values
    return list(dict.fromkeys(names))


def _how_many_go_down(cells: Sequence[CellResult], axes: Sequence[str]) -> int:
    """Return the fewest axes that leave few enough columns. A small matrix keeps its tiles wide, with more rows."""
    most_columns = _MOST_ROOMY_COLUMNS if len(cells) <= _SMALL_MATRIX else _MOST_COLUMNS
    fewest = 1 if len(axes) > 1 else 0
    for going_down in range(fewest, len(axes)):
        if len(_keys(cells, axes[going_down:])) <= most_columns:
            return going_down
    # Where even the last axis is too long, a wide table still beats one long column.
    return max(1, len(axes) - 1)


def _key(cell: CellResult, axes: Sequence[str]) -> Key:
    return tuple(cell.values.get(axis, "") for axis in axes)


def _keys(cells: Sequence[CellResult], axes: Sequence[str]) -> list[Key]:
    """Return the combinations of these axes that some cell has. Each axis keeps the order of its values."""
    keys = list(dict.fromkeys(_key(cell, axes) for cell in cells))
    orders = [list(dict.fromkeys(values)) for values in zip(*keys, strict=True)]

    def places(key: Key) -> list[int]:
        return [order.index(value) for order, value in zip(orders, key, strict=True)]

    return sorted(keys, key=places)


def _heads(cells: Sequence[CellResult], axes: Sequence[str], keys: Sequence[Key]) -> dict[int, Head]:
    """Return the headings of the last axis, by the index at which each begins. One spans the keys that agree on all."""
    below: dict[Key, list[CellResult]] = defaultdict(list)
    for cell in cells:
        below[_key(cell, axes)].append(cell)
    heads = {}
    start = 0
    for shared, run in groupby(keys, key=lambda key: key[: len(axes)]):
        span = len(list(run))
        heads[start] = Head(shared[-1], value_label(below[shared], axes[-1], shared[-1]), span)
        start += span
    return heads
