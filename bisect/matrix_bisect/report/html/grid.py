"""Lays the cells of a matrix with any number of axes out as rows and columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from matrix_bisect.model.results import CellResult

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

    row_heads = [_heads(row_keys, depth) for depth in range(len(row_axes))]
    rows = []
    for at, row_key in enumerate(row_keys):
        beginning_here = [heads[at] for heads in row_heads if at in heads]
        row_cells = [by_key.get(row_key + column_key) for column_key in column_keys]
        rows.append(Row(beginning_here, row_cells))
    column_heads = [list(_heads(column_keys, depth).values()) for depth in range(len(column_axes))]
    return Grid(row_axes, column_axes, column_heads, rows)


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


def _heads(keys: Sequence[Key], depth: int) -> dict[int, Head]:
    """Return the headings of one axis, by the index at which each begins. One spans the keys that agree down to it."""
    heads = {}
    start = 0
    for shared, run in groupby(keys, key=lambda key: key[: depth + 1]):
        span = len(list(run))
        heads[start] = Head(shared[depth], span)
        start += span
    return heads
