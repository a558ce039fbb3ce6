"""
Installs a commit of a pure-Python project without building it.

One real wheel shows which files of the checkout are shipped, and where. A commit that is packaged in the same way
gets that wheel's metadata and its own files. This is a shortcut: an answer is always confirmed with real wheels.
"""

from __future__ import annotations

import os
import shutil
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from matrix_bisect.envs.project.files import Project
from matrix_bisect.support.files import write_atomically

from .settings import packaging_digest
from .wheels import is_metadata, write_wheel

_MODULES_TO_TRY = 20  # this many of a wheel's modules are enough to suggest where the others are
_EXECUTABLE_MODE = 0o755
_PLAIN_MODE = 0o644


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
        return _top_names(self.copied)

    @property
    def modules(self) -> list[str]:
        """The names by which it is imported."""
        return sorted(name.removesuffix(".py") for name in self.packages)

    @property
    def is_reusable(self) -> bool:
        """Whether the build only copied files and wrote down a version, so that it can be imitated."""
        return bool(self.copied) and all(_is_version_module(path) for path in self.generated)

    def files_at(self, project: Project) -> list[str] | None:
        """Return what a wheel of this project would copy, or None if only a real build can tell."""
        if packaging_digest(project, self.prefix) != self.packaging:
            return None
        shipped = []
        for path in _files_in(project.folder / self.prefix, self.packages):
            if path in self.unshipped or path in self.generated:
                continue
            # A new module beside known ones is shipped too. Of any other new file, nothing is known.
            is_beside_modules = path.endswith(".py") and os.path.dirname(path) in self._module_folders
            if path not in self.copied and not is_beside_modules:
                return None
            shipped.append(path)
        if _top_names(shipped) != self.packages:
            return None
        return shipped

    def install(self, project: Project, files: list[str], site: Path) -> Path:
        """Make `site` hold the project's files. Return a wheel with the metadata, which puts `site` on the path."""
        source = project.folder / self.prefix
        with zipfile.ZipFile(self.wheel) as archive:
            content = {path: archive.read(path) for path in self.generated}
            metadata = _metadata_files(archive)
        for path in files:
            content[path] = (source / path).read_bytes()
        _synchronise(site, content, source)

        name, version = self.wheel.name.split("-")[:2]
        path_file = {f"_{name}_commit.pth": os.fsencode(site) + b"\n"}
        return write_wheel(name, version, metadata | path_file)

    def complete(self, project: Project) -> None:
        """Write what the build made into the checkout too, as tests may import the package from there."""
        with zipfile.ZipFile(self.wheel) as archive:
            for path in self.generated:
                target = project.folder / self.prefix / path
                if _top_name(path) in self.packages and not target.exists():
                    write_atomically(target, archive.read(path))
                    target.chmod(_mode_of(archive.getinfo(path)))

    @cached_property
    def _module_folders(self) -> frozenset[str]:
        return frozenset(os.path.dirname(path) for path in self.copied if path.endswith(".py"))


def read_layout(wheel: Path, project: Project, tracked: set[str]) -> Layout | None:
    """Match a wheel with the `tracked` files of a project's folder. Return None if the two have nothing alike."""
    with zipfile.ZipFile(wheel) as archive:
        members = [path for path in _files_of(archive) if not is_metadata(path)]
        prefix = _find_prefix(members, tracked)
        if prefix is None:
            return None
        source = project.folder / prefix
        copied = set()
        for path in members:
            is_own_file = os.path.join(prefix, path) in tracked and (source / path).is_file()
            if is_own_file and (source / path).read_bytes() == archive.read(path):
                copied.add(path)
    in_packages = frozenset(_files_in(source, _top_names(copied)))
    return Layout(
        wheel=wheel,
        prefix=prefix,
        copied=frozenset(copied),
        generated=frozenset(members) - copied,
        unshipped=in_packages - set(members),
        packaging=packaging_digest(project, prefix),
    )


def opaque_layout(wheel: Path, project: Project) -> Layout:
    """Return the layout of a wheel in which the build made every file, as one that holds only a compiled module."""
    with zipfile.ZipFile(wheel) as archive:
        members = frozenset(path for path in _files_of(archive) if not is_metadata(path))
    return Layout(wheel, "", frozenset(), members, frozenset(), packaging_digest(project, ""))


def _find_prefix(members: list[str], tracked: set[str]) -> str | None:
    """Return the folder under which most of the wheel's modules are found."""
    modules = [path for path in members if path.endswith(".py")]
    prefixes = set()
    for module in modules[:_MODULES_TO_TRY]:
        if module in tracked:
            prefixes.add("")
        ending = f"/{module}"
        prefixes.update(path.removesuffix(ending) for path in tracked if path.endswith(ending))

    def modules_under(prefix: str) -> int:
        return sum(os.path.join(prefix, module) in tracked for module in modules)

    return max(sorted(prefixes), key=modules_under, default=None)


def _is_version_module(path: str) -> bool:
    return path.endswith(".py") and "version" in path.lower()


def _top_name(path: str) -> str:
    return path.partition("/")[0]


def _top_names(paths: Iterable[str]) -> frozenset[str]:
    return frozenset(_top_name(path) for path in paths)


def _files_of(archive: zipfile.ZipFile) -> list[str]:
    return [path for path in archive.namelist() if not path.endswith("/")]


def _metadata_files(archive: zipfile.ZipFile) -> dict[str, bytes]:
    """Return a wheel's .dist-info, but for the list of its files."""
    paths = [path for path in _files_of(archive) if is_metadata(path) and not path.endswith("/RECORD")]
    return {path: archive.read(path) for path in paths}


def _mode_of(member: zipfile.ZipInfo) -> int:
    unix_mode = member.external_attr >> 16  # where a zip file keeps it
    if unix_mode & stat.S_IXUSR:
        return _EXECUTABLE_MODE
    return _PLAIN_MODE


def _files_in(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """Yield the files under these names in a folder, without bytecode."""
    for name in names:
        if (folder / name).is_file():
            yield name
        for inner, subfolders, files in os.walk(folder / name):
            if "__pycache__" in subfolders:
                subfolders.remove("__pycache__")
            relative = os.path.relpath(inner, folder)
            for file in files:
                yield f"{relative}/{file}"


def _synchronise(site: Path, content: Mapping[str, bytes], source: Path) -> None:
    """Make `site` hold exactly this content. Only files that differ are written, so the others keep their bytecode."""
    site.mkdir(parents=True, exist_ok=True)
    top_names = set(os.listdir(site)) - {"__pycache__"}
    present = set(_files_in(site, top_names))
    stale = {path for path in present if content.get(path) != (site / path).read_bytes()}
    for path in stale:
        _remove_with_bytecode(site / path)
    # A folder that is left behind would import as a namespace package.
    for folder in _folders_of(stale) - _folders_of(content):
        shutil.rmtree(site / folder, ignore_errors=True)

    up_to_date = present - stale
    for path in content.keys() - up_to_date:
        file = site / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content[path])
        if os.access(source / path, os.X_OK):
            file.chmod(_EXECUTABLE_MODE)


def _remove_with_bytecode(file: Path) -> None:
    file.unlink()
    for bytecode in file.parent.glob(f"__pycache__/{file.stem}.*"):
        bytecode.unlink()


def _folders_of(paths: Iterable[str]) -> set[PurePosixPath]:
    """Return every folder that holds one of these paths, at any depth."""
    folders: set[PurePosixPath] = set()
    for path in paths:
        folders.update(PurePosixPath(path).parents)
    return folders
