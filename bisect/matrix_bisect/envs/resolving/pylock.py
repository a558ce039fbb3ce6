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

from matrix_bisect.envs.indexes.settings import Location
from matrix_bisect.support.files import tree_digest
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.serial import digest

_LOCK_HEAD = {"lock-version": "1.0", "created-by": "matrix-bisect"}


@dataclass(frozen=True)
class Pin:
    """One package of a resolution: its entry in a pylock.toml."""

    entry: dict[str, Any]
    identity: str  # changes with the content of its files

    @property
    def version(self) -> str | None:
        return self.entry.get("version")

    @property
    def is_built(self) -> bool:
        """Whether installing it takes a build, as it is no wheel."""
        archive = self.entry.get("archive", {})
        file = archive.get("url") or archive.get("path", "")
        return "wheels" not in self.entry and not urlsplit(file).path.endswith(".whl")

    @property
    def file_url(self) -> str:
        """The URL of one of its files on an index. It is empty for a file in a folder."""
        files = self.entry.get("wheels") or [self.entry.get("sdist", {})]
        return str(files[0].get("url", ""))

    @property
    def url(self) -> str | None:
        """Where it came from, if not from an index."""
        if vcs := self.entry.get("vcs"):
            subfolder = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
            return f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{subfolder}"
        direct = self.entry.get("archive") or self.entry.get("directory")
        return (direct.get("url") or Path(direct["path"]).as_uri()) if direct else None


def write_lock(pins: Sequence[Pin], folder: Path) -> Path:
    """Write the file from which uv installs these pins."""
    file = folder / "pylock.toml"
    file.write_text(tomli_w.dumps({**_LOCK_HEAD, "packages": [pin.entry for pin in pins]}))
    return file


def write_preferences(versions: Mapping[str, str], folder: Path) -> None:
    """Write uv's output file in advance. uv keeps the versions in it, wherever the constraints allow."""
    entries = [{"name": name, "version": version} for name, version in versions.items()]
    (folder / "pylock.toml").write_text(tomli_w.dumps({**_LOCK_HEAD, "packages": entries}))


def read_pins(folder: Path) -> dict[str, Pin]:
    """Read the file that uv has written."""
    entries = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
    return {entry["name"]: _pin(entry, folder) for entry in entries}


def _pin(entry: dict[str, Any], folder: Path) -> Pin:
    entry = {key: value for key, value in entry.items() if key not in ("marker", "index")}
    if entry.get("wheels"):
        entry.pop("sdist", None)
    marks: list[object] = [entry.get("version"), entry.get("vcs")]
    for file in [*entry.get("wheels", []), *(entry[key] for key in ("sdist", "archive", "directory") if key in entry)]:
        if "path" in file:
            file["path"] = os.path.normpath(folder / file["path"])
        if "url" in file:
            file["url"] = without_credentials(file["url"])
        file.pop("editable", None)
        if isinstance(file.get("upload-time"), datetime.datetime):
            del file["upload-time"]
        local = Location(file.get("path") or file["url"]).local
        marks.append(file.get("hashes") or (tree_digest(local) if local else file["url"].partition("?")[0]))
    return Pin(entry, digest(marks))
