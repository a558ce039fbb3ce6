"""What the readers of locks share: a locked package, and the way from a list of them to requirements."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomli
from packaging.utils import canonicalize_name

from matrix_bisect.config.table import locate, parse_requirement
from matrix_bisect.model.recipe import NamedIndex
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.secrets import without_credentials

from .listing import Requirements, installable
from .markers import holds, selectors, with_selected


@dataclass(frozen=True)
class Locked:
    """One entry of a lock. It has a version or a URL."""

    name: str
    version: str | None = None
    url: str | None = None
    marker: str = ""
    index: NamedIndex | None = None  # None: the default index


@dataclass
class Lock:
    """A lock that is being read. Its reader adds notes and indexes to `found`."""

    data: dict[str, Any]
    file: Path
    folder: Path  # where its relative paths start
    chosen: frozenset[str]  # the extras and groups that win a conflict
    read: Callable[[Path], str]  # for the files beside it
    found: Requirements = field(default_factory=Requirements)

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        """The pyproject.toml beside the lock, which has what some locks leave out. It may be missing."""
        try:
            return tomli.loads(self.read(self.file.with_name("pyproject.toml")))
        except (UsageError, ValueError):
            return {}

    def settings(self, tool: str) -> dict[str, Any]:
        """Return the `[tool.NAME]` table of the pyproject.toml."""
        return dict(self.pyproject.get("tool", {}).get(tool, {}))

    def url_of(self, place: str) -> str:
        """Return a URL as it is, and a path as a file URL."""
        if "://" in place:
            return place
        return Path(os.path.abspath(self.folder / place.removeprefix("file:"))).as_uri()

    def index(self, place: str, name: str | None = None, *, flat: bool = False) -> NamedIndex | None:
        """Describe an index, or return None for the public one, for which the user may have set up a mirror."""
        if is_public(place):
            return None
        place = locate(os.path.expandvars(place), self.folder)
        name = name or re.sub(r"\W+", "-", without_credentials(place).rpartition("://")[2]).strip("-")
        if flat:
            return NamedIndex(name, find_links=place)
        return NamedIndex(name, url=place)

    def note_conflict(self, left_out: Collection[str]) -> None:
        """Say which extras and groups gave way to others."""
        self.found.notes.append(
            f"{self.file.name} has extras or groups that conflict, so it is read without "
            f"{', '.join(sorted(left_out))}; choose with --extra or --group"
        )


def is_public(url: str) -> bool:
    """Return whether this is the public index or its store of files, as locks spell them."""
    labels = (urlsplit(url).hostname or "").split(".")
    return labels[-1] == "org" and labels[:-1] in (["pypi"], ["pypi", "python"], ["files", "pythonhosted"])


def vcs_url(system: str, url: str, revision: str | None, subfolder: str | None = None) -> str:
    """Spell a revision of a repository as a requirement does."""
    url = url.removeprefix(f"{system}+")
    if "://" not in url:  # git@host:path
        url = "ssh://" + url.replace(":", "/", 1)
    at = f"@{revision}" if revision else ""
    return in_subfolder(f"{system}+{url}{at}", subfolder)


def in_subfolder(url: str, subfolder: str | None) -> str:
    """Add to a URL where the project is inside it."""
    return f"{url}#subdirectory={subfolder}" if subfolder else url


def as_requirements(packages: Sequence[Locked], lock: Lock) -> Requirements:
    """Turn a lock's entries into requirements, and tie each package to the index that the lock names."""
    found, project = lock.found, lock.url_of(".")
    packages = _select_extras([package for package in packages if package.url != project], lock)
    for package in packages:
        line = f"{package.name} @ {package.url} " if package.url else f"{package.name}=={package.version}"
        if package.marker:
            line += f"; {package.marker}"
        found.requirements += installable(parse_requirement(line), lock.folder, found)
    found.requirements = list(dict.fromkeys(found.requirements))

    for name in {package.name for package in packages if package.index}:
        # A lock may take torch from one index on Linux and from another on macOS.
        entries = [package for package in packages if package.name == name]
        here = next((package for package in entries if holds(package.marker, {})), entries[0])
        if here.index:
            found.ties[canonicalize_name(name)] = here.index
    found.ties = dict(sorted(found.ties.items()))
    return found


def _select_extras(packages: Sequence[Locked], lock: Lock) -> Sequence[Locked]:
    """Switch on each extra and group that the markers name, unless it conflicts with one that is on."""
    optional = [package for package in packages if selectors(package.marker)]
    names = sorted({name for package in optional for name in selectors(package.marker)})

    def installed(selected: Collection[str]) -> set[Locked]:
        active = (package for package in optional if holds(with_selected(package.marker, selected), {}))
        return {replace(package, marker="") for package in active}

    selected = set(lock.chosen)
    before = installed(selected)
    for name in names:
        after = installed({*selected, name})
        one_version_each = len({package.name for package in after}) == len(after)
        if before <= after and one_version_each:
            selected.add(name)
            before = after
    if left_out := set(names) - selected:
        lock.note_conflict(left_out)
    return [replace(package, marker=with_selected(package.marker, selected)) for package in packages]
