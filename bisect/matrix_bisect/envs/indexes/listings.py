"""
Asks one index for the files of a package, and tells "it has none" from "it is at fault".

The hard case is 403. PyTorch's index and other plain buckets of files give it for a package that they lack, and
private indexes give it for a token that has expired. So we remember which packages each index has listed.
"""

from __future__ import annotations

from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.serial import digest

from .locations import Location
from .network import Refused, fetch
from .pages import File, parse_page
from .settings import InstallerSettings

_PYTORCH_HOST = "download.pytorch.org"  # uv makes the same exception
_MOST_WITNESSES = 3  # other pages that are asked for, to see whether an index still lets us in
# What the parsers of HTML and JSON raise for a page of the wrong shape.
_PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, AssertionError, RecursionError)


class MaybeAbsent(SetupFailed):
    """An index that needs no credentials answered 403. It may lack the package, or it may refuse us."""


def files_on(place: Location, package: str, settings: InstallerSettings) -> list[File]:
    """
    Return the files that this index lists for a package. A flat one lists those of other packages too.

    Raise SetupFailed if the index is at fault.
    """
    try:
        if place.local is None:
            return _remote_files(place, package, settings)
        if place.flat:
            return _local_files(place.local, package)
        return _local_files(place.local / package / "index.html", package)
    except _PARSE_ERRORS as error:
        url = without_credentials(place.url)
        raise SetupFailed("infra", f"{url} gave a page for {package} that is no index page: {error}") from None


def remember_listed(place: Location, package: str) -> None:
    """Note that this index has listed this package."""
    folder = _memory_of(place)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / package).touch()


def listed_before(place: Location) -> list[str]:
    """Return the packages that this index has listed, in this run or an earlier one."""
    return sorted(file.name for file in _memory_of(place).glob("*"))


def _memory_of(place: Location) -> Path:
    """Return the folder that has an empty file for each package that this index has listed."""
    url = without_credentials(place.url).rstrip("/")
    return cache_folder() / "fetched" / f"listed-{digest(url)}"


def _local_files(path: Path, package: str) -> list[File]:
    """Return the files in a folder, or those that a page on this machine links to."""
    if path.is_dir():
        return [File(file.name, file.as_uri()) for file in path.iterdir()]
    if not path.exists():
        return []
    return parse_page(path.read_text(errors="replace"), path.as_uri(), package)


def _remote_files(place: Location, package: str, settings: InstallerSettings) -> list[File]:
    try:
        response = fetch(_page_url(place, package), place, settings)
    except Refused as refusal:
        if _means_absent(refusal, place, package, settings):
            return []
        raise
    if response is None:
        return []
    files = parse_page(response.content.decode(errors="replace"), response.url, package)
    if files and not place.flat:
        remember_listed(place, package)
    return files


def _page_url(place: Location, package: str) -> str:
    if place.flat:
        return place.url
    return f"{place.url.rstrip('/')}/{package}/"


def _means_absent(refusal: Refused, place: Location, package: str, settings: InstallerSettings) -> bool:
    """Return whether a refusal only means that the index lacks the package. Raise MaybeAbsent if nothing tells."""
    if refusal.status in place.options.get("ignore-error-codes", ()):
        return True
    if refusal.status != HTTPStatus.FORBIDDEN or place.flat:
        return False
    if urlsplit(place.url).hostname == _PYTORCH_HOST:
        return True

    listed = listed_before(place)
    if package in listed:
        remedy = "if it has only dropped the package, give it `ignore-error-codes = [403]` in uv's [[index]]"
        raise SetupFailed("infra", f"{refusal.reason}. It listed {package} before; {remedy}")
    if _lets_us_in(place, listed, settings):
        return True
    if listed or refusal.had_credentials:
        return False
    raise MaybeAbsent("infra", refusal.reason)


def _lets_us_in(place: Location, listed: list[str], settings: InstallerSettings) -> bool:
    """Return whether an index gives us the page of a package that it has listed, or failing that, its root page."""
    witnesses = [_page_url(place, package) for package in listed[:_MOST_WITNESSES]]
    if not witnesses:
        witnesses = [f"{place.url.rstrip('/')}/"]
    return any(_answers(url, place, settings) for url in witnesses)


def _answers(url: str, place: Location, settings: InstallerSettings) -> bool:
    try:
        response = fetch(url, place, settings, stream=True)
    except Refused:
        return False
    if response is None:
        return False
    response.close()
    return True
