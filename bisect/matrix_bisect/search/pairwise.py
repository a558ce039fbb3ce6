"""Chooses a few cells that between them hold every pair of values."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from allpairspy import AllPairs

_Row = tuple[tuple[str, str], ...]  # a cell, as each axis with its value


def covering(cells: Sequence[Mapping[str, str]]) -> list[int]:
    """Return the positions of a few cells that hold every pair of values which any of the cells holds."""
    rows = [tuple(cell.items()) for cell in cells]
    columns = [list(dict.fromkeys(column)) for column in zip(*rows, strict=True)]
    if len(columns) < 3:  # each cell is a pair of its own
        return list(range(len(rows)))

    # The library builds a row one axis at a time, and asks at each step whether it may go on.
    beginnings: set[_Row] = set()
    for row in rows:
        beginnings.update(row[:length] for length in range(len(row) + 1))
    suggested = AllPairs(columns, filter_func=lambda row: tuple(row) in beginnings)

    position_of = {row: position for position, row in enumerate(rows)}
    chosen = {position_of[tuple(row)] for row in suggested}
    return sorted(chosen | _cover_the_rest(rows, chosen))


def _cover_the_rest(rows: Sequence[_Row], chosen: set[int]) -> set[int]:
    """Return more rows for the pairs that the chosen ones lack. The library can stop short where cells are excluded."""
    pairs = [set(itertools.combinations(row, 2)) for row in rows]
    missing = set().union(*pairs)
    for position in chosen:
        missing -= pairs[position]
    more = set()
    while missing:
        gains = [len(some & missing) for some in pairs]
        best = gains.index(max(gains))
        more.add(best)
        missing -= pairs[best]
    return more
