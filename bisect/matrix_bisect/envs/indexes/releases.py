"""
Lists a package's releases.

The clients on PyPI either log a failed request and carry on or cannot read folders. An index that is down
must never read as one without releases, so we read the pages ourselves.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import parse_moment

from .cutoffs import cutoff_for
from .filenames import Filename, parse_filename, supports_python
from .listings import MaybeAbsent, files_on
from .locations import Location
from .pages import File
from .settings import FIRST_MATCH, InstallerSettings

# Such as the 20250131 of 2.7.0.dev20250131. A time of day may follow.
_DATE_AS_NUMBER = re.compile(r"(?P<year>20\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-2]\d|3[01])\d*")


@dataclass(frozen=True)
class Release:
    """One version of a package, as all the indexes together offer it."""

    version: str
    fits: bool  # it can be installed with this Python, on this platform
    wheel: str | None = None  # the URL of one that fits
    has_wheels: bool = False  # for any platform
    yanked: bool = False
    uploaded: str | None = None
    too_new: bool = False  # the installer's cutoff (exclude-newer) rules it out, so it does not fit
    rank: int = 0  # a release of a lower rank is preferred, however old, as its index comes first
    url: str | None = None  # of any of its files

    def is_later_than(self, moment: str) -> bool:
        """Return whether it is known to have been uploaded after this moment."""
        return bool(self.uploaded and self.uploaded > moment)


@dataclass(frozen=True)
class _Offer:
    """One file of a release, on one index."""

    file: File
    name: Filename
    uploaded: str | None
    cutoff: str | None
    rank: int

    @property
    def too_new(self) -> bool:
        """Whether the cutoff rules it out. For uv, it rules out a file without an upload time too."""
        if not self.cutoff:
            return False
        return self.uploaded is None or self.uploaded > self.cutoff

    def fits(self, python: Python, *, may_build: bool) -> bool:
        """Return whether it can be installed with this Python, on this platform."""
        if self.name.is_wheel:
            if python.wheel_tags.isdisjoint(self.name.tags):
                return False
        elif not may_build:
            return False
        return supports_python(self.file, python.version)


def list_releases(
    package: str, places: Iterable[Location], settings: InstallerSettings, python: Python, *, allow_sdist: bool = False
) -> list[Release]:
    """
    Return the releases in PEP 440 order, whatever order the index has.

    A source distribution makes a release fit if the release has no wheels at all, or with `allow_sdist`.
    """
    by_version: dict[Version, list[_Offer]] = defaultdict(list)
    for offer in _all_offers(package, places, settings):
        by_version[offer.name.version].append(offer)
    return [_release(version, by_version[version], python, allow_sdist) for version in sorted(by_version)]


def _all_offers(package: str, places: Iterable[Location], settings: InstallerSettings) -> list[_Offer]:
    """Return the package's files on every index that the installer would ask."""
    offers: list[_Offer] = []
    is_on_an_index = False
    doubt = None
    for position, place in enumerate(places):
        if is_on_an_index and settings.first_index_wins and not place.flat:
            continue
        rank = position if settings.strategy == FIRST_MATCH else 0
        try:
            found = _offers_on(place, package, settings, rank)
        except MaybeAbsent as failure:
            doubt = failure
            continue
        offers += found
        if found and not place.flat:
            is_on_an_index = True
    if doubt and not offers:
        raise doubt
    return offers


def _offers_on(place: Location, package: str, settings: InstallerSettings, rank: int) -> list[_Offer]:
    files = files_on(place, package, settings)
    cutoff = cutoff_for(package, place, settings)
    offers = []
    for file in files:
        name = parse_filename(file.name)
        if name and name.package == package:
            offers.append(_Offer(file, name, _upload_time(file), cutoff, rank))
    return offers


def _release(version: Version, offers: Sequence[_Offer], python: Python, allow_sdist: bool) -> Release:
    """Sum up all the files of one version."""
    has_wheels = any(offer.name.is_wheel for offer in offers)
    may_build = allow_sdist or not has_wheels
    fitting = [offer for offer in offers if offer.fits(python, may_build=may_build)]
    usable = [offer for offer in fitting if not offer.too_new]
    wheels = [offer.file.url for offer in usable if offer.name.is_wheel]
    upload_times = [offer.uploaded for offer in offers if offer.uploaded]
    deciding = usable or offers
    return Release(
        str(version),
        fits=bool(usable),
        wheel=wheels[0] if wheels else None,
        has_wheels=has_wheels,
        yanked=all(offer.file.yanked for offer in deciding),
        uploaded=min(upload_times, default=None) or _date_of_nightly(version),
        too_new=bool(fitting) and not usable,
        rank=min(offer.rank for offer in deciding),
        url=deciding[0].file.url,
    )


def _upload_time(file: File) -> str | None:
    """Return when a file was uploaded, if its index says so in a way that can be read."""
    if not isinstance(file.uploaded, str):
        return None
    try:
        return parse_moment(file.uploaded)
    except UsageError:
        return None


def _date_of_nightly(version: Version) -> str | None:
    """Return noon of the day that a nightly's version names. This matters as its index seldom gives upload times."""
    date = _DATE_AS_NUMBER.fullmatch(str(version.dev))
    if not date:
        return None
    return f"{date['year']}-{date['month']}-{date['day']}T12:00:00Z"
