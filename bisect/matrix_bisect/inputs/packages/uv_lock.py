"""Reads uv.lock by asking uv to export it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tomli
import tomli_w
from uv import find_uv_bin

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import shorten

from .locked import Lock, Locked
from .pylock import named_index, read_entry

_LOCAL_SOURCES = ("editable", "directory", "path", "virtual")


class _Choice(NamedTuple):
    """One side of a conflict."""

    kind: str  # extra, group or package
    name: str


def read_uv_lock(lock: Lock) -> list[Locked]:
    """List the packages of every member of the workspace, with all the extras and groups that fit together."""
    sources: dict[str, list[dict[str, Any]]] = {}
    for package in lock.data.get("package", []):
        sources.setdefault(package["name"], []).append(package)
    return [_with_source(entry, sources[entry["name"]], lock) for entry in _export(lock)]


def _members(lock: Lock) -> list[dict[str, Any]]:
    named = lock.data.get("manifest", {}).get("members", [])
    return [package for package in lock.data.get("package", []) if package["name"] in named or _is_root(package)]


def _is_root(package: dict[str, Any]) -> bool:
    source = package.get("source", {})
    return "." in (source.get("editable"), source.get("virtual"))


def _export(lock: Lock) -> list[dict[str, Any]]:
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-config", "--no-cache", "--format=pylock.toml"]
    command += _selection(lock)
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.lock").write_text(tomli_w.dumps(_without_files(lock.data)), encoding="utf-8")
        Path(folder, "pyproject.toml").write_text(tomli_w.dumps(_stand_in_project(lock)), encoding="utf-8")
        ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8", check=False)
    if ended.returncode:
        raise UsageError(f"uv says: {shorten(ended.stderr, 400)}")
    return list(tomli.loads(ended.stdout).get("packages", []))


def _without_files(data: dict[str, Any]) -> dict[str, Any]:
    """uv would fetch each file that has no hash, to compute one. We need no files from an index."""
    packages = []
    for package in data.get("package", []):
        dropped = ("wheels", "sdist") if "registry" in package.get("source", {}) else ()
        packages.append({key: value for key, value in package.items() if key not in dropped})
    return {**data, "package": packages}


def _stand_in_project(lock: Lock) -> dict[str, Any]:
    """uv wants a project beside the lock. The real one may be missing, or be of another commit than the lock."""
    members = _members(lock)
    groups = [*lock.data.get("manifest", {}).get("dependency-groups", {})]
    groups += [group for member in members for group in member.get("dev-dependencies", {})]
    groups += [item["group"] for items in lock.data.get("conflicts", []) for item in items if "group" in item]
    project: dict[str, Any] = {
        "dependency-groups": {group: [] for group in groups},
        "tool": {"uv": {"workspace": {"members": []}}},
    }
    if root := next(filter(_is_root, members), None):
        project["project"] = {"name": root["name"], "version": "0"}
    return project


def _selection(lock: Lock) -> list[str]:
    """Return the options that select everything, except the losing sides of the lock's conflicts."""
    conflicts = [[_choice(item) for item in items] for items in lock.data.get("conflicts", [])]
    choices = list(dict.fromkeys(choice for conflict in conflicts for choice in conflict))
    # What the user chose comes first, and then the group that uv installs by default.
    choices.sort(key=lambda choice: (choice.name not in lock.chosen, choice != _Choice("group", "dev")))
    kept: list[_Choice] = []
    for choice in choices:
        rivals = [other for other in kept if any(choice in both and other in both for both in conflicts)]
        if not rivals:
            kept.append(choice)
        elif choice.name in lock.chosen:
            raise UsageError(f"it declares that {rivals[0].name} and {choice.name} conflict; choose one of them")
    lost = [choice for choice in choices if choice not in kept]
    if lost:
        lock.note_conflict({choice.name for choice in lost})

    options = ["--all-extras", "--all-groups"]
    options += [f"--no-{choice.kind}={choice.name}" for choice in lost if choice.kind != "package"]
    if all(choice.kind != "package" for choice in lost):
        return [*options, "--all-packages"]
    members = [member["name"] for member in _members(lock)]
    return [*options, *(f"--package={name}" for name in members if _Choice("package", name) not in lost)]


def _choice(item: dict[str, str]) -> _Choice:
    kind = next(kind for kind in ("extra", "group", "package") if kind in item)
    return _Choice(kind, item[kind])


def _with_source(entry: dict[str, Any], namesakes: list[dict[str, Any]], lock: Lock) -> Locked:
    """Read an exported entry. Its paths start from our temporary folder, so those come from the lock itself."""
    locked = read_entry(entry, lock)
    is_remote_index = not entry.get("index", "file:").startswith("file:")
    if is_remote_index or "vcs" in entry or "url" in entry.get("archive", {}):
        return locked
    if locked.url:
        exported = (entry.get("directory") or entry["archive"])["path"]
        paths = [p["source"][kind] for p in namesakes for kind in _LOCAL_SOURCES if kind in p["source"]]
        path = next((path for path in paths if Path(path).name == Path(exported).name), paths[0])
        return replace(locked, url=lock.url_of(path))
    package = next(p for p in namesakes if p.get("version") == locked.version and "registry" in p["source"])
    files = [*package.get("wheels", []), package.get("sdist", {})]
    registry = package["source"]["registry"]
    # In a flat folder the files lie at the top. Their paths start there, unless they are absolute.
    is_flat = all(os.path.dirname(file.get("path", "")) in ("", registry) for file in files)
    return replace(locked, index=named_index(registry, lock, flat=is_flat))
