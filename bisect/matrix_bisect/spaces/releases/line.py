"""Releases in a line, as the candidates of a search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.dependency_days import OwnDay

from .listing import Releases


@dataclass(frozen=True)
class Stop:
    """One release in a line. A line may step from one package's name, or one index, to another."""

    releases: Releases
    release: Release

    @property
    def package(self) -> str:
        """The name under which it is published."""
        return self.releases.package

    @property
    def version(self) -> str:
        """Its version."""
        return self.release.version

    @property
    def page(self) -> str:
        """Its page on the public index, if that is where it came from. Another index may be nobody else's business."""
        from pip._internal.models.index import PyPI  # slow to import

        if urlsplit(self.release.url or "").hostname not in (PyPI.netloc, PyPI.file_storage_domain):
            return ""
        return f"{PyPI.url}project/{self.package}/{self.version}/"

    @property
    def needs_a_forbidden_build(self) -> bool:
        """Whether it has no wheel while other releases have, and the user has not asked for builds."""
        allows_builds = self.releases.template.recipe.wanted.allow_sdist
        return not self.release.wheel and self.releases.has_wheels and not allows_builds


def line_between(releases: Releases, low: str | None, high: str | None) -> list[Stop]:
    """Return the releases of one package from one version to another, with both."""
    return [Stop(releases, release) for release in releases.between(low, high)]


def as_candidates(line: Sequence[Stop], held: Mapping[str, str], *, fix: bool) -> Candidates:
    """Return a line as candidates. `held` are the versions at which the other packages stay, as far as they can."""
    if len({stop.package for stop in line}) == 1:
        names = [stop.version for stop in line]
    else:
        names = [f"{stop.package} {stop.version}" for stop in line]
    unusable = {}
    for node in range(1, len(line) - 1):
        if line[node].needs_a_forbidden_build:
            unusable[node] = "it has no wheel, and a source distribution is built only with --allow-sdist"
    at_bad_end = line[0] if fix else line[-1]
    return Candidates(
        kind="version",
        name=at_bad_end.package,
        names=names,
        probe=lambda node: line[node].releases.probe(line[node].release, held),
        graph=Graph.line(len(line)),
        fix=fix,
        unusable=unusable,
        fallback=OwnDay(lambda node: line[node].releases.dated(line[node].release), "release date"),
        module=at_bad_end.package.replace("-", "_"),
        plural="releases",
        needs_points=True,
    )
