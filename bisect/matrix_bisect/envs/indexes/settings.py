"""Where packages come from: our options, laid over uv's and pip's own configuration."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from matrix_bisect.config.parsing import locate
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.recipe import Indexes
from matrix_bisect.support import secrets

from .config_files import is_true
from .locations import Location, find_links, unmasked
from .pip_settings import EVERY_PACKAGE, PipSettings, read_pip_settings
from .uv_settings import UvSettings, read_uv_settings

# uv's names for the ways in which several indexes combine.
FIRST_INDEX = "first-index"  # only the first index that has the package counts; this is uv's rule
FIRST_MATCH = "unsafe-first-match"  # a later index counts if no release on the earlier ones will do
BEST_MATCH = "unsafe-best-match"  # the best release of all indexes; this is pip's rule

_DEFAULT_TIMEOUT = 30.0
_DEFAULT_RETRIES = 3
# These options of uv's become fields of InstallerSettings, and are not handed on as they are. A proxy's URL may hold
# a password, so it is kept out of the file that uv gets.
_OPTIONS_WITH_A_FIELD = ("index-strategy", "http-proxy", "https-proxy", "no-proxy", "build-constraint-dependencies")


@dataclass(frozen=True)
class InstallerSettings:
    """The settings in force, both for uv and for our own requests."""

    default: Location | None = None  # None: the installer's own default
    others: tuple[Location, ...] = ()
    no_index: bool = False
    strategy: str = BEST_MATCH
    constraints: tuple[str, ...] = ()  # paths or URLs of constraints files
    cert: str | None = None
    client_cert: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    timeout: float = _DEFAULT_TIMEOUT
    uv: dict[str, Any] = field(default_factory=dict)  # handed to uv as its configuration
    retries: int = _DEFAULT_RETRIES
    proxies: dict[str, str] = field(default_factory=dict)  # under "http", "https" and "no"
    build_constraints: tuple[str, ...] = ()  # lines of a constraints file
    # These four hold the names of packages, or EVERY_PACKAGE.
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    all_releases: tuple[str, ...] = ()
    only_final: tuple[str, ...] = ()

    @property
    def locations(self) -> list[Location]:
        """Every place where packages are looked for, in the order in which they are asked."""
        if self.no_index:
            return list(self.others)
        return [*self.others, self.default or _public_index()]

    @property
    def first_index_wins(self) -> bool:
        """Whether the first index that has a package hides its releases on all others."""
        return self.strategy == FIRST_INDEX

    @property
    def keyring(self) -> bool:
        """Whether passwords are looked for in the keyring."""
        return self.uv.get("keyring-provider") == "subprocess"

    @property
    def offline(self) -> bool:
        """Whether uv is told to keep off the network."""
        return bool(self.uv.get("offline")) or is_true(os.environ.get("UV_OFFLINE"))

    @property
    def only_uv_can_follow(self) -> bool:
        """Whether pip could choose other releases, or fail to reach them, as it does not know these settings."""
        if "exclude-newer" in self.uv or "exclude-newer-package" in self.uv:
            return True
        for place in self.locations:
            if place.options or (place.name and place.credentials):
                return True
        return self.strategy != BEST_MATCH or self.keyring or bool(self.proxies)

    def allows_prereleases(self, package: str) -> bool:
        """Return whether pip's configuration asks for this package's pre-releases."""
        if package in self.all_releases:
            return True
        return EVERY_PACKAGE in self.all_releases and package not in self.only_final


def _public_index() -> Location:
    from pip._internal.models.index import PyPI

    return Location(PyPI.simple_url)


def load_settings(indexes: Indexes) -> InstallerSettings:
    """Return the settings in force. Our options win, and where pip's and uv's configuration disagree, uv's wins."""
    pip = read_pip_settings()
    uv = read_uv_settings()
    secrets.learn(repr((pip, uv)))  # any value may be a URL with a password
    settings = _combine(pip, uv)
    settings = _with_our_indexes(settings, indexes)
    settings = _without_unusable_places(settings)
    return _with_pips_cutoff(settings, pip)


def _combine(pip: PipSettings, uv: UvSettings) -> InstallerSettings:
    """Return what the two installers' configurations say together."""
    return InstallerSettings(
        default=_default_index(pip, uv),
        others=(*uv.others, *pip.others),
        no_index=uv.no_index or pip.is_on("no-index"),
        strategy=_strategy(uv),
        constraints=tuple(locate(file, Path.cwd()) for file in pip.values("constraint")),
        cert=pip.get("cert") or os.environ.get("SSL_CERT_FILE"),
        client_cert=pip.get("client-cert") or os.environ.get("SSL_CLIENT_CERT"),
        insecure_hosts=(*pip.values("trusted-host"), *uv.options.get("allow-insecure-host", ())),
        timeout=_timeout(pip),
        uv=_options_for_uv(pip, uv),
        retries=_retries(pip),
        proxies=_proxies(pip, uv),
        build_constraints=_build_constraints(pip, uv),
        only_binary=pip.packages("only-binary"),
        no_binary=pip.packages("no-binary"),
        all_releases=pip.all_releases,
        only_final=pip.packages("only-final"),
    )


