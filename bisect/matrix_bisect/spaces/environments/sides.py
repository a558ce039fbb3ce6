"""Finds which side matters where several moved at once: the project, the Python or the dependencies."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from matrix_bisect.hunt.candidates import Changes
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.spaces.commits.history import Commits
from matrix_bisect.spaces.descent import Descent
from matrix_bisect.spaces.pins.changes import pinned, without_build_pins

from .stand_ins import resolving


@dataclass(frozen=True)
class Sides:
    """Each pair holds the good end's value, and then the bad end's."""

    template: Probe  # it gives the packages' settings; and the project, if there are no commits
    commits: Commits | None
    revisions: tuple[str, str] | None
    pythons: tuple[str | None, str | None]
    pins: tuple[Pins, Pins]

    @property
    def moved(self) -> list[str]:
        """The names of the sides that differ."""
        differs = {
            "project": self.revisions and self.revisions[0] != self.revisions[1],
            "dependencies": moves(*self.pins),
            "Python": self.pythons[0] != self.pythons[1],
        }
        return [name for name in differs if differs[name]]

    def unpinned(self, changed: Collection[str], commit: str | None = None) -> Probe:
        """Return the probe in which the `changed` sides are as at the bad end, before its pins are chosen."""
        probe = self.template
        if self.commits and self.revisions:
            probe = self.commits.probe(commit or self.revisions["project" in changed])
        wanted = self.template.recipe.wanted
        python = self.pythons["Python" in changed] or wanted.python
        return replace(probe, recipe=replace(probe.recipe, packages=replace(wanted, python=python)))


def search_sides(
    descent: Descent, commits: Commits, good: str, bad: str, before: Pins, after: Pins, template: Probe | None = None
) -> None:
    """Search two commits that each have a lock. `template` has the indexes that the locks name."""
    search_all_sides(
        descent, Sides(template or commits.probe(bad), commits, (good, bad), (None, None), (before, after))
    )


def search_all_sides(descent: Descent, sides: Sides) -> None:
    """Find which sides matter, and then search inside each of them."""

    @cache
    def pins_for(changed: frozenset[str]) -> Pins:
        """Return one end's pins, and whatever the other end's project or Python needs beside them."""
        is_new = "dependencies" in changed
        own, other = sides.pins[is_new], sides.pins[not is_new]
        if changed in (frozenset(), frozenset(sides.moved)) or not other.keys() - own.keys():
            return own
        probe = sides.unpinned(changed)
        probe = replace(
            probe, recipe=probe.recipe.with_packages(build_pins=pinned(probe, own).recipe.wanted.build_pins)
        )
        label = f"good + {', '.join(sorted(changed))}"
        probe = resolving(probe, without_build_pins(own), without_build_pins(other), probe.recipe.wanted.overrides)
        (outcome,) = descent.session.scheduler.prepare([(label, probe)])
        return {**pins_at(outcome.point), **own}

    failing = frozenset(sides.moved)
    if not failing:
        descent.pins(sides.unpinned(failing), *sides.pins)  # it says that nothing differs
    if len(failing) > 1 or "Python" in failing:
        changes = Changes("side", sides.moved, lambda changed: pinned(sides.unpinned(changed), pins_for(changed)))
        search = descent.search_mixes(changes, f"Finding what matters: {', '.join(sides.moved)}")
        if not search:
            return
        failing = search.failing
        _report(descent, sides, failing, is_python_proved=frozenset(["Python"]) in search.kept)

    if "dependencies" in failing:
        descent.pins(sides.unpinned(failing), pins_for(failing - {"dependencies"}), pins_for(failing))
    if "project" in failing:
        assert sides.commits and sides.revisions
        pins = {**pins_for(failing - {"project"}), **pins_for(failing)}
        commits = replace(sides.commits, probe=lambda commit: pinned(sides.unpinned(failing, commit), pins))
        descent.commits(commits, *sides.revisions)


def _report(descent: Descent, sides: Sides, failing: frozenset[str], *, is_python_proved: bool) -> None:
    """Say which sides matter. A Python has nothing inside it to search, so it is a culprit as it stands."""
    progress = descent.progress
    if len(failing) == 1:
        descent.session.note(f"only the change to the {min(failing)} matters")
    elif failing == {"project", "dependencies"}:
        descent.session.note("the project and its dependencies fail only together")
    else:
        descent.session.note(f"the changes to the {' and the '.join(sorted(failing))} fail only together")
    old, new = sides.pythons
    if is_python_proved:
        progress.blame(Culprit(kind="axis", name="python", value=new, previous=old))
        return
    progress.status = "inconclusive"
    if "Python" in failing:
        progress.reasons.append(f"The change from Python {old} to {new} could not be tested by itself.")
