"""Pairs the items of two sequences: lines, rows, or the words of a line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

# The positions of two items that belong together. None stands opposite an item that was added or removed.
Pair = tuple[int | None, int | None]
_MOST_TO_MATCH = 2000  # the time that matching takes grows with the square of this
_MOST_TO_WEIGH = 400  # pairs of items that are unlike
_SIMILAR = 0.5


def align(good: Sequence[str], bad: Sequence[str]) -> Iterator[Pair]:
    """Yield a pair for each item of either sequence, in order."""
    start = _shared_length(good, bad)
    end = _shared_length(good[start:][::-1], bad[start:][::-1])
    yield from ((at, at) for at in range(start))

    middle_good, middle_bad = good[start : len(good) - end], bad[start : len(bad) - end]
    if max(len(middle_good), len(middle_bad)) > _MOST_TO_MATCH:
        yield from zip_longest(range(start, len(good) - end), range(start, len(bad) - end))
    elif middle_good or middle_bad:
        for _, a, b, c, d in SequenceMatcher(None, middle_good, middle_bad, autojunk=False).get_opcodes():
            yield from _pair_block(good, bad, range(start + a, start + b), range(start + c, start + d))

    yield from zip(range(len(good) - end, len(good)), range(len(bad) - end, len(bad)), strict=True)


def similarity(one: str, other: str) -> float:
    """Return how alike two texts are, from 0 to 1."""
    return SequenceMatcher(None, one[:500], other[:500], autojunk=False).ratio()


def _shared_length(good: Sequence[str], bad: Sequence[str]) -> int:
    unlike = (at for at, (one, other) in enumerate(zip(good, bad, strict=False)) if one != other)
    return next(unlike, min(len(good), len(bad)))


def _pair_block(good: Sequence[str], bad: Sequence[str], ours: range, theirs: range) -> Iterator[Pair]:
    """Pair the items of a block that took another's place: one to one, or else each with the most similar."""
    if len(ours) == len(theirs) or len(ours) * len(theirs) > _MOST_TO_WEIGH:
        yield from zip_longest(ours, theirs)
        return
    left = list(theirs)
    for at in ours:
        likeness, best = max(((similarity(good[at], bad[other]), other) for other in left), default=(0.0, 0))
        if likeness >= _SIMILAR:
            left.remove(best)
            yield at, best
        else:
            yield at, None
    yield from ((None, other) for other in left)
