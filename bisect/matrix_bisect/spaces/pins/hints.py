"""Holds the clues of a failure against the pins that differ, to tell which pins are likely."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from packaging.utils import canonicalize_name

from matrix_bisect.hunt.clues import Clues
from matrix_bisect.search.prior import Hint


def likely_pins(package_of: Mapping[str, str], clues: Clues) -> dict[Hint, set[str]]:
    """Return the changes that each hint points to. `package_of` has the package of each change."""
    circles: dict[Hint, set[str]] = defaultdict(set)
    for change, package in package_of.items():
        for file in clues.packages.get(package, ()):
            circles[Hint.LOADED].add(change)
            if clues.used.in_file(file):
                circles[Hint.EXECUTED].add(change)
            if clues.traceback.has_file(file):
                circles[Hint.IN_TRACEBACK].add(change)
        for suspect in clues.suspects.names:
            if canonicalize_name(suspect) == package:
                circles[Hint.NAMED].add(change)
                clues.suspects.met.add(suspect)
    return circles
