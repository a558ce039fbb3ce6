"""The pins that differ between two environments, and which of them must move together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from matrix_bisect.config.requirements import pin_requirement
from matrix_bisect.envs.index import Release
from matrix_bisect.model.probe import Package, Point, Probe

from .releases import Releases
from .space import Changes

Pins = Mapping[str, str]  # a version, or `@ URL`


def pins_at(point: Point) -> dict[str, str]:
    """All that would install the same again, apart from what is built from a checkout."""
    return {
        name: f"@ {point.urls[name]}" if name in point.urls else version
        for name, version in point.installed.items()
        if name not in point.built
    }


def same_pin(one: str | None, other: str | None) -> bool:
    try:
        return one == other or Version(one or "") == Version(other or "")
    except InvalidVersion:
        return False


def moves(before: Pins, after: Pins) -> dict[str, tuple[str | None, str | None]]:
    names = sorted(before.keys() | after.keys())
    return {
        name: (before.get(name), after.get(name)) for name in names if not same_pin(before.get(name), after.get(name))
    }


def pinned(probe: Probe, pins: Pins, subjects: Collection[str] = ()) -> Probe:
    """With exactly these packages."""
    recipe = probe.recipe.with_packages(
        requirements=tuple(pin_requirement(name, pin) for name, pin in sorted(pins.items())),
        subjects=tuple(name for name in dict.fromkeys([*probe.recipe.wanted.subjects, *subjects]) if name in pins),
        ties={name: index for name, index in probe.recipe.wanted.ties.items() if name in pins},
        overrides=(), constraints=(), preferred={}, newest={}, floating=(),
        locked=False, as_of=None, exact=True, allow_sdist=True,
    )  # fmt: skip
    return replace(probe, recipe=recipe)


@dataclass(frozen=True)
class BuildToolReleases(Releases):
    """The releases of a tool that builds other packages. Each is swapped into the builds."""

    def probe(self, release: Release, held: Mapping[str, str]) -> Probe:
        """Build with this release, and change nothing else."""
        recipe = self.template.recipe
        build_pins = {**recipe.wanted.build_pins, self.package: release.version}
        return replace(self.template, recipe=recipe.with_packages(build_pins=build_pins))

    def dated(self, release: Release) -> None:
        """All else is pinned, so the day of a release changes nothing."""


def releases_of(package: str, listed: Sequence[Release], template: Probe) -> Releases:
    """Return a package's releases. They are swapped into the builds if the template has it only as a build tool."""
    wanted = template.recipe.wanted
    if package in wanted.build_pins and package not in wanted.subjects:
        return BuildToolReleases(package, listed, template)
    return Releases(package, listed, template)


@dataclass(frozen=True)
class PinChanges:
    template: Probe
    good: Pins
    bad: Pins
    good_packages: Mapping[str, Package]
    bad_packages: Mapping[str, Package]

    @cached_property
    def moved(self) -> dict[str, tuple[str | None, str | None]]:
        return moves(self.good, self.bad)

    def mix(self, changes: Collection[str]) -> dict[str, str]:
        pins = {name: pin for name, pin in self.good.items() if name not in changes}
        return pins | {name: self.bad[name] for name in changes if name in self.bad}

    @cached_property
    def needs(self) -> dict[str, set[str]]:
        """A requirement that holds at one end and would break in a mix ties two changes together."""
        needs: dict[str, set[str]] = defaultdict(set)
        for package, needed in self._would_break(self.bad_packages, self.bad, self.good):
            needs[package].add(needed)
        for package, needed in self._would_break(self.good_packages, self.good, self.bad):
            needs[needed].add(package)
        return needs

    def _would_break(self, packages: Mapping[str, Package], own: Pins, other: Pins) -> Iterator[tuple[str, str]]:
        for name in self.moved.keys() & packages.keys():
            for requirement in map(Requirement, packages[name].requires):
                if requirement.name in self.moved and _meets(own, requirement) and not _meets(other, requirement):
                    yield name, requirement.name

    def changes(self) -> Changes:
        return Changes(
            "pin", list(self.moved), lambda mix: pinned(self.template, self.mix(mix), self.moved), self.needs
        )

    def _requires(self, name: str) -> set[str]:
        found = (packages[name] for packages in (self.good_packages, self.bad_packages) if name in packages)
        return {Requirement(text).name for package in found for text in package.requires}

    def leaders(self, group: Collection[str]) -> list[str]:
        """
        The package that a user would name, of those that move as one: the one that depends on the others.
        Several, if they only turned out to be inseparable and none depends on another.
        """
        free = [name for name in sorted(group) if not any(name in self._requires(other) for other in group)]
        asked = [name for name in self.template.recipe.wanted.subjects if name in group]
        tied = any(self._requires(name) & set(group) for name in group)
        return (asked or free or [min(group, key=len)])[: 1 if tied else None]

    def loosened(self, pins: Pins, leader: str, fixed: Collection[str] = ()) -> Probe:
        """For swapping `leader`'s version: all else stays at `pins` as far as it can, and `fixed` must."""
        followers = {
            name for name in self._requires(leader) if leader in self.needs.get(name, ()) or name not in self.good
        }
        asked = [line for line in self.template.recipe.wanted.requirements if Requirement(line).extras]
        extras = [f"{r.name}[{','.join(sorted(r.extras))}]" for r in map(Requirement, asked)]
        recipe = pinned(self.template, pins, self.moved).recipe.with_packages(
            requirements=(
                *(
                    pin_requirement(name, pin) if name in fixed or pin.startswith("@") else name
                    for name, pin in sorted(pins.items())
                    if name not in followers
                    or (leader in self.good_packages and name in self.good_packages[leader].optional)
                ),
                *extras,
            ),
            overrides=self.template.recipe.wanted.overrides,
            subjects=(leader,),
            preferred=dict(pins),
            allow_sdist=self.template.recipe.wanted.allow_sdist,
            exact=False,
        )
        return replace(self.template, recipe=recipe)


def _meets(pins: Pins, requirement: Requirement) -> bool:
    pin = pins.get(requirement.name)
    return pin is not None and (pin.startswith("@") or requirement.specifier.contains(pin, prereleases=True))
