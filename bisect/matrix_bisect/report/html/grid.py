"""Lays the cells of a matrix with any number of axes out as rows and columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from matrix_bisect.model.results import CellResult

_MOST_COLUMNS = 12
_MOST_ROOMY_COLUMNS = 6

Key = tuple[str, ...]


@dataclass(frozen=True)
class Row:
    heads: list[tuple[str, int]]  # the axis values that begin on this row, and how many rows each spans
    cells: list[CellResult | None]  # None where the matrix excludes one


@dataclass(frozen=True)
class Grid:
    row_axes: Sequence[str]
    column_axes: Sequence[str]
    heads: list[list[tuple[str, int]]]  # for each column axis: its values, and how many columns each spans
    rows: list[Row]

    @property
    def roomy(self) -> bool:
        """Whether a tile has space for its recent nights."""
        return len(self.rows[0].cells) <= _MOST_ROOMY_COLUMNS and len(self.rows) <= 40


def pivot(cells: Sequence[CellResult]) -> Grid | None:
    """The last axes go across and the others down. None if the axes do not tell the cells apart."""
    axes = list(dict.fromkeys(axis for cell in cells for axis in cell.values))
    placed = {_key(cell, axes): cell for cell in cells}
    if not axes or len(placed) < len(cells):
        return None
    split = _split(cells, axes)
    down, across = _keys(cells, axes[:split]), _keys(cells, axes[split:])
    row_spans = [_spans(down, depth) for depth in range(split)]
    rows = [
        Row(
            [(key[depth], spans[at]) for depth, spans in enumerate(row_spans) if at in spans],
            [placed.get(key + column) for column in across],
        )
        for at, key in enumerate(down)
    ]
    heads = [
        [(across[at][depth], span) for at, span in _spans(across, depth).items()] for depth in range(len(axes) - split)
    ]
    return Grid(axes[:split], axes[split:], heads, rows)


def _split(cells: Sequence[CellResult], axes: Sequence[str]) -> int:
    """How many axes go down. A small matrix keeps its tiles wide; a large one trades that for fewer rows."""
    most = _MOST_ROOMY_COLUMNS if len(cells) <= 72 else _MOST_COLUMNS
    fitting = (at for at in range(len(axes) > 1, len(axes)) if len(_keys(cells, axes[at:])) <= most)
    # Where even the last axis is too long, a wide table still beats one long column.
    return next(fitting, max(1, len(axes) - 1))


def _key(cell: CellResult, axes: Sequence[str]) -> Key:
    return tuple(cell.values.get(axis, "") for axis in axes)


def _keys(cells: Sequence[CellResult], axes: Sequence[str]) -> list[Key]:
    keys = list(dict.fromkeys(_key(cell, axes) for cell in cells))
    orders = [list(dict.fromkeys(values)) for values in zip(*keys, strict=True)]
    return sorted(keys, key=lambda key: [order.index(value) for order, value in zip(orders, key, strict=True)])


def _spans(keys: Sequence[Key], depth: int) -> dict[int, int]:
    """Where each run of keys that agree down to `depth` starts, and its length."""
    runs = (list(run) for _, run in groupby(range(len(keys)), key=lambda at: keys[at][: depth + 1]))
    return {run[0]: len(run) for run in runs}
