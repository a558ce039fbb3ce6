"""The one line that says what a search found. It names the narrowest thing that was proved, and no more."""

from __future__ import annotations

from itertools import groupby

from matrix_bisect.model.results import Culprit, Level, RunResult

from .document import Code
from .names import short_commits

_MOST_NAMED_RELEASES = 4


def headline(result: RunResult, opening: str = "") -> list[str]:
    """Return the spans of the headline of a search that found something. It may go on from an `opening`."""
    verb = "Fixed by " if result.direction == "fixed" else "Introduced by "
    line = [opening + verb.lower() if opening else verb]
    causes = groupby(_in_direction(result), key=lambda culprit: culprit.cause)
    for number, (_, culprits) in enumerate(causes):
        if number > 0:
            line.append(", and also by ")
        line += _cause(list(culprits), result)
    return line


def _in_direction(result: RunResult) -> list[Culprit]:
    """Return the culprits that did what was searched for. Below a fix there may be the break that it avoids."""
    culprits = [culprit for culprit in result.culprits if culprit.direction in (None, result.direction)]
    return culprits or list(result.culprits)


def _cause(culprits: list[Culprit], result: RunResult) -> list[str]:
    """Return the spans that name one cause, given all its levels."""
    line: list[str] = []
    for culprit in _narrowest(_without_outer_levels(culprits)):
        if line:
            line.append(" with ")
        line += _named(culprit, result)
    bumping = {culprit.inside for culprit in culprits if culprit.inside}
    outer = [culprit for culprit in culprits if culprit.value in bumping]
    if outer:  # the widest is the one that the user can revert
        line += [", through ", Code(str(outer[0]))]
    return line


def _without_outer_levels(culprits: list[Culprit]) -> list[Culprit]:
    """Leave out each commit that only moved the pin of a deeper culprit, and the levels that led to that commit."""
    bumping = {culprit.inside for culprit in culprits if culprit.inside}
    outer = {(culprit.name, culprit.inside) for culprit in culprits if culprit.value in bumping}
    return [culprit for culprit in culprits if (culprit.name, culprit.inside) not in outer]


def _narrowest(culprits: list[Culprit]) -> list[Culprit]:
    """Return the culprits of the deepest kind. Beside releases, add the pins that no deeper culprit stands for."""
    deepest_kind = culprits[-1].kind
    deepest = [culprit for culprit in culprits if culprit.kind == deepest_kind]
    if deepest_kind != "version":
        return deepest
    followed = {culprit.name for culprit in culprits if culprit.kind != "pin"}
    other_pins = [culprit for culprit in culprits if culprit.kind == "pin" and culprit.name not in followed]
    return deepest + other_pins


def _named(culprit: Culprit, result: RunResult) -> list[str]:
    """Name a culprit. A pin whose releases were searched in vain is named without the version that it moved to."""
    releases = _search_of_releases(culprit, result)
    if releases is None or releases.status not in ("range", "inconclusive"):
        return [Code(str(culprit).strip())]

    package = Code(culprit.name)
    left = [short_commits(name) for name in releases.candidates]
    if not left:
        return [package]
    if len(left) > _MOST_NAMED_RELEASES:
        return [package, ", in a release from ", Code(left[0]), " to ", Code(left[-1])]
    return [package, ", in one of ", Code(", ".join(left))]


def _search_of_releases(culprit: Culprit, result: RunResult) -> Level | None:
    """Return the last level that searched the releases of a pin, if there is one."""
    if culprit.kind != "pin":
        return None
    for level in reversed(result.levels):
        if level.kind == "version" and level.name == culprit.name:
            return level
    return None
