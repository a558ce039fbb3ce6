"""The widest level of a descent between two cells: the axes that differ, and then the packages on a guilty one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.version import Version

from matrix_bisect.config.matrix import Cell, Matrix, Value
from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import Pins, moves, pins_at, same_pin
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit, RunStatus
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import UsageError

from .context import BetweenEnds, lack_here, probe_in_cell
from .images.space import ImageSpace
from .pins.changes import is_release
from .pins.space import PinSpace
from .releases.line import Stop, line_between
from .releases.listing import asking_for, list_releases
from .releases.space import ReleaseSpace, between_releases


class Cells(BetweenEnds):
    """The space between two cells that the user named."""

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search the axes in which they differ."""
        matrix, bad = self.context.matrix, self.context.cell
        assert matrix and bad
        good = matrix.cell(self.given_good.text)
        yield AxisSpace(matrix, good, bad, partial(probe_in_cell, progress.session, matrix))


@dataclass(frozen=True)
class AxisSpace:
    """The axes in which two cells differ."""

    matrix: Matrix
    good: Cell
    bad: Cell
    probe: Callable[[Cell], Probe]
    subject = "the axes"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the fewest axes that must change for the failure, and go on into the packages of each."""
        good, bad = self.good, self.bad
        axes = [axis for axis in good.values if good.values[axis] != bad.values[axis]]
        if not axes:
            raise UsageError(f"both ends are the cell {good.id}")
        changes = Changes(
            "axis",
            axes,
            probe=lambda mix: self.probe(self._cell(mix)),
            label=lambda mix: self._cell(mix).id,
            unusable=partial(self._why_unusable, progress.session),
            plural="axes",
        )
        search = progress.hunt_mixes(changes, f"Searching the axes that differ: {', '.join(axes)}")
        if not search.is_found:
            progress.conclude(search)
            return
        guilty = [axis for axis in axes if axis in search.failing]
        culprits = [
            Culprit(kind="axis", name=axis, value=bad.names[axis], previous=good.names[axis]) for axis in guilty
        ]
        progress.conclude(search, culprits)

        statuses: dict[str, list[RunStatus]] = {}  # of the levels inside each axis
        for axis in guilty:
            if inside := self._inside(axis, search.failing):
                levels_before = len(progress.record.levels)
                yield inside
                statuses[axis] = [level.status for level in progress.record.levels[levels_before:]]
        for group in search.kept:
            if len(group) > 1:
                _tell_apart(progress, [axis for axis in axes if axis in group], statuses)

    def _inside(self, axis: str, changed: Mix) -> Space | None:
        """Return the images or the packages that a guilty axis changes, if it changes any."""
        good, bad = self.good.values[axis], self.bad.values[axis]
        passing, failing = self.probe(self._cell(changed - {axis})), self.probe(self._cell(changed))
        old, new = passing.recipe.image, failing.recipe.image
        if old != new:  # the pins of two images are not those of the axis
            return ImageSpace(failing, old.reference, new.reference) if old and new else None
        if good.packages or bad.packages:
            return _PackagesOnAxis(axis, good, bad, passing, failing)
        return None

    def _cell(self, changed: Collection[str]) -> Cell:
        """Return the good cell with the bad cell's values on some axes."""
        return Cell({**self.good.values, **{axis: self.bad.values[axis] for axis in changed}})

    def _why_unusable(self, session: Session, changed: Mix) -> str | None:
        cell = self._cell(changed)
        if self.matrix.excluded(cell):
            return "the matrix excludes this cell"
        return lack_here(session, self.probe(cell))


def _tell_apart(progress: Progress, tied: Sequence[str], statuses: Mapping[str, Sequence[RunStatus]]) -> None:
    """Clear the innocent ones of some axes that could only change together. Only the deeper searches can tell."""
    progress.explain(f"No cell that changes just one of {' and '.join(tied)} could be tested.", first=True)
    confirmed = [axis for axis in tied if "found" in statuses.get(axis, ())]
    not_cleared = [axis for axis in tied if "good-end-fails" not in statuses.get(axis, ())]
    if not confirmed and len(not_cleared) == 1:
        confirmed = not_cleared
    unconfirmed = set(tied).difference(confirmed)
    progress.acquit([one for one in progress.culprits if one.kind == "axis" and one.name in unconfirmed])
    if not confirmed:
        progress.conclude_without_search("range", not_cleared or tied)


@dataclass(frozen=True)
class _PackagesOnAxis:
    """What a guilty axis changes in the environment."""

    axis: str
    good: Value
    bad: Value
    passing: Probe  # with the good value
    failing: Probe

    @property
    def subject(self) -> str:
        return f"the packages of {self.axis}"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search releases if the axis changes one package, and pins otherwise."""
        session = progress.session
        ends = session.scheduler.prepare([(self.good.name, self.passing), (self.bad.name, self.failing)])
        before, after = (pins_at(outcome.point) for outcome in ends)
        if not moves(before, after):
            return
        all_pins = PinSpace(self.failing, before, after)
        old, new = _only_changed_package(self.good, before, after), _only_changed_package(self.bad, after, before)
        if not old or not new:
            yield all_pins
            return

        held = {**before, **after}
        good = _stop_at(session, old, before[old], self.passing, held)
        bad = _stop_at(session, new, after[new], self.failing, held)
        is_one_index = self.passing.recipe.wanted.ties.get(old) == self.failing.recipe.wanted.ties.get(old)
        levels_before = len(progress.record.levels)
        if old == new and is_one_index:
            yield between_releases(bad.releases, good.release, bad.release)
        else:
            yield _across(good, bad)

        inside = progress.record.levels[levels_before:]
        if old == new and inside and inside[0].status == "good-end-fails":  # so something else in the lock moved
            progress.take_back([inside[0].reason])
            yield all_pins


def _only_changed_package(value: Value, own: Pins, other: Pins) -> str | None:
    """Return the package of an axis value that the other end has otherwise, if it is one alone and a release."""
    changed = [name for name in value.packages if name in own and not same_pin(own[name], other.get(name))]
    if len(changed) == 1 and is_release(own[changed[0]]):
        return changed[0]
    return None


def _stop_at(session: Session, package: str, version: str, probe: Probe, held: Pins) -> Stop:
    probe = replace(probe, recipe=probe.recipe.with_packages(preferred=held))
    releases = list_releases(session, package, asking_for(probe, package, ""))
    return Stop(releases, releases.find(version))


def _across(good: Stop, bad: Stop) -> ReleaseSpace:
    """Return the line from one name or index to another: the older end's releases, and then the newer end's own."""
    fix = Version(bad.version) < Version(good.version)
    old, new = (bad, good) if fix else (good, bad)

    def number(stop: Stop) -> tuple[int, ...]:
        return Version(stop.version).release

    # A public release of the same number goes first, so that the step across shows only what is different.
    line = []
    for stop in line_between(old.releases, old.version, None):
        if stop.release is old.release or number(stop) <= number(new):
            line.append(stop)
    highest = number(line[-1])
    for stop in line_between(new.releases, None, new.version):
        is_later = number(stop) >= highest and Version(stop.version) > Version(old.version)
        if stop.release is new.release or is_later:
            line.append(stop)
    return ReleaseSpace(line, fix)
