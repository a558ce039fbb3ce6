"""
Installs a commit of a pure-Python project without building it.

One real wheel shows which files of the checkout are shipped, and where. A commit that is packaged in the same way
gets that wheel's metadata and its own files. This is a shortcut: an answer is always confirmed with real wheels.
"""

from __future__ import annotations

import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from matrix_bisect.envs.project.files import Project
from matrix_bisect.support.files import write_atomically
from matrix_bisect.support.serial import digest

from .wheels import write_wheel

_METADATA = re.compile(r"[^/]+\.dist-info/")
_BUILD_FILES = ("hatch.toml", "*_build.py", "build.py", "*backend*.py")
_REQUIREMENT_FILES = ("requirements*.txt", "requirements/*.txt")
_PROJECT_KEYS = ("name", "dependencies", "optional-dependencies", "scripts", "gui-scripts", "entry-points", "dynamic")
_BACKEND_TABLES = ("setuptools", "setuptools_scm", "flit", "hatch", "poetry", "pdm", "uv")
_NOT_FOR_THE_BUILD = ("version", "envs", "group", "dev-dependencies", "classifiers", "default-groups", "sdist")


@dataclass(frozen=True)
class Layout:
    """How the files of a wheel relate to the project that it was built from."""

    wheel: Path
    prefix: str  # the project's folder that the wheel's top corresponds to, such as "src"
    copied: frozenset[str]  # members that are files of the project, unchanged
    generated: frozenset[str]  # members that the build made
    unshipped: frozenset[str]  # files in the shipped packages that the wheel left out
    packaging: str  # a digest of the settings that the build read

    @cached_property
    def packages(self) -> frozenset[str]:
        """The names at the wheel's top."""
        return frozenset(path.partition("/")[0] for path in self.copied)

    @cached_property
    def _folders(self) -> frozenset[str]:
        return frozenset(os.path.dirname(path) for path in self.copied if path.endswith(".py"))

    @property
    def is_reusable(self) -> bool:
        """Return whether the build only copied files and wrote down a version, so that it can be imitated."""
        return bool(self.copied) and all("version" in path.lower() and path.endswith(".py") for path in self.generated)

    @property
    def modules(self) -> list[str]:
        """Return the names by which it is imported."""
        return sorted(name.removesuffix(".py") for name in self.packages)

    def files_at(self, project: Project) -> list[str] | None:
        """Return what a wheel of this project would copy, or None if only a real build can tell."""
        source = project.folder / self.prefix
        if _packaging_digest(project, self.prefix) != self.packaging:
            return None
        shipped = []
        for path in _files_in(source, self.packages):
            is_new_module = path.endswith(".py") and os.path.dirname(path) in self._folders
            if path in self.unshipped or path in self.generated:
                continue
            if path not in self.copied and not is_new_module:
                return None
            shipped.append(path)
        return shipped if {path.partition("/")[0] for path in shipped} == self.packages else None

    def install(self, project: Project, files: list[str], site: Path) -> Path:
        """Make `site` hold the project's files. Return a wheel with the metadata, which puts `site` on the path."""
        with zipfile.ZipFile(self.wheel) as archive:
            content = {path: archive.read(path) for path in self.generated}
            metadata = {path: archive.read(path) for path in archive.namelist() if _METADATA.match(path)}
        content |= {path: (project.folder / self.prefix / path).read_bytes() for path in files}
        _synchronise(site, content, project.folder / self.prefix)
        name, version = self.wheel.name.split("-")[:2]
        kept = {path: data for path, data in metadata.items() if not path.endswith(("/RECORD", "/"))}
        return write_wheel(name, version, {**kept, f"_{name}_commit.pth": os.fsencode(site) + b"\n"})

    def complete(self, project: Project) -> None:
        """Write what the build made into the checkout too, as tests may import the package from there."""
        with zipfile.ZipFile(self.wheel) as archive:
            for path in self.generated:
                target = project.folder / self.prefix / path
                if path.partition("/")[0] in self.packages and not target.exists():
                    write_atomically(target, archive.read(path))
                    target.chmod(0o755 if archive.getinfo(path).external_attr >> 16 & 0o100 else 0o644)


