"""The pylock.toml files through which we and uv exchange exact files."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomli
import tomli_w

from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.support.files import tree_digest
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.serial import digest

PYLOCK = "pylock.toml"  # uv knows the format by this name


@dataclass(frozen=True)
class Pin:
    """One package of a resolution: its entry in a pylock.toml."""

    entry: dict[str, Any]
    identity: str  # changes with the content of its files

    @property
    def name(self) -> str:
        """The package's canonical name."""
        return str(self.entry["name"])

    @property
    def version(self) -> str | None:
        """Its version. A source tree may have none until it is built."""
        return self.entry.get("version")

    @property
    def wheels(self) -> list[dict[str, Any]]:
        """Its wheels on an index or in a folder of links."""
        return list(self.entry.get("wheels", []))

    @property
    def is_built(self) -> bool:
        """Whether installing it takes a build, as it is no wheel."""
        if "wheels" in self.entry:
            return False
        archive = self.entry.get("archive", {})
        file = archive.get("url") or archive.get("path", "")
        return not urlsplit(file).path.endswith(".whl")

    @property
    def file_url(self) -> str:
        """The URL of one of its files on an index. It is empty for a file in a folder."""
        file = self.wheels[0] if self.wheels else self.entry.get("sdist", {})
        return str(file.get("url", ""))

    @property
    def url(self) -> str | None:
        """Where it came from, if not from an index."""
        if vcs := self.entry.get("vcs"):
            url = f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}"
            if "subdirectory" in vcs:
                url += f"#subdirectory={vcs['subdirectory']}"
            return url
        if direct := self.entry.get("archive") or self.entry.get("directory"):
            return url_of(direct)
        return None


def url_of(file: Mapping[str, Any]) -> str:
    """Return the URL of a file or folder in an entry, which has either a URL or a path."""
    return str(file.get("url") or Path(file["path"]).as_uri())


def write_lock(pins: Sequence[Pin], folder: Path) -> Path:
    """Write the file from which uv installs these pins, and return its path."""
    return _write([pin.entry for pin in pins], folder)


def write_preferences(versions: Mapping[str, str], folder: Path) -> None:
    """Write uv's output file in advance. uv keeps the versions in it, wherever the constraints allow."""
    _write([{"name": name, "version": version} for name, version in versions.items()], folder)


def _write(entries: list[dict[str, Any]], folder: Path) -> Path:
    file = folder / PYLOCK
    file.write_text(tomli_w.dumps({"lock-version": "1.0", "created-by": "matrix-bisect", "packages": entries}))
    return file


def read_pins(folder: Path) -> dict[str, Pin]:
    """Read the file that uv has written, and return its pins by name."""
    entries = tomli.loads((folder / PYLOCK).read_text()).get("packages", [])
    return {entry["name"]: _pin(entry, folder) for entry in entries}


def _pin(entry: dict[str, Any], folder: Path) -> Pin:
    """Return the pin for an entry, with only what is needed to install it here."""
    entry = {key: value for key, value in entry.items() if key not in ("marker", "index")}
    if entry.get("wheels"):
        entry.pop("sdist", None)

    files = list(entry.get("wheels", []))
    files += [entry[key] for key in ("sdist", "archive", "directory") if key in entry]
    for file in files:
        _clean(file, folder)
    contents = [_content_mark(file) for file in files]
    return Pin(entry, identity=digest([entry.get("version"), entry.get("vcs"), *contents]))


def _clean(file: dict[str, Any], folder: Path) -> None:
    """Make the table of one file fit to be kept, and to be written into another folder."""
    if "path" in file:
        file["path"] = os.path.normpath(folder / file["path"])
    if "url" in file:
        file["url"] = without_credentials(file["url"])
    file.pop("editable", None)
    if isinstance(file.get("upload-time"), datetime.datetime):
        del file["upload-time"]


def _content_mark(file: Mapping[str, Any]) -> object:
    """Return the best sign that there is of a file's content."""
    if file.get("hashes"):
        return file["hashes"]
    path = Location(file.get("path") or file["url"]).local
    if path:
        return tree_digest(path)
    return file["url"].partition("?")[0]  # the query may be a signature, which changes with each request
