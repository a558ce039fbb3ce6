"""Reads pylock.toml, the standard lock (PEP 751)."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote, urlsplit

from matrix_bisect.model.recipe import NamedIndex

from .listing import Requirements
from .locked import Lock, Locked, in_subfolder, is_public, read_lock, vcs_url
from .source import SourceFile


def read_pylock(source: SourceFile) -> Requirements | None:
    """Read its packages, or return None for another format."""
    if "lock-version" not in source.toml.data and not source.toml.has_array("packages"):
        return None
    return read_lock(source, source.toml, _list_packages)


def _list_packages(lock: Lock) -> list[Locked]:
    # `packaging.pylock` would refuse the locks that uv writes for an index with no hashes.
    return [read_entry(entry, lock) for entry in lock.data.get("packages", [])]


def read_entry(entry: dict[str, Any], lock: Lock) -> Locked:
    """Read one `[[packages]]` table."""
    name = entry["name"]
    marker = entry.get("marker", "")
    if vcs := entry.get("vcs"):
        repository = vcs.get("url") or lock.url_of(vcs["path"])
        url = vcs_url(vcs["type"], repository, vcs["commit-id"], vcs.get("subdirectory"))
        return Locked(name, url=url, marker=marker)
    if direct := entry.get("directory") or entry.get("archive"):
        place = direct.get("url") or direct["path"]
        url = in_subfolder(lock.url_of(place), direct.get("subdirectory"))
        return Locked(name, url=url, marker=marker)
    return Locked(name, entry["version"], marker=marker, index=_index_of(entry, lock))


def _index_of(entry: dict[str, Any], lock: Lock) -> NamedIndex | None:
    """Return the index that an entry names, or else the one that its files point to."""
    if "index" in entry:
        return named_index(entry["index"], lock)
    place = _place_of_first_file(entry)
    if not place or is_public(place):
        return None
    if "://" in place:
        return _index_on_host_of(place, lock)
    folder = os.path.dirname(os.path.abspath(lock.source.folder / place))
    if not os.path.isdir(folder):
        return None
    return lock.index(folder, flat=True)


def _place_of_first_file(entry: dict[str, Any]) -> str:
    """Return the path or the remote URL of an entry's first wheel or source distribution."""
    for file in [*entry.get("wheels", []), entry.get("sdist")]:
        if not file:
            continue
        place: str = file.get("path") or file.get("url")
        if place.startswith("file:"):
            return unquote(urlsplit(place).path)
        return place
    return ""


def _index_on_host_of(file_url: str, lock: Lock) -> NamedIndex | None:
    """Return the index that the project declares on a file's host. pip writes only the file's URL in its locks."""
    address = urlsplit(file_url)
    for declared in lock.settings("uv").get("index", []):
        if urlsplit(declared["url"]).netloc == address.netloc:
            return named_index(declared["url"], lock)
    lock.note(
        f"takes files from {address.hostname} and names no index; "
        "if yours lacks them, add theirs with --extra-index-url"
    )
    return None


def named_index(place: str, lock: Lock, *, flat: bool = False) -> NamedIndex | None:
    """Describe an index under the name that the project gives it, by which uv finds its credentials."""
    settings = lock.settings("uv")

    def is_same(other: str) -> bool:
        return lock.url_of(other).rstrip("/") == lock.url_of(place).rstrip("/")

    for declared in settings.get("index", []):
        if is_same(declared["url"]):
            return lock.index(place, declared.get("name"), flat=declared.get("format") == "flat")
    is_page_of_links = place.endswith(".html") or any(is_same(other) for other in settings.get("find-links", []))
    return lock.index(place, flat=flat or is_page_of_links)
