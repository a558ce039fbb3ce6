"""Makes two lists of pins installable here, although some pins cannot be had or built."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.inputs.packages.listing import pin_requirement
from matrix_bisect.model.pins import Pins, pins_at, same_pin
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.pins.build_tools import build_tools, with_tools
from matrix_bisect.spaces.pins.changes import is_release, pinned
from matrix_bisect.spaces.releases.listing import list_releases
from matrix_bisect.spaces.suspects import describe_move
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import shorten

_NEVER = 'python_version < "0"'  # an override with this marker drops a dependency


@dataclass
class Side:
    """One end, on its way from what its file lists to what is installed."""

    name: str
    probe: Probe  # in which its pins are resolved
    listed: dict[str, str]
    stand_ins: dict[str, str | None] = field(default_factory=dict)  # None: left out
    unbuilt: Outcome | None = None  # the first build that failed
    installed: Outcome | None = None
    pins: dict[str, str] = field(default_factory=dict)  # all that is installed

    def pin(self, package: str) -> str | None:
        """Return the pin that is used for a package."""
        return self.stand_ins.get(package, self.listed.get(package))

    def overrides(self) -> tuple[str, ...]:
        """Return the lines that keep the stand-ins, whatever other packages ask for."""
        return tuple(pin_requirement(name, pin) if pin else f"{name}; {_NEVER}" for name, pin in self.stand_ins.items())


def make_whole(session: Session, good: Side, bad: Side) -> list[str]:
    """Fill in each side's `pins`, with the dependencies that its list leaves out. Return the suspects."""
    while True:
        earlier = (dict(good.stand_ins), dict(bad.stand_ins))
        held = {**good.listed, **bad.listed}
        for side, other in ((bad, good), (good, bad)):
            _install(session, side, other, held, good.listed)
            held = {**side.pins, **held}
        _hold_dependents(session, good, bad)
        if earlier == (good.stand_ins, bad.stand_ins):
            break
    replaced = sorted({*good.stand_ins, *bad.stand_ins})
    return [describe_move(name, good.listed.get(name), bad.listed.get(name)) for name in replaced]


def resolving(probe: Probe, pins: Pins, held: Pins, overrides: Sequence[str] = ()) -> Probe:
    """Return a probe with these pins, whatever they ask of each other, and with what else they need."""
    wanted = probe.recipe.wanted
    lines = tuple(pin_requirement(name, pin) for name, pin in pins.items())
    others = tuple(line for line in wanted.requirements if canonicalize_name(Requirement(line).name) not in pins)
    recipe = probe.recipe.with_packages(
        requirements=(*lines, *others),
        overrides=tuple(dict.fromkeys((*lines, *overrides))),
        preferred=dict(held),
        locked=False,
        allow_sdist=True,
        newest={name: pre for name, pre in wanted.newest.items() if name not in pins},
    )
    return replace(probe, recipe=recipe)


def _install(session: Session, side: Side, other: Side, held: Pins, known_good: Pins) -> None:
    """Install one side, and replace one pin after another until that works."""
    while True:
        pins = {name: pin for name in {**side.listed, **side.stand_ins} if (pin := side.pin(name))}
        outcome = _try(session, side, side.probe, pins, held)
        if outcome.kind == "unbuildable" and not side.probe.recipe.wanted.build_pins:
            outcome = _try_with_older_tools(session, side, pins, held, known_good) or outcome
        if outcome.kind == "pass":
            side.installed = outcome
            return

        package = outcome.package
        is_left_out = package in side.stand_ins and side.stand_ins[package] is None
        if package is None or is_left_out or package not in {*side.listed, *other.listed}:  # nothing to replace
            if outcome.kind == "unbuildable" and (side.pins or side.probe.recipe.project):
                side.pins = side.pins or pins
                return  # the search hunts this failure, or reports an end that cannot run
            raise UsageError(f"{side.name} cannot be installed: {outcome.reason}")
        if outcome.kind == "unbuildable" and not same_pin(side.pin(package), other.pin(package)):
            side.unbuilt = side.unbuilt or outcome
        _replace(session, package, side, other, outcome)


