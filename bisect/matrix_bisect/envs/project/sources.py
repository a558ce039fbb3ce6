"""Where a project takes its dependencies from, if not from the default index."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from matrix_bisect.config.parsing import locate
from matrix_bisect.config.table import as_list
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.recipe import NamedIndex

from .files import Project

_Entry = Mapping[str, Any]  # a table that says where one package comes from


@dataclass
class Sources:
    """The places of packages, each by its canonical name."""

    folders: dict[str, Path] = field(default_factory=dict)  # packages that are in the same checkout
    urls: dict[str, str] = field(default_factory=dict)
    ties: dict[str, NamedIndex] = field(default_factory=dict)  # the only index of each of these packages


def read_sources(project: Project, markers: Mapping[str, str], extras: set[str]) -> Sources:
    """Read a uv workspace, `[tool.uv.sources]` and Poetry's sources. A member's own entries win over the root's."""
    sources = Sources(folders=_workspace_packages(project.root))
    for owner in (project.root, project):
        for name, entries in owner.table("tool", "uv", "sources").items():
            for entry in as_list(entries):
                if _applies(entry, markers, extras):
                    _add_uv_source(sources, canonicalize_name(name), entry, owner)
    _add_poetry_sources(sources, project)
    return sources


def _workspace_packages(root: Project) -> dict[str, Path]:
    """Return the folder of each package in a workspace. The root may be one of them."""
    if not root.members:
        return {}
    folders = {}
    for folder in [root.folder, *root.members]:
        name = project_name(folder)
        if name:
            folders[name] = folder
    return folders


def _applies(entry: _Entry, markers: Mapping[str, str], extras: set[str]) -> bool:
    if "extra" in entry and entry["extra"] not in extras:
        return False
    if "marker" in entry:
        return Marker(entry["marker"]).evaluate(dict(markers))
    return True


def _add_uv_source(sources: Sources, name: str, entry: _Entry, owner: Project) -> None:
    if "path" in entry:
        _add_path(sources, name, entry["path"], owner)
    elif "git" in entry:
        sources.urls[name] = _git_url(entry) + _subdirectory(entry)
    elif "url" in entry:
        sources.urls[name] = entry["url"] + _subdirectory(entry)
    if "index" in entry:
        index = _uv_index(entry["index"], owner)
        if index:
            sources.ties[name] = index


def _git_url(entry: _Entry) -> str:
    url = "git+" + str(entry["git"]).removeprefix("git+")
    ref = entry.get("rev") or entry.get("tag") or entry.get("branch")
    if ref:
        return f"{url}@{ref}"
    return url


def _subdirectory(entry: _Entry) -> str:
    """Return the end of a URL that says where in a repository or an archive the package is."""
    if "subdirectory" in entry:
        return f"#subdirectory={entry['subdirectory']}"
    return ""


def _uv_index(name: str, owner: Project) -> NamedIndex | None:
    """Return the `[[tool.uv.index]]` of this name. A member's own wins over the root's."""
    tables = [*owner.root.table("tool", "uv").get("index", []), *owner.table("tool", "uv").get("index", [])]
    for table in reversed(tables):
        if table.get("name") != name:
            continue
        place = locate(table["url"], owner.folder)
        if table.get("format") == "flat":
            return NamedIndex(name, find_links=place)
        return NamedIndex(name, url=place)
    return None


def _add_path(sources: Sources, name: str, path: str, owner: Project) -> None:
    place = Path(os.path.normpath(owner.folder / path))
    if place.is_file():  # a wheel or a source distribution
        sources.urls[name] = place.as_uri()
    else:
        sources.folders[name] = place


def _add_poetry_sources(sources: Sources, project: Project) -> None:
    poetry = project.table("tool", "poetry")
    index_urls = {source["name"]: source.get("url") for source in poetry.get("source", [])}
    tables = [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {})]
    tables += [group.get("dependencies", {}) for group in poetry.get("group", {}).values()]
    for table in tables:
        for written_name, entry in table.items():
            if not isinstance(entry, dict):
                continue
            name = canonicalize_name(written_name)
            index_url = index_urls.get(entry.get("source"))
            if "path" in entry:
                _add_path(sources, name, entry["path"], project)
            elif index_url:
                sources.ties[name] = NamedIndex(entry["source"], url=index_url)
