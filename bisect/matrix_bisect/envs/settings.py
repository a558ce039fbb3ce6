"""Where packages come from: our options, laid over uv's and pip's own configuration."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from matrix_bisect.config.project import folders_up
from matrix_bisect.config.table import locate
from matrix_bisect.model.recipe import Indexes, NamedIndex
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml

from .errors import SetupFailed

# We work out the indexes and hand uv the result, so it must not read these a second time.
UV_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_UV_KEYS = (
    *("native-tls", "system-certs", "keyring-provider", "allow-insecure-host", "offline", "index-strategy"),
    *("exclude-newer", "link-mode", "cache-dir", "concurrent-downloads", "http-proxy", "https-proxy", "no-proxy"),
)


@dataclass(frozen=True)
class Location:
    url: str
    flat: bool = False  # a folder or a page of files, not a PEP 503 index
    name: str = ""

    @property
    def local(self) -> Path | None:
        if "://" not in self.url:
            return Path(self.url)
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None

    @property
    def credentials(self) -> tuple[str, str] | None:
        parts, prefix = urlsplit(self.url), credential_prefix(self.name)
        if parts.username or parts.password:
            return unquote(parts.username or ""), unquote(parts.password or "")
        if self.name and f"{prefix}_PASSWORD" in os.environ:
            return os.environ.get(f"{prefix}_USERNAME", ""), os.environ[f"{prefix}_PASSWORD"]
        return None


def credential_prefix(name: str) -> str:
    return "UV_INDEX_" + re.sub(r"[^A-Z\d]", "_", name.upper())


@dataclass(frozen=True)
class Settings:
    default: Location | None = None  # None: the installer's own default
    others: tuple[Location, ...] = ()
    no_index: bool = False
    first_index_wins: bool = False  # uv's rule, kept for those who configured uv; pip takes the best anywhere
    constraints: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    timeout: float = 30.0
    uv: dict[str, Any] = field(default_factory=dict)

    @property
    def locations(self) -> list[Location]:
        return [*self.others, *([] if self.no_index else [self.default or _public_index()])]


def _public_index() -> Location:
    from pip._internal.models.index import PyPI

    return Location(PyPI.simple_url)


def _config_folders() -> tuple[list[Path], Path]:
    system = [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    return system, Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_files() -> list[Path]:
    """Weakest first, as pip reads them."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system, user = _config_folders()
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (named and os.path.exists(named)):
        files += [Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    files += [Path(prefix, "pip.conf") for prefix in (sys.prefix, os.environ.get("VIRTUAL_ENV")) if prefix]
    return [*files, *([Path(named)] if named else [])]


def _pip_settings() -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in filter(os.path.isfile, _pip_files()):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(file))
        except configparser.Error as error:
            raise UsageError(f"cannot read pip's configuration {file}: {error}") from None
        for name in filter(parser.has_section, sections):
            sections[name].update({key.replace("_", "-").lstrip("-"): value for key, value in parser[name].items()})
    variables = {name[4:].lower().replace("_", "-"): v for name, v in os.environ.items() if name.startswith("PIP_")}
    return {key: value for some in (*sections.values(), variables) for key, value in some.items() if value}


def _uv_tables() -> Iterator[tuple[dict[str, Any], Path]]:
    """Weakest first."""
    if _is_true(os.environ.get("UV_NO_CONFIG")):
        return
    system, user = _config_folders()
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv/uv.toml" for folder in (*system, user))]
    nearby = (folder / name for folder in folders_up(Path.cwd()) for name in ("uv.toml", "pyproject.toml"))
    files += [f for f in nearby if f.is_file() and (f.name == "uv.toml" or "tool.uv" in read_text(f))][:1]
    for file in [Path(named)] if (named := os.environ.get("UV_CONFIG_FILE")) else filter(os.path.isfile, files):
        data = read_toml(file)
        data = data.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else data
        yield {**data, **data.get("pip", {})}, file.parent


def _is_true(text: str | None) -> bool:
    return (text or "").lower() in ("1", "true", "yes", "on")


