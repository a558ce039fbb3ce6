"""The pins that differ between two environments, and which of them must move together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from packaging.requirements import Requirement

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.inputs.packages.listing import pin_requirement
from matrix_bisect.model.pins import Pins, moves
from matrix_bisect.model.probe import Package, Probe

from .hints import likely_pins

_BUILD = " (build)"  # after a name in Pins: the version that builds other packages, and is not installed


def is_release(pin: str | None) -> bool:
    """Return whether a pin is a version, and neither a URL nor absent."""
    return pin is not None and not pin.startswith("@")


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
    """Return the probe with exactly these packages, built with these tools. `subjects` are under test too."""
    wanted = probe.recipe.wanted
    tools = {package_of(name): pin for name, pin in pins.items() if name.endswith(_BUILD)}
    installed = without_build_pins(pins)
    under_test = dict.fromkeys([*wanted.subjects, *subjects])
    recipe = probe.recipe.with_packages(
        build_pins=wanted.build_pins | tools,
        requirements=tuple(pin_requirement(name, pin) for name, pin in sorted(installed.items())),
        subjects=tuple(name for name in under_test if name in installed),
        ties={name: index for name, index in wanted.ties.items() if name in installed},
        exact=True,
        allow_sdist=True,
        # Nothing is left to resolve.
        overrides=(),
        constraints=(),
        preferred={},
        newest={},
        floating=(),
        locked=False,
        as_of=None,
    )
    return replace(probe, recipe=recipe)


@dataclass(frozen=True)
class PinChanges:
    """Two sets of pins, with the metadata of the packages that each installs."""

    template: Probe
    good: Pins
    bad: Pins
    good_packages: Mapping[str, Package]
    bad_packages: Mapping[str, Package]

    @cached_property
    def moved(self) -> dict[str, tuple[str | None, str | None]]:
        """For each change, its pin at the good end and at the bad end."""
        first_pins = {change: names[0] for change, names in self._pins_of_change.items()}
        return {change: (self.good.get(name), self.bad.get(name)) for change, name in first_pins.items()}

    @cached_property
    def needs(self) -> dict[str, set[str]]:
        """The changes that each change cannot do without, because a requirement would break in that mix."""
        needs: dict[str, set[str]] = defaultdict(set)
        for package, needed in self._would_break(self.bad_packages, self.bad, self.good):
            needs[package].add(needed)
        for package, needed in self._would_break(self.good_packages, self.good, self.bad):
            needs[needed].add(package)
        return needs

    def mix(self, changes: Collection[str]) -> dict[str, str]:
        """Return the good end's pins with these changes made."""
        changed = []
        for change in changes:
            changed += self._pins_of_change.get(change, [])
        kept = {name: pin for name, pin in self.good.items() if name not in changed}
        return kept | {name: self.bad[name] for name in changed if name in self.bad}

    def changes(self) -> Changes:
        """Return the changes as a search among mixes takes them."""

        def probe(mix: Mix) -> Probe:
            return pinned(self.template, self.mix(mix), self.moved)

        packages = {change: package_of(change) for change in self.moved}
        return Changes("pin", list(self.moved), probe, self.needs, hints=partial(likely_pins, packages))

    def leaders(self, group: Collection[str]) -> list[str]:
        """
        Return the package that a user would name, of those that move as one: the one that depends on the others.

        There are several if they only turned out to be inseparable, and none depends on another.
        """
        required: set[str] = set()
        for name in group:
            required |= self._requires(name)
        under_test = [name for name in self.template.recipe.wanted.subjects if name in group]
        on_top = [name for name in sorted(group) if name not in required]
        leaders = under_test or on_top or [min(group, key=len)]
        if required.isdisjoint(group):
            return leaders
        return leaders[:1]

    def loosened(self, pins: Pins, leader: str, fixed: Collection[str] = ()) -> Probe:
        """Return a probe in which `leader` can be swapped. All else stays at `pins` where it can, and `fixed` must."""
        is_only_a_build_tool = self._pins_of_change.get(leader) == [package_of(leader) + _BUILD]
        if is_only_a_build_tool:
            probe = pinned(self.template, pins)
            return replace(probe, recipe=probe.recipe.with_packages(subjects=()))

        wanted, installed = self.template.recipe.wanted, without_build_pins(pins)
        followers = self._followers(leader)
        requirements = []
        for name, pin in sorted(installed.items()):
            if name in followers:
                continue  # each release of the leader asks for its own
            must_stay = name in fixed or not is_release(pin)
            requirements.append(pin_requirement(name, pin) if must_stay else name)
        for asked in map(Requirement, wanted.requirements):
            if asked.extras:
                requirements.append(f"{asked.name}[{','.join(sorted(asked.extras))}]")
        recipe = pinned(self.template, pins, self.moved).recipe.with_packages(
            requirements=tuple(requirements),
            overrides=wanted.overrides,
            subjects=(leader,),
            preferred=installed,
            allow_sdist=wanted.allow_sdist,
            exact=False,
        )
        return replace(self.template, recipe=recipe)

    @cached_property
    def _pins_of_change(self) -> dict[str, list[str]]:
        """A build tool goes by its plain name, unless the installed package of that name moved in another way."""
        moved = moves(self.good, self.bad)
        changes: dict[str, list[str]] = defaultdict(list)
        for name, move in moved.items():
            is_clear = moved.get(package_of(name), move) == move
            changes[package_of(name) if is_clear else name].append(name)
        return dict(changes)

    def _would_break(self, packages: Mapping[str, Package], own: Pins, other: Pins) -> Iterator[tuple[str, str]]:
        """Yield each changed package with a dependency that suits it at its own end, and not at the other."""
        for name in self.moved.keys() & packages.keys():
            for requirement in map(Requirement, packages[name].requires):
                if requirement.name in self.moved and _meets(own, requirement) and not _meets(other, requirement):
                    yield name, requirement.name

    def _requires(self, name: str) -> set[str]:
        """Return what a package depends on at either end."""
        required = set()
        for packages in (self.good_packages, self.bad_packages):
            if name in packages:
                required |= {Requirement(line).name for line in packages[name].requires}
        return required

    def _followers(self, leader: str) -> set[str]:
        """Return the dependencies that come with a package: they are new, or cannot move without it."""
        followers = set()
        for name in self._requires(leader):
            if name not in self.good or leader in self.needs.get(name, ()):
                followers.add(name)
        if leader in self.good_packages:
            followers -= set(self.good_packages[leader].optional)  # nothing would bring these back
        return followers


def _meets(pins: Pins, requirement: Requirement) -> bool:
    pin = pins.get(requirement.name)
    if pin is None:
        return False
    return not is_release(pin) or requirement.specifier.contains(pin, prereleases=True)
