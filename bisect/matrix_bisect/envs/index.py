"""
Lists a package's releases.

The clients on PyPI either log a failed request and carry on or cannot read folders. An index that is down
must never read as one without releases, so this reads PEP 503 and PEP 691 pages itself.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urljoin, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.units import parse_moment

from .errors import SetupFailed
from .pythons import Python
from .settings import Location, Settings

if TYPE_CHECKING:
    import requests

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"


@dataclass(frozen=True)
class File:
    name: str
    url: str
    requires_python: str = ""
    yanked: bool = False
    uploaded: str | None = None


@dataclass(frozen=True)
class Release:
    version: str
    fits: bool  # this Python and platform
    wheel: str | None = None  # the URL of one that fits
    has_wheels: bool = False  # for any platform
    yanked: bool = False
    uploaded: str | None = None


class _Links(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.files: list[File] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if not (href := found.get("href")):
            return
        url = urljoin(self.url, href)
        if tag == "base":
            self.url = url
        elif tag == "a":
            name, python = (unquote(urlsplit(url).path.rpartition("/")[2]), found.get("data-requires-python") or "")
            self.files.append(File(name, url, python, "data-yanked" in found, found.get("data-upload-time")))


def parse_page(text: str, url: str) -> list[File]:
    if not text.lstrip().startswith("{"):
        links = _Links(url)
        links.feed(text)
        return links.files
    return [
        File(
            str(file["filename"]), urljoin(url, file["url"]), str(file.get("requires-python") or ""),
            bool(file.get("yanked")), file.get("upload-time"),
        )
        for file in json.loads(text)["files"]
    ]  # fmt: skip


def fetch(url: str, place: Location, settings: Settings, **more: Any) -> requests.Response | None:
    """None for 404. Transient errors are retried; the rest are the index's fault."""
    import requests
    from urllib3.util import Retry

    url, host = without_credentials(url), urlsplit(without_credentials(url))
    same_host = host.netloc == urlsplit(without_credentials(place.url)).netloc
    retries = int(text) if (text := os.environ.get("UV_HTTP_RETRIES", "")).isdigit() else 3
    retry = Retry(
        retries, backoff_factor=0.3, status_forcelist=(408, 429, 500, 502, 503, 504), raise_on_status=False,
        respect_retry_after_header=False,
    )  # fmt: skip
    insecure = {host.netloc, host.hostname} & {re.sub(r"^\w+://", "", name) for name in settings.insecure_hosts}
    try:
        with requests.Session() as session:
            session.mount(f"{host.scheme}://", requests.adapters.HTTPAdapter(max_retries=retry))
            response = session.get(
                url, headers={"Accept": _ACCEPT, "Cache-Control": "max-age=0"}, timeout=min(settings.timeout, 60),
                auth=place.credentials if same_host else None, cert=settings.client_cert,
                verify=False if insecure else settings.cert or True, **more,
            )  # fmt: skip
    except (OSError, ValueError) as error:
        found = re.findall(r"(?i)timed out|connection refused|certificate verify failed|failed to resolve", str(error))
        raise SetupFailed("infra", f"cannot reach the index {url}: {found[-1] if found else error}") from None
    if response.status_code == 404:
        return None
    if not response.ok:
        remedy = "; check its credentials" if response.status_code in (401, 403) else ""
        raise SetupFailed("infra", f"the index {url} answered {response.status_code} {response.reason}{remedy}")
    return response


def _files(place: Location, package: str, settings: Settings) -> list[File]:
    try:
        if place.local is None:
            response = fetch(place.url if place.flat else f"{place.url.rstrip('/')}/{package}/", place, settings)
            return parse_page(response.content.decode(errors="replace"), response.url) if response else []
        path = place.local if place.flat else place.local / package / "index.html"
        if path.is_dir():
            return [File(file.name, file.as_uri()) for file in path.iterdir()]
        return parse_page(path.read_text(errors="replace"), path.as_uri()) if path.exists() else []
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError, RecursionError) as error:
        raise SetupFailed("infra", f"{place.url} gave a page for {package} that is no index page: {error}") from None


def _version_of(file: File, package: str, python: Python) -> tuple[Version, bool | None] | None:
    """With it: whether a wheel's tags fit, or None for a source distribution."""
    try:
        if file.name.endswith(".whl"):
            name, version, _, tags = parse_wheel_filename(file.name)
            return (version, not python.wheel_tags.isdisjoint(tags)) if name == package else None
        found = re.fullmatch(r"(.+?)-(\d.*)\.(tar\.gz|zip)", file.name)
        return (Version(found[2]), None) if found and canonicalize_name(found[1]) == package else None
    except ValueError:
        return None


def _allows(file: File, python: Python) -> bool:
    try:
        return SpecifierSet(file.requires_python).contains(python.version, prereleases=True)
    except InvalidSpecifier:
        return True


def _moments(files: Iterable[File]) -> Iterator[str]:
    for file in files:
        try:
            yield parse_moment(str(file.uploaded))
        except UsageError:
            continue


def list_releases(package: str, places: Iterable[Location], settings: Settings, python: Python) -> list[Release]:
    """In PEP 440 order, whatever order the index has."""
    grouped: dict[Version, list[tuple[File, bool | None]]] = {}
    for place in places:
        if grouped and settings.first_index_wins and not place.flat:
            break
        for file in _files(place, package, settings):
            if parsed := _version_of(file, package, python):
                grouped.setdefault(parsed[0], []).append((file, parsed[1]))
    releases = []
    for version, files in sorted(grouped.items()):
        has_wheels = any(fits is not None for _, fits in files)
        usable = [file for file, fits in files if (fits or not has_wheels) and _allows(file, python)]
        releases.append(
            Release(
                str(version),
                fits=bool(usable),
                wheel=usable[0].url if usable and has_wheels else None,
                has_wheels=has_wheels,
                yanked=all(file.yanked for file in usable or [file for file, _ in files]),
                uploaded=min(_moments(file for file, _ in files), default=None) or _date_in(version),
            )
        )
    return releases


def _date_in(version: Version) -> str | None:
    """A nightly's version is its date, which matters as its index seldom gives upload times."""
    found = re.fullmatch(r"(20\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])\d*", str(version.dev))
    return f"{found[1]}-{found[2]}-{found[3]}T12:00:00Z" if found else None


def place_of(url: str, places: Iterable[Location]) -> Location:
    """Return the index on the same host as a file, as its credentials are those of the file too."""
    host = urlsplit(without_credentials(url)).netloc
    same_host = (place for place in places if urlsplit(without_credentials(place.url)).netloc == host)
    return next(same_host, Location(url))


def download(url: str, place: Location, settings: Settings) -> Iterator[bytes]:
    if url.startswith("file:"):
        with Path(unquote(urlsplit(url).path)).open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")
    elif response := fetch(url, place, settings, stream=True):
        yield from response.iter_content(1 << 20)
    else:
        raise SetupFailed("infra", f"{url} is no longer on its index")
