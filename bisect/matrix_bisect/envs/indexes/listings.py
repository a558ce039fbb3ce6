"""
Asks one index for the files of a package, and tells "it has none" from "it is at fault".

The hard case is 403. PyTorch's index and other plain buckets of files give it for a package that they lack, and
private indexes give it for a token that has expired. So we remember which packages each index has listed.
"""

from __future__ import annotations

from pathlib import Path
from urllib.parse import urlsplit

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.serial import digest

from .network import Refused, fetch
from .pages import File, parse_page
from .settings import InstallerSettings, Location

_PYTORCH_HOST = "download.pytorch.org"  # uv makes the same exception
_MOST_WITNESSES = 3


class MaybeAbsent(SetupFailed):
    """An index that needs no credentials answered 403. It may lack the package, or it may refuse us."""


def _memory(place: Location) -> Path:
    return cache_folder() / "fetched" / f"listed-{digest(without_credentials(place.url).rstrip('/'))}"


def remember(place: Location, package: str) -> None:
    """Note that this index has listed this package."""
    _memory(place).mkdir(parents=True, exist_ok=True)
    (_memory(place) / package).touch()


def listed_before(place: Location) -> list[str]:
    return sorted(file.name for file in _memory(place).glob("*"))


def page_url(place: Location, package: str) -> str:
    return place.url if place.flat else f"{place.url.rstrip('/')}/{package}/"


def files_on(place: Location, package: str, settings: InstallerSettings) -> list[File]:
    """Return the files that this index lists for a package. A flat one lists those of other packages too."""
    try:
        if place.local is None:
            return _remote_files(place, package, settings)
        path = place.local if place.flat else place.local / package / "index.html"
        if path.is_dir():
            return [File(file.name, file.as_uri()) for file in path.iterdir()]
        return parse_page(path.read_text(errors="replace"), path.as_uri(), package) if path.exists() else []
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError, RecursionError) as error:
        url = without_credentials(place.url)
        raise SetupFailed("infra", f"{url} gave a page for {package} that is no index page: {error}") from None


def _remote_files(place: Location, package: str, settings: InstallerSettings) -> list[File]:
    try:
        response = fetch(page_url(place, package), place, settings)
    except Refused as refusal:
        if refusal.status in place.options.get("ignore-error-codes", ()):
            return []
        if refusal.status == 403 and not place.flat and _means_absent(refusal, place, package, settings):
            return []
        raise
    if response is None:
        return []
    files = parse_page(response.content.decode(errors="replace"), response.url, package)
    if files and not place.flat:
        remember(place, package)
    return files


def _means_absent(refusal: Refused, place: Location, package: str, settings: InstallerSettings) -> bool:
    """Return whether this 403 only means that the index lacks the package. Raise MaybeAbsent if nothing tells."""
    if urlsplit(place.url).hostname == _PYTORCH_HOST:
        return True
    listed = listed_before(place)
    if package in listed:
        remedy = "if it has only dropped the package, give it `ignore-error-codes = [403]` in uv's [[index]]"
        raise SetupFailed("infra", f"{refusal.reason}. It listed {package} before; {remedy}")
    witnesses = [page_url(place, other) for other in listed[:_MOST_WITNESSES]]
    if any(_answers(url, place, settings) for url in witnesses or [f"{place.url.rstrip('/')}/"]):
        return True
    if listed or refusal.had_credentials:
        return False
    raise MaybeAbsent("infra", refusal.reason)


def _answers(url: str, place: Location, settings: InstallerSettings) -> bool:
    try:
        response = fetch(url, place, settings, stream=True)
    except Refused:
        return False
    if response is not None:
        response.close()
    return response is not None
