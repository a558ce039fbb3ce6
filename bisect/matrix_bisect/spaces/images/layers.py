"""What one image holds, and the probes in which its Python packages or its variables are laid over another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.descent import Space
from matrix_bisect.model.image import Contents
from matrix_bisect.model.pins import Pins, pins_at, same_pin
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.environments.files import minor_version
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.spaces.pins.space import PinSpace
from matrix_bisect.spaces.releases.listing import list_releases
from matrix_bisect.spaces.variables import VariableSpace
from matrix_bisect.support.errors import InfraError, UsageError

_PACKAGES, _VARIABLES = "Python packages", "variables"
_ABSOLUTE_PATH = re.compile(r"(^|[:= ])/[^/]")


@dataclass(frozen=True)
class Side:
    """One of two images, with whatever the user's command lays over it."""

    probe: Probe
    contents: Contents
    pins: Pins
    python: str

    @classmethod
    def of(cls, probe: Probe, installed: Outcome) -> Side:
        """Return the side of a probe, given the outcome of installing it."""
        if installed.contents is None:
            raise UsageError(installed.reason)
        point = installed.point
        pinned_probe = replace(probe, recipe=probe.recipe.at_image(point.image))
        return cls(pinned_probe, installed.contents, pins_at(point), point.python)

    def is_own(self, name: str) -> bool:
        """Return whether a package comes with the image, and is not laid over it."""
        package = self.contents.packages.get(name)
        return package is not None and same_pin(package.version, self.pins.get(name))

    @property
    def laid_over(self) -> dict[str, str]:
        """The pins that do not come with the image."""
        return {name: pin for name, pin in self.pins.items() if not self.is_own(name)}

    def pins_with(self, packages: Iterable[str], donor: Side) -> dict[str, str]:
        """Return what must be laid over this image to give it some packages as another has them."""
        return self.laid_over | {name: donor.pins[name] for name in packages if name in donor.pins}

    def probe_with(self, packages: Iterable[str], donor: Side) -> Probe:
        """Return the probe in this image, with some packages as another has them."""
        recipe = self.probe.recipe.with_packages(donor=donor.probe.recipe.image)
        return pinned(replace(self.probe, recipe=recipe), self.pins_with(packages, donor))

    def can_take(self, name: str, donor: Side, session: Session) -> bool:
        """Return whether a package can be installed here at the version that it has in another image."""
        if name not in donor.pins or not self.python:
            return False
        if not donor.is_own(name):
            return True
        package = donor.contents.packages[name]
        suits_the_python = not package.is_compiled or minor_version(donor.python) == minor_version(self.python)
        if package.files and suits_the_python:
            return True
        try:
            releases = list_releases(session, name, self.probe).listed
        except InfraError:  # many machines with images have no network
            return False
        return any(release.wheel and same_pin(release.version, package.version) for release in releases)


@dataclass(frozen=True)
class Layers:
    """Some packages and some variables of the bad image, to be laid over the good one."""

    good: Side
    bad: Side
    packages: Sequence[str]
    variables: Sequence[str]

    @property
    def kinds(self) -> list[str]:
        """Words for what it has."""
        return [kind for kind, names in ((_PACKAGES, self.packages), (_VARIABLES, self.variables)) if names]

    def and_fewer(self) -> list[Layers]:
        """
        Return these layers, and then smaller ones for the case that the good image cannot run with all of them.

        A variable may point to a folder that only the bad image has, and a package may need its libraries.
        """
        values = self.good.contents.variables | self.bad.contents.variables
        settings = [name for name in self.variables if not _ABSOLUTE_PATH.search(values[name])]
        choices: list[Layers] = []
        for layers in (self, replace(self, variables=settings), replace(self, packages=[], variables=settings)):
            if layers.kinds and layers not in choices:
                choices.append(layers)
        return choices

    def changes(self) -> Changes:
        """Return the kinds, as changes to the good image."""

        def label(changed: Mix) -> str:
            return " + ".join(["the good image", *sorted(changed)])

        return Changes("side", self.kinds, self._probe, label=label)

    def spaces(self, failing: Mix) -> Iterator[Space]:
        """Give a space for each kind of change that the failure needs, in which the other kind stays as it fails."""
        if _PACKAGES in failing:
            before, after = (self.good.pins_with(self.packages, side) for side in (self.good, self.bad))
            yield PinSpace(self._probe(failing), before, after)
        if _VARIABLES in failing:
            yield variables_between(self.good, self.bad, self.variables, self._probe(failing - {_VARIABLES}))

    def _probe(self, changed: Mix) -> Probe:
        probe = self.good.probe
        if self.packages:
            before = self.good.pins_with(self.packages, self.good)
            probe = self.good.probe_with(self.packages, self.bad)
            if _PACKAGES not in changed:
                probe = pinned(probe, before)
        if _VARIABLES in changed:
            probe = variables_between(self.good, self.bad, self.variables, probe).probe(frozenset(self.variables))
        return probe


def differing_variables(good: Side, bad: Side) -> list[str]:
    """Return the variables that differ between two images, without those that the user sets for both."""
    before, after = good.contents.variables, bad.contents.variables
    recipe = good.probe.recipe
    differing = [name for name in sorted({*before, *after}) if before.get(name) != after.get(name)]
    return [name for name in differing if name not in recipe.env and name not in recipe.unset]


def variables_between(good: Side, bad: Side, names: Sequence[str], template: Probe) -> VariableSpace:
    """Return the space in which a probe has each of these variables as one image or the other has it."""
    return VariableSpace(template, good.contents.variables, bad.contents.variables, list(names))
