"""
Has a space follow each of several steps, though it knows only of one boundary.

The space is searched once for each step. After the first time it is handed its finished search again, turned to the
next step, so nothing is measured twice. It then names that culprit and goes deeper, just as it did for the first.
"""

from __future__ import annotations

from matrix_bisect.hunt.candidates import Candidates

from .driver import MeasuredHunt


class StepsOfSpace:
    """The searches for steps that one space has started, in order."""

    def __init__(self) -> None:
        self._hunts: list[MeasuredHunt] = []
        self._is_repeating = False

    def add(self, hunt: MeasuredHunt) -> None:
        """Remember a search."""
        self._hunts.append(hunt)

    def earlier_search_of(self, candidates: Candidates) -> MeasuredHunt | None:
        """Return the search that the space made of these candidates, when it was searched for an earlier step."""
        for hunt in self._hunts if self._is_repeating else ():
            if (hunt.candidates.kind, list(hunt.candidates.names)) == (candidates.kind, list(candidates.names)):
                return hunt
        return None

    def take_next(self) -> bool:
        """Turn to the next step of the last search that has one. Return False if all steps have been followed."""
        self._is_repeating = True
        while self._hunts and not self._hunts[-1].take_next_step():
            self._hunts.pop()
        return bool(self._hunts)
