"""Packages that install different files under the same path, and which of them should win."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from matrix_bisect.envs.requirements import name_of
from matrix_bisect.model.probe import Package

from .installed import Distribution


@dataclass(frozen=True)
class Collision:
    """Packages that overwrite each other, and the paths where their files differ."""

    packages: tuple[str, ...]
    paths: list[str]


def find_collisions(installed: Mapping[str, Distribution]) -> list[Collision]:
    """Return a collision for each set of packages that overwrite each other."""
    hashes_by_path: dict[str, dict[str, str]] = defaultdict(dict)  # each package's hash for each path
    for name, distribution in installed.items():
        for path, recorded_hash in distribution.files.items():
            hashes_by_path[path][name] = recorded_hash

    paths_by_packages = defaultdict(list)
    for path, hashes in hashes_by_path.items():
        if len(hashes) > 1 and _may_differ(hashes.values()):
            paths_by_packages[tuple(sorted(hashes))].append(path)
    return [Collision(packages, paths) for packages, paths in paths_by_packages.items()]


def _may_differ(hashes: Collection[str]) -> bool:
    """Return whether files with these hashes may differ. A hash is empty where none was recorded."""
    return len(set(hashes)) > 1 or "" in hashes


def install_order(names: Iterable[str], packages: Mapping[str, Package], subjects: Collection[str]) -> list[str]:
    """Sort packages so that the last should win: what an extra asks for, over what is under test, over the rest."""
    only_for_extras = _only_for_extras(packages.values())
    return sorted(names, key=lambda name: (name in only_for_extras, name in subjects, name))


def _only_for_extras(packages: Iterable[Package]) -> set[str]:
    """Return the packages that some extra asks for, and that no package needs in any case."""
    optional: set[str] = set()
    always_needed: set[str] = set()
    for package in packages:
        optional.update(package.optional)
        required = {name_of(line) for line in package.requires}
        always_needed.update(required.difference(package.optional))
    return optional - always_needed
