"""What the readers of locks share: a locked package, and the way from a list of them to requirements."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import tomli
from packaging.utils import canonicalize_name

from matrix_bisect.config.parsing import locate, parse_requirement
from matrix_bisect.model.recipe import NamedIndex
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.secrets import without_credentials

from .listing import Requirements, installable
from .markers import holds, selectors, with_selected
from .places import file_url
from .source import Document, SourceFile

VERSION_CONTROL_SYSTEMS = ("git", "hg", "svn", "bzr")
_TOML_LOCK_LINES = ("[[package]]", "[[packages]]", "lock-version =", "lock_version =")


@dataclass(frozen=True)
class Locked:
    """One entry of a lock. It has a version or a URL."""

    name: str
    version: str | None = None
    url: str | None = None
    marker: str = ""
    index: NamedIndex | None = None  # None: the default index

    @property
    def line(self) -> str:
        """The entry as a requirement."""
        line = f"{self.name}=={self.version}"
        if self.url:
            line = f"{self.name} @ {self.url} "  # without the space, a marker would read as part of the URL
        if self.marker:
            line += f"; {self.marker}"
        return line


@dataclass
class Lock:
    """A lock that is being read. Its reader adds notes and indexes to `found`."""

    data: dict[str, Any]
    source: SourceFile
    found: Requirements = field(default_factory=Requirements)

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        """The pyproject.toml beside the lock, which has what some locks leave out. It may be missing."""
        file = self.source.path.with_name("pyproject.toml")
        try:
            return tomli.loads(self.source.read(file))
        except (UsageError, ValueError):
            return {}

    def settings(self, tool: str) -> dict[str, Any]:
        """Return the `[tool.NAME]` table of the pyproject.toml."""
        return dict(self.pyproject.get("tool", {}).get(tool, {}))

    def url_of(self, place: str) -> str:
        """Return a URL as it is, and a path as a file URL."""
        if "://" in place:
            return place
        return file_url(self.source.folder / place.removeprefix("file:"))

    def index(self, place: str, name: str | None = None, *, flat: bool = False) -> NamedIndex | None:
        """
        Describe an index, or return None for the public one, for which the user may have set up a mirror.

        A `flat` index is a folder or a page of files, as for `--find-links`.
        """
        if is_public(place):
            return None
        place = locate(os.path.expandvars(place), self.source.folder)
        name = name or _name_for_index(place)
        if flat:
            return NamedIndex(name, find_links=place)
        return NamedIndex(name, url=place)

    def note(self, text: str) -> None:
        """Tell the user something about this lock, once. The text follows the file's name."""
        note = f"{self.source.path.name} {text}"
        if note not in self.found.notes:
            self.found.notes.append(note)

    def note_conflict(self, left_out: Collection[str]) -> None:
        """Say which extras and groups gave way to others."""
        names = ", ".join(sorted(left_out))
        self.note(f"has extras or groups that conflict, so it is read without {names}; choose with --extra or --group")


def read_lock(source: SourceFile, document: Document, list_packages: Callable[[Lock], list[Locked]]) -> Requirements:
    """Return the requirements of a lock. `list_packages` may trust its shape, as any surprise becomes a UsageError."""
    secrets.learn(source.text)
    lock = Lock(document.data, source)
    try:
        return _as_requirements(list_packages(lock), lock)
    except KeyError as error:
        raise _unreadable(source, f"an entry lacks the key {error}") from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError, UsageError) as error:
        raise _unreadable(source, str(error)) from None


def refuse_damaged_lock(source: SourceFile) -> None:
    """Raise the parser's complaint for a text that is plainly meant as a lock, but does not parse."""
    lines = [line.strip() for line in source.text.split("\n")]
    problem = ""
    if any(line.startswith(_TOML_LOCK_LINES) for line in lines):
        problem = source.toml.problem
    elif source.text.lstrip().startswith("{") and '"_meta"' in source.text:
        problem = source.json.problem
    if problem:
        secrets.learn(source.text)
        raise _unreadable(source, problem)


def _unreadable(source: SourceFile, problem: str) -> UsageError:
    return UsageError(f"{source.path} is not a lock file that can be read: {problem}")


def is_public(url: str) -> bool:
    """Return whether this is the public index or its store of files, as locks spell them."""
    *labels, top_level = (urlsplit(url).hostname or "").split(".")
    return top_level == "org" and labels in (["pypi"], ["pypi", "python"], ["files", "pythonhosted"])


def _name_for_index(place: str) -> str:
    """Make up a name for an index from its address."""
    address = without_credentials(place).rpartition("://")[2]
    return re.sub(r"\W+", "-", address).strip("-")


def vcs_url(system: str, url: str, revision: str | None, subfolder: str | None = None) -> str:
    """Spell a revision of a repository as a requirement does."""
    url = url.removeprefix(f"{system}+")
    if "://" not in url:  # git@host:path
        url = "ssh://" + url.replace(":", "/", 1)
    if revision:
        url += f"@{revision}"
    return in_subfolder(f"{system}+{url}", subfolder)


def in_subfolder(url: str, subfolder: str | None) -> str:
    """Add to a URL where the project is inside it."""
    if not subfolder:
        return url
    return f"{url}#subdirectory={subfolder}"


def _as_requirements(packages: Sequence[Locked], lock: Lock) -> Requirements:
    """Turn a lock's entries into requirements. The project in the lock's own folder is left out."""
    project_url = lock.url_of(".")
    packages = [package for package in packages if package.url != project_url]
    selected = _select_extras(packages, lock)
    packages = [replace(package, marker=with_selected(package.marker, selected)) for package in packages]

    lines = []
    for package in packages:
        if line := installable(parse_requirement(package.line), lock.source.folder, lock.found):
            lines.append(line)
    lock.found.requirements = list(dict.fromkeys(lines))
    lock.found.ties = _ties(packages)
    return lock.found


def _ties(packages: Sequence[Locked]) -> dict[str, NamedIndex]:
    """Return the index of each package that has one of its own."""
    ties: dict[str, NamedIndex] = {}
    for name in {package.name for package in packages if package.index}:
        # A lock may take torch from one index on Linux and from another on macOS.
        entries = [package for package in packages if package.name == name]
        for_this_machine = [package for package in entries if holds(package.marker, {})]
        entry = (for_this_machine or entries)[0]
        if entry.index:
            ties[canonicalize_name(name)] = entry.index
    return dict(sorted(ties.items()))


def _select_extras(packages: Sequence[Locked], lock: Lock) -> set[str]:
    """Switch on each extra and group that the markers name, unless it conflicts with one that is on."""
    optional = [package for package in packages if selectors(package.marker)]
    names: set[str] = set()
    for package in optional:
        names.update(selectors(package.marker))

    selected = set(lock.source.chosen)
    before = _installed_with(selected, optional)
    for name in sorted(names):
        after = _installed_with({*selected, name}, optional)
        removes_nothing = before <= after
        one_version_each = len({package.name for package in after}) == len(after)
        if removes_nothing and one_version_each:
            selected.add(name)
            before = after
    if left_out := names - selected:
        lock.note_conflict(left_out)
    return selected


def _installed_with(selected: Collection[str], packages: Sequence[Locked]) -> set[Locked]:
    """Return the packages that this machine gets with these extras and groups, without their markers."""
    installed = set()
    for package in packages:
        if holds(with_selected(package.marker, selected), {}):
            installed.add(replace(package, marker=""))
    return installed