def _try_with_older_tools(session: Session, side: Side, pins: Pins, held: Pins, known_good: Pins) -> Outcome | None:
    """Install a side with the build tools that the good end lists, as today's may be too new. None if that fails."""
    needed = build_tools(session, pinned(side.probe, pins), f"of {side.name}")
    tools = {name: pin for name, pin in known_good.items() if name in needed and is_release(pin)}
    if not tools:
        return None
    probe = with_tools(side.probe, tools)
    outcome = _try(session, side, probe, pins, held)
    if outcome.kind != "pass":
        return None
    side.probe = probe
    return outcome


def _try(session: Session, side: Side, probe: Probe, pins: Pins, held: Pins) -> Outcome:
    """Resolve the pins into `side.pins`, and install those."""
    (outcome,) = session.scheduler.prepare([(side.name, resolving(probe, pins, held, side.overrides()))])
    if outcome.kind != "pass":
        return outcome
    side.pins = pins_at(outcome.point)
    side.pins |= {name: pin for name, pin in pins.items() if not is_release(pin) and name in side.pins}
    return session.scheduler.prepare([(side.name, pinned(probe, side.pins))], "install")[0]


def _replace(session: Session, package: str, side: Side, other: Side, failure: Outcome) -> None:
    """Give a side a stand-in for a pin: the nearest release, or else the other side's pin, or else nothing."""
    missing, theirs = side.pin(package), other.pin(package)
    stand_in = None
    is_first_try = package not in side.stand_ins
    if missing and is_first_try:
        if is_release(missing):
            stand_in = nearest_release(list_releases(session, package, side.probe).listed, missing, theirs)
        if stand_in is None and not same_pin(missing, theirs):
            stand_in = theirs
    side.stand_ins[package] = stand_in
    if same_pin(missing, theirs) or missing is None:
        other.stand_ins[package] = stand_in
    problem = "built" if failure.kind == "unbuildable" else "had"
    remedy = f"{stand_in} stands in for it" if stand_in else "it is left out"
    session.note(
        f"{package} {missing or ''} of {side.name} cannot be {problem} here, so {remedy} "
        f"({shorten(failure.reason, 160)})"
    )


def nearest_release(releases: Sequence[Release], missing: str, other_end: str | None) -> str | None:
    """
    Return the wheel that is most like a missing version: the same without its local part, or the closest below.

    It lies towards the other end, so that it brings no change that neither end had. Without another version there,
    it has the same first two numbers, since a public package may share no more than its name with a private one.
    """
    wanted = Version(missing)
    usable = {Version(release.version): release.version for release in releases if release.fits and release.wheel}
    usable.pop(wanted, None)
    if Version(wanted.public) in usable:
        return usable[Version(wanted.public)]
    near = [version for version in usable if not version.is_prerelease]
    other = Version(Version(other_end).public) if other_end and is_release(other_end) else wanted
    if other in usable:
        low, high = sorted([wanted, other])
        near = [version for version in near if low <= version <= high]
    else:
        near = [version for version in near if version.release[:2] == wanted.release[:2]]
    below = [version for version in near if version < wanted]
    if below:
        return usable[max(below)]
    return usable[min(near)] if near else None


def _hold_dependents(session: Session, good: Side, bad: Side) -> None:
    """Take back each change that needs a pin which was replaced. It would fail beside the stand-in, and be blamed."""
    for side, other in ((bad, good), (good, bad)):
        for name in sorted(_unmet(side) - _unmet(other) - side.stand_ins.keys()):
            if not same_pin(side.pins.get(name), other.pins.get(name)):
                side.stand_ins[name] = other.pins.get(name)
                session.note(f"{name} of {side.name} needs a pin that was replaced, so its change is not tested")


def _unmet(side: Side) -> set[str]:
    """Return the packages whose requirements a stand-in does not meet."""
    unmet = set()
    for name, package in (side.installed.packages if side.installed else {}).items():
        for requirement in map(Requirement, package.requires):
            if requirement.name not in side.stand_ins or requirement.name in package.optional:
                continue
            pin = side.stand_ins[requirement.name]
            if pin is None or (is_release(pin) and not requirement.specifier.contains(pin, prereleases=True)):
                unmet.add(name)
    return unmet
