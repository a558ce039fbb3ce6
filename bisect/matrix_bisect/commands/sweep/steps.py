"""Findings about the numbers of a matrix: a metric has stepped, against its cell's own nights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL
from matrix_bisect.model.numbers import Reading
from matrix_bisect.model.results import Finding, Sighting
from matrix_bisect.model.signature import Signature
from matrix_bisect.search.nights import NightlyStep, find_step
from matrix_bisect.support.readings import format_change
from matrix_bisect.support.serial import from_data

from .changes import changes_between, hardware_change
from .comparison import Comparison
from .findings import UNCOMMITTED_CHANGES, Case, Moved, Tracked, title
from .fingerprints import make_fingerprint
from .lanes import Lane, PastNight
from .state import Sweep
from .tracker import Tracker

_NIGHTS_OF_A_SERIES = 30
_NIGHTS_TO_ACCEPT = 3  # a step that no search could confirm is the new level after this many nights
_NEARLY_BACK = 0.25  # a step is mended once no more than this share of it is left
_MOST_NAMED = 10


@dataclass(frozen=True)
class _Starts:
    """For each cell and metric, the first night that still counts. A night may be compared twice."""

    night: str = ""
    before: dict[str, dict[str, Sighting]] = field(default_factory=dict)
    after: dict[str, dict[str, Sighting]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Step:
    """A step of one metric in one lane."""

    lane: Lane
    metric: str
    step: NightlyStep
    last_good: PastNight
    first_bad: PastNight
    text: str

    @property
    def moved(self) -> Moved:
        return Moved(self.lane.cell.id, self.metric, self.step.before, self.step.after, self.first_bad.sighting)


def compare_numbers(state: Sweep, comparison: Comparison, tracker: Tracker) -> None:
    """Add to a comparison the steps that are new tonight, and what has become of those that were open."""
    history, scope = state.session.history, f"levels {state.name}"
    stored = from_data(history.recall(scope, "starts") or {}, _Starts)
    starts = stored.before if stored.night == state.night else stored.after
    numbers = _Numbers(state, comparison.lanes, tracker, {cell: dict(nights) for cell, nights in starts.items()})
    for tracked in comparison.open_before:
        if tracked.moved:
            numbers.follow(tracked, comparison)
    numbers.open_new(comparison)
    if numbers.starts:
        history.remember(scope, "starts", _Starts(state.night, starts, numbers.starts))


@dataclass
class _Numbers:
    """The numbers of one night."""

    state: Sweep
    lanes: Mapping[str, Lane]
    tracker: Tracker
    starts: dict[str, dict[str, Sighting]]  # as in `_Starts`
    open_since: dict[tuple[str, str], list[Sighting]] = field(default_factory=dict)  # by cell and metric

    def follow(self, tracked: Tracked, comparison: Comparison) -> None:
        """Decide whether an open step is ongoing or fixed. One that is older than a lane's nights is the new level."""
        left, mended_in = [], None
        in_matrix = {cell.id for cell in self.state.matrix.cells()}
        for moved in tracked.moved:
            lane = self.lanes.get(moved.cell)
            if lane and _is_back(moved, lane):
                mended_in = lane
                self._start_at(self._tonight(lane), moved.metric)
            elif moved.cell not in in_matrix or (lane and lane.nights and moved.since.time < lane.nights[-1].time):
                self._start_at(moved.since, moved.metric)
            else:
                left.append(moved)
                self.open_since.setdefault((moved.cell, moved.metric), []).append(moved.since)

        finding = replace(tracked.finding, draft=None)
        if left:
            seen = _seen(left)
            filed = self.tracker.filed(finding.fingerprint)
            finding = replace(finding, state="ongoing", cells=tuple(seen), tracker=(filed,) if filed else ())
            comparison.still_open.append(replace(tracked, finding=finding, seen=seen, moved=tuple(left)))
        elif mended_in and mended_in.last_night:
            changes = changes_between(mended_in.last_night.cell, mended_in.cell)
            comparison.reported.append(replace(finding, state="fixed", changes=changes, pending=False, notes=()))

    def open_new(self, comparison: Comparison) -> None:
        """Open one finding for all the steps that came with the same changes."""
        lanes = [lane for lane in self.lanes.values() if lane.cell.metrics]
        series = sum(len(lane.cell.metrics) for lane in lanes)
        by_changes: dict[str, list[_Step]] = defaultdict(list)
        for lane in lanes:
            nights = self._nights_of(lane)
            for metric in lane.cell.metrics:
                step = self._step_of(lane, metric, nights, series)
                if step and (changes := self._news_in(step)):
                    by_changes[make_fingerprint(changes)].append(step)
        for steps in by_changes.values():
            tracked = self._open(sorted(steps, key=lambda one: one.step.size, reverse=True))
            if filed := self.tracker.filed(tracked.finding.fingerprint):
                comparison.reported.append(replace(tracked.finding, state="known", tracker=(filed,), pending=False))
            else:
                comparison.fresh.append(tracked)

    def _start_at(self, night: Sighting, metric: str) -> None:
        starts = self.starts.setdefault(night.cell, {})
        if metric not in starts or night.time >= starts[metric].time:
            starts[metric] = night

    def _tonight(self, lane: Lane) -> Sighting:
        return Sighting(cell=lane.cell.id, run=self.state.night, time=self.state.time, commit=lane.cell.commit)

    def _nights_of(self, lane: Lane) -> list[PastNight]:
        """Return a lane's recent nights, oldest first, and tonight."""
        cell, nights = lane.cell, []
        for night in reversed(lane.nights[:_NIGHTS_OF_A_SERIES]):
            past = lane.history.cell(night, tests=False)
            nights.append(PastNight(Sighting(cell=cell.id, run=night.run, time=night.time, commit=past.commit), past))
        return [*nights, PastNight(self._tonight(lane), cell)]

    def _step_of(self, lane: Lane, metric: str, nights: Sequence[PastNight], series: int) -> _Step | None:
        cell = lane.cell.id
        starts = [self.starts.get(cell, {}).get(metric), *self.open_since.get((cell, metric), ())]
        for start in filter(None, starts):
            nights = nights_from(start, nights)
        nights = [night for night in nights if metric in night.cell.metrics]
        step = find_step([night.cell.metrics[metric] for night in nights], series)
        if step is None:
            return None
        first_bad = nights[step.start]
        if len(nights) - step.start >= _NIGHTS_TO_ACCEPT or self._is_better(lane, metric, step):
            self._start_at(first_bad.sighting, metric)
        text = f"{metric} {format_change(step.before, step.after, lane.cell.units.get(metric, ''))}"
        return _Step(lane, metric, step, nights[step.start - 1], first_bad, text)

    def _is_better(self, lane: Lane, metric: str, step: NightlyStep) -> bool:
        """Return whether a step is known to be an improvement. Less time and less memory always are."""
        better = self.state.matrix.better.get(metric) or ("lower" if metric in lane.cell.units else None)
        if better is None or isinstance(step.before, str) or isinstance(step.after, str):
            return False
        return (step.after > step.before) == (better == "higher")

    def _news_in(self, step: _Step) -> Mapping[str, object]:
        """Return what changed with a step that deserves a finding. Any other gets a note."""
        cell, note = step.lane.cell, self.state.session.note
        if self._is_better(step.lane, step.metric, step.step):
            note(f"{cell.id or 'the matrix'} has improved: {step.text}")
            return {}
        changes = changes_between(step.last_good.cell, cell)
        if not changes:
            note(f"{cell.id or 'the matrix'} shows {step.text}, but no pin and no commit has changed")
        return changes

    def _open(self, steps: Sequence[_Step]) -> Tracked:
        """Return the finding for some steps. The first is the one that is searched for."""
        main = steps[0]
        good, cell = main.last_good.cell, main.lane.cell
        signature = Signature("slow", main.text, cause=main.metric, message=main.text)
        came_with = changes_between(good, main.first_bad.cell)
        fingerprint = make_fingerprint(self.state.matrix.file.stem, "slow", main.metric, came_with)
        moved = tuple(step.moved for step in steps)
        seen = _seen(moved)
        finding = Finding(
            state="new",
            first_state="new",
            fingerprint=fingerprint,
            title=title(signature, (), list(seen)),
            cells=tuple(seen),
            signature=signature,
            detail=_describe(steps),
            since=main.first_bad.sighting.time,
            last_good=main.last_good.sighting,
            first_bad=main.first_bad.sighting,
            changes=changes_between(good, cell),
            hardware_change=hardware_change(good.point, cell.point),
            notes=(UNCOMMITTED_CHANGES,) if cell.dirty else (),
            pending=True,
        )
        case = Case(fingerprint, cell.id, signature, (), (), cell.point, cell.commit, good.point, good.commit)
        return Tracked(finding, (signature,), seen, case, moved)


