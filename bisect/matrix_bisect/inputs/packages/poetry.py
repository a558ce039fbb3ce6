"""Reads poetry.lock, as Poetry 1 and 2 write it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from .locked import Lock, Locked, in_subfolder, vcs_url
from .markers import all_of, any_of, markers_from_edges, selectors, with_selected

_PYTHONS = [f"3.{minor}" for minor in range(6, 20)]


def read_poetry_lock(lock: Lock) -> list[Locked]:
    """List the packages of all its groups."""
    entries = lock.data.get("package", [])
    packages = [_read_entry(entry, lock) for entry in entries]
    if any(key in entry for entry in entries for key in ("groups", "markers", "marker")):
        return packages
    markers = _inherited_markers(entries, lock)
    return [replace(package, marker=marker) for package, marker in zip(packages, markers, strict=True)]


def _read_entry(entry: dict[str, Any], lock: Lock) -> Locked:
    name, source = entry["name"], entry.get("source", {})
    marker = entry.get("markers") or entry.get("marker") or ""
    if isinstance(marker, dict):  # a group that the table lacks always needs the package
        marker = any_of(marker.get(group, "") for group in entry.get("groups", marker))
    kind = source.get("type")
    if kind == "git":
        revision = source.get("resolved_reference") or source["reference"]
        return Locked(name, url=vcs_url("git", source["url"], revision, source.get("subdirectory")), marker=marker)
    if kind in ("directory", "file", "url"):
        return Locked(name, url=in_subfolder(lock.url_of(source["url"]), source.get("subdirectory")), marker=marker)
    index = lock.index(source["url"], source.get("reference")) if source.get("url") else None
    return Locked(name, entry["version"], marker=marker, index=index)


def _inherited_markers(entries: list[dict[str, Any]], lock: Lock) -> list[str]:
    """Poetry 1 puts markers on dependencies, and those of the project itself are only in its pyproject.toml."""
    by_name: dict[str, list[int]] = {}
    for at, entry in enumerate(entries):
        by_name.setdefault(canonicalize_name(entry["name"]), []).append(at)

    def needs(table: dict[str, Any]) -> Iterator[tuple[int, str]]:
        for name, value in table.items():
            namesakes = by_name.get(canonicalize_name(name), [])
            for wanted in _alternatives(value):
                fitting = [at for at in namesakes if _allows(wanted.get("version", "*"), entries[at]["version"])]
                yield from ((at, _marker_of(wanted)) for at in fitting or namesakes)

    edges = {at: list(needs(entry.get("dependencies", {}))) for at, entry in enumerate(entries)}
    roots = [root for table in _declared(lock) for root in needs(table)]
    needed = {at for at, _ in roots} | {at for some in edges.values() for at, _ in some}
    roots += [(at, "") for at in edges if at not in needed]
    found = markers_from_edges(roots, edges)
    markers = [found.get(at, "") for at in edges]

    for namesakes in by_name.values():
        _separate_by_python([at for at in namesakes if not markers[at]], entries, markers)
    return markers


def _separate_by_python(rivals: list[int], entries: list[dict[str, Any]], markers: list[str]) -> None:
    """Where nothing else tells versions of one package apart, each Python gets the newest that supports it."""
    if len(rivals) < 2:
        return
    left = _PYTHONS
    for at in sorted(rivals, key=lambda at: Version(entries[at]["version"]), reverse=True):
        own = _pythons_in(entries[at].get("python-versions", "*"))
        markers[at] = _python_marker([python for python in left if python in own])
        left = [python for python in left if python not in own]


def _declared(lock: Lock) -> list[dict[str, Any]]:
    poetry = lock.settings("poetry")
    groups = [group.get("dependencies", {}) for group in poetry.get("group", {}).values()]
    return [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {}), *groups]


def _alternatives(value: Any) -> list[dict[str, Any]]:
    values = value if isinstance(value, list) else [value]
    return [one if isinstance(one, dict) else {"version": one} for one in values]


def _marker_of(wanted: dict[str, Any]) -> str:
    marker = wanted.get("markers", "")
    parts = [with_selected(marker, selectors(marker))]  # the lock lists only the extras that are used
    if "platform" in wanted:
        parts.append(f'sys_platform == "{wanted["platform"]}"')
    if "python" in wanted:
        parts.append(_python_marker(_pythons_in(wanted["python"])))
    return all_of(parts)


def _pythons_in(constraint: str) -> list[str]:
    # Of each Python, people have a late patch release.
    return [python for python in _PYTHONS if _allows(constraint, f"{python}.99") or constraint == python]


def _python_marker(pythons: list[str]) -> str:
    return " or ".join(f'python_version == "{python}"' for python in pythons) or 'python_version == "0"'


def _allows(constraint: str, version: str) -> bool:
    """Return whether a version meets a constraint in Poetry's spelling, such as `^1.2 || 2.0`."""
    from poetry.core.constraints.version import Version as PoetryVersion  # slow to import, and only old locks need it
    from poetry.core.constraints.version import parse_constraint

    return parse_constraint(constraint).allows(PoetryVersion.parse(version))
