"""Reads Pipfile.lock."""

from __future__ import annotations

from typing import Any

from packaging.markers import default_environment
from packaging.utils import canonicalize_name

from .locked import Lock, Locked, in_subfolder, vcs_url
from .markers import all_of


def read_pipfile_lock(lock: Lock) -> list[Locked]:
    """List the packages of all its categories. Where two differ, the default category wins, as in pipenv."""
    categories = [name for name in lock.data if name != "_meta"]
    categories.sort(key=lambda name: (name not in lock.chosen, name != "default"))
    packages: dict[str, Locked] = {}
    for category in categories:
        for name, entry in lock.data[category].items():
            package = _read_entry(name, entry, lock)
            earlier = packages.get(canonicalize_name(name))
            if not package.version and not package.url:
                lock.found.notes.append(f"{lock.file.name} gives no version for {name}, so it is left out")
            elif not earlier or (earlier.version == package.version and not package.marker):
                packages[canonicalize_name(name)] = package
    return list(packages.values())


def _read_entry(name: str, entry: dict[str, Any], lock: Lock) -> Locked:
    conditions = [f"{variable} {entry[variable]}" for variable in default_environment() if variable in entry]
    marker, subfolder = all_of([entry.get("markers", ""), *conditions]), entry.get("subdirectory")
    for system in ("git", "hg", "svn", "bzr"):
        if system in entry:
            return Locked(name, url=vcs_url(system, entry[system], entry.get("ref"), subfolder), marker=marker)
    if place := entry.get("path") or entry.get("file"):
        return Locked(name, url=in_subfolder(lock.url_of(place), subfolder), marker=marker)
    sources = lock.data["_meta"].get("sources", [])
    named = [source for source in sources if source.get("name") == entry.get("index")]
    source = next(iter(named or sources), None)  # a package that names no index comes from the first
    index = lock.index(source["url"], source.get("name")) if source else None
    return Locked(name, entry.get("version", "").lstrip("="), marker=marker, index=index)
