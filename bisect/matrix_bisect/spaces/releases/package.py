"""The search that --package asks for, between two versions or dates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name

from matrix_bisect.config.parsing import parse_requirement
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.strides import find_good_end
from matrix_bisect.spaces.context import BetweenEnds
from matrix_bisect.spaces.ends import End
from matrix_bisect.support.errors import UsageError

from .line import Stop, as_candidates
from .listing import Releases, asking_for, list_releases
from .space import between_releases


class PackageReleases(BetweenEnds):
    """The releases of the package that the user named."""

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the two releases that the ends stand for, and search between them."""
        releases = self._releases()
        bad = _release_at(self.bad, releases)
        good = _release_at(self.good, releases) if self.good else _step_back(progress, releases, bad)
        if good is None:
            return
        asks_for_a_fix = self.good and self.good.text in ("latest", "nightly")
        if good == bad and asks_for_a_fix:
            progress.conclude_without_search("good-end-fails", fix=True)
            progress.explain(f"{releases.package} {bad.version} is the newest release, so there is no fix yet.")
            return
        yield between_releases(releases, good, bad)

    def _releases(self) -> Releases:
        session, template = self.context.session, self.context.template
        asked = parse_requirement(session.options.package or "")
        if asked.specifier or asked.url:
            raise UsageError(f"--package takes the name alone ({asked.name}); the versions go in --good and --bad")
        package = canonicalize_name(asked.name)
        recipe = template.recipe.with_packages(requirements=(*template.recipe.wanted.requirements, str(asked)))
        return list_releases(session, package, asking_for(replace(template, recipe=recipe), package, ""))


def _release_at(end: End, releases: Releases) -> Release:
    if end.kind == "date":
        return releases.at_date(end.text)
    return releases.find(end.text)


def _step_back(progress: Progress, releases: Releases, bad: Release) -> Release | None:
    """Return an earlier release that passes, if there is one."""
    earlier = releases.earlier(bad)

    def pair(distance: int) -> Candidates:
        return as_candidates([Stop(releases, earlier[distance]), Stop(releases, bad)], {}, fix=False)

    distance = find_good_end(progress, len(earlier) - 1, pair, "release")
    return earlier[distance] if distance else None
