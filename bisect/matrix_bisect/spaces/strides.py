"""How far to step back when no good end is given."""

from __future__ import annotations

from collections.abc import Iterator


def strides(furthest: int) -> Iterator[int]:
    """1, 4, 16 and so on, and then `furthest` itself."""
    back = 1
    while back < furthest:
        yield back
        back *= 4
    if furthest > 0:
        yield furthest
