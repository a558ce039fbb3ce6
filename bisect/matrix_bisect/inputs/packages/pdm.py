"""Reads pdm.lock."""

from __future__ import annotations

import re
from dataclasses import replace
from fnmatch import fnmatch
from typing import Any

from packaging.utils import canonicalize_name

from matrix_bisect.model.recipe import NamedIndex

from .listing import Requirements
from .locked import VERSION_CONTROL_SYSTEMS, Lock, Locked, in_subfolder, read_lock, vcs_url
from .markers import Dependency, markers_from_edges, with_all_selected
from .source import SourceFile

_PROJECT_ROOT = re.compile(r"(file:///)?(\$\{PROJECT_ROOT\}|\{root:uri\})")
_LEADING_NAME = re.compile(r"\w[\w.-]*")


def read_pdm_lock(source: SourceFile) -> Requirements | None:
    """Read the packages of all its groups, or return None for another format."""
    if "lock_version" not in source.toml.table("metadata"):
        return None
    return read_lock(source, source.toml, _list_packages)


def _list_packages(lock: Lock) -> list[Locked]:
    entries = lock.data.get("package", [])
    packages = [_read_entry(entry, lock) for entry in entries]
    _add_indexes(lock)
    strategy = lock.data["metadata"].get("strategy", [])
    if "inherit_metadata" in strategy or any(package.marker for package in packages):
        return packages
    markers = _inherited_markers(entries, lock)
    return [replace(package, marker=markers.get(canonicalize_name(package.name), "")) for package in packages]


def _read_entry(entry: dict[str, Any], lock: Lock) -> Locked:
    name = entry["name"]
    marker = entry.get("marker", "")
    subfolder = entry.get("subdirectory")
    for system in VERSION_CONTROL_SYSTEMS:
        if system in entry:
            revision = entry.get("revision") or entry.get("ref")
            return Locked(name, url=vcs_url(system, entry[system], revision, subfolder), marker=marker)
    if place := entry.get("path") or entry.get("url"):
        url = lock.url_of(_relative_to_project(place))
        return Locked(name, url=in_subfolder(url, subfolder), marker=marker)
    return Locked(name, entry["version"], marker=marker, index=_reserved_index(name, lock))


def _relative_to_project(place: str) -> str:
    return _PROJECT_ROOT.sub(".", place)


def _declared_indexes(lock: Lock) -> list[dict[str, Any]]:
    """Return the project's `source` tables, as the lock has no indexes. One without a URL is in the user's settings."""
    return [table for table in lock.settings("pdm").get("source", []) if "url" in table]


def _read_index(table: dict[str, Any], lock: Lock) -> NamedIndex | None:
    place = _relative_to_project(table["url"])
    return lock.index(place, table.get("name"), flat=table.get("type") == "find_links")


def _reserved_index(name: str, lock: Lock) -> NamedIndex | None:
    """Return the index whose `include_packages` covers a package."""
    for table in _declared_indexes(lock):
        patterns = table.get("include_packages", [])
        if any(fnmatch(canonicalize_name(name), pattern) for pattern in patterns):
            return _read_index(table, lock)
    return None


def _add_indexes(lock: Lock) -> None:
    """Add every declared index, as PDM looks for a package in all. The one named pypi replaces the default."""
    indexes = lock.found.indexes
    for table in _declared_indexes(lock):
        index = _read_index(table, lock)
        if index is None:
            continue
        if index.find_links:
            indexes = replace(indexes, find_links=(*indexes.find_links, index.find_links))
        elif index.name == "pypi":
            indexes = replace(indexes, index_url=index.url)
        elif index.url:
            indexes = replace(indexes, extra_index_urls=(*indexes.extra_index_urls, index.url))
    lock.found.indexes = indexes


def _inherited_markers(entries: list[dict[str, Any]], lock: Lock) -> dict[str, str]:
    """Work out each package's marker, for older locks, which put markers on dependencies."""
    edges: dict[str, list[Dependency[str]]] = {}
    for entry in entries:
        name = canonicalize_name(entry["name"])
        edges.setdefault(name, []).extend(_dependencies(entry.get("dependencies", [])))
    roots = _declared_dependencies(lock)

    # What nothing else needs must be needed by the project, whose pyproject.toml may be missing.
    needed = {root.package for root in roots}
    for owner, dependencies in edges.items():
        # The entry for a package's extra depends on the package itself.
        needed.update(dependency.package for dependency in dependencies if dependency.package != owner)
    roots += [Dependency(package) for package in edges if package not in needed]
    return markers_from_edges(roots, edges)


def _declared_dependencies(lock: Lock) -> list[Dependency[str]]:
    """Return the dependencies of the project itself, whose markers are only in its pyproject.toml."""
    project = lock.pyproject.get("project", {})
    groups = [
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        *lock.settings("pdm").get("dev-dependencies", {}).values(),
        *lock.pyproject.get("dependency-groups", {}).values(),
    ]
    dependencies = []
    for lines in groups:
        dependencies += _dependencies(lines)
    return dependencies


def _dependencies(lines: list[Any]) -> list[Dependency[str]]:
    """Read the name and the marker of each requirement. Old locks have versions that packaging refuses."""
    dependencies: list[Dependency[str]] = []
    for line in lines:
        if not isinstance(line, str):  # a table that includes another group
            continue
        if name := _LEADING_NAME.match(line):
            marker = line.partition(";")[2].strip()
            dependencies.append(Dependency(canonicalize_name(name[0]), with_all_selected(marker)))
    return dependencies
