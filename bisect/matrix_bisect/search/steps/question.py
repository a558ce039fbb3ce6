"""What a search for steps is asked, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from matrix_bisect.model.numbers import Reading

from .lines import Lines

# What the two ends show. They are "unknown" while they need more runs, and "blank" if one of them gives nothing.
Ends = Literal["unknown", "differ", "alike", "too-close", "swapped", "good-end-fails", "blank"]


@dataclass(frozen=True)
class Question:
    """Where does one metric change, between the two ends of the main line?"""

    lines: Lines
    fix: bool = False  # the older end is the bad one
    more_is_worse: bool | None = None  # None where only the ends can tell
    factor: float | None = None  # how many times worse the bad end must be
    negligible: float = 0.005  # ends that are surely within this share of each other are alike
    confidence: float = 0.99
    metrics: int = 1  # how many are searched at once; each is one more chance for luck to part the ends
    deterministic: bool = False  # a result that has not been seen to vary needs no repeats
    scan: bool = False  # measure every node of the main line, so that steps which cancel are seen too
    only_ends: bool = False  # only ask whether the ends differ
    most_pairs: int = 30  # at the ends, before they count as alike


@dataclass(frozen=True)
class Change:
    """A stretch over which the metric moves. The kinds are those of `model.numbers.Shift`."""

    kind: Literal["step", "range", "creep"]
    previous: int
    node: int
    before: Reading
    after: Reading
    share: float | None  # of the change between the ends
    confidence: float
    suspects: tuple[int, ...]  # the nodes that may have moved it
    blamed: bool = True  # False if it went towards the better, or was taken back later
