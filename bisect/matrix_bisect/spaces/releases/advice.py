"""What to do about a bad release: a constraint that was seen to work, and whether there is a fix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from packaging.version import Version

from matrix_bisect.envs.indexes.choices import newest_release
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.checks import Repeats
from matrix_bisect.hunt.conclusion import summarise
from matrix_bisect.hunt.driver import good_end_fails
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES, Probe
from matrix_bisect.model.results import TrialSummary

from .line import as_candidates, line_between
from .listing import Releases, asking_for

_MOST_EXCLUDED = 3
_MOST_TESTED = 5  # releases that are run only so that a constraint may admit them


@dataclass(frozen=True)
class WayAround:
    """The last step of a descent that has blamed a release."""

    releases: Releases
    culprit: Release  # the first bad one, or the first fixed one
    bad: Release  # as at the bad end
    at_bad_end: Probe
    fix: bool
    may_constrain: bool = True  # False where the last good release has another name or index
    subject = "a way around it"

    def search(self, progress: Progress) -> None:
        """Record a constraint with which the bad end passes, and what is known of a fix."""
        fixed_in = None
        newest = self._newest()
        if newest.version == self.bad.version:
            progress.advise(latest=f"{self._name_as_newest(newest)} still fails.")
        elif progress.settings.checks_latest and not self.fix:
            fixed_in = self._look_for_a_fix(progress, newest)
        if progress.settings.by_hand or not self.may_constrain:  # a constraint is only given once it was seen to work
            return
        verdicts = _Verdicts(progress, self)
        for specifier in self._specifiers(fixed_in, verdicts):
            if verdicts.bad_end_passes_with(specifier):
                progress.advise(constraint=self.releases.package + specifier)
                break
        if self.fix:
            self._check_that_the_fix_lasts(progress, newest, verdicts)

    def _newest(self) -> Release:
        """Return the newest release, which is the bad end's if no later one fits."""
        bad = Version(self.bad.version)
        newest = newest_release(self.releases.listed, self.at_bad_end.recipe.wanted.pre or bad.is_prerelease)
        return newest if newest and Version(newest.version) > bad else self.bad

    def _name_as_newest(self, newest: Release) -> str:
        """Return the start of a sentence about it. There may be later releases, for another Python or platform."""
        versions = [Version(release.version) for release in self.releases.listed if not release.yanked]
        has_later = any(version > Version(newest.version) and not version.is_prerelease for version in versions)
        limit = " that can be installed here" if has_later else ""
        return f"The newest release{limit}, {self.releases.package} {newest.version},"

    def _check_that_the_fix_lasts(self, progress: Progress, newest: Release, verdicts: _Verdicts) -> None:
        is_known = newest.version in verdicts.passed | verdicts.failed
        if is_known or progress.settings.checks_latest:
            verdict = "passes" if verdicts.all_pass([newest.version]) else "does not pass"
            progress.advise(latest=f"{self._name_as_newest(newest)} {verdict}.")

    def _look_for_a_fix(self, progress: Progress, newest: Release) -> str | None:
        """Record what the newest release does. Return the first later release that no longer fails."""
        releases = replace(self.releases, template=self.at_bad_end)
        package = releases.package
        line = line_between(releases, self.bad.version, newest.version)
        title = f"Checking whether {package} {newest.version} has a fix"
        hunt = progress.hunt(as_candidates(line, {}, fix=True), title, stop=good_end_fails)
        status, nodes = hunt.answer.status, hunt.answer.nodes
        if status in ("found", "range") and hunt.search.passes[nodes[-1]]:
            fixed_in = line[nodes[-1]].version
            doubt = " or just before" if status == "range" else ""
            latest = f"It is fixed in {package} {fixed_in}{doubt}."
            if fixed_in != newest.version:
                latest += f" {self._name_as_newest(newest)} passes too."
            progress.advise(latest=latest)
            return fixed_in
        verdict = "still fails" if status == "good-end-fails" else "could not be judged"
        progress.advise(latest=f"{self._name_as_newest(newest)} {verdict}.")
        return None

    def _specifiers(self, fixed_in: str | None, verdicts: _Verdicts) -> Iterator[str]:
        """
        Yield specifiers, the one that rules out least first.

        From the culprit onwards, each admits only releases that were seen to pass: the next release often has the
        same bug, and a bug that was fixed can come back.
        """
        culprit = self.culprit.version
        if self.fix:
            yield _from_fix(self._versions(culprit), verdicts)
            return
        if fixed_in:
            broken = [version for version in self._versions(culprit, fixed_in) if version != fixed_in]
            later = self._versions(fixed_in)
        else:
            broken = [culprit]
            later = self._versions(culprit)[1:]
        floor = _floor(Version(culprit), verdicts)
        if floor is not None and later and len(broken) <= _MOST_EXCLUDED and verdicts.all_pass(later):
            yield floor + ",".join(f"!={version}" for version in broken)
        if fixed_in:
            yield _from_fix(later, verdicts)
        if floor is not None:
            yield floor + _below(Version(culprit))

    def _versions(self, low: str, high: str | None = None) -> list[str]:
        return [release.version for release in self.releases.between(low, high)]


