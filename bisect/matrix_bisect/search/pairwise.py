"""A few cells that between them hold every pair of values."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from allpairspy import AllPairs


def covering(cells: Sequence[Mapping[str, str]]) -> list[int]:
    """Positions in `cells`. Only pairs that some cell has are needed, as the rest are excluded."""
    rows = [tuple(cell.items()) for cell in cells]
    columns = [list(dict.fromkeys(column)) for column in zip(*rows, strict=True)]
    if len(columns) < 3:
        return list(range(len(rows)))
    position = {row: at for at, row in enumerate(rows)}
    beginnings = {row[:length] for row in rows for length in range(len(row) + 1)}
    suggested = AllPairs(columns, filter_func=lambda row: tuple(row) in beginnings)
    chosen = {position[tuple(row)] for row in suggested}
    # With exclusions the library can stop short, so what it missed is covered greedily.
    pairs = [set(itertools.combinations(row, 2)) for row in rows]
    missing = set().union(*pairs).difference(*(pairs[at] for at in chosen))
    while missing:
        best = max(range(len(rows)), key=lambda at: len(pairs[at] & missing))
        chosen.add(best)
        missing -= pairs[best]
    return sorted(chosen)
