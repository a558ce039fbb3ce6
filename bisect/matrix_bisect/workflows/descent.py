"""Down to a commit: pins, then releases, then commits. Each level hands its culprit to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.index import Release
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import Judgement, Outcome, Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.search.boundary import Answer
from matrix_bisect.spaces.commits import Commits
from matrix_bisect.spaces.ends import End
from matrix_bisect.spaces.pins import PinChanges, Pins, moves, pinned, pins_at
from matrix_bisect.spaces.releases import Releases, release_space
from matrix_bisect.spaces.space import Changes, Space
from matrix_bisect.spaces.strides import step_back
from matrix_bisect.support.errors import BisectError, InfraError, UsageError
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import count

from .hunt import Hunt
from .mixes import MixSearch, already_fails
from .source import source_commits
from .trail import Trail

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
    trail: Trail
    sources: Mapping[str, str]
    blamed: Blamed | None = None

    def __post_init__(self) -> None:
        self.session = self.trail.session

    @contextlib.contextmanager
    def deeper(self, what: str) -> Iterator[None]:
        """If a later level fails, the earlier answer stands, with the reason."""
        try:
            yield
        except (BisectError, SetupFailed) as error:
            self.trail.candidates, self.trail.mixes = (), None
            self.trail.reasons.append(f"The search could not go on into {what}: {str(error).rstrip('.')}.")

    def _hunt(self, space: Space, title: str, stop: Callable[[Hunt], Answer | None] | None = None) -> Hunt:
        hunt = self.trail.start(space, title, scan=self.session.options.scan and not self.trail.culprits and not stop)
        hunt.run(stop)
        return hunt

    def first_good(self, furthest: int, space: Callable[[int], Space | Judgement], what: str) -> int | None:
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
            if not isinstance(pair := space(back), Space):
                return pair
            hunts.append(self._hunt(pair, "", ends_are_known))
            if self.trail.quarry.gauge and hunts[-1].answer.status == "not-reproduced":
                return "bad"  # as slow as the bad end
            return _AT_A_STRIDE.get(hunts[-1].answer.status)

        hunts: list[Hunt] = []
        self.session.emit(Event("step", f"Stepping back to find a good {what}"))
        if found := step_back(furthest, look):
            return found
        if not hunts:
            raise UsageError(f"there is no {what} before the bad end; give --good")
        self.trail.close(next((hunt for hunt in reversed(hunts) if hunt.answer.status != "range"), hunts[-1]))
        self.trail.reasons.append(f"No good {what} was found by stepping back.")
        return None

    # Commits

    def commits(self, space: Commits, good: str, bad: str, *, fix: bool | None = None) -> None:
        """`fix` says which end is the older, where the history cannot."""
        base = space.fork(good, bad)
        if base == bad or (base != good and fix):
            old, new, fix = bad, good, True
        else:
            old, new, fix = good, bad, False
        hunt = self._commit_hunt(space, base, new, fix, old if base != old else None)
        fork_differs = hunt.answer.status == ("not-reproduced" if fix else "good-end-fails")
        if base != old:
            # The ends have diverged, so the search began at their fork. Both must still be what they claim.
            other = (
                self._commit_hunt(space, base, old, not fix, None)
                if fork_differs
                else self._check_end(space, old, new, fix)
            )
            if fork_differs and other.answer.status in ("found", "range"):
                self.session.note(
                    f"the ends fork at {base[:10]}, which is like {new[:10]}: the change is on the branch of {old[:10]}"
                )
            hunt = other if fork_differs or other.answer.status in ("good-end-fails", "not-reproduced") else hunt
        answer, before = hunt.answer, hunt.space.before
        if (
            answer.status == "range"
            and any(n in before and hunt.search.as_new[n] for n in answer.nodes)
            and not space.first_parent
        ):
            self.session.note(
                "a merged branch began where the failure was already present, so only merges were searched"
            )
            hunt = self._commit_hunt(replace(space, first_parent=True), base, new, fix, None)
        if space.paths:
            self.session.note(
                f"a commit with no change under {', '.join(space.paths)} was taken to behave like its parent, "
                "and was not run; a cause elsewhere would be missed or misplaced"
            )
        if self.trail.close(hunt):
            node, previous = hunt.answer.nodes[0], hunt.answer.previous
            assert previous is not None
            commit = hunt.space.names[node]
            moved = self._moved(hunt, previous, node, skip=space.name)
            parent = space.parent(commit, hunt.space.names[previous])
            detail = space.repository.describe(commit)
            self.trail.blame(
                Culprit(kind="commit", name=space.name, value=commit, previous=parent, detail=detail, moves=moved)
            )

    def _commit_hunt(self, commits: Commits, old: str, new: str, fix: bool, also_before: str | None) -> Hunt:
        space = commits.space(old, new, fix=fix, also_before=also_before)
        size = count(space.graph.size - len(space.before) - 1, "commit")
        return self._hunt(space, f"Searching {size} of {commits.name} for the {'fix' if fix else 'culprit'}")

    def _check_end(self, commits: Commits, old: str, new: str, fix: bool) -> Hunt:
        def seen(hunt: Hunt) -> Answer | None:
            agrees = hunt.search.as_old[0] or 0 in hunt.search.untestable
            return Answer("no-culprit") if agrees else None

        return self._hunt(commits.pair(old, new, fix=fix), "", seen)

    @staticmethod
    def _moved(hunt: Hunt, before: int, after: int, skip: str) -> dict[str, tuple[str | None, str | None]]:
        outcomes = [hunt.outcome_at(node) for node in (before, after)]
        changed = moves(*(pins_at(outcome.point) if outcome else {} for outcome in outcomes))
        changed.pop(skip, None)
        return changed

    # Releases

    def listing(self, package: str, template: Probe) -> Releases:
        wanted = template.recipe.wanted
        try:
            listed = self.session.memo(
                f"releases of {package} {digest(wanted.ties.get(package), wanted.python)}",
                list[Release],
                lambda: self.session.executor.releases(package, template.recipe),
            )
        except SetupFailed as failure:
            raise InfraError(failure.reason) from None
        return Releases(package, listed, template)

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
        ends = self.session.prepare(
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
        if not self.trail.close(hunt):
            return
        node, previous = hunt.answer.nodes[0], hunt.answer.previous
        assert previous is not None
        (releases, release), (earlier, before) = line[node], line[previous]
        moved = self._moved(hunt, previous, node, skip=releases.package)
        culprit = Culprit(
            kind="version",
            name=releases.package,
            value=release.version,
            previous=before.version,
            yanked=release.yanked,
            detail=f"released {release.uploaded[:10]}" if release.uploaded else "",
            moves=moved,
        )
        self.trail.blame(culprit)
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
        self.trail.mixes = search
        status = search.run()
        self.trail.candidates, self.trail.mixes = (), None
        if status != "found":
            self.trail.reasons.append(
                f"Whether {package} or what moved with it is the cause could not be told ({status})."
            )
        elif len(search.kept) == 1 and package in search.kept[0]:
            self.session.note(f"what moved with {package} was tested apart, and is not the cause")
        else:
            names = " and ".join(name for group in search.kept for name in changes.leaders(group))
            self.trail.reasons.append(f"The real cause is {names}; this release of {package} is where that came in.")
            self._close_mixes(search, "found")
            self._blame_pins(changes, search, settled=package)
            return True
        return False

    # Pins

    def _mixes(self, changes: Changes) -> MixSearch:
        return MixSearch(changes, self.trail.start)

    def search_mixes(self, changes: Changes, title: str) -> MixSearch | None:
        self.session.emit(Event("step", title))
        search = self.trail.mixes = self._mixes(changes)
        return search if self._close_mixes(search, search.run()) else None

    def _close_mixes(self, search: MixSearch, status: str) -> bool:
        first = search.hunts[0]
        level = replace(first.level(), samples=tuple(s for hunt in search.hunts for s in hunt.samples()))
        found = self.trail.close(first if status == "found" else search.hunts[-1], status, search.left(), level)
        if found:
            self.trail.confidence = min(self.trail.confidence or 1.0, search.confidence)
        return found

    def _pin_changes(self, template: Probe, good: Pins, bad: Pins) -> PinChanges:
        probes = [(f"the {end} end", pinned(template, pins)) for end, pins in (("good", good), ("bad", bad))]
        installed = self.session.prepare(probes, "install")
        return PinChanges(template, good, bad, installed[0].packages, installed[1].packages)

    def pins(self, template: Probe, good: Pins, bad: Pins) -> None:
        if not moves(good, bad):
            raise UsageError("both ends install the same versions, so there is no pin to blame")
        changes = self._pin_changes(template, good, bad)
        if search := self.search_mixes(changes.changes(), f"Searching {count(len(changes.moved), 'changed pin')}"):
            self._blame_pins(changes, search)

    def _blame_pins(self, changes: PinChanges, search: MixSearch, settled: str = "") -> None:
        culprits = []
        for group in search.kept:
            leaders = changes.leaders(group)
            moved = {name: changes.moved[name] for name in sorted(search.lockstep.mix([group])) if name not in leaders}
            for name in leaders:
                before, after = changes.moved[name]
                culprits.append(Culprit(kind="pin", name=name, value=after, previous=before, moves=moved))
        self.trail.blame(*culprits)
        names = [culprit.name for culprit in culprits]
        for culprit in culprits:
            if culprit.name != settled and all(pin and pin[0] != "@" for pin in (culprit.previous, culprit.value)):
                with self.deeper(f"the releases of {culprit.name}"):
                    template = changes.loosened(changes.mix(search.failing), culprit.name, fixed=names)
                    releases = self.listing(culprit.name, template)
                    good, bad = (releases.find(End("version", pin or "")) for pin in (culprit.previous, culprit.value))
                    self.versions(releases, good, bad, changes.loosened(changes.bad, culprit.name), check_moved=False)
