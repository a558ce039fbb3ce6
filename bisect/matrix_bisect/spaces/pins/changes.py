"""The pins that differ between two environments, and which of them must move together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement

from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.candidates import Changes
from matrix_bisect.inputs.packages.listing import pin_requirement
from matrix_bisect.model.pins import Pins, moves, same_pin
from matrix_bisect.model.probe import Package, Probe
from matrix_bisect.spaces.releases.listing import Releases

_BUILD = " (build)"  # after a name in Pins: the version that builds other packages, and is not installed


def as_build_pins(tools: Pins) -> dict[str, str]:
    """Name build tools so that they can stand beside the installed packages in one set of pins."""
    return {name + _BUILD: version for name, version in tools.items()}


def without_build_pins(pins: Pins) -> dict[str, str]:
    """Return the pins that are installed."""
    return {name: pin for name, pin in pins.items() if not name.endswith(_BUILD)}


def package_of(name: str) -> str:
    """Return the package that a pin is of, whether it is installed or a build tool."""
    return name.removesuffix(_BUILD)


def pinned(probe: Probe, pins: Pins, subjects: Collection[str] = ()) -> Probe:
    """Return the probe with exactly these packages, built with these tools."""
    tools = {package_of(name): pin for name, pin in pins.items() if name.endswith(_BUILD)}
    pins = without_build_pins(pins)
    recipe = probe.recipe.with_packages(
        build_pins=probe.recipe.wanted.build_pins | tools,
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
        """Build with this release. If the package is under test as an installed one too, install the same."""
        probe = self.template
        if self.package in probe.recipe.wanted.subjects:
            probe = super().probe(release, held)
        build_pins = {**probe.recipe.wanted.build_pins, self.package: release.version}
        return replace(probe, recipe=probe.recipe.with_packages(build_pins=build_pins))

    def dated(self, release: Release) -> None:
        """All else is pinned, so the day of a release changes nothing."""


def releases_of(package: str, listed: Sequence[Release], template: Probe) -> Releases:
    """Return a package's releases. They are swapped into the builds where the template has it as a build tool."""
    wanted = template.recipe.wanted
    tool = wanted.build_pins.get(package)
    if tool and (package not in wanted.subjects or same_pin(tool, wanted.preferred.get(package))):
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
    def _pins_of_change(self) -> dict[str, list[str]]:
        """A build tool goes by its plain name, unless the installed package of that name moved in another way."""
        moved = moves(self.good, self.bad)
        changes: dict[str, list[str]] = defaultdict(list)
        for name, move in moved.items():
            is_clear = moved.get(package_of(name), move) == move
            changes[package_of(name) if is_clear else name].append(name)
        return dict(changes)

    @cached_property
    def moved(self) -> dict[str, tuple[str | None, str | None]]:
        """For each change, its pin at the good end and at the bad end."""
        first_pins = {change: names[0] for change, names in self._pins_of_change.items()}
        return {change: (self.good.get(name), self.bad.get(name)) for change, name in first_pins.items()}

    def mix(self, changes: Collection[str]) -> dict[str, str]:
        """Return the good end's pins with these changes made."""
        changed = [name for change in changes for name in self._pins_of_change.get(change, ())]
        pins = {name: pin for name, pin in self.good.items() if name not in changed}
        return pins | {name: self.bad[name] for name in changed if name in self.bad}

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
        if self._pins_of_change.get(leader) == [package_of(leader) + _BUILD]:
            probe = pinned(self.template, pins)
            return replace(probe, recipe=probe.recipe.with_packages(subjects=()))
        with_tools = pinned(self.template, pins, self.moved)
        pins = without_build_pins(pins)
        followers = {
            name for name in self._requires(leader) if leader in self.needs.get(name, ()) or name not in self.good
        }
        asked = [line for line in self.template.recipe.wanted.requirements if Requirement(line).extras]
        extras = [f"{r.name}[{','.join(sorted(r.extras))}]" for r in map(Requirement, asked)]
        recipe = with_tools.recipe.with_packages(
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
