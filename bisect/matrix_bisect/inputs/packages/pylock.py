"""Reads pylock.toml, the standard lock (PEP 751)."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote, urlsplit

from matrix_bisect.model.recipe import NamedIndex

from .locked import Lock, Locked, in_subfolder, is_public, vcs_url


def read_pylock(lock: Lock) -> list[Locked]:
    """List its packages. `packaging.pylock` would refuse the locks that uv writes for an index with no hashes."""
    return [read_entry(entry, lock) for entry in lock.data.get("packages", [])]


def read_entry(entry: dict[str, Any], lock: Lock) -> Locked:
    """Read one `[[packages]]` table."""
    name, marker = entry["name"], entry.get("marker", "")
    if vcs := entry.get("vcs"):
        url = vcs_url(
            vcs["type"], vcs.get("url") or lock.url_of(vcs["path"]), vcs["commit-id"], vcs.get("subdirectory")
        )
        return Locked(name, url=url, marker=marker)
    if direct := entry.get("directory") or entry.get("archive"):
        url = in_subfolder(lock.url_of(direct.get("url") or direct["path"]), direct.get("subdirectory"))
        return Locked(name, url=url, marker=marker)
    return Locked(name, entry["version"], marker=marker, index=_index_of(entry, lock))


def _index_of(entry: dict[str, Any], lock: Lock) -> NamedIndex | None:
    if "index" in entry:
        return named_index(entry["index"], lock)
    files = [*entry.get("wheels", []), entry.get("sdist", {})]
    place = next((file.get("path") or file.get("url") for file in files if file), "")
    if place.startswith("file:"):
        place = unquote(urlsplit(place).path)
    if not place or is_public(place):
        return None
    if "://" not in place:
        folder = os.path.dirname(os.path.abspath(lock.folder / place))
        return lock.index(folder, flat=True) if os.path.isdir(folder) else None
    # pip writes only the file's URL. The index is then known if the project declares one on that host.
    for declared in lock.settings("uv").get("index", []):
        if urlsplit(declared["url"]).netloc == urlsplit(place).netloc:
            return named_index(declared["url"], lock)
    note = (
        f"{lock.file.name} takes files from {urlsplit(place).hostname} and names no index; "
        "if yours lacks them, add theirs with --extra-index-url"
    )
    if note not in lock.found.notes:
        lock.found.notes.append(note)
    return None


def named_index(place: str, lock: Lock, *, flat: bool = False) -> NamedIndex | None:
    """Describe an index under the name that the project gives it, by which uv finds its credentials."""
    settings = lock.settings("uv")

    def is_same(other: str) -> bool:
        return lock.url_of(other).rstrip("/") == lock.url_of(place).rstrip("/")

    for declared in settings.get("index", []):
        if is_same(declared["url"]):
            return lock.index(place, declared.get("name"), flat=declared.get("format") == "flat")
    is_page_of_links = place.endswith(".html") or any(map(is_same, settings.get("find-links", [])))
    return lock.index(place, flat=flat or is_page_of_links)
