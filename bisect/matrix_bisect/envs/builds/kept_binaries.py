"""
Makes the wheel of a commit from the binaries of another, where no native file differs between the two.

This is a shortcut: which files a compiler reads is a guess, so an answer is always confirmed with real builds.
"""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix_bisect.envs.project.files import Project
from matrix_bisect.model.probe import Shortcut
from matrix_bisect.support.serial import digest

from .layouts import Layout
from .native import is_beside_the_build, is_plain_python
from .wheels import is_metadata

Files = Mapping[str, str]  # the tracked files of a checkout, from its top, each with git's name for its content


@dataclass(frozen=True)
class Binaries:
    """A wheel whose compiled files other commits may take."""

    layout: Layout
    folder: str  # of the project, from the top of the checkout
    shortcuts: tuple[Shortcut, ...]  # those that the wheel itself took
    native: str = ""  # the `native_digest` of the files that it was built from

    def native_digest(self, files: Files) -> str:
        """Digest the files that the compiled modules may depend on."""
        return digest({path: content for path, content in files.items() if self._may_be_read(path)})

    def repack(self, project: Project, out: Path) -> bool:
        """Write a wheel of these binaries and the project's other files into `out`. Return whether that can be done."""
        layout = self.layout
        shipped = layout.files_at(project)
        if shipped is None:
            return False
        with (
            zipfile.ZipFile(layout.wheel) as old,
            zipfile.ZipFile(out / layout.wheel.name, "w", strict_timestamps=False) as new,
        ):
            (record,) = [path for path in old.namelist() if is_metadata(path) and path.partition("/")[2] == "RECORD"]
            for member in old.infolist():
                is_kept = member.filename in layout.generated or is_metadata(member.filename)
                if is_kept and member.filename != record and not member.is_dir():
                    _copy_member(member, old, new)
            for path in shipped:
                new.write(project.folder / layout.prefix / path, path)
            quoted = [path.replace('"', '""') for path in (*new.namelist(), record)]
            new.writestr(record, "".join(f'"{path}",,\n' for path in quoted))
        return True

    def _may_be_read(self, path: str) -> bool:
        if is_beside_the_build(path):
            return False
        if not is_plain_python(path) or not path.startswith(self._prefix):
            return True
        member = path.removeprefix(self._prefix)
        is_in_a_package = member.partition("/")[0] in self.layout.packages
        return not is_in_a_package or _without_suffixes(member) in self._made_by_the_build

    @cached_property
    def _prefix(self) -> str:
        """How the path of a shipped file begins, in the checkout."""
        return "".join(f"{part}/" for part in Path(self.folder, self.layout.prefix).parts)

    @cached_property
    def _made_by_the_build(self) -> frozenset[str]:
        """The modules that the build wrote. Cython and mypyc compile a Python file to a binary of the same name."""
        return frozenset(map(_without_suffixes, self.layout.generated))


def _without_suffixes(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _copy_member(member: zipfile.ZipInfo, old: zipfile.ZipFile, new: zipfile.ZipFile) -> None:
    """Copy a file with its mode. It is not compressed again, which for large binaries would take minutes."""
    copy = zipfile.ZipInfo(member.filename)
    copy.external_attr = member.external_attr
    copy.file_size = member.file_size
    with old.open(member) as source, new.open(copy, "w") as target:
        shutil.copyfileobj(source, target)
