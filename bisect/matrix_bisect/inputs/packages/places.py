"""Requirements that name a place: a folder, a file or a URL."""

from __future__ import annotations

import configparser
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from matrix_bisect.config.table import locate
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml


def release_in_filename(path: str) -> str | None:
    """Return `name==version` for the path of a wheel or a source distribution."""
    name = path.rpartition("/")[2]
    try:
        package, version = (parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)[:2]
    except ValueError:
        return None
    return f"{package}=={version}"


def locate_requirement(text: str, folder: Path) -> str | None:
    """`name @ url` for a bare path or URL; None for a path that does not exist."""
    parts = re.fullmatch(r"(.*?)(\[[\w,\s.-]*\])?(\s*;\s.*)?", text)
    assert parts
    place, extras, marker = parts.groups("")
    egg = re.search(r"[#&]egg=([\w.-]+)", place)
    name = egg[1] if egg else (release_in_filename(unquote(place.partition("#")[0])) or "").partition("=")[0]
    place = re.sub(r"[#&]$", "", re.sub(r"(?<=[#&])egg=[^&]*&?", "", place))
    if "://" not in place or place.startswith("file:"):
        local = unquote(urlparse(place).path) if place.startswith("file:") else place
        path = Path(os.path.abspath(locate(local, folder)))
        if not os.path.exists(path) and not name:
            return None
        place, name = path.as_uri(), name or project_name(path) or path.name
    elif not name:
        name = re.sub(r"(\.git)?(@.*)?$", "", urlparse(place).path.rstrip("/")).rpartition("/")[2]
    return f"{name}{extras} @ {place} {marker}".strip()


def project_name(folder: Path) -> str | None:
    """Return what a source tree calls itself, as far as that can be read without running it."""
    readers = {"pyproject.toml": _name_in_pyproject, "setup.cfg": _name_in_setup_cfg, "setup.py": _name_in_setup_py}
    for file, read in readers.items():
        if not (folder / file).is_file():
            continue
        try:
            name = read(folder / file)
        except (UsageError, configparser.Error, AttributeError):
            continue  # the build will say what is wrong with the file
        if isinstance(name, str) and re.fullmatch(r"[\w.-]+", name):
            return canonicalize_name(name)
    return None


def _name_in_pyproject(file: Path) -> object:
    data = read_toml(file)
    return data.get("project", {}).get("name") or data.get("tool", {}).get("poetry", {}).get("name")


def _name_in_setup_cfg(file: Path) -> object:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(read_text(file))
    return parser.get("metadata", "name", fallback=None)


def _name_in_setup_py(file: Path) -> object:
    found = re.search(r"(?s)setup\(.*?\bname\s*=\s*[\"']([\w.-]+)[\"']", read_text(file))
    return found[1] if found else None
