"""Lays what the user asked for over what a commit declares."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from matrix_bisect.config.dependencies import application_lines
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.model.project import Declared
from matrix_bisect.model.recipe import Command, Indexes, NamedIndex, Packages
from matrix_bisect.support.secrets import without_credentials

from .files import Project
from .implied import providers, pytest_plugins
from .lists import RequirementLists
from .lock import Locked
from .needs import Needs, combined
from .sources import Sources

_LOCK_ONLY_GUIDED = "the lock does not fit the requirements everywhere; there it only guided the resolution"
_USER_OVERRODE = "--with overrode what the project requires"
_LOOSENED = "the versions that the project asks for its tests do not always resolve, and were loosened"


def declared_needs(
    lists: RequirementLists, declared: Declared, commands: Sequence[Command], *, is_carried: bool
) -> Needs:
    """Return what to install beside the project itself."""
    if declared.groups or declared.extras:
        return lists.named(declared.groups, declared.extras)
    needs = lists.for_tests()
    listed = {name_of(line) for line in needs.requirements}
    if lists.name:
        listed.add(lists.name)

    implied = pytest_plugins(lists.project, commands)
    unlisted_modules = [module for module in declared.modules if not providers([module], listed)]
    # Reading every list takes a while, and most tests import only the project and pytest.
    if unlisted_modules:
        all_names = [name_of(line) for line in lists.everything()]
        implied += providers(unlisted_modules, all_names)
    if is_carried or declared.is_rescue:
        implied += declared.for_carried
    added = [name for name in dict.fromkeys(implied) if name not in listed]
    return replace(needs, requirements=[*needs.requirements, *added])


def needs_of_application(project: Project, needs: Needs) -> Needs:
    """Add the dependencies of a project that is not itself installed. If it declares none, requirements.txt does."""
    lines = application_lines(project.folder, project.pyproject)
    own = Needs().add_lines(lines, project.folder)
    file = project.folder / "requirements.txt"
    if not own and file.is_file():
        own = Needs(project.shown(file)).add_file(file)
    return combined([own, needs])


class Attempt(NamedTuple):
    """A set of packages that may resolve."""

    packages: Packages
    note: str = ""  # for the user, if this is the first attempt that works


@dataclass(frozen=True)
class Layers:
    """The parts of one commit's environment. Where two name the same package, the user's wins."""

    user: Packages
    needs: Needs
    locked: Locked
    sources: Sources
    project: Project
    python: Python

    def attempts(self) -> Iterator[Attempt]:
        """Yield what to resolve, strictest first."""
        merged = self._merged()
        pins = self._pins_of_the_lock()
        if pins:
            yield Attempt(replace(merged, constraints=(*merged.constraints, *pins)))
            yield Attempt(merged, _LOCK_ONLY_GUIDED)
        else:
            yield Attempt(merged)

        forced = [line for line in self.user.requirements if _says_which(line)]
        overridden = replace(merged, overrides=(*merged.overrides, *forced))
        if forced:
            yield Attempt(overridden, _USER_OVERRODE)

        loose = [_without_versions(line) for line in merged.requirements if line not in self.user.requirements]
        relaxed = replace(overridden, requirements=(*self.user.requirements, *loose), constraints=self.user.constraints)
        if relaxed != merged:
            yield Attempt(relaxed, _LOOSENED)

    @cached_property
    def _pinned_by_user(self) -> set[str]:
        lines = (*self.user.requirements, *self.user.overrides)
        return {name_of(line) for line in lines if _says_which(line)}

    def _pins_of_the_lock(self) -> list[str]:
        versions = self.locked.versions
        return [f"{name}=={version}" for name, version in versions.items() if name not in self._pinned_by_user]

    def _merged(self) -> Packages:
        """Return all the layers as one. The versions in the lock are only preferred."""
        user = self.user
        uv = self.project.root.table("tool", "uv")
        urls = self.sources.urls | self.locked.urls
        places = [f"{name} @ {url}" for name, url in urls.items()]
        requirements = self._left_to_the_project(self.needs.requirements)
        constraints = self._left_to_the_project([*self.needs.constraints, *uv.get("constraint-dependencies", [])])
        overrides = self._left_to_the_project([*uv.get("override-dependencies", []), *places])
        ties = without_the_mirror(self.sources.ties | self.locked.ties, user.indexes)
        return replace(
            user,
            requirements=tuple(dict.fromkeys([*user.requirements, *requirements])),
            constraints=(*user.constraints, *constraints),
            overrides=(*user.overrides, *overrides),
            preferred=user.preferred | self.locked.versions,
            ties=ties | user.ties,
            indexes=_merged_indexes(self.needs.indexes, user.indexes),
        )

    def _left_to_the_project(self, lines: Sequence[str]) -> list[str]:
        """Return the lines that apply to this Python, and are not about a package that the user has pinned."""
        applying = [line for line in lines if applies(Requirement(line), self.python.markers)]
        return [line for line in applying if name_of(line) not in self._pinned_by_user]


def from_the_users_tree(locked: Locked, sources: Sources, top: Path, origin: Path) -> tuple[Locked, Sources]:
    """
    Return both with the paths that no commit holds, such as ../wheels, starting from the user's own tree.

    `top` is the top of the checkout, and `origin` is the same folder in the user's tree.
    """
    tree = _UsersTree(top, origin)
    urls = dict(sources.urls)
    for name, folder in sources.folders.items():
        if not folder.is_relative_to(top):
            urls[name] = folder.as_uri()
    urls = {name: tree.place(url) for name, url in urls.items()}
    sources = replace(sources, urls=urls, ties=tree.ties(sources.ties))

    # A lock's own local paths are those of the sources, which have them as this commit does.
    remote_urls = {name: url for name, url in locked.urls.items() if not url.startswith("file:")}
    locked = replace(locked, urls=remote_urls, ties=tree.ties(locked.ties))
    return locked, sources


@dataclass(frozen=True)
class _UsersTree:
    """Finds in the user's tree the paths that are missing from a checkout."""

    top: Path
    origin: Path

    def place(self, place: str) -> str:
        """Return a path or a URL as it is, unless only the user's tree has it."""
        path = Location(place).local
        if path is None or path.exists():
            return place
        theirs = Path(os.path.normpath(self.origin / os.path.relpath(path, self.top)))
        if theirs.exists():
            return theirs.as_uri()
        return place

    def ties(self, ties: dict[str, NamedIndex]) -> dict[str, NamedIndex]:
        """Return ties with the place of each index treated in that way."""
        moved = {}
        for name, index in ties.items():
            if index.url:
                index = replace(index, url=self.place(index.url))
            if index.find_links:
                index = replace(index, find_links=self.place(index.find_links))
            moved[name] = index
        return moved


