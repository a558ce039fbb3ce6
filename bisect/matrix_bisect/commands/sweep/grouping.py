"""Sorts tonight's failures into groups: known ones, those of an open finding, and new ones that fail alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL
from matrix_bisect.failures.comparison import masked
from matrix_bisect.model.results import Finding, State, TrackerMatch
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId

from .findings import Tracked, tests_in, title
from .fingerprints import alike, is_telling
from .lanes import Lane
from .tracker import Tracker

_MOST_NEW_GROUPS = 60  # the last of them takes all the rest


@dataclass
class Group:
    """Failures of tonight that belong together."""

    signature: Signature  # of the first
    seen: dict[str, list[str]] = field(default_factory=dict)  # the tests in each cell
    overflow: dict[Signature, None] = field(default_factory=dict)  # as in `Tracked`; a set that keeps its order

    @property
    def tests(self) -> tuple[str, ...]:
        """Its tests, in whichever cell they failed."""
        return tests_in(self.seen)

    def add(self, cell: str, test: str) -> None:
        """Add a test that failed in a cell."""
        self.seen.setdefault(cell, []).append(test)

    def as_finding(self, state: State, fingerprint: str, since: str) -> Finding:
        """Return a finding that says no more than what failed, and where."""
        cells = tuple(self.seen)
        return Finding(
            state=state,
            fingerprint=fingerprint,
            title=title(self.signature, self.tests, cells),
            cells=cells,
            tests=self.tests,
            signature=self.signature,
            since=since,
        )


class OpenFinding:
    """A finding that was open before tonight, and the failures of tonight that belong to it."""

    def __init__(self, tracked: Tracked) -> None:
        self.tracked = tracked
        self.tonight = Group(tracked.signatures[0])
        self._tests = set[str]().union(*tracked.seen.values())
        self._overflow: dict[str, list[Signature]] = defaultdict(list)  # by test
        for signature in tracked.overflow:
            self._overflow[signature.test or WHOLE_CELL].append(signature)

    def fits(self, signature: Signature) -> bool:
        """Return whether a failure looks like this finding's."""
        # Its search ran the failure several times, and so knows which parts of the message are random.
        search = self.tracked.finding.search
        if search and search.signature and alike(search.signature, signature):
            return True
        return any(alike(own, signature) for own in self.tracked.signatures)

    def has_seen(self, test: str, signature: Signature) -> bool:
        """Return whether this test has failed in this way as a part of the finding, in any cell."""
        if test not in self._tests:
            return False
        return self.fits(signature) or any(alike(own, signature) for own in self._overflow.get(test, ()))


class Grouping:
    """Gives each failure of tonight to exactly one group."""

    def __init__(self, open_before: Sequence[Tracked], tracker: Tracker) -> None:
        self.open = [OpenFinding(tracked) for tracked in open_before]
        self.known: dict[TrackerMatch, Group] = {}
        self.new: list[Group] = []
        self._tracker = tracker
        # Thousands of tests may fail in one way, and to compare failures is slow.
        self._chosen: dict[tuple[Signature, bool], Group | None] = {}

    def add(self, lane: Lane, test: str, signature: Signature) -> None:
        """Put the failure, or the loss, of a test into its group."""
        self._group_for(lane, test, signature).add(lane.cell.id, test)

    def mark_known(self, group: Group, match: TrackerMatch) -> None:
        """Count the failures of a new group as known after all. One issue may cover several groups."""
        known = self.known.setdefault(match, Group(group.signature))
        for cell, tests in group.seen.items():
            for test in tests:
                known.add(cell, test)

    def _group_for(self, lane: Lane, test: str, signature: Signature) -> Group:
        if match := self._known_match(lane, test, signature):
            return self.known.setdefault(match, Group(signature))

        owners = [finding for finding in self.open if finding.has_seen(test, signature)]
        for owner in owners:
            if test in owner.tracked.seen.get(lane.cell.id, ()):
                return owner.tonight
        # If it passed while a finding was open, that is not its cause, unless a search shows it to be.
        may_join_open = bool(self.open) and not lane.passed_last_night(test)
        if owners and may_join_open:
            return owners[0].tonight

        key = (_without_particulars(signature), may_join_open)
        if key not in self._chosen:
            self._chosen[key] = self._group_that_fails_alike(signature, may_join_open=may_join_open)
        return self._chosen[key] or self._overflow_group(signature)

    def _known_match(self, lane: Lane, test: str, signature: Signature) -> TrackerMatch | None:
        reason = lane.cell.known.get(test)
        if reason and signature.kind != "lost":
            return TrackerMatch(source="[[known]]", title=reason, same=True, reason="it is listed in the matrix file")
        return self._tracker.same(test, signature)

    def _group_that_fails_alike(self, signature: Signature, *, may_join_open: bool) -> Group | None:
        """Return the group for a failure, or None if it needs a new one and there are too many."""
        # An open finding takes in a test that it has not seen only on a failure that is telling.
        if may_join_open and is_telling(signature):
            for finding in self.open:
                if finding.fits(signature):
                    return finding.tonight
        for group in self.new:
            if alike(group.signature, signature):
                return group
        if len(self.new) >= _MOST_NEW_GROUPS:
            return None
        self.new.append(Group(signature))
        return self.new[-1]

    def _overflow_group(self, signature: Signature) -> Group:
        """Return the last group, which keeps the failure so as to know it tomorrow. Losses and failures never mix."""
        is_loss = signature.kind == "lost"
        for group in reversed(self.new):
            if (group.signature.kind == "lost") == is_loss:
                group.overflow[signature] = None
                return group
        self.new.append(Group(signature))
        return self.new[-1]


def _without_particulars(signature: Signature) -> Signature:
    """Return the failure without its noise, and without which test it was."""
    any_test = TestId("?") if signature.test else None
    return replace(masked(signature), test=any_test)
