"""How far to step back when no good end is given."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


def strides(furthest: int) -> Iterator[int]:
    """1, 4, 16 and so on, and then `furthest` itself."""
    back = 1
    while back < furthest:
        yield back
        back *= 4
    if furthest > 0:
        yield furthest


def within_reach(find: Callable[[int], T | None], furthest: int) -> Iterator[T]:
    """What lies at each stride. From one that finds nothing, it closes in on the furthest that finds something."""
    reached = 0
    for beyond in strides(furthest):
        if (found := find(beyond)) is None:
            break
        reached = beyond
        yield found
    while beyond - reached > 1:
        if (found := find(middle := (reached + beyond) // 2)) is None:
            beyond = middle
        else:
            reached = middle
            yield found
