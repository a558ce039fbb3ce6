"""Reads what is installed in an environment, without running any of it."""

from __future__ import annotations

import base64
import contextlib
import csv
import importlib.metadata
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.model.probe import Package
from matrix_bisect.support.files import file_digest

# Some wheels install these by mistake. A project's own folder of the same name does not shadow the package.
_NOT_THE_PACKAGE = {"test", "tests", "testing", "docs", "doc", "examples", "scripts", "benchmarks", "conftest"}
_LIBRARY = re.compile(r"lib[^/]*\.so(\.\d+)*")  # such as libcudnn.so.9


class _MetadataFolder(importlib.metadata.PathDistribution):
    """A .dist-info or .egg-info whose files need not be UTF-8. Old packages often have an author's name in Latin-1."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._folder = folder

    def read_text(self, filename: str | os.PathLike[str]) -> str:
        """Return the text of one of its files, which is empty if there is no such file."""
        try:
            return (self._folder / filename).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""


@dataclass
class Distribution:
    """One installed package. Its paths are relative to site-packages."""

    folder: Path  # its .dist-info or .egg-info

    @cached_property
    def _metadata(self) -> importlib.metadata.PackageMetadata:
        return _MetadataFolder(self.folder).metadata

    def _all(self, header: str) -> list[str]:
        return self._metadata.get_all(header, [])

    def _first(self, header: str) -> str:
        values = self._all(header)
        return values[0] if values else ""

    @property
    def name(self) -> str:
        """Its canonical name, which is empty if its metadata has none."""
        return canonicalize_name(self._first("Name"))

    @property
    def version(self) -> str:
        """Its version as it is written, which need not be a valid one."""
        return self._first("Version").strip()

    @property
    def extras(self) -> list[str]:
        """The extras that it offers."""
        return self._all("Provides-Extra")

    @property
    def requirements(self) -> list[Requirement]:
        """What it requires, under any Python and with any extra. A line that cannot be read is left out."""
        requirements = []
        for line in self._all("Requires-Dist"):
            with contextlib.suppress(InvalidRequirement):
                requirements.append(Requirement(line))
        return requirements

    @property
    def links(self) -> dict[str, str]:
        """The URLs of its project, by their labels in lower case."""
        links = {}
        if self._all("Home-page"):
            links["homepage"] = self._first("Home-page")
        for entry in self._all("Project-URL"):
            label, _, url = entry.partition(",")
            links[label.strip().lower()] = url.strip()
        return links

    @property
    def console_scripts(self) -> importlib.metadata.EntryPoints:
        """The commands that it offers."""
        return _MetadataFolder(self.folder).entry_points.select(group="console_scripts")

    def describe(self, markers: Mapping[str, str]) -> Package:
        """Return what an outcome keeps of it, for the Python with these markers."""
        requires = []
        for_extras = set()
        always_needed = set()
        for requirement in self.requirements:
            if not applies(requirement, markers):
                continue
            name = canonicalize_name(requirement.name)
            requires.append(f"{name}{requirement.specifier}")
            if is_for_an_extra(requirement):
                for_extras.add(name)
            else:
                always_needed.add(name)
        return Package(requires=tuple(requires), optional=tuple(sorted(for_extras - always_needed)), links=self.links)

    @cached_property
    def files(self) -> dict[str, str]:
        """Each of its paths, with the recorded hash, which may be empty."""
        # importlib.metadata takes five times as long for this, and a new environment may have many thousand files.
        try:
            with (self.folder / "RECORD").open(newline="", errors="replace") as record:
                return {row[0]: row[1] for row in csv.reader(record) if len(row) > 1}
        except OSError:
            return {}

    @property
    def modules(self) -> list[str]:
        """The names by which it is imported, also where a .pth file puts them on the path."""
        packages = {os.path.dirname(path) for path in self.files if path.endswith("/__init__.py")}
        names = {os.path.basename(package) for package in packages if not _is_inside_any(package, packages)}
        for path in self.files:
            if "/" not in path and path.endswith((".py", ".so")):
                names.add(path.partition(".")[0])
        return sorted(name for name in names - _NOT_THE_PACKAGE if name.isidentifier())

    @property
    def code_folders(self) -> list[str]:
        """The folders that hold its Python files."""
        return sorted({path.rpartition("/")[0] for path in self.files if path.endswith(".py")})

    @property
    def libraries(self) -> list[str]:
        """Its shared libraries that are found by name. auditwheel's private copies, in NAME.libs, are not."""
        shared = [path for path in self.files if ".so" in path and ".libs/" not in path]
        return [path for path in shared if _LIBRARY.fullmatch(os.path.basename(path))]

    @property
    def is_compiled(self) -> bool:
        """Whether it holds machine code."""
        return any(path.endswith((".so", ".dylib", ".pyd")) for path in self.files)

    @property
    def is_editable(self) -> bool:
        """Whether it only points to a folder of sources."""
        with contextlib.suppress(OSError, ValueError, KeyError):
            return bool(json.loads((self.folder / "direct_url.json").read_bytes())["dir_info"]["editable"])
        return False

    def is_altered(self, skip: Collection[str]) -> bool:
        """
        Return whether something wrote into its files while they were linked elsewhere.

        Unpacking ends with the .dist-info, so only files newer than that are hashed.
        """
        site_packages = self.folder.parent
        unpacked = (self.folder / "WHEEL").stat().st_mtime_ns
        for path, recorded_hash in self.files.items():
            is_outside = path.startswith("..")  # such as a script, which is written for each environment
            if is_outside or path in skip or not recorded_hash.startswith("sha256="):
                continue
            with contextlib.suppress(OSError):
                status = os.stat(f"{site_packages}/{path}")
                is_suspect = status.st_mtime_ns > unpacked and status.st_nlink > 1
                if is_suspect and not _has_hash(site_packages / path, recorded_hash):
                    return True
        return False


def distributions(folders: Iterable[str | Path]) -> dict[str, Distribution]:
    """Return the packages in these folders, by name. The first of each name wins, as on import."""
    # importlib.metadata's own search has no fixed order, and caches listings that an installation may outdate.
    found: dict[str, Distribution] = {}
    for folder in folders:
        candidates = [*Path(folder).glob("*.dist-info"), *Path(folder).glob("*.egg-info")]
        for candidate in sorted(candidates):
            distribution = Distribution(candidate)
            if distribution.name:
                found.setdefault(distribution.name, distribution)
    return found


def is_for_an_extra(requirement: Requirement) -> bool:
    """Return whether a package's requirement depends on which of its extras are asked for."""
    return "extra" in str(requirement.marker)


def _is_inside_any(folder: str, folders: Collection[str]) -> bool:
    return any(parent.as_posix() in folders for parent in Path(folder).parents)


def _has_hash(file: Path, recorded_hash: str) -> bool:
    """Return whether a file has the hash that RECORD gives. That should be in base64, but some wheels have hex."""
    recorded = recorded_hash.removeprefix("sha256=").rstrip("=")
    in_hex = file_digest(file)
    in_base64 = base64.urlsafe_b64encode(bytes.fromhex(in_hex)).decode().rstrip("=")
    return recorded in (in_base64, in_hex)
