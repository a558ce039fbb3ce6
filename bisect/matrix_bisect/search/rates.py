"""Says what some runs show about a rate of failure."""

from __future__ import annotations

import math
from collections.abc import Sequence


def fails_less_often(some: Sequence[bool], others: Sequence[bool], confidence: float) -> bool:
    """
    Return whether `some` runs fail less often than the `others`, by more than luck. Each run is True if it failed.

    This is Fisher's exact test: the chance of so few failures among them, if all fail at one rate.
    """
    runs = len(some) + len(others)
    failures = sum(some) + sum(others)
    ways = 0
    for theirs in range(sum(some) + 1):
        ways += math.comb(failures, theirs) * math.comb(runs - failures, len(some) - theirs)
    return ways / math.comb(runs, len(some)) < 1 - confidence


def passes_beyond_luck(failed: int, passed: int, confidence: float) -> int:
    """
    Return how many passes in a row show that a failure is gone, which came in `failed` runs and not in `passed` others.

    Few runs leave its rate in doubt, so each pass also makes the next one likelier, by Laplace's rule.
    """
    passes, luck = 0, 1.0
    while luck > 1 - confidence:
        luck *= (passed + passes + 1) / (failed + passed + passes + 2)
        passes += 1
    return passes
