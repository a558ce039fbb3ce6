"""Which release "latest" and "lowest" stand for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.inputs.packages.requirements import applies

from .releases import Release


def _candidates(releases: Sequence[Release], pre: bool, allow_sdist: bool) -> list[Release]:
    """Return the releases to choose from. Each preference gives way where nothing meets it."""
    usable = [release for release in releases if release.fits and not release.yanked]
    if not allow_sdist:
        usable = [release for release in usable if release.wheel] or usable
    if not pre:
        usable = [release for release in usable if not Version(release.version).is_prerelease] or usable
    first_rank = min((release.rank for release in usable), default=0)
    return [release for release in usable if release.rank == first_rank]


def newest_release(releases: Sequence[Release], pre: bool, *, allow_sdist: bool = False) -> Release | None:
    """Return the newest release that fits this Python and platform."""
    return next(reversed(_candidates(releases, pre, allow_sdist)), None)


def lowest_release(releases: Sequence[Release], *, allow_sdist: bool = False) -> Release | None:
    """Return the oldest final release that fits this Python and platform."""
    return next(iter(_candidates(releases, False, allow_sdist)), None)


def allowed_versions(package: str, lines: Iterable[str], python: Python) -> SpecifierSet:
    """Return the versions of a package that all these requirements allow, under this Python."""
    allowed = SpecifierSet()
    for requirement in map(Requirement, lines):
        if canonicalize_name(requirement.name) == package and applies(requirement, python.markers):
            allowed &= requirement.specifier
    return allowed


def excluding_later(package: str, releases: Sequence[Release], moment: str) -> str | None:
    """Return a constraint that rules out the releases uploaded after a moment, if there are any."""
    late = [release.version for release in releases if release.uploaded and release.uploaded > moment]
    return package + ",".join(f"!={version}" for version in late) if late else None