def _uv_settings() -> Settings:
    found = Settings()
    for data, folder in _uv_tables():
        default, others = data.get("index-url") and Location(locate(data["index-url"], folder)), []
        for index in data.get("index", []):
            location = Location(locate(index["url"], folder), index.get("format") == "flat", index.get("name", ""))
            default = location if index.get("default") else default
            others += [] if index.get("default") or index.get("explicit") else [location]
        others += [Location(locate(url, folder)) for url in data.get("extra-index-url", [])]
        others += [Location(locate(place, folder), flat=True) for place in data.get("find-links", [])]
        kept = {**found.uv, **{key: data[key] for key in _UV_KEYS if key in data}}
        no_index = data.get("no-index", found.no_index)
        found = Settings(default or found.default, (*others, *found.others), no_index, uv=kept)

    def named(text: str) -> Location:
        name, url = parts.groups() if (parts := re.fullmatch(r"([\w.-]+)=(.*)", text)) else ("", text)
        return Location(locate(url, Path.cwd()), name=name)

    urls, first, second, extra, links = (os.environ.get(name, "") for name in UV_INDEX_VARIABLES)
    others = [*map(named, urls.split() + extra.split()), *_flat(filter(None, links.split(",")))]
    default = named(first or second) if first or second else found.default
    return replace(found, default=default, others=(*others, *found.others))


def _flat(places: Iterable[str]) -> list[Location]:
    return [Location(locate(place, Path.cwd()), flat=True) for place in places]


def load_settings(indexes: Indexes) -> Settings:
    pip, uv = _pip_settings(), _uv_settings()
    configured = [*uv.others, *map(Location, pip.get("extra-index-url", "").split())]
    configured += _flat(pip.get("find-links", "").split())
    default = uv.default or (Location(pip["index-url"]) if "index-url" in pip else None)
    if "PIP_INDEX_URL" in os.environ and not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & os.environ.keys():
        default = Location(pip["index-url"]) if "index-url" in pip else default
    secrets.learn(repr((pip, uv)))
    everything = [*configured, *filter(None, [default])]
    given = [_unmasked(Location(url), everything) for url in indexes.extra_index_urls]
    given += [_unmasked(place, everything) for place in _flat(indexes.find_links)]
    default = _unmasked(Location(indexes.index_url), everything) if indexes.index_url else default
    for place in (*given, *([default] if indexes.index_url and default else [])):
        if place.local and not place.local.exists():
            raise SetupFailed("infra", f"{place.url} does not exist, so packages cannot be looked for there")
    no_index = indexes.no_index or uv.no_index or _is_true(pip.get("no-index"))
    # pip passes over a configured folder that is missing, where uv would stop.
    others = [*given, *(place for place in configured if not place.local or place.local.exists())]
    timeout = os.environ.get("UV_HTTP_TIMEOUT") or pip.get("timeout") or pip.get("default-timeout") or ""
    return Settings(
        default=default,
        others=tuple(dict.fromkeys(place for place in others if place.flat or not no_index)),
        no_index=no_index,
        first_index_wins=any(not place.flat for place in uv.others),
        constraints=tuple(locate(file, Path.cwd()) for file in pip.get("constraint", "").split()),
        cert=pip.get("cert") or os.environ.get("SSL_CERT_FILE"),
        client_cert=pip.get("client-cert") or os.environ.get("SSL_CLIENT_CERT"),
        insecure_hosts=(*pip.get("trusted-host", "").split(), *uv.uv.get("allow-insecure-host", ())),
        timeout=float(timeout) if re.fullmatch(r"\d+(\.\d*)?", timeout) and float(timeout) >= 1 else 30.0,
        uv=uv.uv,
    )


def _unmasked(place: Location, configured: list[Location]) -> Location:
    """A URL that was stored, or sent to another machine, takes its credentials from where it is now."""
    if f"{secrets.MASK}@" not in place.url:
        return place
    bare = secrets.without_credentials(place.url)
    for other in configured:
        if urlsplit(secrets.without_credentials(other.url)).netloc == urlsplit(bare).netloc and other.credentials:
            userinfo = urlsplit(other.url).netloc.rpartition("@")[0]
            return replace(place, url=bare.replace("://", f"://{userinfo}@", 1) if userinfo else bare, name=other.name)
    return replace(place, url=bare)


def locate_index(index: NamedIndex) -> Location:
    """Raises "unavailable" before anything is downloaded."""
    url = (index.url_env and os.environ.get(index.url_env)) or index.url or index.find_links
    if not url:
        raise SetupFailed("unavailable", f"needs the index {index.name!r}: set {index.url_env} to its URL")
    secrets.learn(url)
    place = _unmasked(Location(locate(url.strip(), Path.cwd()), bool(index.find_links), index.name), [])
    if place.local and not place.local.exists():
        raise SetupFailed("unavailable", f"needs the index {index.name!r}: {place.url} does not exist")
    return place
