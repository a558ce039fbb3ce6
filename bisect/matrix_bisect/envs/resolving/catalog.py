"""The releases of packages, which are fetched once in a session."""

from __future__ import annotations

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from matrix_bisect.envs.indexes.locations import Location, locate_index
from matrix_bisect.envs.indexes.releases import Release, list_releases
from matrix_bisect.envs.indexes.settings import InstallerSettings
from matrix_bisect.envs.venv.base import read_base
from matrix_bisect.envs.venv.pythons import python_for, python_in
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.serial import digest

from .places import kept_place, named_indexes

_MOST_REQUESTS_AT_ONCE = 8


class Catalog:
    """Lists a package's releases from the places where the resolver would look for it, and remembers them."""

    def __init__(self) -> None:
        self._known: dict[str, list[Release]] = {}

    def releases(self, package: str, wanted: Packages, settings: InstallerSettings) -> list[Release]:
        """Return the releases of one package, oldest first."""
        python = python_for(wanted)
        places = _places_for(package, wanted, settings)
        if wanted.donor:  # the versions that two images have are releases too, whether or not an index has them
            places += [read_base(of_image).stand_ins() for of_image in (python, python_in(wanted.donor))]
        key = digest(package, places, python.base, python.version, wanted.allow_sdist)
        if key not in self._known:
            self._known[key] = list_releases(package, places, settings, python, allow_sdist=wanted.allow_sdist)
        return self._known[key]

    def releases_of_each(
        self, packages: Collection[str], wanted: Packages, settings: InstallerSettings
    ) -> dict[str, list[Release]]:
        """Return the releases of each package. Those that are not known yet are fetched side by side."""
        if len(packages) <= 1:
            return {package: self.releases(package, wanted, settings) for package in packages}
        with ThreadPoolExecutor(_MOST_REQUESTS_AT_ONCE) as pool:
            listings = pool.map(lambda package: self.releases(package, wanted, settings), packages)
            return dict(zip(packages, listings, strict=True))


def _places_for(package: str, wanted: Packages, settings: InstallerSettings) -> list[Location]:
    """Return where to look for a package. A tied one is looked for on its own index alone."""
    places = [*named_indexes(wanted), *settings.locations]
    if package in wanted.ties:
        places = [locate_index(wanted.ties[package])]
    if kept := kept_place(wanted, package):
        places.append(kept)
    return places
