"""An existing environment that ours is layered over, and never changes."""

from __future__ import annotations

import re
import shlex
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.inputs.packages.requirements import applies
from matrix_bisect.support.files import cache_folder, write_atomically
from matrix_bisect.support.serial import digest

from .installed import Distribution, distributions
from .pythons import Python


@dataclass(frozen=True)
class Base:
    python: Python
    installed: dict[str, Distribution]
    versions: dict[str, str]
    key: str

    def stand_ins(self) -> Path:
        """
        A folder of empty wheels, one for each package. A container's own torch is on no index, yet the
        resolver must be able to choose it.
        """
        folder = cache_folder() / "base" / self.key
        folder.mkdir(parents=True, exist_ok=True)
        for name, version in self.versions.items():
            stem = f"{name.replace('-', '_')}-{version}"
            if not (wheel := folder / f"{stem}-py3-none-any.whl").exists():
                with zipfile.ZipFile(content := BytesIO(), "w") as archive:
                    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
                    archive.writestr(f"{stem}.dist-info/METADATA", metadata)
                    archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
                    archive.writestr(f"{stem}.dist-info/RECORD", "")
                write_atomically(wheel, content.getvalue())
        return folder

    def metadata(self) -> list[dict[str, Any]]:
        """It is taken as complete and as it is, so only what its extras ask for is left to resolve."""
        return [
            {
                "name": name,
                "version": version,
                "requires-dist": [str(r) for r in self.installed[name].requirements if "extra" in str(r.marker)],
                "provides-extra": [
                    e for e in self.installed[name].headers["provides-extra"] if re.fullmatch(r"\w([\w.-]*\w)?", e)
                ],
            }
            for name, version in self.versions.items()
        ]

    def may_satisfy(self, requirements: Iterable[str], overrides: Iterable[str]) -> bool:
        """Return whether each requirement is installed here or is a local wheel. Dependencies are not followed."""
        overridden = {canonicalize_name(Requirement(line).name) for line in overrides}
        for requirement in map(Requirement, requirements):
            name = canonicalize_name(requirement.name)
            if not applies(requirement, self.python.markers):
                continue
            if requirement.url:
                is_met = requirement.url.startswith("file:") and urlsplit(requirement.url).path.endswith(".whl")
            else:
                version = self.versions.get(name)
                is_met = name in overridden or bool(version and requirement.specifier.contains(version, True))
            if not is_met:
                return False
        return True

    def link(self, prefix: Path, site_packages: Path) -> None:
        """Its scripts are written anew, as theirs would start its Python, which cannot see our layer."""
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in self.python.site_folders]
        (site_packages / "~base.pth").write_text("".join(lines))  # sorts last, so that our own paths win
        for distribution in self.installed.values():
            for point in PathDistribution(distribution.folder).entry_points.select(group="console_scripts"):
                if not (script := prefix / "bin" / point.name).exists() and point.attr and "/" not in point.name:
                    code = f"import sys, {point.module}; sys.exit({point.module}.{point.attr}())"
                    python = shlex.quote(str(prefix / "bin/python"))
                    script.write_text(f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n{code}\n")
                    script.chmod(0o755)


def read_base(python: Python) -> Base:
    installed, versions = distributions(python.site_folders), {}
    for name, distribution in installed.items():
        try:
            versions[name] = str(Version(distribution.version))
        except InvalidVersion:
            continue
    stamps = [distribution.folder.stat().st_mtime_ns for distribution in installed.values()]
    return Base(python, installed, versions, digest(python.prefix, versions, stamps))
