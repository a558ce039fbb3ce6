"""What to do about a bad release: a constraint that was seen to work, and whether there is a fix."""

from __future__ import annotations

import math
from dataclasses import replace

from packaging.version import Version

from matrix_bisect.envs.resolver import newest_release
from matrix_bisect.model.events import Event
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.releases import asking_for, release_space
from matrix_bisect.spaces.space import Space

from .descent import Blamed, Descent
from .hunt import Hunt
from .mixes import already_fails

_MOST_EXCLUDED = 3


def advise(descent: Descent) -> None:
    blamed, trail = descent.blamed, descent.trail
    if blamed is None or trail.quarry.probes_left <= 0 or trail.session.out_of_time:
        return
    candidates = trail.candidates
    with descent.deeper("a way around it"):
        fixed_in = _check_latest(descent, blamed) if trail.session.options.check_latest and not blamed.fix else None
        for specifier in _specifiers(blamed, fixed_in):
            trail.session.emit(Event("step", f"Testing {blamed.releases.package}{specifier} at the bad end"))
            if _avoids(descent, blamed, specifier):
                trail.constraint = blamed.releases.package + specifier
                break
    trail.candidates = candidates


def _specifiers(blamed: Blamed, fixed_in: str | None) -> list[str]:
    """The smallest first."""
    first = Version(blamed.release.version)
    if blamed.fix:
        return [f">={first.public}"]
    known = [
        r.version
        for r in blamed.releases.between(blamed.release.version, fixed_in or blamed.bad.version)
        if r.version != fixed_in
    ]
    numbers = list(first.release)
    while len(numbers) > 1 and not numbers[-1]:
        numbers.pop()
    plain = not (first.is_prerelease or first.is_postrelease or first.epoch)
    below = "<" + (".".join(map(str, numbers)) if plain else first.public)
    # Leaving out single releases is only worth a try where the trouble may have ended with them.
    ended = bool(fixed_in) or len(known) == 1
    excluded = [",".join(f"!={version}" for version in known)] if ended and len(known) <= _MOST_EXCLUDED else []
    return [*excluded, *([f">={Version(fixed_in).public}"] if fixed_in else []), below]


def _avoids(descent: Descent, blamed: Blamed, specifier: str) -> bool:
    """Enough passes in a row that a failure at the rate seen would have shown."""
    trail, package = descent.trail, blamed.releases.package
    rate = trail.failure_rate or 1.0
    needed = 1 if rate == 1 else math.ceil(math.log(1 - trail.quarry.confidence) / math.log(1 - rate))
    probe = asking_for(blamed.at_bad_end, package, specifier)
    space = Space("check", "", [package + specifier], lambda _: probe, Graph.line(1))
    return Hunt(trail.session, trail.quarry, space).passes(needed)


def _check_latest(descent: Descent, blamed: Blamed) -> str | None:
    """The first later release that no longer fails."""
    trail, package = descent.trail, blamed.releases.package
    releases = replace(blamed.releases, template=blamed.at_bad_end)
    newest = newest_release(
        releases.listed, releases.template.recipe.wanted.pre or Version(blamed.bad.version).is_prerelease
    )
    if newest is None or Version(newest.version) <= Version(blamed.bad.version):
        trail.latest = f"There is no newer release of {package} than {blamed.bad.version}."
        return None
    line = [(releases, release) for release in releases.between(blamed.bad.version, newest.version)]

    hunt = trail.start(release_space(line, {}, fix=True), f"Checking whether {package} {newest.version} has a fix")
    answer = hunt.run(already_fails)
    if answer.status in ("found", "range") and hunt.search.passes[answer.nodes[-1]]:
        fixed_in = line[answer.nodes[-1]][1].version
        trail.latest = f"It is fixed in {package} {fixed_in}{' or just before' if answer.status == 'range' else ''}."
        return fixed_in
    verdict = "still fails" if answer.status == "good-end-fails" else "could not be judged"
    trail.latest = f"The newest release, {package} {newest.version}, {verdict}."
    return None
