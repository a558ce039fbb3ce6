"""The places where packages are looked for, and the credentials that go with each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from matrix_bisect.config.parsing import locate
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.model.recipe import NamedIndex
from matrix_bisect.support import secrets
from matrix_bisect.support.secrets import without_credentials


@dataclass(frozen=True)
class Credentials:
    """A user and a password. Either may be empty."""

    user: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Location:
    """An index, a page of links or a folder of files."""

    url: str  # or a path
    flat: bool = False  # a folder or a page of files, not a PEP 503 index
    name: str = ""
    options: dict[str, Any] = field(default_factory=dict, compare=False)  # from its table in uv's configuration

    @property
    def local(self) -> Path | None:
        """Its path, if it is on this machine."""
        if "://" not in self.url:
            return Path(self.url)
        if self.url.startswith("file:"):
            return Path(unquote(urlsplit(self.url).path))
        return None

    @property
    def is_missing(self) -> bool:
        """Whether it is a path on this machine that does not exist."""
        path = self.local
        return path is not None and not path.exists()

    @property
    def credentials(self) -> Credentials | None:
        """The credentials in its URL, or else those in uv's variables for an index of its name."""
        parts = urlsplit(self.url)
        if parts.username or parts.password:
            return Credentials(unquote(parts.username or ""), unquote(parts.password or ""))
        if not self.name:
            return None
        prefix = credential_prefix(self.name)
        user = os.environ.get(f"{prefix}_USERNAME", "")
        password = os.environ.get(f"{prefix}_PASSWORD", "")
        if user or password:
            return Credentials(user, password)
        return None


def credential_prefix(name: str) -> str:
    """Return how the variables start from which uv takes the credentials of the index with this name."""
    return "UV_INDEX_" + re.sub(r"[^A-Z\d]", "_", name.upper())


def find_links(place: str) -> Location:
    """Return the location for a value of --find-links. A relative path starts at the current folder."""
    return Location(locate(place, Path.cwd()), flat=True)


def locate_index(index: NamedIndex) -> Location:
    """Return where a named index is. Raise "unavailable", before anything is downloaded, if it is nowhere."""
    url = index.url or index.find_links
    if index.url_env:
        url = os.environ.get(index.url_env) or url
    if not url:
        raise SetupFailed("unavailable", f"needs the index {index.name!r}: set {index.url_env} to its URL")
    secrets.learn(url)
    place = Location(locate(url.strip(), Path.cwd()), flat=bool(index.find_links), name=index.name)
    place = unmasked(place, configured=[])
    if place.is_missing:
        raise SetupFailed("unavailable", f"needs the index {index.name!r}: {place.url} does not exist")
    return place


def unmasked(place: Location, configured: Iterable[Location]) -> Location:
    """
    Replace masked credentials by those of a configured index on the same host, or else remove them.

    A URL is masked when it is stored, or sent to another machine.
    """
    if f"{secrets.MASK}@" not in place.url:
        return place
    url = without_credentials(place.url)
    for other in configured:
        if host_of(other.url) == host_of(url) and other.credentials:
            user_and_password = urlsplit(other.url).netloc.rpartition("@")[0]
            if user_and_password:
                url = url.replace("://", f"://{user_and_password}@", 1)
            return replace(place, url=url, name=other.name)  # the name leads to credentials in variables
    return replace(place, url=url)


def host_of(url: str) -> str:
    """Return the host of a URL, with its port."""
    return urlsplit(without_credentials(url)).netloc


def place_of(url: str, places: Iterable[Location]) -> Location:
    """Return the index that a URL belongs to, as its credentials are those of the URL too."""
    on_same_host = [place for place in places if host_of(place.url) == host_of(url)]
    for place in on_same_host:
        root = without_credentials(place.url).rstrip("/")
        if url.startswith(f"{root}/"):
            return place
    if on_same_host:
        return on_same_host[0]
    return Location(url)
