"""
Notices a flaky failure that only takes the place of another.

A candidate that fails in another way is set aside. But if that other failure is flaky too, the candidate also passes at
times, and looks good. A commit that merely rewords the failure, or uncovers it, would then look guilty.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from .evidence import Evidence

_FEWEST_FAILURES = 2  # one is a glitch


def doubt_about_passes(evidence: Evidence, good: int, bad: int, bad_side: Sequence[bool]) -> str:
    """
    Return why the passes on the good side of a boundary prove nothing, or "" if they do.

    `bad_side` tells of each run on the bad side whether it failed.
    """
    other_failures = Counter(trial.node for trial in evidence.judged_as("untestable") if trial.failed)
    if other_failures[good] < _FEWEST_FAILURES or other_failures[bad] or all(bad_side):
        return ""
    failures = other_failures[good]
    runs = failures + sum(trial.node == good for trial in evidence.judged_as("good"))
    fails_less_often = _chance_of_so_few(failures, runs, bad_side) < 1 - evidence.settings.confidence
    if fails_less_often:
        return ""
    names = evidence.candidates.names
    return (
        f"{names[good]} may fail as often as {names[bad]}, but in another way ({failures} of {runs} runs), "
        "and that may hide this failure. --any-failure counts both."
    )


def _chance_of_so_few(failures: int, runs: int, bad_side: Sequence[bool]) -> float:
    """Return the chance of no more failures than these, if both sides fail at one rate. This is Fisher's exact test."""
    all_runs, all_failures = runs + len(bad_side), failures + sum(bad_side)
    all_passes = all_runs - all_failures
    ways = sum(math.comb(all_failures, count) * math.comb(all_passes, runs - count) for count in range(failures + 1))
    return ways / math.comb(all_runs, runs)
