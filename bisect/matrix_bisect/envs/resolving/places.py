"""The places that one recipe adds to the configured indexes: those of tied packages, and folders of kept wheels."""

from __future__ import annotations

from pathlib import Path

from matrix_bisect.envs.indexes.locations import Location, locate_index
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.serial import digest

from .wanted import exact_versions


def named_indexes(wanted: Packages) -> list[Location]:
    """Return each index that some package is tied to."""
    return [locate_index(index) for index in dict.fromkeys(wanted.ties.values())]


def tied_places(wanted: Packages) -> dict[str, Location]:
    """Return the only source of each tied package: its index, or the kept wheels if they have its pinned version."""
    return {package: _tied_place(wanted, package) for package in wanted.ties}


def _tied_place(wanted: Packages, package: str) -> Location:
    version = exact_versions(wanted).get(package)
    kept = kept_place(wanted, package)
    if version and kept:
        wheels = Path(kept.url).glob(f"{package.replace('-', '_')}-{version}-*.whl")
        if any(wheels):
            return kept
    return locate_index(wanted.ties[package])


def kept_folder(wanted: Packages, package: str | None) -> Path | None:
    """
    Return the folder for a package's kept wheels, if any are kept. None stands for every package that is not tied.

    Wheels are kept by index, so that a public one never stands in for a tied one here either.
    """
    if not wanted.kept_wheels:
        return None
    if package is not None and package in wanted.ties:
        return Path(wanted.kept_wheels, digest(wanted.ties[package].name))
    return Path(wanted.kept_wheels, "default")


def kept_place(wanted: Packages, package: str | None) -> Location | None:
    """Return `kept_folder` as a place to look for packages, if it exists."""
    folder = kept_folder(wanted, package)
    if folder and folder.is_dir():
        return Location(str(folder), flat=True)
    return None
