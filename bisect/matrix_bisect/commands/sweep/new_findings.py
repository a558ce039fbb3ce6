"""Makes a finding of a new group of failures, with the good and the bad point that a search will start from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.commands.matrix.cells import distance
from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL
from matrix_bisect.config.matrix import Matrix
from matrix_bisect.model.results import CellResult, Finding, Sighting, State
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId

from .changes import changes_between, hardware_change
from .findings import UNCOMMITTED_CHANGES, Case, Tracked
from .grouping import Group
from .lanes import Lane, PastNight
from .losses import NOTHING_RAN, loss_of
from .tracker import Tracker

_TESTS_VERIFIED = 3  # they stand for the rest
_MOST_FUNCTIONS = 50  # that are held against the culprit


@dataclass(frozen=True)
class FindingOpener:
    """Opens the findings of one night."""

    matrix: Matrix
    lanes: Mapping[str, Lane]
    tonight: Sighting
    tracker: Tracker

    def open(self, group: Group, fingerprint: str) -> Tracked:
        """Return the finding for a group. Its good point is an earlier night, or else another cell of tonight."""
        lane, good_night = self._choose_lane(group)
        case = _make_case(fingerprint, group, lane)
        finding = self._make_finding(group, case, lane, _first_state(group, good_night))
        signatures = tuple(dict.fromkeys([case.signature, group.signature]))

        if good_night:
            good = good_night.cell
            case = _since_night(case, good)
            finding = replace(
                finding,
                last_good=good_night.sighting,
                changes=changes_between(good, lane.cell),
                hardware_change=hardware_change(good.point, lane.cell.point),
            )
        elif nearest := self._nearest_passing(lane, _first_of(case.tests)):
            good = nearest.cell
            case = _against_cell(case, lane, good)
            finding = replace(finding, last_good=self._sighting(good), changes=changes_between(good, lane.cell))

        seen = {cell: tuple(tests) for cell, tests in group.seen.items()}
        return Tracked(finding, signatures, seen, case, overflow=tuple(group.overflow))

    def _choose_lane(self, group: Group) -> tuple[Lane, PastNight | None]:
        """Return the first lane that has had a good night, and that night. If none has, return the first lane."""
        for cell, tests in group.seen.items():
            lane = self.lanes[cell]
            if good_night := lane.last_good(tests[0], lost=group.signature.kind == "lost"):
                return lane, good_night
        first_cell = next(iter(group.seen))
        return self.lanes[first_cell], None

    def _make_finding(self, group: Group, case: Case, lane: Lane, state: State) -> Finding:
        axis_values: set[str] = set()
        for cell in group.seen:
            axis_values.update(self.lanes[cell].cell.values.values())
        first_result = lane.results.get(_first_of(case.tests))
        return replace(
            group.as_finding(state, case.fingerprint, since=self.tonight.time),
            first_bad=self._sighting(lane.cell),
            first_state=state,
            detail=first_result.detail if first_result else "",
            tracker=self.tracker.similar(group.tests, case.signature, sorted(axis_values)),
            notes=(UNCOMMITTED_CHANGES,) if lane.cell.dirty else (),
            pending=True,
        )

    def _sighting(self, cell: CellResult) -> Sighting:
        return replace(self.tonight, cell=cell.id, commit=cell.commit)

    def _nearest_passing(self, lane: Lane, test: str) -> Lane | None:
        passing = [other for other in self.lanes.values() if other.passed(test) and other.cell.status != "empty"]
        if not passing:
            return None
        return min(passing, key=lambda other: distance(other.cell.values, lane.cell.values, self.matrix))


def _first_of(tests: Sequence[str]) -> str:
    return tests[0] if tests else WHOLE_CELL


def _first_state(group: Group, good_night: PastNight | None) -> State:
    if group.signature.kind == "lost":
        return "lost"
    if good_night:
        return "new"
    return "new-lane"


def _make_case(fingerprint: str, group: Group, lane: Lane) -> Case:
    """Return the case of a group in one lane, as yet without a good point."""
    tests = [test for test in group.seen[lane.cell.id] if test != WHOLE_CELL]
    verified = tuple(tests[:_TESTS_VERIFIED])
    signature = group.signature
    if signature.kind != "lost":  # the group's may come from another lane
        signature = lane.failures[_first_of(tests)]
    return Case(
        fingerprint=fingerprint,
        cell=lane.cell.id,
        signature=signature,
        tests=verified,
        order=lane.order_before(verified[-1]) if verified else (),
        bad=lane.cell.point,
        bad_commit=lane.cell.commit,
        others=_one_of_each_function(tests),
    )


def _one_of_each_function(tests: Sequence[str]) -> tuple[str, ...]:
    by_function: dict[str, str] = {}
    for test in map(TestId, tests):
        if not test.is_file:
            by_function.setdefault(test.function, test)
    return tuple(by_function.values())[:_MOST_FUNCTIONS]


def _since_night(case: Case, good: CellResult) -> Case:
    """Return the case with an earlier night of its own cell as the good point."""
    first = TestId(_first_of(case.tests))
    is_new_test = not first.is_file and all(test.id != first for test in good.tests)
    return replace(case, good=good.point, good_commit=good.commit, new_test=is_new_test)


def _against_cell(case: Case, lane: Lane, good: CellResult) -> Case:
    """Return the case with another cell as the good point."""
    case = replace(case, good=good.point, good_commit=good.commit, good_cell=good.id)
    # No search can follow "nothing ran". It can follow one test that runs there, and not here.
    if case.signature.kind in NOTHING_RAN and (loss := _first_loss(lane, good)):
        return replace(case, signature=loss, tests=(loss.test or WHOLE_CELL,))
    return case


def _first_loss(lane: Lane, good: CellResult) -> Signature | None:
    for test in good.tests:
        if test.outcome == "pass" and (loss := loss_of(lane, test.id, good.sources)):
            return loss
    return None
