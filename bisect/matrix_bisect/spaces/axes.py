"""The widest level of a descent between two cells: the axes that differ."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from matrix_bisect.config.matrix import Cell, Matrix, Value
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.candidates import Changes
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import moves, pins_at, same_pin
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.support.errors import UsageError

from .descent import Descent, Line
from .ends import End
from .environments.sides import search_sides
from .releases.listing import Releases, asking_for

__all__ = ["search_cells", "search_sides"]


def search_cells(descent: Descent, matrix: Matrix, good: Cell, bad: Cell, probe: Callable[[Cell], Probe]) -> None:
    axes = [axis for axis in good.values if good.values[axis] != bad.values[axis]]
    if not axes:
        raise UsageError(f"both ends are the cell {good.id}")

    def mixed(changed: Iterable[str]) -> Cell:
        return Cell({**good.values, **{axis: bad.values[axis] for axis in changed}})

    def lack(changed: frozenset[str]) -> str | None:
        cell = mixed(changed)
        return (
            "the matrix excludes this cell"
            if matrix.excluded(cell)
            else descent.session.scheduler.executor.lack(probe(cell).recipe)
        )

    changes = Changes("axis", axes, lambda changed: probe(mixed(changed)), label=lambda c: mixed(c).id, unusable=lack)
    if not (search := descent.search_mixes(changes, f"Searching the axes that differ: {', '.join(axes)}")):
        return
    guilty = [axis for axis in axes if axis in search.failing]
    descent.progress.blame(*(Culprit(kind="axis", name=a, value=bad.names[a], previous=good.names[a]) for a in guilty))
    seen = {}
    for axis in guilty:
        if good.values[axis].packages or bad.values[axis].packages:
            levels = len(descent.progress.levels)
            with descent.deeper(f"the packages of {axis}"):
                passing = probe(mixed(other for other in guilty if other != axis))
                _axis(descent, good.values[axis], bad.values[axis], passing, probe(mixed(guilty)))
            seen[axis] = [level.status for level in descent.progress.levels[levels:]]
    for group in search.kept:
        if len(group) > 1:
            _tell_apart(descent.progress, [axis for axis in axes if axis in group], seen)


def _tell_apart(progress: Progress, tied: list[str], seen: Mapping[str, Sequence[str]]) -> None:
    """No cell with only some of these changes could be tested, so only the deeper searches can say which matters."""
    confirmed = [axis for axis in tied if "found" in seen.get(axis, ())]
    left = confirmed or [axis for axis in tied if "good-end-fails" not in seen.get(axis, ())] or tied
    sure = left if confirmed or len(left) == 1 else []
    progress.culprits = [c for c in progress.culprits if c.kind != "axis" or c.name in sure or c.name not in tied]
    progress.reasons.insert(0, f"No cell that changes just one of {' and '.join(tied)} could be tested.")
    if not sure:
        progress.candidates = left
        progress.status = "found" if progress.culprits else "range"


def _axis(descent: Descent, good: Value, bad: Value, passing: Probe, failing: Probe) -> None:
    ends = descent.session.scheduler.prepare([(good.name, passing), (bad.name, failing)])
    before, after = (pins_at(outcome.point) for outcome in ends)
    if not moves(before, after):
        return
    old, new = (
        [n for n in mine.packages if n in own and not same_pin(own[n], other.get(n))]
        for mine, own, other in ((good, before, after), (bad, after, before))
    )
    if len(old) != 1 or len(new) != 1 or "@" in before[old[0]] + after[new[0]]:
        descent.pins(failing, before, after)
        return
    held = {**before, **after}
    lanes = [
        descent.listing(name, asking_for(replace(probe, recipe=probe.recipe.with_packages(preferred=held)), name, ""))
        for name, probe in ((old[0], passing), (new[0], failing))
    ]
    low, high = (lanes[0].find(End("version", before[old[0]])), lanes[1].find(End("version", after[new[0]])))
    levels = len(descent.progress.levels)
    if old == new and passing.recipe.wanted.ties.get(old[0]) == failing.recipe.wanted.ties.get(old[0]):
        descent.versions(lanes[1], low, high)
    else:
        descent.along(*_across(lanes, low, high), None, check_moved=True)
    if descent.progress.levels[levels].status == "good-end-fails" and old == new:  # so something else in the lock moved
        descent.progress.reasons.pop()
        descent.pins(failing, before, after)


def _across(lanes: list[Releases], good: Release, bad: Release) -> tuple[Line, bool]:
    """From one name or index to another: the older end's releases, and then the newer end's own."""
    fix = Version(bad.version) < Version(good.version)
    (first, old), (second, new) = ((lanes[1], bad), (lanes[0], good)) if fix else ((lanes[0], good), (lanes[1], bad))
    # A public release of the same number goes first, so that the step across shows only what is different.
    line = [
        (first, r)
        for r in first.between(old.version, None)
        if r is old or Version(r.version).release <= Version(new.version).release
    ]
    top = Version(line[-1][1].version).release
    later = [
        r
        for r in second.between(None, new.version)
        if r is new or (Version(r.version).release >= top and Version(r.version) > Version(old.version))
    ]
    return [*line, *((second, release) for release in later)], fix
