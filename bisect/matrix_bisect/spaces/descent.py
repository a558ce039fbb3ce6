"""Down to a commit: pins, then releases, then commits. Each level hands its culprit to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.candidates import Candidates, Changes
from matrix_bisect.hunt.checks import look, middle_of_widest_gap, new_failures
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import MOST_CAUSES, Progress
from matrix_bisect.hunt.strides import step_back
from matrix_bisect.hunt.subsets import MixSearch, already_fails
from matrix_bisect.model.events import Event
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Judgement, Outcome, Probe
from matrix_bisect.model.results import Check, Culprit
from matrix_bisect.search.boundary import Answer
from matrix_bisect.support.errors import BisectError, InfraError, UsageError
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import count

from .commits.history import Commits
from .commits.source import source_commits
from .commits.space import CommitSearch
from .dependency_days import settle_dependencies
from .ends import End
from .pins.changes import PinChanges, package_of, pinned, releases_of
from .releases.listing import Releases, release_space

_AT_A_STRIDE: dict[str, Judgement] = {"no-culprit": "good", "good-end-fails": "bad", "range": "untestable"}
Line = list[tuple[Releases, Release]]


@dataclass(frozen=True)
class Blamed:
    """A release at fault, with what is needed to test a way around it."""

    releases: Releases
    release: Release  # the first bad one, or the first fixed one
    bad: Release  # as at the bad end
    at_bad_end: Probe
    fix: bool


@dataclass
class Descent:
    progress: Progress
    sources: Mapping[str, str]
    blamed: Blamed | None = None

    def __post_init__(self) -> None:
        self.session = self.progress.session

    @contextlib.contextmanager
    def deeper(self, what: str) -> Iterator[None]:
        """If a later level fails, the earlier answer stands, with the reason."""
        try:
            yield
        except (BisectError, SetupFailed) as error:
            self.progress.candidates, self.progress.mixes = (), None
            self.progress.reasons.append(f"The search could not go on into {what}: {str(error).rstrip('.')}.")

    def _hunt(self, space: Candidates, title: str, stop: Callable[[Hunt], Answer | None] | None = None) -> Hunt:
        hunt = self.progress.start(
            space, title, scan=self.session.options.scan and not self.progress.culprits and not stop
        )
        hunt.checks_ends = hunt.checks_ends and not stop
        hunt.run(stop)
        return hunt

    def first_good(self, furthest: int, space: Callable[[int], Candidates | Judgement], what: str) -> int | None:
        """
        How far back a candidate passes. None if none does, or if the bad end does not fail. `space` pairs the
        candidate at a distance with the bad end, or judges it without a run.
        """

        def ends_are_known(hunt: Hunt) -> Answer | None:
            good, search = hunt.problem.good, hunt.search
            if search.fails[hunt.problem.bad] and (good in search.untestable or search.passes[good]):
                return already_fails(hunt) or Answer("range" if good in search.untestable else "no-culprit")
            return already_fails(hunt)

        def look(back: int) -> Judgement | None:
            if not isinstance(pair := space(back), Candidates):
                return pair
            hunts.append(self._hunt(pair, "", ends_are_known))
            if self.progress.settings.metric and hunts[-1].answer.status == "not-reproduced":
                return "bad"  # as slow as the bad end
            return _AT_A_STRIDE.get(hunts[-1].answer.status)

        hunts: list[Hunt] = []
        self.session.emit(Event("step", f"Stepping back to find a good {what}"))
        if found := step_back(furthest, look):
            return found
        if not hunts:
            raise UsageError(f"there is no {what} before the bad end; give --good")
        hunts[0].find_obstacle()
        if hunts[0].answer.status == "cannot-run":
            self.progress.close(hunts[0])
            return None
        self.progress.close(next((hunt for hunt in reversed(hunts) if hunt.answer.status != "range"), hunts[-1]))
        self.progress.reasons.append(f"No good {what} was found by stepping back.")
        return None

    def commits(self, space: Commits, good: str, bad: str, *, fix: bool | None = None) -> None:
        """`fix` says which end is the older, where the history cannot."""
        CommitSearch(self.progress, space, self.pins).run(good, bad, fix)

    # Releases

    def listing(self, package: str, template: Probe) -> Releases:
        wanted = template.recipe.wanted
        try:
            listed = self.session.memo(
                f"releases of {package} {digest(wanted.ties.get(package), wanted.python)}",
                list[Release],
                lambda: self.session.scheduler.executor.releases(package, template.recipe),
            )
        except SetupFailed as failure:
            raise InfraError(failure.reason) from None
        return releases_of(package, listed, template)

    def versions(
        self,
        releases: Releases,
        good: Release,
        bad: Release,
        at_bad_end: Probe | None = None,
        *,
        check_moved: bool = True,
    ) -> None:
        if good.version == bad.version:
            raise UsageError(f"both ends are {releases.package} {good.version}")
        fix = Version(bad.version) < Version(good.version)
        old, new = (bad, good) if fix else (good, bad)
        line = [(releases, release) for release in releases.between(old.version, new.version)]
        self.along(line, fix, at_bad_end, check_moved=check_moved)

    def held_still(self, line: Line) -> dict[str, str]:
        """What the ends resolve to; the newer one wins."""
        ends = self.session.scheduler.prepare(
            [(release.version, releases.probe(release, {})) for releases, release in (line[0], line[-1])]
        )
        return {
            name: version
            for outcome in ends
            for name, version in outcome.point.installed.items()
            if name not in outcome.point.built
        }

    def along(self, line: Line, fix: bool, at_bad_end: Probe | None, *, check_moved: bool) -> None:
        space = release_space(line, self.held_still(line), fix=fix)
        title = f"Searching {count(len(line) - 1, 'release')} of {space.name} for the {'fix' if fix else 'culprit'}"
        hunt = self._hunt(space, title)
        if hunt.evidence.dependencies_at_fault:
            self._dependencies_of(hunt, space.probe(hunt.problem.bad))
            return
        settle_dependencies(self.progress, hunt)
        if (later := self._later_pass(hunt)) is not None:
            self.along(line[later:], fix, at_bad_end, check_moved=check_moved)
            return
        if not self.progress.close(hunt):
            return
        node, previous = hunt.answer.nodes[0], hunt.answer.previous
        assert previous is not None
        (releases, release), (earlier, before) = line[node], line[previous]
        moved = {n: move for n, move in hunt.moved_between(previous, node).items() if n != releases.package}
        culprit = Culprit(
            kind="version",
            name=releases.package,
            value=release.version,
            previous=before.version,
            yanked=release.yanked,
            detail=f"released {release.uploaded[:10]}" if release.uploaded else "",
            moves=moved,
        )
        self.progress.blame(culprit)
        if unfit := releases.unfit_between(before, release):
            self.session.note(
                f"{releases.package} {', '.join(unfit)} lies in between, but has no file for this Python and platform"
            )
        if earlier is not releases:
            return
        bad_end = hunt.problem.bad
        self.blamed = Blamed(releases, release, line[bad_end][1], at_bad_end or space.probe(bad_end), fix)
        ends = [hunt.outcome_at(previous), hunt.outcome_at(node)]
        assert ends[0] and ends[1]
        good, bad = (ends[1], ends[0]) if fix else (ends[0], ends[1])
        with self.deeper(f"what moved with {releases.package}"):
            if culprit.moved_with and check_moved and self._other_cause(space.probe(node), good, bad, releases.package):
                return
        if place := self.sources.get(releases.package) or self.sources.get(""):
            with self.deeper(f"the commits of {releases.package}"):
                sides = [(before.version, ends[0]), (release.version, ends[1])]
                commits, (old, new) = source_commits(self.session, place, releases.package, space.probe(node), sides)
                self.commits(commits, *((new, old) if fix else (old, new)), fix=fix)

    def _later_pass(self, hunt: Hunt) -> int | None:
        """Return a release after the culprit that passes, if one try finds it. A release cannot be undone."""
        settings = hunt.settings
        if hunt.answer.status != "found" or hunt.space.fix or hunt.scan or settings.deterministic or settings.metric:
            return None
        if (node := middle_of_widest_gap(hunt)) is None:
            return None
        names = hunt.space.names
        probe = (hunt.evidence.all_dated and hunt.space.dated(node)) or hunt.space.probe(node)
        if look(hunt, probe, names[node]).judgement != "good":
            return None
        self.session.note(f"{names[hunt.answer.nodes[0]]} broke it in the same way, but {names[node]} passes again")
        return node

    def _dependencies_of(self, hunt: Hunt, template: Probe) -> None:
        trials = {trial.dated: trial.outcome for trial in hunt.evidence.trials if trial.node == hunt.problem.bad}
        self.session.note(
            f"both ends of {hunt.space.name} fail with today's dependencies and pass with those of their own "
            "day, so the dependencies were searched"
        )
        self.pins(template, pins_at(trials[True].point), pins_at(trials[False].point))

    def _other_cause(self, template: Probe, good: Outcome, bad: Outcome, package: str) -> bool:
        """Whether something that only moved with the package is the real cause. If so, that is followed."""
        changes = self._pin_changes(template, pins_at(good.point), pins_at(bad.point))
        search = self._mixes(changes.changes())
        if len(search.lockstep.groups) < 2:
            return False
        self.session.emit(Event("step", f"Testing whether what moved with {package} is the real cause"))
        self.progress.mixes = search
        status = search.run()
        self.progress.candidates, self.progress.mixes = (), None
        if status != "found":
            self.progress.reasons.append(
                f"Whether {package} or what moved with it is the cause could not be told ({status})."
            )
        elif len(search.kept) == 1 and package in search.kept[0]:
            self.session.note(f"what moved with {package} was tested apart, and is not the cause")
        else:
            names = " and ".join(name for group in search.kept for name in changes.leaders(group))
            role = "avoids it" if self.progress.fix else "is where that came in"
            self.progress.reasons.append(f"The real cause is {names}; this release of {package} {role}.")
            self._close_mixes(search, "found")
            self._blame_pins(changes, search, settled=package)
            return True
        return False

    # Pins

    def _mixes(self, changes: Changes) -> MixSearch:
        return MixSearch(changes, self.progress.start)

    def search_mixes(self, changes: Changes, title: str) -> MixSearch | None:
        self.session.emit(Event("step", title))
        search = self.progress.mixes = self._mixes(changes)
        return search if self._close_mixes(search, search.run()) else None

    def _close_mixes(self, search: MixSearch, status: str) -> bool:
        first = search.hunts[0]
        level = replace(first.level(), samples=tuple(s for hunt in search.hunts for s in hunt.samples()))
        if status != "found":
            return self.progress.close(search.hunts[-1], status, search.left(), level)
        return self.progress.close(first, status, search.left(), level, search.confidence)

    def _pin_changes(self, template: Probe, good: Pins, bad: Pins) -> PinChanges:
        probes = [(f"the {end} end", pinned(template, pins)) for end, pins in (("good", good), ("bad", bad))]
        installed = self.session.scheduler.prepare(probes, "install")
        return PinChanges(template, good, bad, installed[0].packages, installed[1].packages)

    def pins(self, template: Probe, good: Pins, bad: Pins) -> None:
        if not moves(good, bad):
            raise UsageError("both ends install the same versions, so there is no pin to blame")
        changes = self._pin_changes(template, good, bad)
        if search := self.search_mixes(changes.changes(), f"Searching {count(len(changes.moved), 'changed pin')}"):
            self._blame_pins(changes, search)
            self._put_back(changes, search)

    def _put_back(self, changes: PinChanges, search: MixSearch) -> None:
        """Run the bad end without the culprit. If it still fails, search what is left."""
        progress, hunt, lockstep = self.progress, search.hunts[0], search.lockstep
        culprit = search.kept[0]
        rest = lockstep.mix(group for group in lockstep.groups if lockstep.mix([group]).isdisjoint(culprit))
        if not rest or hunt.settings.metric:
            return
        name = " and ".join(changes.leaders(culprit))
        self.session.emit(Event("step", f"Putting {name} back at the bad end"))
        seen = look(hunt, changes.changes().probe(rest), f"the bad end with {name} put back")
        remaining = new_failures(seen.outcome, hunt.outcome_at(hunt.problem.good))
        held = ", ".join(dict.fromkeys(c.name for c in progress.culprits if c.kind == "pin"))
        if seen.judgement == "good" and not remaining:
            text = f"with {held} put back, the bad end was good with the other {count(len(rest), 'change')}"
        elif seen.outcome.ran or seen.judgement == "bad":
            text = f"with {held} put back, the bad end still fails: {seen.outcome.reason}"
        else:
            text = f"with {held} put back, the bad end could not be judged: {seen.outcome.reason}"
        progress.checks.append(Check(kind="undone", candidate="the bad end", judgement=seen.judgement, text=text))
        culprits = len(progress.culprits)
        is_same = seen.judgement == "bad" and progress.cause < MOST_CAUSES
        if is_same or (remaining and progress.follows_other_failures):
            with (
                self.deeper("the other cause"),
                progress.another_cause(hunt.settings.judge if is_same else FailureJudge()),
            ):
                self.pins(changes.template, changes.good, changes.mix(rest))
            self.blamed = None  # a constraint on one package cannot mend it
        if (seen.judgement == "bad" or remaining) and len(progress.culprits) == culprits:
            progress.reasons.append(f"{text[0].upper()}{text[1:]}.")

    def _blame_pins(self, changes: PinChanges, search: MixSearch, settled: str = "") -> None:
        culprits = []
        for group in search.kept:
            leaders = changes.leaders(group)
            moved = {name: changes.moved[name] for name in sorted(search.lockstep.mix([group])) if name not in leaders}
            for name in leaders:
                before, after = changes.moved[name]
                culprits.append(Culprit(kind="pin", name=name, value=after, previous=before, moves=moved))
        self.progress.blame(*culprits)
        names = [culprit.name for culprit in culprits]
        for culprit in culprits:
            if culprit.name != settled and all(pin and pin[0] != "@" for pin in (culprit.previous, culprit.value)):
                with self.deeper(f"the releases of {culprit.name}"):
                    template = changes.loosened(changes.mix(search.failing), culprit.name, fixed=names)
                    releases = self.listing(package_of(culprit.name), template)
                    good, bad = (releases.find(End("version", pin or "")) for pin in (culprit.previous, culprit.value))
                    self.versions(releases, good, bad, changes.loosened(changes.bad, culprit.name), check_moved=False)
