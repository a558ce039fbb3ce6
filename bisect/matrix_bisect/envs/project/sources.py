"""Where a project takes its dependencies from, if not from the default index."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from matrix_bisect.config.table import locate
from matrix_bisect.inputs.packages.requirements import project_name
from matrix_bisect.model.recipe import NamedIndex

from .files import Project


@dataclass
class Sources:
    folders: dict[str, Path] = field(default_factory=dict)  # packages that are in the same checkout
    urls: dict[str, str] = field(default_factory=dict)
    ties: dict[str, NamedIndex] = field(default_factory=dict)


def read_sources(project: Project, markers: Mapping[str, str], extras: set[str]) -> Sources:
    """Read a uv workspace, `[tool.uv.sources]` and Poetry's sources. A member's own entries win over the root's."""
    found = Sources()
    root = project.root
    for folder in [root.folder, *root.members] if root.members else []:
        if name := project_name(folder):
            found.folders[name] = folder
    for owner in (root, project):
        for name, entries in owner.table("tool", "uv", "sources").items():
            for entry in entries if isinstance(entries, list) else [entries]:
                if _applies(entry, markers, extras):
                    _add_uv_source(found, canonicalize_name(name), entry, owner)
    _add_poetry_sources(found, project)
    return found


def _applies(entry: Mapping[str, Any], markers: Mapping[str, str], extras: set[str]) -> bool:
    if "extra" in entry and entry["extra"] not in extras:
        return False
    return "marker" not in entry or Marker(entry["marker"]).evaluate(dict(markers))


def _add_uv_source(found: Sources, name: str, entry: Mapping[str, Any], owner: Project) -> None:
    subfolder = f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else ""
    if "path" in entry:
        _add_path(found, name, entry["path"], owner)
    elif "git" in entry:
        ref = entry.get("rev") or entry.get("tag") or entry.get("branch")
        found.urls[name] = f"git+{entry['git'].removeprefix('git+')}{f'@{ref}' if ref else ''}{subfolder}"
    elif "url" in entry:
        found.urls[name] = entry["url"] + subfolder
    for index in [*owner.root.table("tool", "uv").get("index", []), *owner.table("tool", "uv").get("index", [])]:
        if "index" in entry and index.get("name") == entry["index"]:
            place = locate(index["url"], owner.folder)
            if index.get("format") == "flat":
                found.ties[name] = NamedIndex(index["name"], find_links=place)
            else:
                found.ties[name] = NamedIndex(index["name"], url=place)


def _add_path(found: Sources, name: str, path: str, owner: Project) -> None:
    place = Path(os.path.normpath(owner.folder / path))
    if place.is_file():
        found.urls[name] = place.as_uri()
    else:
        found.folders[name] = place


def _add_poetry_sources(found: Sources, project: Project) -> None:
    poetry = project.table("tool", "poetry")
    indexes = {source["name"]: source.get("url") for source in poetry.get("source", [])}
    tables = [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {})]
    tables += [group.get("dependencies", {}) for group in poetry.get("group", {}).values()]
    for table in tables:
        for name, entry in table.items():
            if not isinstance(entry, dict):
                continue
            if "path" in entry:
                _add_path(found, canonicalize_name(name), entry["path"], project)
            elif url := indexes.get(entry.get("source")):
                found.ties[canonicalize_name(name)] = NamedIndex(entry["source"], url=url)
