"""Reads pdm.lock."""

from __future__ import annotations

import re
from dataclasses import replace
from fnmatch import fnmatch
from typing import Any

from packaging.utils import canonicalize_name

from matrix_bisect.model.recipe import NamedIndex

from .locked import Lock, Locked, in_subfolder, vcs_url
from .markers import markers_from_edges, selectors, with_selected

_PROJECT_ROOT = re.compile(r"(file:///)?(\$\{PROJECT_ROOT\}|\{root:uri\})")


def read_pdm_lock(lock: Lock) -> list[Locked]:
    """List the packages of all its groups."""
    entries = lock.data.get("package", [])
    packages = [_read_entry(entry, lock) for entry in entries]
    _add_sources(lock)
    if "inherit_metadata" in lock.data["metadata"].get("strategy", []) or any(p.marker for p in packages):
        return packages
    markers = _inherited_markers(entries, lock)
    return [replace(package, marker=markers.get(canonicalize_name(package.name), "")) for package in packages]


def _read_entry(entry: dict[str, Any], lock: Lock) -> Locked:
    name, marker, subfolder = entry["name"], entry.get("marker", ""), entry.get("subdirectory")
    for system in ("git", "hg", "svn", "bzr"):
        if system in entry:
            url = vcs_url(system, entry[system], entry.get("revision") or entry.get("ref"), subfolder)
            return Locked(name, url=url, marker=marker)
    if place := entry.get("path") or entry.get("url"):
        return Locked(name, url=in_subfolder(lock.url_of(_PROJECT_ROOT.sub(".", place)), subfolder), marker=marker)
    for source in _sources(lock):
        if any(fnmatch(canonicalize_name(name), pattern) for pattern in source.get("include_packages", [])):
            return Locked(name, entry["version"], marker=marker, index=_index(source, lock))
    return Locked(name, entry["version"], marker=marker)


def _sources(lock: Lock) -> list[dict[str, Any]]:
    """The lock does not record indexes. The project does, unless their URLs are in the user's own settings."""
    return [source for source in lock.settings("pdm").get("source", []) if "url" in source]


def _index(source: dict[str, Any], lock: Lock) -> NamedIndex | None:
    return lock.index(
        _PROJECT_ROOT.sub(".", source["url"]), source.get("name"), flat=source.get("type") == "find_links"
    )


def _add_sources(lock: Lock) -> None:
    """PDM looks for a package in every source, and the one named pypi replaces the default."""
    for source in _sources(lock):
        index, indexes = _index(source, lock), lock.found.indexes
        if index and index.find_links:
            lock.found.indexes = replace(indexes, find_links=(*indexes.find_links, index.find_links))
        elif index and index.name == "pypi":
            lock.found.indexes = replace(indexes, index_url=index.url)
        elif index and index.url:
            lock.found.indexes = replace(indexes, extra_index_urls=(*indexes.extra_index_urls, index.url))


def _inherited_markers(entries: list[dict[str, Any]], lock: Lock) -> dict[str, str]:
    """Older locks put markers on dependencies, and those of the project itself are only in its pyproject.toml."""
    edges: dict[str, list[tuple[str, str]]] = {}
    for entry in entries:
        edges.setdefault(canonicalize_name(entry["name"]), []).extend(_needs(entry.get("dependencies", [])))
    project = lock.pyproject.get("project", {})
    declared = [
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        *lock.settings("pdm").get("dev-dependencies", {}).values(),
        *lock.pyproject.get("dependency-groups", {}).values(),
    ]
    roots = [root for lines in declared for root in _needs(lines)]
    needed = {name for name, _ in roots} | {name for owner, some in edges.items() for name, _ in some if name != owner}
    return markers_from_edges([*roots, *((name, "") for name in edges if name not in needed)], edges)


def _needs(lines: list[Any]) -> list[tuple[str, str]]:
    """Return the name and the marker of each requirement. Old locks have versions that packaging refuses."""
    needs: list[tuple[str, str]] = []
    for line in lines:
        if isinstance(line, str) and (name := re.match(r"\w[\w.-]*", line)):
            marker = line.partition(";")[2].strip()
            needs.append((canonicalize_name(name[0]), with_selected(marker, selectors(marker))))
    return needs
