"""Finds which side matters where several moved at once: the project, the Python or the dependencies."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.subsets import MixSearch
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits.history import Commits
from matrix_bisect.spaces.commits.space import CommitSpace
from matrix_bisect.spaces.pins.changes import pinned, without_build_pins
from matrix_bisect.spaces.pins.space import PinSpace

from .pythons import Pythons
from .stand_ins import resolving

PROJECT, DEPENDENCIES, PYTHON = "project", "dependencies", "Python"


def commits_with_locks(
    commits: Commits, good: str, bad: str, before: Pins, after: Pins, template: Probe | None = None
) -> Sides:
    """Return the space between two commits that each have a lock. `template` has the indexes that the locks name."""
    return Sides(template or commits.probe(bad), commits, (good, bad), (None, None), (before, after))


@dataclass(frozen=True)
class Sides:
    """The three sides of two ends. Each pair holds the good end's value, and then the bad end's."""

    template: Probe  # it gives the packages' settings; and the project, if there are no commits
    commits: Commits | None
    revisions: tuple[str, str] | None
    pythons: Pythons
    pins: tuple[Pins, Pins]
    subject = "the project, its dependencies and the Python"

    @property
    def moved(self) -> list[str]:
        """The names of the sides that differ."""
        moved = []
        if self.revisions and self.revisions[0] != self.revisions[1]:
            moved.append(PROJECT)
        if moves(*self.pins):
            moved.append(DEPENDENCIES)
        if self.pythons[0] != self.pythons[1]:
            moved.append(PYTHON)
        return moved

    def unpinned(self, changed: Collection[str], commit: str | None = None) -> Probe:
        """Return the probe in which the `changed` sides are as at the bad end, before its pins are chosen."""
        probe = self.template
        if self.commits and self.revisions:
            good, bad = self.revisions
            probe = self.commits.probe(commit or (bad if PROJECT in changed else good))
        old_python, new_python = self.pythons
        python = new_python if PYTHON in changed else old_python
        wanted = self.template.recipe.wanted
        return replace(probe, recipe=replace(probe.recipe, packages=replace(wanted, python=python or wanted.python)))

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find which sides matter, and then search inside each of them."""
        pins_for = cache(partial(self._pins_for, progress.session))
        failing = frozenset(self.moved)
        if len(failing) > 1 or PYTHON in failing:
            changes = Changes("side", self.moved, lambda changed: pinned(self.unpinned(changed), pins_for(changed)))
            search = progress.hunt_mixes(changes, f"Finding what matters: {', '.join(self.moved)}")
            self._conclude(progress, search)
            if not search.is_found:
                return
            failing = search.failing

        if DEPENDENCIES in failing or not failing:  # with nothing that differs, this says so
            yield PinSpace(self.unpinned(failing), pins_for(failing - {DEPENDENCIES}), pins_for(failing))
        if PROJECT in failing:
            assert self.commits and self.revisions
            pins = {**pins_for(failing - {PROJECT}), **pins_for(failing)}
            commits = replace(self.commits, probe=lambda commit: pinned(self.unpinned(failing, commit), pins))
            yield CommitSpace(commits, *self.revisions)

    def _pins_for(self, session: Session, changed: Mix) -> Pins:
        """Return one end's pins, and whatever the other end's project or Python needs beside them."""
        own, other = self.pins
        if DEPENDENCIES in changed:
            own, other = other, own
        is_an_end = len(changed) in (0, len(self.moved))
        if is_an_end or other.keys() <= own.keys():
            return own
        probe = self.unpinned(changed)
        tools = pinned(probe, own).recipe.wanted.build_pins
        probe = replace(probe, recipe=probe.recipe.with_packages(build_pins=tools))
        probe = resolving(probe, without_build_pins(own), without_build_pins(other), probe.recipe.wanted.overrides)
        (outcome,) = session.scheduler.prepare([(f"good + {', '.join(sorted(changed))}", probe)])
        return {**pins_at(outcome.point), **own}

    def _conclude(self, progress: Progress, search: MixSearch) -> None:
        """Say which sides matter. A Python has nothing inside it to search, so it is a culprit as it stands."""
        if not search.is_found:
            progress.conclude(search)
            return
        progress.session.note(_what_matters(search.failing))
        old, new = self.pythons
        if frozenset([PYTHON]) in search.kept:
            progress.conclude(search, [Culprit(kind="axis", name="python", value=new, previous=old)])
            return
        progress.conclude(search)
        if PYTHON in search.failing:
            progress.explain(f"The change from Python {old} to {new} could not be tested by itself.")


def _what_matters(failing: Mix) -> str:
    if len(failing) == 1:
        return f"only the change to the {min(failing)} matters"
    if failing == {PROJECT, DEPENDENCIES}:
        return "the project and its dependencies fail only together"
    return f"the changes to the {' and the '.join(sorted(failing))} fail only together"
