"""Reads uv's configuration: its files, and its variables."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matrix_bisect.config.folders import folders_up
from matrix_bisect.config.parsing import locate
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml

from .config_files import is_true, system_config_folders, user_config_folder
from .locations import Location, find_links

# We work out the indexes and hand uv the result, so it must not read these a second time.
INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")

# uv gets a configuration file of ours in place of the user's. These settings of the user's are carried over.
_KEPT_OPTIONS = (
    "native-tls",
    "system-certs",
    "keyring-provider",
    "allow-insecure-host",
    "offline",
    "index-strategy",
    "exclude-newer",
    "link-mode",
    "cache-dir",
    "concurrent-downloads",
    "http-proxy",
    "https-proxy",
    "no-proxy",
    "build-constraint-dependencies",
)
_KEPT_INDEX_OPTIONS = ("authenticate", "cache-control", "exclude-newer", "ignore-error-codes")
# uv reads its other variables by itself. These are the ones that we need to know too.
_OPTION_VARIABLES = {
    "index-strategy": "UV_INDEX_STRATEGY",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "exclude-newer": "UV_EXCLUDE_NEWER",
}
_NAME_AND_URL = re.compile(r"([\w.-]+)=(.*)")


@dataclass
class UvSettings:
    """What uv's configuration sets. Each source that is added wins over those before it."""

    default: Location | None = None
    others: list[Location] = field(default_factory=list)
    no_index: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    def add_file(self, file: Path) -> None:
        """Add a uv.toml, or the table [tool.uv] of a pyproject.toml."""
        table = read_toml(file)
        if file.name == "pyproject.toml":
            table = table.get("tool", {}).get("uv", {})
        table = {**table, **table.get("pip", {})}  # for `uv pip`, its own table wins
        self._add_indexes(table, file.parent)
        self._add_options(table)

    def add_variables(self) -> None:
        """Add what uv's variables set."""
        default = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        if default:
            self.default = _index_in_variable(default)

        indexes = os.environ.get("UV_INDEX", "").split() + os.environ.get("UV_EXTRA_INDEX_URL", "").split()
        others = [_index_in_variable(text) for text in indexes]
        others += [find_links(place) for place in os.environ.get("UV_FIND_LINKS", "").split(",") if place]
        self.others = others + self.others

        for option, variable in _OPTION_VARIABLES.items():
            if value := os.environ.get(variable):
                self.options[option] = value

    def _add_indexes(self, table: dict[str, Any], folder: Path) -> None:
        if table.get("index-url"):
            self.default = Location(locate(table["index-url"], folder))
        others = []
        for index in table.get("index", []):
            place = _index_in_table(index, folder)
            if index.get("default"):
                self.default = place
            elif not index.get("explicit"):  # an explicit one only serves the packages that are tied to it
                others.append(place)
        others += [Location(locate(url, folder)) for url in table.get("extra-index-url", [])]
        others += [Location(locate(url, folder), flat=True) for url in table.get("find-links", [])]
        self.others = others + self.others
        self.no_index = table.get("no-index", self.no_index)

    def _add_options(self, table: dict[str, Any]) -> None:
        for option in _KEPT_OPTIONS:
            if option in table:
                self.options[option] = table[option]
        if "exclude-newer-package" in table:  # the files are merged package by package
            cutoffs = self.options.setdefault("exclude-newer-package", {})
            cutoffs.update(table["exclude-newer-package"])


def read_uv_settings() -> UvSettings:
    """Return uv's settings for the current folder."""
    settings = UvSettings()
    for file in _config_files():
        settings.add_file(file)
    settings.add_variables()
    return settings


def _config_files() -> list[Path]:
    """Return the files that uv would read, weakest first."""
    if is_true(os.environ.get("UV_NO_CONFIG")):
        return []
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    folders = [Path("/etc"), *system_config_folders(), user_config_folder()]
    files = [folder / "uv/uv.toml" for folder in folders]
    if of_project := _project_file():
        files.append(of_project)
    return [file for file in files if os.path.isfile(file)]


def _project_file() -> Path | None:
    """Return the nearest file with settings for uv, from the current folder upwards."""
    for folder in folders_up(Path.cwd()):
        if (folder / "uv.toml").is_file():
            return folder / "uv.toml"
        pyproject = folder / "pyproject.toml"
        if pyproject.is_file() and _has_uv_table(pyproject):
            return pyproject
    return None


def _has_uv_table(pyproject: Path) -> bool:
    try:
        tools = read_toml(pyproject).get("tool")
    except UsageError:
        # A broken file only stops us if it seems to hold indexes that we would miss.
        if "tool.uv" in read_text(pyproject):
            raise
        return False
    return isinstance(tools, dict) and "uv" in tools


def _index_in_table(index: dict[str, Any], folder: Path) -> Location:
    """Return the location that one [[index]] table describes."""
    return Location(
        locate(index["url"], folder),
        flat=index.get("format") == "flat",
        name=index.get("name", ""),
        options={option: index[option] for option in _KEPT_INDEX_OPTIONS if option in index},
    )


def _index_in_variable(text: str) -> Location:
    """Return the location for `URL`, or for `NAME=URL`."""
    if named := _NAME_AND_URL.fullmatch(text):
        return Location(locate(named[2], Path.cwd()), name=named[1])
    return Location(locate(text, Path.cwd()))
