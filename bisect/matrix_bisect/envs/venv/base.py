"""An existing environment that ours is layered over, and never changes."""

from __future__ import annotations

from matrix_bisect.envs.images.runtimes.protocol import INSIDE
from matrix_bisect.model.image import ImagePackage
import contextlib
import functools
import re
import shlex
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.support.files import cache_folder, write_atomically
from matrix_bisect.support.serial import digest

from .installed import Distribution, distributions, is_for_an_extra
from .pythons import Python

_VALID_EXTRA = re.compile(r"\w([\w.-]*\w)?")
# Both sh and Python can read this. sh starts Python on it, which works however long or odd the path of that Python is.
_SCRIPT = """\
#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys, {module}; sys.exit({module}.{function}())
"""


@dataclass(frozen=True)
class Base:
    """A base environment, as it was when it was read."""

    python: Python
    installed: dict[str, Distribution]
    versions: dict[str, str]  # of the installed packages whose version is valid
    key: str  # changes whenever a package is installed or removed

    def stand_ins(self) -> Location:
        """
        Return a folder of empty wheels, one for each package.

        A container's own torch is on no index, yet the resolver must be able to choose it.
        """
        folder = cache_folder() / "base" / self.key
        folder.mkdir(parents=True, exist_ok=True)
        for name, version in self.versions.items():
            _make_empty_wheel(folder, name, version)
        return Location(str(folder), flat=True)

    def metadata(self) -> list[dict[str, Any]]:
        """
        Return the packages' dependencies as uv's `dependency-metadata`.

        The environment is taken as complete and as it is, so only what extras ask for is left to resolve.
        """
        entries = []
        for name, version in self.versions.items():
            distribution = self.installed[name]
            optional = [str(requirement) for requirement in distribution.requirements if is_for_an_extra(requirement)]
            extras = [extra for extra in distribution.extras if _VALID_EXTRA.fullmatch(extra)]
            entries.append({"name": name, "version": version, "requires-dist": optional, "provides-extra": extras})
        return entries

    def may_satisfy(self, requirements: Iterable[str], overrides: Iterable[str]) -> bool:
        """Return whether each requirement is installed here or is a local wheel. Dependencies are not followed."""
        overridden = {name_of(line) for line in overrides}
        return all(self._may_satisfy(Requirement(line), overridden) for line in requirements)

    def _may_satisfy(self, requirement: Requirement, overridden: Collection[str]) -> bool:
        if not applies(requirement, self.python.markers):
            return True
        if requirement.url:
            return requirement.url.startswith("file:") and urlsplit(requirement.url).path.endswith(".whl")
        name = canonicalize_name(requirement.name)
        if name in overridden:
            return True
        return name in self.versions and requirement.specifier.contains(self.versions[name], prereleases=True)

    def as_in_an_image(self, name: str) -> ImagePackage:
        """Return what tells one of its packages from that of another image."""
        distribution = self.installed[name]
        # The rest are written by the installer, and differ from one installation to the next.
        files = {
            path: recorded_hash
            for path, recorded_hash in distribution.files.items()
            if not path.startswith(("..", f"{distribution.folder.name}/")) and not path.endswith(".pyc")
        }
        is_whole = bool(distribution.files) and not distribution.is_editable
        return ImagePackage(self.versions[name], digest(files) if is_whole else "", distribution.is_compiled, distribution.is_editable)

    def link(self, prefix: Path, site_packages: Path) -> None:
        """Let the environment at `prefix` import these packages, and run their scripts."""
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in self.python.site_folders]
        (site_packages / "~base.pth").write_text("".join(lines))  # sorts last, so that our own paths win
        # The scripts are written anew, as its own would start its Python, which cannot see our layer.
        for distribution in self.installed.values():
            for entry_point in distribution.console_scripts:
                _write_script(entry_point, prefix)


def read_base(python: Python) -> Base:
    """Read the environment that a Python belongs to."""
    if python.container:
        return _read_image(python)
    installed = distributions(python.site_folders)
    versions = _valid_versions(installed)
    install_times = [distribution.folder.stat().st_mtime_ns for distribution in installed.values()]
    return Base(python, installed, versions, key=digest(python.prefix, versions, install_times))


def _read_image(python: Python) -> Base:
    """Read an environment in an image, from a copy of its metadata. That has a numbered folder for each of its own."""
    assert python.container
    sites = python.site_folders
    copy = python.container.answer(lambda out: (python.executable, "-I", str(INSIDE / "metadata.py"), out, *sites))
    installed = _installed_in(tuple(copy / str(number) for number in range(len(sites))))
    return Base(python, installed, _valid_versions(installed), key=digest(python.container.key, python.prefix))


@functools.cache
def _installed_in(copies: tuple[Path, ...]) -> dict[str, Distribution]:
    """Read each copy once. An image never changes, and may have hundreds of packages."""
    return distributions(copies)


def _valid_versions(installed: dict[str, Distribution]) -> dict[str, str]:
    versions = {}
    for name, distribution in installed.items():
        with contextlib.suppress(InvalidVersion):
            versions[name] = str(Version(distribution.version))
    return versions


def _make_empty_wheel(folder: Path, name: str, version: str) -> None:
    stem = f"{name.replace('-', '_')}-{version}"
    wheel = folder / f"{stem}-py3-none-any.whl"
    if wheel.exists():
        return
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr(f"{stem}.dist-info/RECORD", "")
    write_atomically(wheel, content.getvalue())


def _write_script(entry_point: EntryPoint, prefix: Path) -> None:
    """Write the script for an entry point, unless the environment has one of that name itself."""
    script = prefix / "bin" / entry_point.name
    if script.exists() or not entry_point.attr or "/" in entry_point.name:
        return
    python = shlex.quote(str(prefix / "bin/python"))
    script.write_text(_SCRIPT.format(python=python, module=entry_point.module, function=entry_point.attr))
    script.chmod(0o755)
