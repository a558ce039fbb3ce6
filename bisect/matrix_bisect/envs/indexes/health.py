"""
Checks that an index was in order when uv asked it.

uv takes a refusal or a notice of maintenance for "this index lacks the package". It then reports a conflict,
or quietly takes another index's release. Either would get a release blamed for an outage.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence

from .listings import MaybeAbsent, files_on, listed_before, remember
from .network import host_of
from .settings import InstallerSettings, Location

_MOST_QUESTIONS = 3  # to one index, after one resolution


def check_after_failure(package: str, places: Sequence[Location], settings: InstallerSettings) -> None:
    """Raise SetupFailed if an index is the reason why uv found no fitting release of this package."""
    found, doubt = False, None
    for place in places:
        if found and settings.first_index_wins:
            break  # uv went no further, and a private name must not reach a public index
        try:
            found |= bool(files_on(place, package, settings)) and not place.flat
        except MaybeAbsent as failure:
            doubt = failure
    if doubt and not found:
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
    asks_public_index = settings.default is None and not settings.no_index  # which is not among `places`
    has_a_choice = len(places) + asks_public_index > 1 and not settings.first_index_wins
    hosts = [host_of(place.url) for place in places]
    for place, host in zip(places, hosts, strict=True):
        if place.local:
            continue
        served = [name for name, url in urls.items() if host_of(url) == host and hosts.count(host) == 1]
        listed = set(listed_before(place))
        for name in set(served) - listed:
            remember(place, name)
        if not has_a_choice:
            continue  # uv cannot have gone on to another index
        others = [name for name in urls if name not in served]
        telling = [name for name in others if name in listed] + [name for name in others if name in subjects]
        if not served and not telling:
            telling = others[:1]
        for name in list(dict.fromkeys(telling))[:_MOST_QUESTIONS]:
            with contextlib.suppress(MaybeAbsent):
                files_on(place, name, settings)
