"""What the name of a release's file says, and which Pythons the file is for."""

from __future__ import annotations

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from .locations import Location
from .pages import File

# The version starts at the first dash before a digit. packaging splits at the last dash, which misreads old names
# such as lib-1.0-rc1.tar.gz.
_SDIST = re.compile(r"(?P<package>.+?)-(?P<version>\d.*)\.(tar\.gz|zip)")
_FOR_ONE_CPYTHON = re.compile(r"-cp\d+-cp\d+")
_METADATA_IN_WHEEL = re.compile(r"[^/]+\.dist-info/METADATA")


@dataclass(frozen=True)
class Filename:
    """The parts of the name of a wheel or a source distribution."""

    package: str
    version: Version
    is_wheel: bool
    tags: frozenset[Tag] = frozenset()


def parse_filename(name: str) -> Filename | None:
    """Return the parts of a file's name, or None if it is neither a wheel nor a source distribution."""
    try:
        if name.endswith(".whl"):
            package, version, _build, tags = parse_wheel_filename(name)
            return Filename(package, version, is_wheel=True, tags=tags)
        if sdist := _SDIST.fullmatch(name):
            return Filename(canonicalize_name(sdist["package"]), Version(sdist["version"]), is_wheel=False)
    except ValueError:
        pass
    return None


def supports_python(file: File, version: str) -> bool:
    """Return whether a file's Requires-Python allows this version of Python. One that cannot be read allows all."""
    try:
        return SpecifierSet(_requires_python(file)).contains(version, prereleases=True)
    except InvalidSpecifier:
        return True


def _requires_python(file: File) -> str:
    if file.requires_python:
        return file.requires_python
    # A folder has no page that could say it. A wheel for just one Python has said it in its name.
    path = Location(file.url).local
    if path and file.name.endswith(".whl") and not _FOR_ONE_CPYTHON.search(path.name):
        return _requires_python_in_wheel(path)
    return ""


def _requires_python_in_wheel(wheel: Path) -> str:
    from packaging.metadata import parse_email  # few runs need it, and every run would pay for the import

    try:
        with zipfile.ZipFile(wheel) as archive:
            for name in archive.namelist():
                if _METADATA_IN_WHEEL.fullmatch(name):
                    metadata, _unparsed = parse_email(archive.read(name))
                    return metadata.get("requires_python", "")
    except (OSError, zipfile.BadZipFile):
        pass  # installing it will say what is wrong
    return ""
