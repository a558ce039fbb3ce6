"""Reads uv.lock by asking uv to export it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli
import tomli_w
from uv import find_uv_bin

from matrix_bisect.model.recipe import NamedIndex
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import shorten

from .listing import Requirements
from .locked import Lock, Locked, read_lock
from .pylock import named_index, read_entry
from .source import SourceFile

_Package = dict[str, Any]  # a `[[package]]` table of the lock
_Exported = dict[str, Any]  # a `[[packages]]` table of the pylock.toml that uv makes of it

_EXPORT = ("export", "--frozen", "--offline", "--no-config", "--no-cache", "--format=pylock.toml")
_LOCAL_SOURCES = ("editable", "directory", "path", "virtual")
_LONGEST_COMPLAINT = 400


@dataclass(frozen=True)
class _Choice:
    """One side of a conflict."""

    kind: str  # extra, group or package
    name: str

    @classmethod
    def of(cls, item: dict[str, str]) -> _Choice:
        """Read one item of `conflicts`. An extra or a group also names the package that it belongs to."""
        for kind in ("extra", "group"):
            if kind in item:
                return cls(kind, item[kind])
        return cls("package", item["package"])


_DEFAULT_GROUP = _Choice("group", "dev")


def read_uv_lock(source: SourceFile) -> Requirements | None:
    """
    Read the packages of every member of the workspace, with all the extras and groups that fit together.

    Return None for another format.
    """
    if "version" not in source.toml.data or not source.toml.has_array("package"):
        return None
    return read_lock(source, source.toml, _list_packages)


def _list_packages(lock: Lock) -> list[Locked]:
    by_name: dict[str, list[_Package]] = {}
    for package in lock.data["package"]:
        by_name.setdefault(package["name"], []).append(package)
    return [_read_exported(entry, by_name[entry["name"]], lock) for entry in _export(lock)]


def _members(lock: Lock) -> list[_Package]:
    """Return the packages of the workspace itself."""
    names = lock.data.get("manifest", {}).get("members", [])
    return [package for package in lock.data["package"] if package["name"] in names or _is_root(package)]


def _is_root(package: _Package) -> bool:
    source = package.get("source", {})
    return "." in (source.get("editable"), source.get("virtual"))


def _export(lock: Lock) -> list[_Exported]:
    """Run `uv export` on a copy of the lock, away from the user's settings."""
    command = [find_uv_bin(), *_EXPORT, *_selection_options(lock)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    files = {"uv.lock": _without_files(lock.data), "pyproject.toml": _stand_in_project(lock)}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_text(tomli_w.dumps(content), encoding="utf-8")
        ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8", check=False)
    if ended.returncode:
        raise UsageError(f"uv says: {shorten(ended.stderr, _LONGEST_COMPLAINT)}")
    return list(tomli.loads(ended.stdout).get("packages", []))


def _without_files(data: dict[str, Any]) -> dict[str, Any]:
    """Drop the files that come from an index. uv would fetch each that has no hash, to compute one."""
    packages = []
    for package in data["package"]:
        copy = dict(package)
        if "registry" in package.get("source", {}):
            copy.pop("wheels", None)
            copy.pop("sdist", None)
        packages.append(copy)
    return {**data, "package": packages}


def _stand_in_project(lock: Lock) -> dict[str, Any]:
    """Make up the project that uv wants beside the lock. The real one may be missing, or be of another commit."""
    project: dict[str, Any] = {
        "dependency-groups": {group: [] for group in _group_names(lock)},
        "tool": {"uv": {"workspace": {"members": []}}},
    }
    roots = [member for member in _members(lock) if _is_root(member)]
    if roots:
        project["project"] = {"name": roots[0]["name"], "version": "0"}
    return project


def _group_names(lock: Lock) -> list[str]:
    groups = list(lock.data.get("manifest", {}).get("dependency-groups", {}))
    for member in _members(lock):
        groups += member.get("dev-dependencies", {})
    for conflict in lock.data.get("conflicts", []):
        groups += [item["group"] for item in conflict if "group" in item]
    return groups


def _selection_options(lock: Lock) -> list[str]:
    """Return the options that select everything, except the losing sides of the lock's conflicts."""
    losers = _losing_choices(lock)
    if losers:
        lock.note_conflict({choice.name for choice in losers})

    options = ["--all-extras", "--all-groups"]
    losing_members = set()
    for choice in losers:
        if choice.kind == "package":
            losing_members.add(choice.name)
        else:
            options.append(f"--no-{choice.kind}={choice.name}")
    if not losing_members:
        return [*options, "--all-packages"]
    for member in _members(lock):
        if member["name"] not in losing_members:
            options.append(f"--package={member['name']}")
    return options


def _losing_choices(lock: Lock) -> list[_Choice]:
    """Settle the lock's conflicts, and return what must be left out."""
    conflicts = []
    choices = []
    for items in lock.data.get("conflicts", []):
        conflict = [_Choice.of(item) for item in items]
        conflicts.append(conflict)
        choices += conflict

    def rank(choice: _Choice) -> tuple[bool, bool]:
        # What the user chose comes first, and then the group that uv installs by default.
        return (choice.name not in lock.source.chosen, choice != _DEFAULT_GROUP)

    def clash(one: _Choice, other: _Choice) -> bool:
        return any(one in conflict and other in conflict for conflict in conflicts)

    winners: list[_Choice] = []
    losers = []
    for choice in sorted(dict.fromkeys(choices), key=rank):
        rivals = [winner for winner in winners if clash(choice, winner)]
        if not rivals:
            winners.append(choice)
        elif choice.name in lock.source.chosen:
            raise UsageError(f"it declares that {rivals[0].name} and {choice.name} conflict; choose one of them")
        else:
            losers.append(choice)
    return losers


def _read_exported(entry: _Exported, namesakes: list[_Package], lock: Lock) -> Locked:
    """Read an exported entry. Its paths start from our temporary folder, so those come from the lock itself."""
    locked = read_entry(entry, lock)
    if _is_remote(entry):
        return locked
    if locked.url:
        return replace(locked, url=lock.url_of(_local_path(entry, namesakes)))
    return replace(locked, index=_local_index(locked, namesakes, lock))


def _is_remote(entry: _Exported) -> bool:
    has_remote_index = "index" in entry and not entry["index"].startswith("file:")
    return has_remote_index or "vcs" in entry or "url" in entry.get("archive", {})


def _local_path(entry: _Exported, namesakes: list[_Package]) -> str:
    """Return the lock's own path for a package that comes from a folder or a file."""
    paths: list[str] = []
    for package in namesakes:
        source = package["source"]
        paths += [source[kind] for kind in _LOCAL_SOURCES if kind in source]
    exported = entry.get("directory") or entry["archive"]
    for path in paths:
        if Path(path).name == Path(exported["path"]).name:
            return path
    return paths[0]


def _local_index(locked: Locked, namesakes: list[_Package], lock: Lock) -> NamedIndex | None:
    """Return the index of a package whose index is a folder."""
    for package in namesakes:
        if package.get("version") != locked.version or "registry" not in package["source"]:
            continue
        registry = package["source"]["registry"]
        files = [*package.get("wheels", []), package.get("sdist", {})]
        # In a flat folder the files lie at the top. Their paths start there, unless they are absolute.
        is_flat = all(os.path.dirname(file.get("path", "")) in ("", registry) for file in files)
        return named_index(registry, lock, flat=is_flat)
    raise UsageError(f"it does not say where {locked.name} comes from")
