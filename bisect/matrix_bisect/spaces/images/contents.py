"""Searches what differs between two images, by laying the bad one's Python packages and variables over the good one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.image import Contents
from matrix_bisect.model.pins import Pins, moves, pins_at, same_pin
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.environments.files import minor_version
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.spaces.pins.space import PinSpace
from matrix_bisect.spaces.releases.listing import list_releases
from matrix_bisect.spaces.suspects import describe_move, differences, some_of
from matrix_bisect.spaces.variables import VariableSpace
from matrix_bisect.support.errors import InfraError, UsageError

PACKAGES, VARIABLES = "Python packages", "variables"
# Of hundreds of system packages, these are named first.
_OF_A_GPU = re.compile(r"cuda|cudnn|nccl|cublas|nvidia|tensorrt|nvinfer|oneapi|intel|level-zero|libze|rocm|hip")


@dataclass(frozen=True)
class _Side:
    """One of the two images, with whatever the user's command lays over it."""

    probe: Probe
    contents: Contents
    pins: Pins
    python: str

    @classmethod
    def of(cls, probe: Probe, installed: Outcome) -> _Side:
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
        return {name: pin for name, pin in self.pins.items() if not self.is_own(name)}

    def with_donor(self, donor: _Side) -> Probe:
        return replace(self.probe, recipe=self.probe.recipe.with_packages(donor=donor.probe.recipe.image))


@dataclass(frozen=True)
class ContentsOfImages:
    """Two probes that differ in their image alone."""

    good: Probe
    bad: Probe
    subject = "what the two images hold"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search all that can be carried from one image to the other. Name the rest, if that explains nothing."""
        session = progress.session
        installed = session.scheduler.prepare([("the good image", self.good), ("the bad image", self.bad)], "install")
        good, bad = _Side.of(self.good, installed[0]), _Side.of(self.bad, installed[1])
        moved = moves(good.pins, bad.pins)
        carried = [name for name in moved if _can_carry(session, name, bad, onto=good)]
        brought_back = [name for name in moved if name not in bad.pins and _can_carry(session, name, good, onto=bad)]

        layers = _Layers(good, bad, carried)
        if layers.kinds:
            kinds = " and ".join(layers.kinds)
            search = progress.hunt_mixes(layers.changes(), f"Laying the bad image's {kinds} over the good one")
            if search.is_found:
                progress.conclude(search)
                yield from layers.spaces(search.failing)
                return
            if search.status == "not-reproduced":
                progress.explain(f"The good image passes with the {kinds} of the bad one.")
            else:
                progress.conclude(search)
        if brought_back:  # nothing can be taken out of an image, so these go into the bad one
            space = PinSpace(
                bad.with_donor(good), bad.laid_over | {n: good.pins[n] for n in brought_back}, bad.laid_over
            )
            if _is_mended_by(progress, space):
                yield space
                return
        _name_the_rest(progress, good, bad, [name for name in moved if name not in (*carried, *brought_back)])


@dataclass(frozen=True)
class _Layers:
    """What can be laid over the good image."""

    good: _Side
    bad: _Side
    packages: list[str]

    @property
    def variables(self) -> list[str]:
        before, after = self.good.contents.variables, self.bad.contents.variables
        recipe = self.good.probe.recipe
        differing = [name for name in sorted({*before, *after}) if before.get(name) != after.get(name)]
        return [name for name in differing if name not in recipe.env and name not in recipe.unset]

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, names in ((PACKAGES, self.packages), (VARIABLES, self.variables)) if names]

    def changes(self) -> Changes:
        def label(changed: Mix) -> str:
            return " + ".join(["the good image", *sorted(changed)])

        return Changes("side", self.kinds, self._probe, label=label)

    def spaces(self, failing: Mix) -> Iterator[Space]:
        """Give a space for each kind of change that the failure needs, in which the other kind stays as it fails."""
        template = self._probe(failing)
        if PACKAGES in failing:
            yield PinSpace(template, self._pins(self.good), self._pins(self.bad))
        if VARIABLES in failing:
            yield self._variable_space(self._probe(failing - {VARIABLES}))

    def _probe(self, changed: Mix) -> Probe:
        probe = self.good.probe
        if self.packages:
            probe = pinned(self.good.with_donor(self.bad), self._pins(self.bad if PACKAGES in changed else self.good))
        if VARIABLES in changed:
            probe = self._variable_space(probe).probe(frozenset(self.variables))
        return probe

    def _pins(self, side: _Side) -> dict[str, str]:
        """Return the pins of one side. Those that the good image has anyway need not be named."""
        return self.good.laid_over | {name: side.pins[name] for name in self.packages if name in side.pins}

    def _variable_space(self, template: Probe) -> VariableSpace:
        return VariableSpace(template, self.good.contents.variables, self.bad.contents.variables, self.variables)


def _can_carry(session: Session, name: str, source: _Side, *, onto: _Side) -> bool:
    """Return whether a package can be installed in one image at the version that it has in the other."""
    if name not in source.pins or not onto.python:
        return False
    if not source.is_own(name):
        return True
    package = source.contents.packages[name]
    if package.files and (not package.is_compiled or minor_version(source.python) == minor_version(onto.python)):
        return True
    try:
        releases = list_releases(session, name, onto.probe).listed
    except InfraError:  # many machines with images have no network
        return False
    return any(release.wheel and same_pin(release.version, package.version) for release in releases)


def _is_mended_by(progress: Progress, space: PinSpace) -> bool:
    """Return whether the bad image passes once it has the packages that it lost."""

    def probe(changed: Mix) -> Probe:
        return pinned(space.template, space.bad if changed else space.good)

    def label(changed: Mix) -> str:
        return "the bad image" if changed else "the bad image + the packages that it lost"

    changes = Changes("side", ["lost packages"], probe, label=label)
    return progress.hunt_mixes(changes, "Giving the bad image the packages that it lost").is_found


def _name_the_rest(progress: Progress, good: _Side, bad: _Side, packages: list[str]) -> None:
    """Name what differs and could not be tested."""
    system = differences(good.contents.system, bad.contents.system)
    suspects = [move for move in system if _OF_A_GPU.search(move)]
    if good.python != bad.python:
        suspects.append(describe_move("Python", good.python, bad.python))
    suspects += [describe_move(name, good.pins.get(name), bad.pins.get(name)) for name in packages]
    suspects += _same_version_with_other_files(good, bad)
    suspects += [move for move in system if move not in suspects]
    if suspects:
        progress.explain(f"These differ too, could not be tested apart, and are suspects: {some_of(suspects)}.")
        progress.conclude_without_search("inconclusive", suspects)
    else:
        progress.explain("No package of the system differs, so the cause is in files that no package manager lists.")


def _same_version_with_other_files(good: _Side, bad: _Side) -> list[str]:
    before = good.contents.packages
    suspects = []
    for name, package in sorted(bad.contents.packages.items()):
        is_same_version = good.is_own(name) and bad.is_own(name) and same_pin(good.pins[name], package.version)
        if is_same_version and package != before[name]:
            suspects.append(f"{name} {package.version} (another build)")
        elif is_same_version and package.is_editable:
            suspects.append(f"{name} {package.version} (installed from a folder)")
    return suspects
