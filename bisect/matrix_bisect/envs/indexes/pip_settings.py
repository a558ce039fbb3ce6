"""Reads pip's configuration: its files, and its variables."""

from __future__ import annotations

import configparser
import os
import shutil
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text
from matrix_bisect.support.units import format_moment

from .config_files import is_true, system_config_folders, user_config_folder
from .locations import Location, find_links

EVERY_PACKAGE = ":all:"


@dataclass(frozen=True)
class PipSettings:
    """What pip's configuration sets for `pip install`."""

    options: dict[str, str]  # by the option's long name; no value is empty

    def get(self, option: str) -> str:
        """Return the value of an option, which is empty if it is not set."""
        return self.options.get(option, "")

    def is_on(self, option: str) -> bool:
        """Return whether a switch is on."""
        return is_true(self.get(option))

    def values(self, option: str) -> list[str]:
        """Return the values of an option that may be given several times."""
        return self.get(option).split()

    def packages(self, option: str) -> tuple[str, ...]:
        """Return the names in a list such as --only-binary takes, where `:none:` empties it."""
        after_last_reset = self.get(option).rpartition(":none:")[2]
        names = after_last_reset.replace(",", " ").split()
        return tuple(canonicalize_name(name) for name in names)

    @property
    def default(self) -> Location | None:
        """The index that takes the place of the public one."""
        url = self.get("index-url")
        return Location(url) if url else None

    @property
    def others(self) -> list[Location]:
        """The extra indexes, and then the pages and folders of links."""
        indexes = [Location(url) for url in self.values("extra-index-url")]
        links = [find_links(place) for place in self.values("find-links")]
        return indexes + links

    @property
    def all_releases(self) -> tuple[str, ...]:
        """The packages whose pre-releases are wanted."""
        if self.is_on("pre"):
            return (EVERY_PACKAGE,)
        return self.packages("all-releases")

    def uses_keyring(self) -> bool:
        """Return whether pip would ask the keyring. By default it does, if there is one and it may prompt."""
        provider = self.get("keyring-provider") or "auto"
        if provider != "auto":
            return provider != "disabled"
        has_index = "index-url" in self.options or "extra-index-url" in self.options
        may_prompt = not self.is_on("no-input")
        return has_index and may_prompt and shutil.which("keyring") is not None

    def cutoff(self) -> str | None:
        """Return uploaded-prior-to as a value for uv's exclude-newer."""
        text = self.get("uploaded-prior-to")
        if not text:
            return None
        if text.startswith("P"):  # a duration, which both tools read alike
            return text
        try:
            # To pip a bare date is the start of that day, and to uv its end. So uv is given the exact moment.
            return format_moment(datetime.fromisoformat(text.replace("Z", "+00:00")))
        except ValueError:
            raise UsageError(f"pip's uploaded-prior-to is {text!r}; write a date, or days as in P7D") from None


def read_pip_settings() -> PipSettings:
    """Return pip's settings. A variable wins over the section [install] of any file, and that over [global]."""
    files = [_parse(file) for file in _config_files() if os.path.isfile(file)]
    layers = [_section(files, "global"), _section(files, "install"), _variables()]
    options = {}
    for layer in layers:
        for option, value in layer.items():
            if value:
                options[option] = value
    return PipSettings(options)


def _config_files() -> list[Path]:
    """Return the files that pip would read, weakest first."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    files = [folder / "pip/pip.conf" for folder in system_config_folders()]
    files.append(Path("/etc/pip.conf"))
    replaces_users_files = named and os.path.exists(named)
    if not replaces_users_files:
        files += [Path.home() / ".pip/pip.conf", user_config_folder() / "pip/pip.conf"]
    for environment in (sys.prefix, os.environ.get("VIRTUAL_ENV")):
        if environment:
            files.append(Path(environment, "pip.conf"))
    if named:
        files.append(Path(named))
    return files


def _parse(file: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_text(file))
    except configparser.Error as error:
        raise UsageError(f"cannot read pip's configuration {file}: {error}") from None
    return parser


def _section(files: list[configparser.RawConfigParser], section: str) -> dict[str, str]:
    """Return the options in one section of all the files. A later file wins."""
    options = {}
    for file in files:
        if file.has_section(section):
            for key, value in file[section].items():
                options[key.replace("_", "-").lstrip("-")] = value
    return options


def _variables() -> dict[str, str]:
    """Return the options that variables set, such as index-url for PIP_INDEX_URL."""
    options = {}
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            options[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return options