def local_folder(line: str) -> Path | None:
    """Return the folder on this machine that a requirement names, if it names one."""
    url = Requirement(line).url
    if not url or not url.startswith("file:"):
        return None
    path = Location(url).local
    if path and path.is_dir():
        return path
    return None


def without_the_mirror(ties: dict[str, NamedIndex], indexes: Indexes) -> dict[str, NamedIndex]:
    """Drop the ties to the user's own mirror, whose credentials are in their settings."""
    if not ties:
        return {}  # and the settings need not be read
    default = load_settings(indexes).default
    if default is None:
        return dict(ties)
    mirror = without_credentials(default.url).rstrip("/")
    kept = {}
    for name, index in ties.items():
        is_mirror = index.url and index.url.rstrip("/") == mirror
        if not is_mirror:
            kept[name] = index
    return kept


def _says_which(line: str) -> bool:
    """Return whether a requirement asks for certain versions or for a URL, and not for just any release."""
    requirement = Requirement(line)
    return bool(requirement.specifier or requirement.url)


def _without_versions(line: str) -> str:
    requirement = Requirement(line)
    requirement.specifier = SpecifierSet()
    return str(requirement)


def _merged_indexes(declared: Indexes, user: Indexes) -> Indexes:
    return Indexes(
        index_url=user.index_url or declared.index_url,
        extra_index_urls=(*user.extra_index_urls, *declared.extra_index_urls),
        find_links=(*user.find_links, *declared.find_links),
        no_index=user.no_index,
    )
