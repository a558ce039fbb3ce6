"""Reads Pipfile.lock."""

from __future__ import annotations

from typing import Any

from packaging.markers import default_environment
from packaging.utils import canonicalize_name

from matrix_bisect.model.recipe import NamedIndex

from .listing import Requirements
from .locked import VERSION_CONTROL_SYSTEMS, Lock, Locked, in_subfolder, read_lock, vcs_url
from .markers import all_of
from .source import SourceFile


def read_pipfile_lock(source: SourceFile) -> Requirements | None:
    """Read the packages of all its categories, or return None for another format."""
    if "_meta" not in source.json.data:
        return None
    return read_lock(source, source.json, _list_packages)


def _list_packages(lock: Lock) -> list[Locked]:
    packages: dict[str, Locked] = {}
    for category in _categories_by_rank(lock):
        for name, entry in lock.data[category].items():
            package = _read_entry(name, entry, lock)
            if not package.version and not package.url:
                lock.note(f"gives no version for {name}, so it is left out")
                continue
            earlier = packages.get(canonicalize_name(name))
            # A later category cannot change a version, but it can need the package on every platform.
            if not earlier or (earlier.version == package.version and not package.marker):
                packages[canonicalize_name(name)] = package
    return list(packages.values())


def _categories_by_rank(lock: Lock) -> list[str]:
    """Return first the categories that the user chose, and then the default one, which wins in pipenv too."""
    categories = [name for name in lock.data if name != "_meta"]
    return sorted(categories, key=lambda name: (name not in lock.source.chosen, name != "default"))


def _read_entry(name: str, entry: dict[str, Any], lock: Lock) -> Locked:
    marker = _marker_of(entry)
    subfolder = entry.get("subdirectory")
    for system in VERSION_CONTROL_SYSTEMS:
        if system in entry:
            url = vcs_url(system, entry[system], entry.get("ref"), subfolder)
            return Locked(name, url=url, marker=marker)
    if place := entry.get("path") or entry.get("file"):
        return Locked(name, url=in_subfolder(lock.url_of(place), subfolder), marker=marker)
    version = entry.get("version", "").lstrip("=")
    return Locked(name, version, marker=marker, index=_index_of(entry, lock))


def _marker_of(entry: dict[str, Any]) -> str:
    """Join an entry's `markers` with its keys such as `"sys_platform": "== 'win32'"`."""
    conditions = [f"{variable} {entry[variable]}" for variable in default_environment() if variable in entry]
    return all_of([entry.get("markers", ""), *conditions])


def _index_of(entry: dict[str, Any], lock: Lock) -> NamedIndex | None:
    indexes = lock.data["_meta"].get("sources", [])
    if not indexes:
        return None
    named = [index for index in indexes if index.get("name") == entry.get("index")]
    index = (named or indexes)[0]  # a package that names no index comes from the first
    if not index:
        return None
    return lock.index(index["url"], index.get("name"))
