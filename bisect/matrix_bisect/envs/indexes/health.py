"""
Checks that an index was in order when uv asked it.

uv takes a refusal or a notice of maintenance for "this index lacks the package". It then reports a conflict,
or quietly takes another index's release. Either would get a release blamed for an outage.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence

from .listings import MaybeAbsent, files_on, listed_before, remember_listed
from .locations import Location, host_of
from .settings import InstallerSettings

_MOST_QUESTIONS = 3  # to one index, after one resolution


def check_after_failure(package: str, places: Sequence[Location], settings: InstallerSettings) -> None:
    """Raise SetupFailed if an index is the reason why uv found no fitting release of this package."""
    is_on_an_index = False
    doubt = None
    for place in places:
        if is_on_an_index and settings.first_index_wins:
            break  # uv went no further, and a private name must not reach a public index
        try:
            files = files_on(place, package, settings)
        except MaybeAbsent as failure:
            doubt = failure
            continue
        if files and not place.flat:
            is_on_an_index = True
    if doubt and not is_on_an_index:
        raise doubt


def check_after_success(
    urls: Mapping[str, str], subjects: Collection[str], places: Sequence[Location], settings: InstallerSettings
) -> None:
    """
    Raise SetupFailed if an index that uv passed over is at fault. `urls` has a file of each resolved package.

    This runs after every resolution, so it asks little, and nothing of an index that all packages came from.
    """
    if settings.offline:
        return
    for place in places:
        if place.local:
            continue
        served = _served_by(place, urls, places)
        listed = listed_before(place)
        for package in set(served).difference(listed):
            remember_listed(place, package)
        if not _may_go_on_to_another_index(places, settings):
            continue

        from_elsewhere = [package for package in urls if package not in served]
        to_ask = _most_telling(from_elsewhere, listed, subjects)
        if not to_ask and not served:
            to_ask = from_elsewhere[:1]  # nothing shows yet that this index answers at all
        for package in to_ask:
            with contextlib.suppress(MaybeAbsent):
                files_on(place, package, settings)  # this raises if the index is at fault


def _served_by(place: Location, urls: Mapping[str, str], places: Sequence[Location]) -> list[str]:
    """Return the packages that surely came from this index. Only the host tells, and only if no other shares it."""
    host = host_of(place.url)
    on_same_host = [other for other in places if host_of(other.url) == host]
    if len(on_same_host) > 1:
        return []
    return [package for package, url in urls.items() if host_of(url) == host]


def _may_go_on_to_another_index(places: Sequence[Location], settings: InstallerSettings) -> bool:
    """Return whether uv can have passed over one index, and taken a release from another."""
    if settings.first_index_wins:
        return False
    asks_public_index = settings.default is None and not settings.no_index  # which is not among `places`
    return len(places) > 1 or asks_public_index


def _most_telling(packages: Sequence[str], listed: Collection[str], subjects: Collection[str]) -> list[str]:
    """Return a few packages to ask an index for: those that it has listed before, and then those under test."""
    telling = [package for package in packages if package in listed]
    telling += [package for package in packages if package in subjects and package not in listed]
    return telling[:_MOST_QUESTIONS]