def nights_from(start: Sighting, nights: Sequence[PastNight]) -> Sequence[PastNight]:
    """Return one night and those after it. Times alone cannot tell, as two nights may fall in the same second."""
    runs = [night.sighting.run for night in nights]
    if start.run in runs:
        return nights[runs.index(start.run) :]
    return [night for night in nights if night.sighting.time >= start.time]


def _seen(moved: Sequence[Moved]) -> dict[str, tuple[str, ...]]:
    return {one.cell: (WHOLE_CELL,) for one in moved}


def _is_back(moved: Moved, lane: Lane) -> bool:
    """Return whether a change has brought a metric back to where it was. Noise alone mends nothing."""
    tonight: Reading | None = lane.cell.metrics.get(moved.metric)
    if tonight is None or isinstance(tonight, str) or isinstance(moved.before, str):
        return False
    if not lane.last_night or not changes_between(lane.last_night.cell, lane.cell):
        return False
    if isinstance(moved.after, str):
        return True
    return (tonight - moved.before) / (moved.after - moved.before) <= _NEARLY_BACK


def _describe(steps: Sequence[_Step]) -> str:
    """List the steps of a finding, if there are several."""
    if len(steps) == 1:
        return ""
    lines = ["These moved with the same changes. Only the first was searched."]
    lines += [f"{step.lane.cell.id}: {step.text}".removeprefix(": ") for step in steps[:_MOST_NAMED]]
    if len(steps) > _MOST_NAMED:
        lines.append(f"and {len(steps) - _MOST_NAMED} more")
    return "\n".join(lines)
