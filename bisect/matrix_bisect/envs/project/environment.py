"""Lays what the user asked for over what a commit declares."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from matrix_bisect.envs.indexes.settings import Location, load_settings
from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.inputs.packages.requirements import applies
from matrix_bisect.model.project import Declared
from matrix_bisect.model.recipe import Command, Indexes, NamedIndex, Packages
from matrix_bisect.support.secrets import without_credentials

from .files import Project
from .groups import own_dependencies
from .implied import providers, pytest_plugins
from .lock import Locked
from .needs import Needs, combined, name_of
from .sources import Sources
from .test_needs import Lists


def declared_needs(lists: Lists, declared: Declared, commands: Sequence[Command], *, is_carried: bool) -> Needs:
    """Return what to install beside the project itself."""
    if declared.groups or declared.extras:
        return lists.named(declared.groups, declared.extras)
    needs = lists.for_tests()
    implied = pytest_plugins(lists.project, commands)
    listed = {lists.name, *map(name_of, needs.requirements)}
    # Reading every list takes a while, and most tests import only the project and pytest.
    if unlisted := [module for module in declared.modules if not providers([module], filter(None, listed))]:
        implied += providers(unlisted, map(name_of, lists.everything()))
    if is_carried or declared.is_rescue:
        implied += declared.for_carried
    return replace(needs, requirements=[*needs.requirements, *(n for n in dict.fromkeys(implied) if n not in listed)])


def needs_of_application(project: Project, needs: Needs) -> Needs:
    """Add the dependencies of a project that is not itself installed."""
    return combined([own_dependencies(project), needs])


@dataclass(frozen=True)
class Layers:
    """The parts of one commit's environment. Where two name the same package, the user's wins."""

    user: Packages
    needs: Needs
    locked: Locked
    sources: Sources
    project: Project
    python: Python

    def attempts(self) -> Iterator[tuple[Packages, str]]:
        """Yield what to resolve, strictest first, each with a note for the case that it is the first to work."""
        merged = self._merged()
        versions = {name: pin for name, pin in self.locked.versions.items() if name not in self._pinned_by_user}
        if versions:
            constraints = (*merged.constraints, *(f"{name}=={version}" for name, version in versions.items()))
            yield replace(merged, constraints=constraints), ""
            yield merged, "the lock does not fit the requirements everywhere; there it only guided the resolution"
        else:
            yield merged, ""
        if forced := tuple(line for line in self.user.requirements if _says_which(line)):
            yield replace(merged, overrides=(*merged.overrides, *forced)), "--with overrode what the project requires"
        loose = [_without_versions(line) for line in merged.requirements if line not in self.user.requirements]
        relaxed = replace(
            merged,
            requirements=(*self.user.requirements, *loose),
            constraints=self.user.constraints,
            overrides=(*merged.overrides, *forced),
        )
        if relaxed != merged:
            yield relaxed, "the versions that the project asks for its tests do not always resolve, and were loosened"

    @property
    def _pinned_by_user(self) -> set[str]:
        return {name_of(line) for line in (*self.user.requirements, *self.user.overrides) if _says_which(line)}

    def _merged(self) -> Packages:
        user, pinned = self.user, self._pinned_by_user
        uv = self.project.root.table("tool", "uv")

        def unpinned(lines: Sequence[str]) -> list[str]:
            applying = (line for line in lines if applies(Requirement(line), self.python.markers))
            return [line for line in applying if name_of(line) not in pinned]

        urls = self.sources.urls | self.locked.urls
        overrides = [*uv.get("override-dependencies", []), *(f"{name} @ {url}" for name, url in urls.items())]
        constraints = [*self.needs.constraints, *uv.get("constraint-dependencies", [])]
        return replace(
            user,
            requirements=tuple(dict.fromkeys([*user.requirements, *unpinned(self.needs.requirements)])),
            constraints=(*user.constraints, *unpinned(constraints)),
            overrides=(*user.overrides, *unpinned(overrides)),
            preferred=user.preferred | self.locked.versions,
            ties=without_the_mirror(self.sources.ties | self.locked.ties, user.indexes) | user.ties,
            indexes=_indexes(self.needs.indexes, user.indexes),
        )


def from_the_users_tree(locked: Locked, sources: Sources, top: Path, origin: Path) -> tuple[Locked, Sources]:
    """Return both with the paths that no commit holds, such as ../wheels, starting from the user's own tree."""

    def moved(place: str | None) -> str | None:
        path = Location(place).local if place else None
        if path is None or path.exists():
            return place
        theirs = Path(os.path.normpath(origin / os.path.relpath(path, top)))
        return theirs.as_uri() if theirs.exists() else place

    def ties(some: dict[str, NamedIndex]) -> dict[str, NamedIndex]:
        return {name: replace(i, url=moved(i.url), find_links=moved(i.find_links)) for name, i in some.items()}

    outside = {name: folder.as_uri() for name, folder in sources.folders.items() if not folder.is_relative_to(top)}
    urls = {name: moved(url) or url for name, url in (sources.urls | outside).items()}
    # A lock's own local paths are those of the sources, which have them as this commit does.
    remote = {name: url for name, url in locked.urls.items() if not url.startswith("file:")}
    return replace(locked, urls=remote, ties=ties(locked.ties)), replace(sources, urls=urls, ties=ties(sources.ties))


def local_folder(line: str) -> Path | None:
    """Return the folder on this machine that a requirement names, if it names one."""
    url = Requirement(line).url
    path = Location(url).local if url and url.startswith("file:") else None
    return path if path and path.is_dir() else None


def without_the_mirror(ties: dict[str, NamedIndex], indexes: Indexes) -> dict[str, NamedIndex]:
    """Drop the ties to the user's own mirror, whose credentials are in their settings."""
    default = load_settings(indexes).default if ties else None
    mirror = without_credentials(default.url).rstrip("/") if default else None
    return {name: index for name, index in ties.items() if (index.url or "-").rstrip("/") != mirror}


def _says_which(line: str) -> bool:
    requirement = Requirement(line)
    return bool(requirement.specifier or requirement.url)


def _without_versions(line: str) -> str:
    requirement = Requirement(line)
    requirement.specifier = SpecifierSet()
    return str(requirement)


def _indexes(declared: Indexes, user: Indexes) -> Indexes:
    return Indexes(
        user.index_url or declared.index_url,
        (*user.extra_index_urls, *declared.extra_index_urls),
        (*user.find_links, *declared.find_links),
        user.no_index,
    )
