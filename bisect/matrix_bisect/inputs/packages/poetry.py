"""Reads poetry.lock, as Poetry 1 and 2 write it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.config.table import as_list

from .listing import Requirements
from .locked import Lock, Locked, in_subfolder, read_lock, vcs_url
from .markers import Dependency, all_of, any_of, markers_from_edges, with_all_selected
from .source import SourceFile

_Entry = dict[str, Any]  # a `[[package]]` table
_PYTHONS = [f"3.{minor}" for minor in range(6, 20)]
_NO_PYTHON = 'python_version == "0"'


def read_poetry_lock(source: SourceFile) -> Requirements | None:
    """Read the packages of all its groups, or return None for another format."""
    if not source.toml.has_array("package") and "lock-version" not in source.toml.table("metadata"):
        return None
    return read_lock(source, source.toml, _list_packages)


def _list_packages(lock: Lock) -> list[Locked]:
    entries = lock.data.get("package", [])
    packages = [_read_entry(entry, lock) for entry in entries]
    if any(_knows_its_marker(entry) for entry in entries):
        return packages
    markers = _DependencyGraph(entries).markers(_declared_tables(lock))
    return [replace(package, marker=marker) for package, marker in zip(packages, markers, strict=True)]


def _knows_its_marker(entry: _Entry) -> bool:
    return "groups" in entry or "markers" in entry or "marker" in entry


def _read_entry(entry: _Entry, lock: Lock) -> Locked:
    name = entry["name"]
    marker = _own_marker(entry)
    source = entry.get("source", {})
    subfolder = source.get("subdirectory")
    if source.get("type") == "git":
        revision = source.get("resolved_reference") or source["reference"]
        return Locked(name, url=vcs_url("git", source["url"], revision, subfolder), marker=marker)
    if source.get("type") in ("directory", "file", "url"):
        return Locked(name, url=in_subfolder(lock.url_of(source["url"]), subfolder), marker=marker)
    index = None
    if source.get("url"):
        index = lock.index(source["url"], source.get("reference"))
    return Locked(name, entry["version"], marker=marker, index=index)


def _own_marker(entry: _Entry) -> str:
    """Return the marker in an entry, which is one string, or a table with one for each group."""
    marker: str | dict[str, str] = entry.get("markers") or entry.get("marker") or ""
    if not isinstance(marker, dict):
        return marker
    # A group that the table lacks always needs the package.
    return any_of(marker.get(group, "") for group in entry.get("groups", marker))


def _declared_tables(lock: Lock) -> list[dict[str, Any]]:
    """Return each table of dependencies in the project's pyproject.toml."""
    poetry = lock.settings("poetry")
    tables = [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {})]
    for group in poetry.get("group", {}).values():
        tables.append(group.get("dependencies", {}))
    return tables


class _DependencyGraph:
    """
    Works out the markers of a lock of Poetry 1, which puts them on dependencies and not on packages.

    A lock may hold several versions of one package, so an entry is known by its position.
    """

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = entries
        self._positions: dict[str, list[int]] = {}  # by name
        for position, entry in enumerate(entries):
            self._positions.setdefault(canonicalize_name(entry["name"]), []).append(position)

    def markers(self, declared: list[dict[str, Any]]) -> list[str]:
        """Return the marker of each entry. The project's own dependencies are not in the lock, but `declared`."""
        edges = {}
        for position, entry in enumerate(self._entries):
            edges[position] = self._dependencies(entry.get("dependencies", {}))
        roots = []
        for table in declared:
            roots += self._dependencies(table)

        # What nothing else needs must be needed by the project, whose pyproject.toml may be missing.
        needed = {root.package for root in roots}
        for dependencies in edges.values():
            needed.update(dependency.package for dependency in dependencies)
        roots += [Dependency(position) for position in edges if position not in needed]

        found = markers_from_edges(roots, edges)
        for namesakes in self._positions.values():
            unmarked = [position for position in namesakes if not found.get(position)]
            if len(unmarked) > 1:
                found.update(self._separate_by_python(unmarked))
        return [found.get(position, "") for position in edges]

    def _dependencies(self, table: dict[str, Any]) -> list[Dependency[int]]:
        """Return the entries that a table of dependencies asks for."""
        dependencies = []
        for name, value in table.items():
            for wanted in _alternatives(value):
                for position in self._fitting(name, wanted.get("version", "*")):
                    dependencies.append(Dependency(position, _marker_of_dependency(wanted)))
        return dependencies

    def _fitting(self, name: str, constraint: str) -> list[int]:
        """Return the versions of a package that meet a constraint, or all its versions if none does."""
        namesakes = self._positions.get(canonicalize_name(name), [])
        fitting = [position for position in namesakes if _allows(constraint, self._entries[position]["version"])]
        return fitting or namesakes

    def _separate_by_python(self, namesakes: list[int]) -> dict[int, str]:
        """Give each Python the newest version that supports it, where nothing else tells the versions apart."""
        newest_first = sorted(namesakes, key=lambda position: Version(self._entries[position]["version"]), reverse=True)
        markers = {}
        unserved = _PYTHONS
        for position in newest_first:
            supported = _pythons_in(self._entries[position].get("python-versions", "*"))
            markers[position] = _python_marker([python for python in unserved if python in supported])
            unserved = [python for python in unserved if python not in supported]
        return markers


def _alternatives(value: Any) -> list[dict[str, Any]]:
    """Return a dependency as a list of tables. It is written as a constraint, a table, or a list of those."""
    alternatives = []
    for item in as_list(value):
        if not isinstance(item, dict):
            item = {"version": item}
        alternatives.append(item)
    return alternatives


def _marker_of_dependency(wanted: dict[str, Any]) -> str:
    parts = [with_all_selected(wanted.get("markers", ""))]  # the lock lists only the extras that are used
    if "platform" in wanted:
        parts.append(f'sys_platform == "{wanted["platform"]}"')
    if "python" in wanted:
        parts.append(_python_marker(_pythons_in(wanted["python"])))
    return all_of(parts)


def _pythons_in(constraint: str) -> list[str]:
    # Of each Python, people have a late patch release.
    return [python for python in _PYTHONS if _allows(constraint, f"{python}.99") or constraint == python]


def _python_marker(pythons: list[str]) -> str:
    if not pythons:
        return _NO_PYTHON
    return " or ".join(f'python_version == "{python}"' for python in pythons)


def _allows(constraint: str, version: str) -> bool:
    """Return whether a version meets a constraint in Poetry's spelling, such as `^1.2 || 2.0`."""
    from poetry.core.constraints.version import Version as PoetryVersion  # slow to import, and only old locks need it
    from poetry.core.constraints.version import parse_constraint

    return parse_constraint(constraint).allows(PoetryVersion.parse(version))