def _default_index(pip: PipSettings, uv: UvSettings) -> Location | None:
    """Return the index that takes the place of the public one. A variable of pip's wins over a file of uv's."""
    uv_has_variable = "UV_DEFAULT_INDEX" in os.environ or "UV_INDEX_URL" in os.environ
    if "PIP_INDEX_URL" in os.environ and not uv_has_variable:
        return pip.default or uv.default
    return uv.default or pip.default


def _strategy(uv: UvSettings) -> str:
    """Return how several indexes combine. Those who gave uv its indexes expect its rule, and the others pip's."""
    if "index-strategy" in uv.options:
        return str(uv.options["index-strategy"])
    if any(not place.flat for place in uv.others):
        return FIRST_INDEX
    return BEST_MATCH


def _timeout(pip: PipSettings) -> float:
    text = os.environ.get("UV_HTTP_TIMEOUT") or pip.get("timeout") or pip.get("default-timeout")
    is_number = re.fullmatch(r"\d+(\.\d*)?", text)
    if is_number and float(text) >= 1:  # uv counts whole seconds
        return float(text)
    return _DEFAULT_TIMEOUT


def _retries(pip: PipSettings) -> int:
    text = os.environ.get("UV_HTTP_RETRIES") or pip.get("retries")
    return int(text) if text.isdigit() else _DEFAULT_RETRIES


def _options_for_uv(pip: PipSettings, uv: UvSettings) -> dict[str, Any]:
    options = {option: value for option, value in uv.options.items() if option not in _OPTIONS_WITH_A_FIELD}
    if pip.uses_keyring():
        options.setdefault("keyring-provider", "subprocess")
    return options


def _proxies(pip: PipSettings, uv: UvSettings) -> dict[str, str]:
    """Return the proxy for each scheme, and under "no" the hosts that are reached without one."""
    proxies = {}
    for scheme in ("http", "https"):
        url = uv.options.get(f"{scheme}-proxy") or pip.get("proxy")
        if url:
            proxies[scheme] = url if "://" in url else f"http://{url}"
    if exempt_hosts := uv.options.get("no-proxy"):
        proxies["no"] = ",".join(exempt_hosts)
    if not proxies and pip.is_on("no-proxy-env"):
        proxies["no"] = "*"
    return proxies


def _build_constraints(pip: PipSettings, uv: UvSettings) -> tuple[str, ...]:
    lines = list(uv.options.get("build-constraint-dependencies", ()))
    files = pip.values("build-constraint") + os.environ.get("UV_BUILD_CONSTRAINT", "").split()
    for file in files:
        path = Location(locate(file, Path.cwd())).local
        if path:
            lines += read_requirements(path).requirements
        else:
            lines.append(f"--constraint {file}")  # uv fetches it
    return tuple(lines)


def _with_our_indexes(settings: InstallerSettings, indexes: Indexes) -> InstallerSettings:
    """Put the places that our own options give before the configured ones. Raise SetupFailed if one is missing."""
    configured = list(settings.others)
    if settings.default:
        configured.append(settings.default)

    def checked(place: Location) -> Location:
        place = unmasked(place, configured)
        if place.is_missing:
            raise SetupFailed("infra", f"{place.url} does not exist, so packages cannot be looked for there")
        return place

    ours = [checked(Location(url)) for url in indexes.extra_index_urls]
    ours += [checked(find_links(place)) for place in indexes.find_links]
    default = settings.default
    if indexes.index_url:
        default = checked(Location(indexes.index_url))
    no_index = indexes.no_index or settings.no_index
    return replace(settings, default=default, others=(*ours, *settings.others), no_index=no_index)


def _without_unusable_places(settings: InstallerSettings) -> InstallerSettings:
    # pip passes over a configured folder that is missing, where uv would stop.
    others = [place for place in settings.others if not place.is_missing]
    if settings.no_index:
        others = [place for place in others if place.flat]
    return replace(settings, others=tuple(dict.fromkeys(others)))


def _with_pips_cutoff(settings: InstallerSettings, pip: PipSettings) -> InstallerSettings:
    """Turn pip's uploaded-prior-to into uv's exclude-newer, unless uv has its own."""
    if "exclude-newer" in settings.uv:
        return settings
    cutoff = pip.cutoff()
    if not cutoff:
        return settings
    return replace(
        settings,
        default=_exempt_if_local(settings.default) if settings.default else None,
        others=tuple(_exempt_if_local(place) for place in settings.others),
        uv={**settings.uv, "exclude-newer": cutoff},
    )


def _exempt_if_local(place: Location) -> Location:
    """Free an index on this machine from the cutoff, as pip does."""
    if place.local and not place.flat:
        return replace(place, options={"exclude-newer": False})
    return place
