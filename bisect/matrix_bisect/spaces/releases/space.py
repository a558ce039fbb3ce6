"""Searches a line of releases, and goes on into what moved with the culprit, or into its commits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.checks import look, middle_of_widest_gap
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import pins_at
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits import source as source_space
from matrix_bisect.spaces.commits.known import SourceFinder
from matrix_bisect.spaces.dependency_days import moved_at_boundary, pins_then_and_now, settle_dependencies
from matrix_bisect.spaces.pins import space as pin_space  # modules, as these lead back to releases
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import count

from .advice import WayAround
from .line import Stop, as_candidates, line_between
from .listing import Releases


def between_releases(
    releases: Releases, good: Release, bad: Release, at_bad_end: Probe | None = None, others_are_innocent: bool = False
) -> ReleaseSpace:
    """Return the space between two releases of one package. If the bad one is the older, it is searched for a fix."""
    if good.version == bad.version:
        raise UsageError(f"both ends are {releases.package} {good.version}")
    old, new = sorted([good.version, bad.version], key=Version)
    return ReleaseSpace(line_between(releases, old, new), old == bad.version, at_bad_end, others_are_innocent)


@dataclass(frozen=True)
class ReleaseSpace:
    """Releases in order, oldest first."""

    line: Sequence[Stop]
    fix: bool  # the oldest is the bad end
    at_bad_end: Probe | None = None  # in which a way around the culprit is tested; by default, the bad release's own
    others_are_innocent: bool = False  # a search of the pins has shown that already

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"the releases of {self.line[-1].package}"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the first release at which the result changes."""
        session = progress.session
        candidates = as_candidates(self.line, self._versions_at_the_ends(session), fix=self.fix)
        size = count(len(self.line) - 1, "release")
        hunt = progress.hunt(candidates, f"Searching {size} of {candidates.name} for the {candidates.goal}")
        if hunt.evidence.fallbacks.explain_the_failure:
            session.note(
                f"both ends of {candidates.name} fail with today's dependencies and pass with those of their own "
                "day, so the dependencies were searched"
            )
            yield pin_space.PinSpace(candidates.probe(hunt.problem.bad), *pins_then_and_now(hunt))
            return

        settle_dependencies(progress, hunt)
        if not hunt.is_found:
            progress.conclude(hunt)
        elif later := _later_pass(hunt):
            yield replace(self, line=self.line[later:])
        else:
            yield from self._blame(progress, hunt)

    def _versions_at_the_ends(self, session: Session) -> dict[str, str]:
        """Return what the two ends resolve to, at which the other packages are held. The newer end wins."""
        probes = [(stop.version, stop.releases.probe(stop.release, {})) for stop in (self.line[0], self.line[-1])]
        versions = {}
        for outcome in session.scheduler.prepare(probes):
            for name, version in outcome.point.installed.items():
                if name not in outcome.point.built:
                    versions[name] = version
        return versions

    def _blame(self, progress: Progress, hunt: Hunt) -> Iterator[Space]:
        """Record the release that was found, and give the spaces that lie inside it."""
        boundary = hunt.boundary
        before, guilty = self.line[boundary.previous], self.line[boundary.culprit]
        package, releases = guilty.package, guilty.releases
        culprit = _culprit(hunt, before, guilty)
        progress.conclude(hunt, [culprit])
        if unfit := releases.unfit_between(before.release, guilty.release):
            progress.session.note(
                f"{package} {', '.join(unfit)} lies in between, but has no file for this Python and platform"
            )
        at_bad_end = self.at_bad_end or hunt.candidates.probe(hunt.problem.bad)
        way_around = WayAround(releases, guilty.release, self.line[hunt.problem.bad].release, at_bad_end, self.fix)
        if before.releases is not releases:  # the step to another name or index is the culprit
            if not self.fix:
                progress.leave_for_last(replace(way_around, may_constrain=False))
            return  # nothing lies inside that
        progress.leave_for_last(way_around)

        template = hunt.candidates.probe(boundary.culprit)
        pins = {node: pins_at(hunt.outcome_at(node).point) for node in (boundary.previous, boundary.culprit)}
        if culprit.moved_with and not self.others_are_innocent:
            known = len(progress.culprits)
            yield pin_space.MovedWithRelease(package, template, pins[boundary.good], pins[boundary.bad])
            if len(progress.culprits) > known:
                return
        sources = SourceFinder(progress)
        if source := sources.for_package(package):
            sources.mark_as_used(source)
            older = source_space.Published(before.version, pins[boundary.previous])
            newer = source_space.Published(guilty.version, pins[boundary.culprit])
            yield source_space.SourceCommits(package, source.place, template, older, newer, self.fix)


def _culprit(hunt: Hunt, before: Stop, guilty: Stop) -> Culprit:
    moved = moved_at_boundary(hunt)
    moved.pop(guilty.package, None)
    uploaded = guilty.release.uploaded
    return Culprit(
        kind="version",
        name=guilty.package,
        value=guilty.version,
        previous=before.version,
        yanked=guilty.release.yanked,
        detail=f"released {uploaded[:10]}" if uploaded else "",
        moves=moved,
        url=guilty.page,
        previous_url=before.page,
    )


def _later_pass(hunt: Hunt) -> int | None:
    """
    Return a release after the culprit that passes, if one try finds it.

    A release cannot be undone, so this is the only check that the culprit is the break which matters today.
    """
    settings = hunt.settings
    if hunt.candidates.fix or hunt.scan or settings.deterministic or settings.judge.takes_measurements:
        return None
    if settings.by_hand:
        return None
    node = middle_of_widest_gap(hunt)
    if node is None:
        return None
    probe = hunt.candidates.probe_with(node, fallback=hunt.evidence.fallbacks.everywhere)
    if look(hunt, probe, hunt.name_of(node)).judgement != "good":
        return None
    culprit = hunt.name_of(hunt.boundary.culprit)
    hunt.session.note(f"{culprit} broke it in the same way, but {hunt.name_of(node)} passes again")
    return node
