"""An index of tests for the filter, so that it also finds those which a long list leaves out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .entries import CellEntry
from .outline import FindingEntry

_MOST_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Lookup:
    """The tests that did not pass, and where on the page they belong."""

    groups: dict[str, list[str]]  # the tests, by the anchors that they share
    left_out: int  # how many tests did not fit


def lookup(findings: Iterable[FindingEntry], cells: Iterable[CellEntry]) -> Lookup:
    """Return the index of a page. If there is too much, the tests of findings come first, and skipped ones last."""
    anchors: dict[str, list[str]] = defaultdict(list)
    for test, anchor in _mentions(findings, list(cells)):
        anchors[test].append(anchor)

    groups: dict[str, list[str]] = defaultdict(list)
    room = _MOST_CHARACTERS
    for number, (test, places) in enumerate(anchors.items()):
        key = " ".join(places)
        room -= len(test)
        if key not in groups:
            room -= len(key)
        if room < 0:
            return Lookup(groups, len(anchors) - number)
        groups[key].append(test)
    return Lookup(groups, 0)


def _mentions(findings: Iterable[FindingEntry], cells: list[CellEntry]) -> Iterator[tuple[str, str]]:
    for entry in findings:
        yield from ((test, entry.anchor) for test in entry.finding.tests)
    for cell in cells:
        yield from ((test.id, cell.anchor) for test in cell.failing)
    for cell in cells:
        yield from ((test.id, cell.anchor) for test in cell.silent)
