"""Which release "latest" and "lowest" stand for, and which releases a date rules out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.inputs.packages.markers import applies

from .releases import Release


def newest_release(releases: Sequence[Release], pre: bool, *, allow_sdist: bool = False) -> Release | None:
    """Return the newest release that fits this Python and platform."""
    preferred = _preferred(releases, pre=pre, allow_sdist=allow_sdist)
    return preferred[-1] if preferred else None


def lowest_release(releases: Sequence[Release], *, allow_sdist: bool = False) -> Release | None:
    """Return the oldest final release that fits this Python and platform."""
    preferred = _preferred(releases, pre=False, allow_sdist=allow_sdist)
    return preferred[0] if preferred else None


def _preferred(releases: Sequence[Release], *, pre: bool, allow_sdist: bool) -> list[Release]:
    """Return the releases to choose from, in their order. Each preference gives way where nothing meets it."""
    usable = [release for release in releases if release.fits and not release.yanked]

    with_wheels = [release for release in usable if release.wheel]
    if with_wheels and not allow_sdist:
        usable = with_wheels

    final = [release for release in usable if not Version(release.version).is_prerelease]
    if final and not pre:
        usable = final

    first_rank = min((release.rank for release in usable), default=0)
    return [release for release in usable if release.rank == first_rank]


def allowed_versions(package: str, lines: Iterable[str], python: Python) -> SpecifierSet:
    """Return the versions of a package that all these requirements allow, under this Python."""
    allowed = SpecifierSet()
    for line in lines:
        requirement = Requirement(line)
        if canonicalize_name(requirement.name) == package and applies(requirement, python.markers):
            allowed &= requirement.specifier
    return allowed


def excluding_later(releases: Mapping[str, Sequence[Release]], moment: str) -> list[str]:
    """Return constraints that rule out the releases uploaded after a moment. `releases` is by package."""
    constraints = []
    for package, listed in releases.items():
        exclusions = [f"!={release.version}" for release in listed if release.is_later_than(moment)]
        if exclusions:
            constraints.append(package + ",".join(exclusions))
    return constraints
