"""Where packages come from: our options, laid over uv's and pip's own configuration."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from matrix_bisect.config.table import locate
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.recipe import Indexes, NamedIndex
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import format_moment

from .installer_files import is_true, pip_options, uv_tables

# We work out the indexes and hand uv the result, so it must not read these a second time.
UV_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
EVERY_PACKAGE = ":all:"
_UV_KEYS = (
    *("native-tls", "system-certs", "keyring-provider", "allow-insecure-host", "offline", "index-strategy"),
    *("exclude-newer", "exclude-newer-package", "link-mode", "cache-dir", "concurrent-downloads"),
    *("http-proxy", "https-proxy", "no-proxy", "build-constraint-dependencies"),
)
_UV_VARIABLE_KEYS = ("index-strategy", "keyring-provider", "exclude-newer")  # those that we need to know too
_UV_INDEX_KEYS = ("authenticate", "cache-control", "exclude-newer", "ignore-error-codes")


@dataclass(frozen=True)
class Location:
    url: str
    flat: bool = False  # a folder or a page of files, not a PEP 503 index
    name: str = ""
    options: dict[str, Any] = field(default_factory=dict, compare=False)  # from its table in uv's configuration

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
        user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
        return (user, password) if self.name and (user or password) else None


def credential_prefix(name: str) -> str:
    return "UV_INDEX_" + re.sub(r"[^A-Z\d]", "_", name.upper())


@dataclass(frozen=True)
class InstallerSettings:
    default: Location | None = None  # None: the installer's own default
    others: tuple[Location, ...] = ()
    no_index: bool = False
    strategy: str = "unsafe-best-match"  # uv's name for how several indexes combine; this one is pip's rule
    constraints: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    timeout: float = 30.0
    uv: dict[str, Any] = field(default_factory=dict)  # handed to uv as its configuration
    retries: int = 3
    proxies: dict[str, str] = field(default_factory=dict)  # under "http", "https" and "no"
    build_constraints: tuple[str, ...] = ()  # lines of a constraints file
    # These four hold the names of packages, or EVERY_PACKAGE.
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    all_releases: tuple[str, ...] = ()
    only_final: tuple[str, ...] = ()

    @property
    def first_index_wins(self) -> bool:
        return self.strategy == "first-index"

    @property
    def keyring(self) -> bool:
        return self.uv.get("keyring-provider") == "subprocess"

    @property
    def offline(self) -> bool:
        return bool(self.uv.get("offline")) or is_true(os.environ.get("UV_OFFLINE"))

    @property
    def only_uv_can_follow(self) -> bool:
        """Whether pip could choose other releases, or fail to reach them, as it does not know these settings."""
        has_cutoff = "exclude-newer" in self.uv or "exclude-newer-package" in self.uv
        has_options = any(place.options or (place.name and place.credentials) for place in self.locations)
        return (
            has_cutoff
            or has_options
            or self.strategy != InstallerSettings.strategy
            or self.keyring
            or bool(self.proxies)
        )

    def allows_prereleases(self, package: str) -> bool:
        """Return whether pip's configuration asks for this package's pre-releases."""
        return package in self.all_releases or (EVERY_PACKAGE in self.all_releases and package not in self.only_final)

    @property
    def locations(self) -> list[Location]:
        return [*self.others, *([] if self.no_index else [self.default or _public_index()])]


def _public_index() -> Location:
    from pip._internal.models.index import PyPI

    return Location(PyPI.simple_url)


def _uv_settings() -> InstallerSettings:
    found = InstallerSettings()
    for data, folder in uv_tables():
        default, others = data.get("index-url") and Location(locate(data["index-url"], folder)), []
        for index in data.get("index", []):
            options = {key: index[key] for key in _UV_INDEX_KEYS if key in index}
            flat = index.get("format") == "flat"
            location = Location(locate(index["url"], folder), flat, index.get("name", ""), options)
            default = location if index.get("default") else default
            others += [] if index.get("default") or index.get("explicit") else [location]
        others += [Location(locate(url, folder)) for url in data.get("extra-index-url", [])]
        others += [Location(locate(place, folder), flat=True) for place in data.get("find-links", [])]
        kept = {**found.uv, **{key: data[key] for key in _UV_KEYS if key in data}}
        if "exclude-newer-package" in data:
            kept["exclude-newer-package"] = found.uv.get("exclude-newer-package", {}) | data["exclude-newer-package"]
        no_index = data.get("no-index", found.no_index)
        found = InstallerSettings(default or found.default, (*others, *found.others), no_index, uv=kept)

    def named(text: str) -> Location:
        name, url = parts.groups() if (parts := re.fullmatch(r"([\w.-]+)=(.*)", text)) else ("", text)
        return Location(locate(url, Path.cwd()), name=name)

    urls, first, second, extra, links = (os.environ.get(name, "") for name in UV_INDEX_VARIABLES)
    others = [*map(named, urls.split() + extra.split()), *_flat(filter(None, links.split(",")))]
    default = named(first or second) if first or second else found.default
    variables = {key: os.environ.get("UV_" + key.upper().replace("-", "_")) for key in _UV_VARIABLE_KEYS}
    kept = found.uv | {key: value for key, value in variables.items() if value}
    return replace(found, default=default, others=(*others, *found.others), uv=kept)


def _flat(places: Iterable[str]) -> list[Location]:
    return [Location(locate(place, Path.cwd()), flat=True) for place in places]


def load_settings(indexes: Indexes) -> InstallerSettings:
    """Return the settings in force. Where pip's and uv's configuration disagree, uv's wins."""
    pip, uv = pip_options(), _uv_settings()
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
    no_index = indexes.no_index or uv.no_index or is_true(pip.get("no-index"))
    # pip passes over a configured folder that is missing, where uv would stop.
    others = [*given, *(place for place in configured if not place.local or place.local.exists())]
    timeout = os.environ.get("UV_HTTP_TIMEOUT") or pip.get("timeout") or pip.get("default-timeout") or ""
    retries = os.environ.get("UV_HTTP_RETRIES") or pip.get("retries", "")
    # Those who gave uv its indexes expect its rule. pip takes the best release of all indexes.
    strategy = "first-index" if any(not place.flat for place in uv.others) else "unsafe-best-match"
    config = dict(uv.uv)
    settings = InstallerSettings(
        default=default,
        others=tuple(dict.fromkeys(place for place in others if place.flat or not no_index)),
        no_index=no_index,
        strategy=config.pop("index-strategy", strategy),
        constraints=tuple(locate(file, Path.cwd()) for file in pip.get("constraint", "").split()),
        cert=pip.get("cert") or os.environ.get("SSL_CERT_FILE"),
        client_cert=pip.get("client-cert") or os.environ.get("SSL_CLIENT_CERT"),
        insecure_hosts=(*pip.get("trusted-host", "").split(), *uv.uv.get("allow-insecure-host", ())),
        timeout=float(timeout) if re.fullmatch(r"\d+(\.\d*)?", timeout) and float(timeout) >= 1 else 30.0,
        retries=int(retries) if retries.isdigit() else InstallerSettings.retries,
        # A proxy's URL may hold a password, so it is kept out of the file that uv gets.
        proxies=_proxies(pip, {kind: config.pop(f"{kind}-proxy", None) for kind in ("http", "https", "no")}),
        build_constraints=(*config.pop("build-constraint-dependencies", ()), *_build_constraints(pip)),
        only_binary=_package_list(pip.get("only-binary", "")),
        no_binary=_package_list(pip.get("no-binary", "")),
        all_releases=(EVERY_PACKAGE,) if is_true(pip.get("pre")) else _package_list(pip.get("all-releases", "")),
        only_final=_package_list(pip.get("only-final", "")),
        uv=config,
    )
    return _with_pips_cutoff(_with_pips_keyring(settings, pip), pip)


