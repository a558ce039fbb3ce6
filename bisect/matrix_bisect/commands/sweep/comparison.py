"""Holds a night against history: one finding for each cause, and its state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from matrix_bisect.commands.matrix.bundles.joining import why_incomplete
from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL
from matrix_bisect.config.matrix import Matrix
from matrix_bisect.failures.messages import words
from matrix_bisect.model.results import Finding, Sighting, State, TrackerMatch
from matrix_bisect.model.signature import Signature

from .findings import Tracked
from .fingerprints import fingerprint, make_fingerprint
from .grouping import Group, Grouping
from .lanes import Lane
from .losses import NOTHING_RAN, loss_of, lost_tests
from .new_findings import FindingOpener
from .ongoing import follow
from .tracker import Tracker

_WORDS_THAT_TELL_A_FAULT = 6  # the later words of a reason tend to name the cell's own packages


@dataclass
class Comparison:
    """The findings of a night, before any is investigated."""

    open_before: Sequence[Tracked]
    lanes: Mapping[str, Lane]
    groups: Grouping
    fresh: list[Tracked] = field(default_factory=list)  # new, new-lane and lost
    still_open: list[Tracked] = field(default_factory=list)
    reported: list[Finding] = field(default_factory=list)  # fixed, known and infra, which need no investigation

    def is_quiet(self, tracked: Tracked) -> bool:
        """Return whether a finding's cells were no part of tonight, or a known finding speaks for its tests."""
        of_tonight = {cell: tests for cell, tests in tracked.seen.items() if cell in self.lanes}
        return _places(of_tonight) <= self._known_places

    def was_seen(self, tracked: Tracked) -> bool:
        """Return whether a finding that was open before showed again tonight."""
        for moved in tracked.moved:
            if moved.cell in self.lanes and moved.metric in self.lanes[moved.cell].cell.metrics:
                return True
        places = _places(tracked.seen)
        return any(places & _places(finding.tonight.seen) for finding in self.groups.open)

    @cached_property
    def _known_places(self) -> set[tuple[str, str]]:
        places = set()
        for group in self.groups.known.values():
            places |= _places(group.seen)
        return places


def compare(
    matrix: Matrix, lanes: Mapping[str, Lane], tonight: Sighting, tracker: Tracker, open_before: Sequence[Tracked]
) -> Comparison:
    """Return the findings of the night that the lanes end with."""
    groups = Grouping([tracked for tracked in open_before if not tracked.moved], tracker)
    for lane in lanes.values():
        for test, signature in _symptoms(lane, open_before):
            groups.add(lane, test, signature)
    comparison = Comparison(open_before, lanes, groups)

    _open_new_findings(comparison, FindingOpener(matrix, lanes, tonight, tracker))
    _follow_open_findings(comparison, matrix, tracker)

    def plain_finding(state: State, group: Group) -> Finding:
        return group.as_finding(state, fingerprint(matrix, group.signature, group.tests), tonight.time)

    for match, group in groups.known.items():
        comparison.reported.append(replace(plain_finding("known", group), tracker=(match,), detail=match.title))
    for group in _group_faults(lanes.values()):
        comparison.reported.append(replace(plain_finding("infra", group), detail=group.signature.text))
    return comparison


def _places(seen: Mapping[str, Iterable[str]]) -> set[tuple[str, str]]:
    """Return each pair of a cell and a test."""
    places: set[tuple[str, str]] = set()
    for cell, tests in seen.items():
        places.update((cell, test) for test in tests)
    return places


def _symptoms(lane: Lane, open_before: Sequence[Tracked]) -> list[tuple[str, Signature]]:
    """Return each test that is lost or fails in a lane, with how it does."""
    lost = lost_tests(lane)
    # A loss lasts for longer than the nights that are looked at.
    for test in _lost_before(lane, open_before):
        if test not in lost and not lane.passed(test) and (loss := loss_of(lane, test, {})):
            lost[test] = loss

    symptoms = list(lost.items())
    for test, signature in lane.failures.items():
        is_due_to_the_losses = lost and signature.kind in NOTHING_RAN
        if not is_due_to_the_losses:
            symptoms.append((test, signature))
    return symptoms


def _lost_before(lane: Lane, open_before: Sequence[Tracked]) -> list[str]:
    tests: list[str] = []
    for tracked in open_before:
        if lane.ran and tracked.signatures[0].kind == "lost":
            tests += tracked.seen.get(lane.cell.id, ())
    return tests


def _open_new_findings(comparison: Comparison, opener: FindingOpener) -> None:
    taken = {tracked.finding.fingerprint for tracked in comparison.open_before}
    for group in comparison.groups.new:
        name = fingerprint(opener.matrix, group.signature, group.tests)
        while name in taken:
            name = make_fingerprint(name, group.tests[:1])
        if filed := _find_filed(opener.matrix, opener.tracker, group, name):
            comparison.groups.mark_known(group, filed)
        else:
            comparison.fresh.append(opener.open(group, name))
            taken.add(name)


def _find_filed(matrix: Matrix, tracker: Tracker, group: Group, name: str) -> TrackerMatch | None:
    """Return the open issue that was made from a draft of this finding."""
    filed = tracker.filed(name)
    codes = group.signature.codes
    if filed or not codes:
        return filed
    # An issue that was drafted by an older version carries a fingerprint that leaves error codes out.
    older_name = fingerprint(matrix, replace(group.signature, codes=()), group.tests)
    return tracker.filed(older_name, codes)


def _follow_open_findings(comparison: Comparison, matrix: Matrix, tracker: Tracker) -> None:
    for finding in comparison.groups.open:
        tracked = follow(finding, matrix, comparison.lanes, tracker)
        if tracked is None:
            continue
        if tracked.finding.state == "fixed":
            comparison.reported.append(tracked.finding)
        else:
            comparison.still_open.append(tracked)


def _group_faults(lanes: Iterable[Lane]) -> list[Group]:
    """Return a group for each fault of a machine or an index that kept cells from running."""
    groups: dict[tuple[str, ...], Group] = {}
    for lane in lanes:
        cell = lane.cell
        # A lane that used to run and now cannot has lost its hardware or its index.
        has_stopped = cell.status == "unavailable" and lane.nights
        if cell.status == "infra" or not cell.complete or has_stopped:
            reason = why_incomplete(cell) if lane.ran else cell.reason
            opening = tuple(words(reason)[:_WORDS_THAT_TELL_A_FAULT])
            group = groups.setdefault(opening, Group(Signature("infra", reason, message=reason)))
            group.add(cell.id, WHOLE_CELL)
    return list(groups.values())
