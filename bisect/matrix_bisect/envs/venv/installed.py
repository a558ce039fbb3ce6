"""Reads what is installed in an environment, without running any of it."""

from __future__ import annotations

import base64
import contextlib
import csv
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.inputs.packages.requirements import applies
from matrix_bisect.model.probe import Package

_NOT_THE_PACKAGE = {"test", "tests", "testing", "docs", "doc", "examples", "scripts", "benchmarks", "conftest"}
_LIBRARY = re.compile(r"lib[^/]*\.so(\.\d+)*")


@dataclass
class Distribution:
    folder: Path  # its .dist-info or .egg-info

    @cached_property
    def headers(self) -> dict[str, list[str]]:
        names = [self.folder / "METADATA", self.folder / "PKG-INFO", self.folder]
        text = next((file.read_text(errors="replace") for file in names if file.is_file()), "")
        headers = defaultdict(list)
        for key, value in HeaderParser().parsestr(text.partition("\n\n")[0]).items():
            headers[key.lower()].append(str(value))
        return headers

    @property
    def name(self) -> str:
        return canonicalize_name("".join(self.headers["name"][:1]))

    @property
    def version(self) -> str:
        return "".join(self.headers["version"][:1]).strip()

    @cached_property
    def files(self) -> dict[str, str]:
        """Each path, relative to site-packages, with its recorded hash."""
        try:
            with (self.folder / "RECORD").open(newline="", errors="replace") as record:
                return {row[0]: row[1] for row in csv.reader(record) if len(row) > 1}
        except OSError:
            return {}

    @property
    def requirements(self) -> list[Requirement]:
        found = []
        for text in self.headers["requires-dist"]:
            with contextlib.suppress(InvalidRequirement):
                found.append(Requirement(text))
        return found

    def describe(self, markers: Mapping[str, str]) -> Package:
        wanted = [requirement for requirement in self.requirements if applies(requirement, markers)]
        always = {canonicalize_name(r.name) for r in wanted if "extra" not in str(r.marker)}
        links = dict(zip(["homepage"], self.headers["home-page"], strict=False))
        for entry in self.headers["project-url"]:
            label, _, url = entry.partition(",")
            links[label.strip().lower()] = url.strip()
        return Package(
            requires=tuple(f"{canonicalize_name(r.name)}{r.specifier}" for r in wanted),
            optional=tuple(sorted({canonicalize_name(r.name) for r in wanted} - always)),
            links=links,
        )

    @property
    def modules(self) -> list[str]:
        """The names by which it is imported, also where a .pth file puts them on the path."""
        packages = {path.rpartition("/")[0] for path in self.files if path.endswith("/__init__.py")}
        names = {top.rpartition("/")[2] for top in packages if not _inside_any(top, packages)}
        names |= {path.partition(".")[0] for path in self.files if "/" not in path and path.endswith((".py", ".so"))}
        return sorted(name for name in names - _NOT_THE_PACKAGE if name.isidentifier())

    @property
    def libraries(self) -> list[str]:
        """Shared libraries that are found by name. auditwheel's private copies are not."""
        return [p for p in self.files if ".so" in p and _LIBRARY.fullmatch(p.rpartition("/")[2]) and ".libs/" not in p]

    def altered(self, skip: Collection[str]) -> bool:
        """
        Whether something wrote into its files while they were linked elsewhere. Unpacking ends with the
        .dist-info, so only files newer than that are hashed.
        """
        site = self.folder.parent
        unpacked = (self.folder / "WHEEL").stat().st_mtime_ns
        for path, recorded in self.files.items():
            if recorded.startswith("sha256=") and path not in skip and not path.startswith(".."):
                with contextlib.suppress(OSError):
                    status = os.stat(f"{site}/{path}")
                    if status.st_mtime_ns > unpacked and status.st_nlink > 1 and not _matches(site / path, recorded):
                        return True
        return False


def _inside_any(folder: str, folders: Collection[str]) -> bool:
    return any(parent.as_posix() in folders for parent in Path(folder).parents)


def _matches(file: Path, recorded: str) -> bool:
    hasher = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            hasher.update(block)
    return recorded[7:].rstrip("=") in (
        base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("="),
        hasher.hexdigest(),
    )


def distributions(folders: Iterable[str | Path]) -> dict[str, Distribution]:
    """The first of each name wins, as on import."""
    found: dict[str, Distribution] = {}
    for folder in map(Path, folders):
        for info in sorted([*folder.glob("*.dist-info"), *folder.glob("*.egg-info")]):
            if (distribution := Distribution(info)).name:
                found.setdefault(distribution.name, distribution)
    return found


def collisions(installed: Mapping[str, Distribution]) -> dict[tuple[str, ...], list[str]]:
    """For each set of packages that overwrite each other, the paths where their files differ."""
    owners: dict[str, dict[str, str]] = defaultdict(dict)
    for name, distribution in installed.items():
        for path, recorded in distribution.files.items():
            owners[path][name] = recorded
    found = defaultdict(list)
    for path, versions in owners.items():
        if len(versions) > 1 and (len(set(versions.values())) > 1 or "" in versions.values()):
            found[tuple(sorted(versions))].append(path)
    return found


def install_order(names: Iterable[str], packages: Mapping[str, Package], subjects: Collection[str]) -> list[str]:
    """The last one wins: what an extra asks for, over what is under test, over the rest."""
    optional = {name for package in packages.values() for name in package.optional}
    plain = {
        Requirement(text).name
        for p in packages.values()
        for text in p.requires
        if Requirement(text).name not in p.optional
    }
    return sorted(names, key=lambda name: (name in optional - plain, name in subjects, name))
