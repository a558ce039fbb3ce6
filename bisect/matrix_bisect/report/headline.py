"""The one line that says what a search found. It names the narrowest thing that was proved, and no more."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

from matrix_bisect.model.results import Culprit, RunResult

from .live import short_name

_MOST_NAMED = 4


def headline(result: RunResult, quote: Callable[[str], str] = str) -> list[str]:
    """Return the pieces of the headline of a search that found something. `quote` marks a name as code."""
    pieces = ["Fixed by " if result.direction == "fixed" else "Introduced by "]
    # Below a fix there may be the break that it avoids, which is not what fixed it.
    culprits = [c for c in result.culprits if c.direction in (None, result.direction)] or list(result.culprits)
    for number, (_, group) in enumerate(groupby(culprits, key=lambda culprit: culprit.cause)):
        pieces += [", and also by "] if number else []
        for at, culprit in enumerate(_narrowest(list(group))):
            pieces += [" with "] if at else []
            pieces += _named(culprit, result, quote)
    return pieces


def _narrowest(culprits: list[Culprit]) -> list[Culprit]:
    """Return the culprits of the deepest kind, with the pins that no deeper culprit stands for."""
    deepest = [culprit for culprit in culprits if culprit.kind == culprits[-1].kind]
    followed = {culprit.name for culprit in culprits if culprit.kind != "pin"}
    if culprits[-1].kind != "version":
        return deepest
    return [*deepest, *(c for c in culprits if c.kind == "pin" and c.name not in followed)]


def _named(culprit: Culprit, result: RunResult, quote: Callable[[str], str]) -> list[str]:
    """Name a culprit. A pin whose releases were searched in vain is named without the version that it moved to."""
    levels = [level for level in result.levels if (level.kind, level.name) == ("version", culprit.name)]
    if culprit.kind != "pin" or not levels or levels[-1].status not in ("range", "inconclusive"):
        return [quote(str(culprit).strip())]
    left = [short_name(name) for name in levels[-1].candidates]
    if len(left) > _MOST_NAMED:
        return [quote(culprit.name), ", in a release from ", quote(left[0]), " to ", quote(left[-1])]
    return [quote(culprit.name), ", in one of ", quote(", ".join(left))] if left else [quote(culprit.name)]
