"""The commit before a culprit, with any mix of the culprit's pins."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.hunt.candidates import Mix
from matrix_bisect.inputs.packages.listing import pin_requirement
from matrix_bisect.model.pins import Pins
from matrix_bisect.model.probe import Probe
from matrix_bisect.spaces.pins.changes import PinChanges, pinned

from .moved import Moved


@dataclass(frozen=True)
class BumpMixes:
    """
    A mix names the pins that are as on the bad side.

    For a break those are the new ones. For a fix they are the old ones, and all others are new.
    """

    base: Probe  # of the commit before
    packages: PinChanges | None
    others: Sequence[Moved]
    fix: bool

    @property
    def names(self) -> list[str]:
        """All the pins."""
        return [*(self.packages.moved if self.packages else ()), *(moved.name for moved in self.others)]

    def is_new(self, name: str, mix: Mix) -> bool:
        """Return whether a pin has the culprit's value in a mix."""
        return (name in mix) != self.fix

    def with_all_new(self) -> Probe:
        """Return the probe that has all of the culprit's pins."""
        return self.probe(frozenset(() if self.fix else self.names))

    def probe(self, mix: Mix, leaving: Moved | None = None) -> Probe:
        """Return the probe of a mix. The pin `leaving` is left for the caller to set."""
        probe = self._edited(mix, leaving)
        if self.packages:
            return with_pins(probe, self.packages.mix(mix), self.packages.moved)
        return probe

    def packages_at(self, mix: Mix, guilty: Collection[str]) -> PinChanges:
        """Return the packages, for a search inside one of them. The mix overrules what the commit asks for."""
        assert self.packages
        probe, pins = self._edited(mix), self.packages.mix(mix)
        followers = mix.difference(guilty)  # each release of a guilty package asks for its own
        ruling = [name for name in self.packages.moved if name in pins and name not in followers]
        overrides = (*probe.recipe.wanted.overrides, *(pin_requirement(name, pins[name]) for name in ruling))
        return replace(self.packages, template=replace(probe, recipe=probe.recipe.with_packages(overrides=overrides)))

    def _edited(self, mix: Mix, leaving: Moved | None = None) -> Probe:
        probe = self.base
        for moved in self.others:
            if moved is not leaving and self.is_new(moved.name, mix):
                probe = probe.with_edits(*moved.edits)
        return probe


def with_pins(probe: Probe, pins: Pins, subjects: Collection[str] = ()) -> Probe:
    """Return the probe with these versions, whatever its commit asks for. The commit's own indexes still serve."""
    recipe = pinned(probe, pins, subjects).recipe
    if not probe.recipe.wanted.exact:
        recipe = recipe.with_packages(exact=False, overrides=recipe.wanted.requirements)
    return replace(probe, recipe=recipe)