def read_layout(wheel: Path, project: Project, tracked: set[str]) -> Layout | None:
    """Match a wheel with the project's own files, given relative to its folder. None if the two have nothing alike."""
    with zipfile.ZipFile(wheel) as archive:
        members = [path for path in archive.namelist() if not _METADATA.match(path) and not path.endswith("/")]
        prefix = _prefix(members, tracked)
        if prefix is None:
            return None
        copied = set()
        for path in members:
            file = project.folder / prefix / path
            if os.path.join(prefix, path) in tracked and file.is_file() and file.read_bytes() == archive.read(path):
                copied.add(path)
    packages = frozenset(path.partition("/")[0] for path in copied)
    unshipped = set(_files_in(project.folder / prefix, packages)) - set(members)
    generated = frozenset(members) - copied
    return Layout(wheel, prefix, frozenset(copied), generated, frozenset(unshipped), _packaging_digest(project, prefix))


def _prefix(members: list[str], tracked: set[str]) -> str | None:
    """Return the folder under which most of the wheel's modules are found."""
    modules = [path for path in members if path.endswith(".py")]
    endings = tuple(f"/{path}" for path in modules[:20])
    folders = {f"/{path}".removesuffix(end) for path in tracked for end in endings if f"/{path}".endswith(end)}
    prefixes = sorted(folder.lstrip("/") for folder in folders)
    return max(prefixes, key=lambda prefix: sum(os.path.join(prefix, m) in tracked for m in modules), default=None)


def _files_in(folder: Path, names: frozenset[str]) -> Iterator[str]:
    """List the files under these names in a folder, without bytecode."""
    for name in names:
        if (folder / name).is_file():
            yield name
        for inner, subfolders, files in os.walk(folder / name):
            subfolders[:] = [subfolder for subfolder in subfolders if subfolder != "__pycache__"]
            relative = os.path.relpath(inner, folder)
            yield from (f"{relative}/{file}" for file in files)


def _packaging_digest(project: Project, prefix: str) -> str:
    """Digest what decides a wheel's files and requirements. The version and other tools' settings do not."""
    table = project.table("project")
    tools = {
        name: {key: value for key, value in project.table("tool", name).items() if key not in _NOT_FOR_THE_BUILD}
        for name in _BACKEND_TABLES
    }
    settings: list[object] = [
        project.table("build-system"),
        table.get("requires-python"),
        tools,
        *map(table.get, _PROJECT_KEYS),
    ]
    is_static = bool(table) and not {"dependencies", "optional-dependencies"} & set(table.get("dynamic", []))
    patterns = [*_BUILD_FILES, *(() if is_static else _REQUIREMENT_FILES)]
    if "setuptools" in project.table("build-system").get("build-backend", "setuptools"):
        patterns += ["setup.py", "MANIFEST.in"]
        config = project.ini("setup.cfg")
        settings += [config.items(section) for section in config.sections() if section.startswith("options")]
    files = sorted(file for pattern in patterns for file in project.folder.glob(pattern) if file.is_file())
    packages = sorted(file.parent.name for file in (project.folder / prefix).glob("*/__init__.py"))
    modules = sorted(file.name for file in (project.folder / prefix).glob("*.py")) if prefix else []
    return digest(repr(settings), [(file.name, file.read_bytes().hex()) for file in files], packages, modules)


def _synchronise(site: Path, content: dict[str, bytes], source: Path) -> None:
    """Write only the files that differ, so that the others keep their bytecode."""
    site.mkdir(parents=True, exist_ok=True)
    present = set(_files_in(site, frozenset(os.listdir(site)) - {"__pycache__"}))
    stale = [path for path in present if content.get(path) != (site / path).read_bytes()]
    for path in stale:
        (site / path).unlink()
        for bytecode in (site / path).parent.glob(f"__pycache__/{PurePosixPath(path).stem}.*"):
            bytecode.unlink()
    # A folder that is left behind would import as a namespace package.
    needed = {str(folder) for path in content for folder in PurePosixPath(path).parents}
    for folder in {str(folder) for path in stale for folder in PurePosixPath(path).parents} - needed:
        shutil.rmtree(site / folder, ignore_errors=True)
    for path in content.keys() - (present - set(stale)):
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(content[path])
        if os.access(source / path, os.X_OK):
            (site / path).chmod(0o755)
