"""
Lists a package's releases.

The clients on PyPI either log a failed request and carry on or cannot read folders. An index that is down
must never read as one without releases, so we read the pages ourselves.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import parse_moment

from .cutoffs import cutoff_for
from .listings import MaybeAbsent, files_on
from .pages import File, parse_page
from .settings import InstallerSettings, Location

__all__ = ["Release", "list_releases", "parse_page"]


@dataclass(frozen=True)
class Release:
    version: str
    fits: bool  # it can be installed with this Python, on this platform
    wheel: str | None = None  # the URL of one that fits
    has_wheels: bool = False  # for any platform
    yanked: bool = False
    uploaded: str | None = None
    too_new: bool = False  # the installer's cutoff (exclude-newer) rules it out, so it does not fit
    rank: int = 0  # a release of a lower rank is preferred, however old, as its index comes first


@dataclass(frozen=True)
class _Offer:
    """One file of a release, on one index."""

    file: File
    is_wheel: bool
    tags_fit: bool
    uploaded: str | None
    too_new: bool
    rank: int


def list_releases(
    package: str, places: Iterable[Location], settings: InstallerSettings, python: Python, *, allow_sdist: bool = False
) -> list[Release]:
    """
    Return the releases in PEP 440 order, whatever order the index has.

    A source distribution makes a release fit if the release has no wheels at all, or with `allow_sdist`.
    """
    offers: dict[Version, list[_Offer]] = {}
    on_an_index, doubt = False, None
    for position, place in enumerate(places):
        if on_an_index and settings.first_index_wins and not place.flat:
            continue
        try:
            files = files_on(place, package, settings)
        except MaybeAbsent as failure:
            files, doubt = [], failure
        cutoff = cutoff_for(package, place, settings)
        rank = position if settings.strategy == "unsafe-first-match" else 0
        for file in files:
            if parsed := _parse_name(file, package, python):
                version, is_wheel, tags_fit = parsed
                uploaded = _moment(file)
                too_new = bool(cutoff and (uploaded is None or uploaded > cutoff))
                offers.setdefault(version, []).append(_Offer(file, is_wheel, tags_fit, uploaded, too_new, rank))
                on_an_index |= not place.flat
    if doubt and not offers:
        raise doubt
    return [_release(version, some, python, allow_sdist) for version, some in sorted(offers.items())]


def _release(version: Version, offers: Sequence[_Offer], python: Python, allow_sdist: bool) -> Release:
    has_wheels = any(offer.is_wheel for offer in offers)
    fitting = [
        offer
        for offer in offers
        if (offer.tags_fit or (not offer.is_wheel and (allow_sdist or not has_wheels))) and _allows(offer, python)
    ]
    usable = [offer for offer in fitting if not offer.too_new]
    return Release(
        str(version),
        fits=bool(usable),
        wheel=next((offer.file.url for offer in usable if offer.is_wheel), None),
        has_wheels=has_wheels,
        yanked=all(offer.file.yanked for offer in usable or offers),
        uploaded=min(filter(None, (offer.uploaded for offer in offers)), default=None) or _date_in(version),
        too_new=bool(fitting) and not usable,
        rank=min(offer.rank for offer in usable or offers),
    )


def _parse_name(file: File, package: str, python: Python) -> tuple[Version, bool, bool] | None:
    """Return a file's version, whether it is a wheel, and whether its tags fit. None if it is not this package's."""
    try:
        if file.name.endswith(".whl"):
            name, version, _, tags = parse_wheel_filename(file.name)
            return (version, True, not python.wheel_tags.isdisjoint(tags)) if name == package else None
        found = re.fullmatch(r"(.+?)-(\d.*)\.(tar\.gz|zip)", file.name)
        return (Version(found[2]), False, False) if found and canonicalize_name(found[1]) == package else None
    except ValueError:
        return None


def _allows(offer: _Offer, python: Python) -> bool:
    """Return whether the file's Requires-Python allows this Python."""
    required, local = offer.file.requires_python, Location(offer.file.url).local
    # A folder has no page that could say it. A wheel for just one Python has said it in its name.
    if not required and local and offer.is_wheel and not re.search(r"-cp\d+-cp\d+", local.name):
        required = _requires_python_of(local)
    try:
        return SpecifierSet(required).contains(python.version, prereleases=True)
    except InvalidSpecifier:
        return True


def _requires_python_of(wheel: Path) -> str:
    try:
        with zipfile.ZipFile(wheel) as archive:
            name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            return str(BytesHeaderParser().parsebytes(archive.read(name)).get("Requires-Python", ""))
    except (OSError, zipfile.BadZipFile, StopIteration):
        return ""  # installing it will say what is wrong


def _moment(file: File) -> str | None:
    try:
        return parse_moment(file.uploaded) if isinstance(file.uploaded, str) else None
    except UsageError:
        return None


def _date_in(version: Version) -> str | None:
    """A nightly's version is its date, which matters as its index seldom gives upload times."""
    found = re.fullmatch(r"(20\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])\d*", str(version.dev))
    return f"{found[1]}-{found[2]}-{found[3]}T12:00:00Z" if found else None