class _Verdicts:
    """Which releases of the blamed package were seen to pass, and which to fail."""

    def __init__(self, progress: Progress, blamed: WayAround) -> None:
        self._progress = progress
        self._blamed = blamed
        self._passes_needed = progress.settings.passes_to_rule_out(progress.record.failure_rate)
        trials = self._trials()
        passes = Counter(trial.candidate for trial in trials if trial.judgement == "good")
        self.failed: set[str] = set()
        for trial in trials:
            fails_otherwise = trial.outcome in FAILURES and trial.candidate not in passes
            if trial.judgement == "bad" or fails_otherwise:
                self.failed.add(trial.candidate)
        self.never_failed = passes.keys() - self.failed
        self.passed = {version for version in self.never_failed if passes[version] >= self._passes_needed}

    def all_pass(self, versions: Sequence[str]) -> bool:
        """Return whether each of these passes. The untested ones are run now, unless they are too many."""
        untested = [version for version in versions if version not in self.passed]
        if len(untested) > _MOST_TESTED or self.failed.intersection(versions):
            return False
        for version in untested:
            if not self.bad_end_passes_with(f"=={version}"):
                return False
            self.passed.add(version)
        return True

    def bad_end_passes_with(self, specifier: str) -> bool:
        """Run the bad end with the release that a specifier leads to, and return whether it passes."""
        session, package = self._progress.session, self._blamed.releases.package
        session.emit(Event("step", f"Testing {package}{specifier} at the bad end"))
        probe = asking_for(self._blamed.at_bad_end, package, specifier)
        repeats = Repeats(session, self._progress.settings, probe, package + specifier)
        return repeats.until_it_passed(self._passes_needed) == "good"

    def _trials(self) -> list[TrialSummary]:
        releases = self._blamed.releases
        listed = {release.version for release in releases.listed}
        trials = []
        for level in map(summarise, self._progress.record.hunts):
            if level.kind == "version" and level.name == releases.package:
                trials += [trial for trial in level.samples if trial.candidate in listed]
        return trials


def _from_fix(versions: Sequence[str], verdicts: _Verdicts) -> str:
    """Return a specifier for the fix, which is the first of `versions`, and for those after it that passed."""
    fix, later = Version(versions[0]).public, versions[1:]
    if verdicts.all_pass(later):
        return f">={fix}"
    passed = list(takewhile(lambda version: version in verdicts.passed, later))
    if not passed:
        return f"=={fix}"
    return f">={fix},<={Version(passed[-1]).public}"


def _floor(first_bad: Version, verdicts: _Verdicts) -> str | None:
    """Return the start of a specifier that keeps out older releases which failed too, or None if none can."""
    failed = [version for version in map(Version, verdicts.failed) if version < first_bad]
    if not failed:
        return ""
    sound = [version for version in map(Version, verdicts.never_failed) if max(failed) < version < first_bad]
    if not sound:
        return None
    return f">={min(sound).public},"


def _below(version: Version) -> str:
    """Return `<3` for 3.0.0."""
    if version.is_prerelease or version.is_postrelease or version.epoch:
        return f"<{version.public}"
    numbers = list(version.release)
    while len(numbers) > 1 and numbers[-1] == 0:
        numbers.pop()
    return "<" + ".".join(map(str, numbers))
