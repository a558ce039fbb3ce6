"""Requirements that name a place: a folder, a file or a URL."""

from __future__ import annotations

import configparser
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from matrix_bisect.config.parsing import locate
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml

_PLACE_EXTRAS_MARKER = re.compile(r"(.*?)(\[[\w,\s.-]*\])?(\s*;\s.*)?")
# pip's old way to name the package at a URL is `#egg=NAME`.
_EGG_NAME = re.compile(r"[#&]egg=([\w.-]+)")
_EGG_FIELD = re.compile(r"(?<=[#&])egg=[^&]*&?")
_DANGLING_SEPARATOR = re.compile(r"[#&]$")
_GIT_SUFFIX_AND_REVISION = re.compile(r"(\.git)?(@.*)?$")
_NAME_IN_SETUP_CALL = re.compile(r"setup\(.*?\bname\s*=\s*[\"']([\w.-]+)[\"']", re.DOTALL)


@dataclass(frozen=True)
class Release:
    """One version of a package. As a string, it is a requirement."""

    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


def file_url(path: Path) -> str:
    """Return the `file:` URL of a path. Symbolic links are not followed."""
    return Path(os.path.abspath(path)).as_uri()


def release_in_filename(path: str) -> Release | None:
    """Return the release that a wheel or a source distribution is named after, or None for any other path."""
    filename = path.rpartition("/")[2]
    try:
        if filename.endswith(".whl"):
            name, version, _build, _tags = parse_wheel_filename(filename)
        else:
            name, version = parse_sdist_filename(filename)
    except ValueError:
        return None
    return Release(name, str(version))


def locate_requirement(text: str, folder: Path) -> str | None:
    """Return `name @ url` for a bare path or URL, or None for a path that does not exist and names no package."""
    parts = _PLACE_EXTRAS_MARKER.fullmatch(text)
    assert parts
    place, extras, marker = parts.groups("")
    name = _name_in_place(place)
    place = _DANGLING_SEPARATOR.sub("", _EGG_FIELD.sub("", place))

    if "://" in place and not place.startswith("file:"):
        url = place
        name = name or _repository_name(url)
    else:
        path = _local_path(place, folder)
        if not name and not os.path.exists(path):
            return None
        url = path.as_uri()
        name = name or project_name(path) or path.name
    return f"{name}{extras} @ {url} {marker}".strip()


def _name_in_place(place: str) -> str | None:
    """Return the package's name, if the path or the URL itself spells it."""
    if egg := _EGG_NAME.search(place):
        return egg[1]
    without_fragment = place.partition("#")[0]
    release = release_in_filename(unquote(without_fragment))
    return release.name if release else None


def _repository_name(url: str) -> str:
    path = urlparse(url).path.rstrip("/")
    return _GIT_SUFFIX_AND_REVISION.sub("", path).rpartition("/")[2]


def _local_path(place: str, folder: Path) -> Path:
    if place.startswith("file:"):
        place = unquote(urlparse(place).path)
    return Path(os.path.abspath(locate(place, folder)))


def project_name(folder: Path) -> str | None:
    """Return what a source tree calls itself, as far as that can be read without running it."""
    readers = {"pyproject.toml": _name_in_pyproject, "setup.cfg": _name_in_setup_cfg, "setup.py": _name_in_setup_py}
    for filename, read_name in readers.items():
        file = folder / filename
        if not file.is_file():
            continue
        try:
            name = read_name(file)
        except (UsageError, configparser.Error, AttributeError):
            continue  # the build will say what is wrong with the file
        if isinstance(name, str) and re.fullmatch(r"[\w.-]+", name):
            return canonicalize_name(name)
    return None


def _name_in_pyproject(file: Path) -> object:
    data = read_toml(file)
    if name := data.get("project", {}).get("name"):
        return name
    return data.get("tool", {}).get("poetry", {}).get("name")


def _name_in_setup_cfg(file: Path) -> object:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(read_text(file))
    return parser.get("metadata", "name", fallback=None)


def _name_in_setup_py(file: Path) -> object:
    found = _NAME_IN_SETUP_CALL.search(read_text(file))
    return found[1] if found else None