def _package_list(text: str) -> tuple[str, ...]:
    """Read a list as pip's --only-binary takes it, where `:none:` empties it."""
    words = text.rpartition(":none:")[2].replace(",", " ").split()
    return tuple(map(canonicalize_name, words))


def _proxies(pip: Mapping[str, str], uv: Mapping[str, Any]) -> dict[str, str]:
    proxies = {}
    if "proxy" in pip:
        proxies = dict.fromkeys(("http", "https"), pip["proxy"])
    elif is_true(pip.get("no-proxy-env")) and not any(uv.values()):
        proxies = {"no": "*"}
    proxies |= {kind: value for kind, value in uv.items() if value and kind != "no"}
    if uv["no"]:
        proxies["no"] = ",".join(uv["no"])
    return {kind: url if "://" in url or kind == "no" else f"http://{url}" for kind, url in proxies.items()}


def _build_constraints(pip: Mapping[str, str]) -> list[str]:
    lines = []
    for file in [*pip.get("build-constraint", "").split(), *os.environ.get("UV_BUILD_CONSTRAINT", "").split()]:
        if local := Location(locate(file, Path.cwd())).local:
            lines += read_requirements(local).requirements
        else:
            lines.append(f"--constraint {file}")
    return lines


def _with_pips_keyring(settings: InstallerSettings, pip: Mapping[str, str]) -> InstallerSettings:
    """Unless told otherwise, pip asks the keyring whenever there is one and it may prompt."""
    provider = pip.get("keyring-provider", "auto")
    if provider == "auto":
        has_index = "index-url" in pip or "extra-index-url" in pip
        is_used = has_index and not is_true(pip.get("no-input")) and shutil.which("keyring") is not None
    else:
        is_used = provider != "disabled"
    return replace(settings, uv={"keyring-provider": "subprocess", **settings.uv}) if is_used else settings


def _with_pips_cutoff(settings: InstallerSettings, pip: Mapping[str, str]) -> InstallerSettings:
    """Turn pip's uploaded-prior-to into uv's exclude-newer."""
    text = pip.get("uploaded-prior-to", "")
    if not text or "exclude-newer" in settings.uv:
        return settings
    try:
        # To pip a bare date is the start of that day, and to uv its end.
        cutoff = text if text.startswith("P") else format_moment(datetime.fromisoformat(text.replace("Z", "+00:00")))
    except ValueError:
        raise UsageError(f"pip's uploaded-prior-to is {text!r}; write a date, or days as in P7D") from None

    def exempt_if_local(place: Location) -> Location:
        return replace(place, options={"exclude-newer": False}) if place.local and not place.flat else place

    return replace(
        settings,
        default=settings.default and exempt_if_local(settings.default),
        others=tuple(map(exempt_if_local, settings.others)),
        uv={**settings.uv, "exclude-newer": cutoff},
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
