"""What to do about a bad release: a constraint that was seen to work, and whether there is a fix."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from packaging.version import Version

from matrix_bisect.envs.indexes.choices import newest_release
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.subsets import already_fails
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.descent import Blamed, Descent

from .listing import asking_for, release_space

_MOST_EXCLUDED = 3
_MOST_TESTED = 5  # releases that are run only so that a constraint may admit them


def advise(descent: Descent) -> None:
    """Put on the trail a constraint that avoids the blamed release, and what is known of a fix."""
    blamed, progress = descent.blamed, descent.progress
    if blamed is None or progress.settings.probes_left <= 0 or progress.session.scheduler.out_of_time:
        return
    candidates = progress.candidates
    with descent.deeper("a way around it"):
        fixed_in = _check_latest(descent, blamed) if progress.session.options.check_latest and not blamed.fix else None
        for specifier in _specifiers(blamed, fixed_in, _Verdicts(descent, blamed)):
            if _avoids(descent, blamed, specifier):
                progress.constraint = blamed.releases.package + specifier
                break
    progress.candidates = candidates


class _Verdicts:
    """Which releases of the blamed package were seen to pass, and which to fail."""

    def __init__(self, descent: Descent, blamed: Blamed) -> None:
        self._descent, self._blamed = descent, blamed
        listed = {release.version for release in blamed.releases.listed}
        samples = [
            sample
            for hunt in descent.progress.hunts
            if (hunt.space.kind, hunt.space.name) == ("version", blamed.releases.package)
            for sample in hunt.samples()
            if sample.candidate in listed
        ]
        passes = Counter(sample.candidate for sample in samples if sample.judgement == "good")
        self.failed = {
            sample.candidate
            for sample in samples
            if sample.judgement == "bad" or (sample.outcome in FAILURES and sample.candidate not in passes)
        }
        self.never_failed = passes.keys() - self.failed
        self.passed = {version for version in self.never_failed if passes[version] >= _passes_needed(descent)}

    def all_pass(self, versions: Sequence[str]) -> bool:
        """Return whether each of these passes. The untested ones are run now, unless they are too many."""
        untested = [version for version in versions if version not in self.passed]
        if len(untested) > _MOST_TESTED or self.failed.intersection(versions):
            return False
        for version in untested:
            if not _avoids(self._descent, self._blamed, f"=={version}"):
                return False
            self.passed.add(version)
        return True


def _specifiers(blamed: Blamed, fixed_in: str | None, verdicts: _Verdicts) -> Iterator[str]:
    """
    Yield specifiers, the one that rules out least first.

    From the culprit onwards, each admits only releases that were seen to pass: the next release often has the
    same bug, and a bug that was fixed can come back.
    """
    first = blamed.release.version
    if blamed.fix:
        yield _from_fix(_releases_from(blamed, first), verdicts)
        return
    floor = _floor(first, verdicts)
    if fixed_in:
        broken = [r.version for r in blamed.releases.between(first, fixed_in) if r.version != fixed_in]
        later = _releases_from(blamed, fixed_in)
    else:
        broken, later = [first], _releases_from(blamed, first)[1:]
    if floor is not None and later and len(broken) <= _MOST_EXCLUDED and verdicts.all_pass(later):
        yield floor + ",".join(f"!={version}" for version in broken)
    if fixed_in:
        yield _from_fix(later, verdicts)
    if floor is not None:
        yield floor + _below(Version(first))


def _releases_from(blamed: Blamed, version: str) -> list[str]:
    return [release.version for release in blamed.releases.between(version, None)]


def _from_fix(releases: Sequence[str], verdicts: _Verdicts) -> str:
    """Return a specifier for the fix, which is the first of `releases`, and for those after it that passed."""
    fix = Version(releases[0]).public
    if verdicts.all_pass(releases[1:]):
        return f">={fix}"
    passed = list(takewhile(verdicts.passed.__contains__, releases[1:]))
    if not passed:
        return f"=={fix}"
    return f">={fix},<={Version(passed[-1]).public}"


def _floor(first_bad: str, verdicts: _Verdicts) -> str | None:
    """Return the start of a specifier that keeps out older releases which failed too, or None if none can."""
    failed = [Version(version) for version in verdicts.failed if Version(version) < Version(first_bad)]
    if not failed:
        return ""
    between = [v for v in map(Version, verdicts.never_failed) if max(failed) < v < Version(first_bad)]
    return f">={min(between).public}," if between else None


def _below(version: Version) -> str:
    """Return `<3` for 3.0.0."""
    if version.is_prerelease or version.is_postrelease or version.epoch:
        return f"<{version.public}"
    numbers = list(version.release)
    while len(numbers) > 1 and not numbers[-1]:
        numbers.pop()
    return "<" + ".".join(map(str, numbers))


def _passes_needed(descent: Descent) -> int:
    """Return how many passes in a row show that a failure at the rate seen is gone."""
    rate = descent.progress.failure_rate or 1.0
    if rate == 1:
        return 1
    return math.ceil(math.log(1 - descent.progress.settings.confidence) / math.log(1 - rate))


def _avoids(descent: Descent, blamed: Blamed, specifier: str) -> bool:
    """Return whether the bad end passes with the release that the specifier leads to."""
    progress, package = descent.progress, blamed.releases.package
    progress.session.emit(Event("step", f"Testing {package}{specifier} at the bad end"))
    probe = asking_for(blamed.at_bad_end, package, specifier)
    space = Candidates("check", "", [package + specifier], lambda _: probe, Graph.line(1))
    return Hunt(progress.session, progress.settings, space).passes(_passes_needed(descent))


def _check_latest(descent: Descent, blamed: Blamed) -> str | None:
    """The first later release that no longer fails."""
    progress, package = descent.progress, blamed.releases.package
    releases = replace(blamed.releases, template=blamed.at_bad_end)
    newest = newest_release(
        releases.listed, releases.template.recipe.wanted.pre or Version(blamed.bad.version).is_prerelease
    )
    if newest is None or Version(newest.version) <= Version(blamed.bad.version):
        progress.latest = f"There is no newer release of {package} than {blamed.bad.version}."
        return None
    line = [(releases, release) for release in releases.between(blamed.bad.version, newest.version)]

    hunt = progress.start(release_space(line, {}, fix=True), f"Checking whether {package} {newest.version} has a fix")
    answer = hunt.run(already_fails)
    if answer.status in ("found", "range") and hunt.search.passes[answer.nodes[-1]]:
        fixed_in = line[answer.nodes[-1]][1].version
        progress.latest = f"It is fixed in {package} {fixed_in}{' or just before' if answer.status == 'range' else ''}."
        return fixed_in
    verdict = "still fails" if answer.status == "good-end-fails" else "could not be judged"
    progress.latest = f"The newest release, {package} {newest.version}, {verdict}."
    return None
